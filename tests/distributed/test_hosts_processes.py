"""Two real processes, with two CPU devices each, train together."""

import signal

import jax
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import make_mesh, near_trees

from .worker import STEPS, Run, launch

pytest.importorskip("orbax.checkpoint")
pytestmark = pytest.mark.exhaustive


def test_two_processes_match_one_and_survive_a_kill(tmp_path):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    codes, log = launch(tmp_path, ("use", tmp_path), ("train", whole), ("train and die", stopped))
    assert codes[0] == -signal.SIGKILL, log
    assert nn.distributed.latest_step(stopped) == 2
    assert list(stopped.glob("step_4*")), "the kill was to leave half a checkpoint"
    codes, log = launch(tmp_path, ("train", stopped))
    assert codes == [0, 0], log
    assert sorted(path.name for path in stopped.glob("step*")) == ["step_2", "step_4", "step_6"]

    never_stopped = nn.load(whole / "0")
    for index in "01":
        resumed = nn.load(stopped / index)
        assert resumed["start"] == 2
        assert resumed["losses"] == never_stopped["losses"]
        jax.tree.map(np.testing.assert_array_equal, resumed["model"], never_stopped["model"])

    alone = Run(lambda model: model)
    losses = alone.train(0, STEPS, lambda batch: batch)
    np.testing.assert_allclose(never_stopped["losses"], losses, 1e-5)
    np.testing.assert_allclose(nn.load(tmp_path / "replicated1")["losses"], losses[:2], 1e-5)
    near_trees(dict(never_stopped["model"]), dict(alone.model.state_dict()))

    # One process, with another mesh and other splits, goes on from what two have saved.
    mesh = make_mesh((2, 2), ("data", "model"))
    rules = {"0.0.weight": jax.P("model", None)}
    moved = Run(lambda model: nn.shard(model, mesh, "data", rules), seed=5)
    before = nn.distributed.load(stopped, moved.state, step=4)["losses"]
    rows = jax.NamedSharding(mesh, jax.P("data"))
    after = moved.train(4, STEPS, lambda batch: nn.distributed.global_batch(batch, rows))
    np.testing.assert_allclose(before + after, losses, 1e-5)
    near_trees(dict(moved.model.state_dict()), dict(alone.model.state_dict()))
