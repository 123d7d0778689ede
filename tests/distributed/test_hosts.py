"""Global batches and checkpoints, within one process."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from nnfront.distributed import global_batch, latest_step, load, save
from tests.helpers import make_mesh

needs_orbax = pytest.mark.skipif(not importlib.util.find_spec("orbax"), reason="needs Orbax")
# Orbax 0.12 uses a name that JAX 0.12 has deprecated.
pytestmark = pytest.mark.filterwarnings(
    "ignore:jax.sharding.SingleDeviceSharding is deprecated:DeprecationWarning"
)
FORMAT_1 = Path(__file__).parent / "data" / "format_1"


class Tensor:
    def __array__(self, dtype=None, copy=None):
        return np.arange(4)


def test_a_global_batch_is_split_and_owns_its_memory():
    x = np.arange(64, dtype=np.float32).reshape(4, 16)
    local = {"x": x, "rest": (Tensor(), "name", None, 3)}
    batch = global_batch(local, make_mesh((4,), ("data",)))
    expected = x.copy()
    x[:] = 0
    np.testing.assert_array_equal(batch["x"], expected)
    assert batch["x"].addressable_shards[1].data.shape == (1, 16)
    assert batch["rest"][0].addressable_shards[2].data.tolist() == [2]
    assert batch["rest"][1:] == ("name", None, 3)


@pytest.mark.parametrize(
    ("part", "shape", "error", "message"),
    [
        (np.ones((6, 2)), (4,), ValueError, r"batch\['x'\] has shape \(6, 2\).*4 devices"),
        (np.float32(1), (4,), ValueError, "no batch dimension"),
        (np.full(4, 2**40), (4,), OverflowError, "int32"),
        (object(), (4,), TypeError, r"batch\['x'\] is a object"),
        (np.ones(4), (2, 2), ValueError, "which of them split the batch"),
    ],
)
def test_a_batch_that_cannot_be_split_is_refused(part, shape, error, message):
    with pytest.raises(error, match=message):
        global_batch({"x": part}, make_mesh(shape, ("data", "model")[: len(shape)]))


def make_state(value, steps=0, place=lambda model: model):
    model = nn.ParameterDict({name: nn.Parameter(np.full(4, value, "float32")) for name in "ab"})
    place(model)
    state = {
        "model": model,
        "adam": nn.optim.Adam([("a", model["a"])], lr=value / 10),
        "optax": nn.Optimizer({"b": model["b"]}, optax.sgd(0.5, momentum=0.5)),
    }
    for _ in range(steps):
        model["a"].grad = model["b"].grad = np.arange(4, dtype="float32")
        state["adam"].step()
        state["optax"].step()
    return state


def contents(state):
    return jax.device_get({name: value.state_dict() for name, value in state.items()})


@needs_orbax
def test_format_1_still_opens():
    """It holds ``make_state(1.0, steps=1)``, saved after ``manual_seed(7)``."""
    state = make_state(2.0)
    assert load(FORMAT_1, state) == {"epoch": 3}
    assert nn.get_rng_state().tolist() == [0, 7, 0, 0]
    np.testing.assert_allclose(state["model"]["a"], [1, 0.9, 0.9, 0.9], 1e-6)
    np.testing.assert_array_equal(state["model"]["b"], [1, 0.5, 0, -0.5])
    np.testing.assert_array_equal(state["optax"].state_dict()["0/trace/b"], [0, 1, 2, 3])
    averages = state["adam"].state[state["model"]["a"]]
    np.testing.assert_allclose(averages["exp_avg"], [0, 0.1, 0.2, 0.3], 1e-6)
    assert (averages["step"], state["adam"].param_groups[0]["lr"]) == (1, 0.1)


@needs_orbax
def test_state_is_read_straight_into_its_shards(tmp_path, monkeypatch):
    mesh, storage = make_mesh((4,), ("data",)), nn.distributed._storage
    saved = make_state(1.0, steps=1)
    save(tmp_path, 5, saved | {"cell": nn.Parameter(np.ones(2)), "average": np.arange(4.0)})
    read, whole = storage.read_arrays, []

    def spy(folder, step, wanted):
        whole.extend(array.shape for array in wanted.values() if array.sharding is None)
        return read(folder, step, wanted)

    monkeypatch.setattr(storage, "read_arrays", spy)
    state, cell = make_state(2.0, place=lambda m: nn.shard(m, mesh)), nn.Parameter(np.zeros(2))
    extras = load(tmp_path, state | {"cell": cell, "average": global_batch(np.zeros(4), mesh)})
    np.testing.assert_equal(contents(state), contents(saved))
    assert cell.tolist() == [1, 1]
    assert (4,) not in whole
    average = state["adam"].state[state["model"]["a"]]["exp_avg"].value
    for array in (state["model"]["a"].value, average, extras["average"]):
        assert array.addressable_shards[0].data.shape == (1,)


@needs_orbax
def test_plain_values_come_back_as_they_were(tmp_path):
    values = {
        "a/b": [np.ones(2, jnp.bfloat16), np.zeros((0, 2)), np.array([True]), np.array([2**40])],
        "": {1: (None, "é", float("inf"), 2**70), "best": np.float64(0.1)},
    }
    save(tmp_path, 0, values | {"key": jax.random.key(3)})
    found = load(tmp_path, {})
    assert jax.random.key_data(found.pop("key")).tolist() == [0, 3]
    assert repr(found) == repr(values)


@needs_orbax
def test_steps_only_go_up_and_old_ones_are_dropped(tmp_path):
    folder = tmp_path / "new" / "run"
    assert latest_step(folder) is None
    with pytest.raises(FileNotFoundError, match="no complete checkpoint"):
        load(folder, {})
    for step in (0, 9, 10):
        save(folder, step, {"step": step}, keep=2)
    with pytest.raises(FileExistsError, match="already has step 10"):
        save(folder, 10, {"step": -1})
    with pytest.raises(FileNotFoundError, match=r"steps \[9, 10\], but not 0"):
        load(folder, {}, step=0)
    assert (load(folder, {}), load(folder, {}, step=9)) == ({"step": 10}, {"step": 9})


@needs_orbax
def test_another_programs_folders_are_left_alone(tmp_path):
    theirs = tmp_path / "step_3" / "weights"
    theirs.parent.mkdir()
    theirs.touch()
    assert latest_step(tmp_path) is None
    with pytest.raises(ValueError, match="already exists"):
        save(tmp_path, 3, {})
    save(tmp_path, 4, {}, keep=1)
    assert theirs.exists()


def other_model(**sizes):
    return nn.ParameterDict({name: nn.Parameter(np.ones(size)) for name, size in sizes.items()})


@needs_orbax
@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        (
            "model",
            lambda: other_model(a=5, c=4),
            r"(?s)'model.a' has shape \(5,\).*'model.c' is missing.*'model.b' is unexpected",
        ),
        ("adam", lambda: nn.optim.SGD(other_model(a=4)), "another kind of optimizer"),
        ("adam", lambda: nn.optim.Adam(other_model(c=4)), "'c' where the saved one had 'a'"),
        ("optax", lambda: nn.Optimizer(other_model(b=4), optax.adam(1)), "0/mu/b' is missing"),
        ("optax", dict, "'optax' needs an object to load into"),
        ("epoch", nn.ReLU, "'epoch' holds plain values"),
        ("teacher", nn.ReLU, "no entry 'teacher'"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(name, make, message):
    state = make_state(2.0)
    given = state | {name: make()}
    before, stream = contents(state), nn.get_rng_state()
    with pytest.raises(ValueError, match=message):
        load(FORMAT_1, given)
    np.testing.assert_equal(contents(state), before)
    np.testing.assert_array_equal(nn.get_rng_state(), stream)


@needs_orbax
def test_entries_can_be_left_out():
    model = other_model(a=4, b=4)
    load(FORMAT_1, {"model": model, "adam": None, "optax": None})
    assert model["b"].tolist() == [1, 0.5, 0, -0.5]


@needs_orbax
@pytest.mark.parametrize(
    ("manifest", "message"), [({"nnfront.version": 2}, "Upgrade nnfront"), ({}, "damaged")]
)
def test_another_format_is_refused(manifest, message, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    (tmp_path / "step_1" / "manifest" / "metadata").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=message):
        load(tmp_path, make_state(2.0))


@needs_orbax
@pytest.mark.parametrize(
    ("step", "state", "message"),
    [
        (0, nn.ReLU(), "takes a dict by name"),
        (0, {"nets": [nn.ReLU()]}, "an entry of its own"),
        (0, {"names": np.array(["a"])}, "'names'.*no dtype"),
        (1.5, {}, "step must be an int"),
        (-1, {}, "step must be 0 or more"),
    ],
)
def test_what_cannot_be_saved_writes_nothing(step, state, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        save(tmp_path, step, state)
    assert list(tmp_path.iterdir()) == []


def test_missing_orbax_is_explained(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[orbax\]"'):
        save(tmp_path, 0, {})
