"""load_into finds the weights, fits their names, and is strict about the rest."""

import io
import pickle

import numpy as np
import pytest

import nnfront as nn
from legacy_compat import load, load_into

from .files import CORPUS, Ops, legacy_file

WRITTEN = CORPUS / "written"
WEIGHTS = {"weight": np.full((2, 3), 5, np.float32), "bias": np.full(2, 7, np.float32)}


def saved(value):
    return io.BytesIO(legacy_file(Ops(pickle.dumps(value, 2)[:-1])))


def prefixed(prefix, state=WEIGHTS):
    return {prefix + name: value for name, value in state.items()}


def assert_holds(model, state):
    for name, value in state.items():
        np.testing.assert_array_equal(model.state_dict()[name], value)


@pytest.fixture
def mlp():
    return load(WRITTEN / "torch140_py37/protocol4.model.pth")


def test_a_training_checkpoint(mlp):
    path = WRITTEN / "torch100_py27/train_adam.pth.tar"
    report = load_into(mlp, path)
    assert (report.key, report.loaded) == ("state_dict", list(mlp.state_dict()))
    assert not (report.renamed or report.dropped or report.kept)
    assert_holds(mlp, load(path)["state_dict"])


@pytest.mark.parametrize("name", ["parallel_cuda.state.pth", "parallel_cuda.model.pth"])
def test_data_parallel_is_stripped(mlp, name):
    report = load_into(mlp, WRITTEN / "torch100_py37" / name)
    assert report.key is None
    assert report.renamed == {f"module.{key}": key for key in mlp.state_dict()}


def test_module_is_stripped_inside_a_key_and_added_where_the_model_has_it():
    model = nn.DataParallel(nn.ModuleDict({"features": nn.Linear(3, 2)}))
    load_into(model, saved(prefixed("features.module.")))
    assert_holds(model.module["features"], WEIGHTS)


def test_old_batch_norm_keeps_its_counter():
    model = load(WRITTEN / "synthesized_py27/v03_batchnorm.model.pth")
    path = WRITTEN / "synthesized_py37/v03_batchnorm.state.pth"
    assert load_into(model, path).kept == ["1.num_batches_tracked"]
    assert_holds(model, load(path))


def test_old_instance_norm_drops_its_statistics():
    model = load(WRITTEN / "synthesized_py27/v03_instancenorm.model.pth")
    report = load_into(model, WRITTEN / "synthesized_py37/v03_instancenorm.state.pth")
    assert report.dropped == ["2.running_mean", "2.running_var"]


def test_statistics_that_were_in_use_are_not_dropped():
    state = nn.InstanceNorm2d(2, affine=True, track_running_stats=True).state_dict()
    with pytest.raises(RuntimeError, match="running_mean"):
        load_into(
            nn.InstanceNorm2d(2, affine=True), saved({k: np.array(v) for k, v in state.items()})
        )


def test_the_keys_of_the_newer_weight_norm():
    model = nn.utils.weight_norm(nn.Linear(3, 2, bias=False))
    parts = {"original0": np.ones((2, 1), np.float32), "original1": WEIGHTS["weight"]}
    load_into(model, saved(prefixed("parametrizations.weight.", parts)))
    assert_holds(model, {"weight_g": parts["original0"], "weight_v": parts["original1"]})


def test_two_candidates_need_a_key():
    other = {name: -value for name, value in WEIGHTS.items()}
    checkpoint, model = {"model": other, "nets": {"ema": WEIGHTS}}, nn.Linear(3, 2)
    with pytest.raises(ValueError, match=r'2 sets of weights.*key="model", key="nets\.ema"'):
        load_into(model, saved(checkpoint))
    with pytest.raises(ValueError, match=r"no weights under key='ema'.*nets\.ema"):
        load_into(model, saved(checkpoint), key="ema")
    assert load_into(model, saved(checkpoint), key="nets.ema").key == "nets.ema"
    assert_holds(model, WEIGHTS)


def test_the_weights_of_another_model_are_no_candidate():
    checkpoint = [prefixed("critic."), WEIGHTS | {"epoch": 3}]
    report = load_into(nn.Linear(3, 2), saved(checkpoint))
    assert (report.key, report.dropped) == ("1", ["epoch"])


@pytest.mark.parametrize(
    ("state", "culprit"),
    [
        ({"weight": WEIGHTS["weight"]}, "bias"),
        (WEIGHTS | {"gain": np.ones(1)}, "gain"),
        (WEIGHTS | {"bias": np.ones(9)}, "bias"),
        (WEIGHTS | prefixed("module."), "module.weight"),
    ],
)
def test_it_is_strict_and_changes_nothing(state, culprit):
    model = nn.Linear(3, 2)
    before = {name: np.array(value) for name, value in model.state_dict().items()}
    with pytest.raises(RuntimeError, match=culprit):
        load_into(model, saved(state))
    assert_holds(model, before)


def test_wrong_arguments():
    with pytest.raises(ValueError, match="no state dict"):
        load_into(nn.ReLU(), saved({"epoch": 3}))
    with pytest.raises(TypeError, match="Module first"):
        load_into("model.pth", nn.ReLU())


def test_a_network_of_other_shapes_is_no_rival():
    critic = WEIGHTS | {"weight": np.zeros((2, 9), np.float32)}
    assert load_into(nn.Linear(3, 2), saved({"D": critic, "G": WEIGHTS})).key == "G"


def test_the_same_weights_under_two_keys_answer_to_both():
    for key in ("model", "ema"):
        assert load_into(nn.Linear(3, 2), saved({"model": WEIGHTS, "ema": WEIGHTS}), key=key).loaded


def test_a_key_can_pick_one_child_of_a_state_dict():
    optimizer = {"state": {0: dict.fromkeys("abcde", np.ones(1))}, "param_groups": []}
    run = {"state_dict": prefixed("model.") | prefixed("teacher."), "optimizer": optimizer}
    model = nn.Linear(3, 2)
    with pytest.raises(RuntimeError, match=r"model\.weight"):
        load_into(model, saved(run))
    load_into(model, saved(run), key="state_dict.model")
    assert_holds(model, WEIGHTS)
