"""load_into finds the weights, fits their names, and is strict about the rest."""

import io
import itertools
import pickle

import numpy as np
import pytest

import nnfront as nn
from legacy_compat import load, load_into

from .files import (
    BROUGHT,
    CORPUS,
    Ops,
    assert_gives,
    legacy_file,
    module,
    network,
    tensor,
    zip_file,
)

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


def test_a_tie_stored_once_fills_both_names():
    for is_tied in (True, False):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        if is_tied:
            model[1].weight = model[0].weight
        report = load_into(model, BROUGHT / "tied.safetensors")
        assert (report.tied, report.kept) == ({"1.weight": "0.weight"}, [])
        assert_gives(model, "tied")


def test_load_state_dict_needs_a_tie_under_one_name():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(3, 2))
    model[1].weight = model[0].weight
    state = prefixed("1.") | {"0.bias": WEIGHTS["bias"]}
    assert model.load_state_dict(state) == ([], [])
    assert_holds(model, prefixed("0."))
    assert load_into(model, saved(state)).tied == {"0.weight": "1.weight"}
    del state["1.weight"]
    assert model.load_state_dict(state, strict=False).missing_keys == ["0.weight", "1.weight"]


@pytest.mark.parametrize(
    ("file", "prepare"),
    [
        ("pruned", lambda layer: None),
        ("pruned", lambda layer: nn.utils.prune.identity(layer, "weight")),
        *itertools.product(
            ["spectral", "older_spectral"],
            [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm],
        ),
        ("weighted", nn.utils.weight_norm),
    ],
)
def test_either_spelling_of_a_reparametrization(file, prepare):
    model = network()
    prepare(model[0])
    report = load_into(model, BROUGHT / f"{file}.pt")
    assert (report.dropped, report.kept) == ([], [])
    assert_gives(model, file)


def test_a_spectral_norm_is_not_taken_for_the_plain_weight():
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.weight"):
        load_into(network(), BROUGHT / "older_spectral.pt")


def test_bookkeeping_is_dropped_only_if_it_holds_nothing():
    extra = {"total_ops": np.zeros(1), "total_params": np.zeros(1), "position_ids": np.arange(9)}
    assert load_into(nn.Linear(3, 2), saved(WEIGHTS | extra)).dropped == list(extra)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*position_ids"):
        load_into(nn.Linear(3, 2), saved(WEIGHTS | {"position_ids": np.arange(9) + 2}))
    model = nn.Linear(3, 2)
    model.register_buffer("position_ids", np.arange(9)[None])
    assert load_into(model, saved(WEIGHTS)).kept == ["position_ids"]


def test_one_more_prefix_on_either_side():
    model = nn.Linear(3, 2)
    report = load_into(model, saved({"state_dict": prefixed("model.net.")}))
    assert report.renamed == {"model.net.weight": "weight", "model.net.bias": "bias"}
    assert_holds(model, WEIGHTS)
    outer = nn.ModuleDict({"bert": nn.Linear(3, 2)})
    assert load_into(outer, saved(WEIGHTS)).loaded == ["bert.weight", "bert.bias"]
    with pytest.raises(RuntimeError, match="Missing key"):
        load_into(outer, saved(prefixed("other.")))
    with pytest.raises(RuntimeError, match=r'key="state_dict\.model"'):
        load_into(model, saved({"state_dict": prefixed("model.") | {"loss.w": np.ones(2)}}))


def test_without_strict_what_fits_is_loaded_and_the_rest_reported():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2))
    state = prefixed("0.") | {"1.weight": np.ones((7, 2)), "extra": np.ones(1)}
    with pytest.raises(RuntimeError, match="strict=False"):
        load_into(model, saved(state))
    report = load_into(model, saved(state), strict=False)
    assert (report.loaded, report.kept) == (["0.weight", "0.bias"], [])
    assert (report.missing, report.unexpected) == (["1.bias"], ["extra"])
    assert report.mismatched == ["1.weight"]
    assert_holds(model, prefixed("0."))
    with pytest.raises(RuntimeError, match="no weight in the file fits"):
        load_into(model, saved({"extra": np.ones(1)}), strict=False)


@pytest.mark.parametrize("prefix", ["", "net."])
def test_a_few_keys_do_not_pass_for_weights_that_fit_more(prefix):
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2))
    whole = prefixed("0.") | {"1.weight": np.ones((2, 7)), "1.bias": np.ones(2)}
    file = saved({"model": prefixed(prefix, whole), "stem": prefixed("0.")})
    with pytest.raises(ValueError, match='key="stem", key="model"'):
        load_into(model, file, strict=False)


def test_a_prefix_stays_where_the_names_agree_with_it():
    inner = nn.ModuleDict({"a": nn.Linear(3, 2)})
    model = nn.ModuleDict({"encoder": inner, "a": nn.Linear(3, 2), "b": nn.Linear(3, 2)})
    file = saved(prefixed("encoder.a.") | prefixed("encoder.b."))
    assert load_into(model, file, strict=False).loaded == list(prefixed("encoder.a."))


def test_a_prefix_goes_where_the_names_agree_by_chance():
    model = nn.Sequential(nn.Sequential(nn.Linear(3, 2), nn.Linear(3, 2)), nn.Linear(3, 2))
    state = {key: np.full(x.shape, n) for n, (key, x) in enumerate(model.state_dict().items())}
    load_into(model, saved(prefixed("0.", state)))
    assert_holds(model, state)


def test_a_plain_attribute_neither_hides_a_prefix_nor_replaces_a_weight():
    inner = module("my.Net", {"weight": tensor((2, 3), (3, 1))})
    outer = module("my.Outer", children={"net": inner}, weight=tensor((2, 3), (1, 2)))
    model = nn.Linear(3, 2, bias=False)
    report = load_into(model, io.BytesIO(zip_file(outer)))
    assert (report.renamed, report.dropped) == ({"net.weight": "weight"}, ["weight"])


def test_a_counter_alone_is_no_fit():
    with pytest.raises(RuntimeError, match="no weight in the file fits"):
        load_into(nn.BatchNorm1d(3), saved({"num_batches_tracked": np.array(4)}), strict=False)


def test_different_values_for_a_tie():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(3, 2))
    model[1].weight = model[0].weight
    state = prefixed("0.") | prefixed("1.") | {"1.weight": WEIGHTS["weight"].copy()}
    assert load_into(model, saved(state)).loaded == list(state)
    state["1.weight"] += 1
    with pytest.raises(RuntimeError, match=r"ties '1\.weight' to '0\.weight'"):
        load_into(model, saved(state))
    report = load_into(model, saved(state), strict=False)
    assert (report.mismatched, report.tied, report.missing) == (["1.weight"], {}, [])
    assert_holds(model, prefixed("0."))


def test_a_tensor_of_an_odd_kind_is_not_bookkeeping():
    report = load_into(nn.Module(), BROUGHT / "odd_kinds.safetensors", strict=False)
    assert (report.dropped, len(report.unexpected)) == ([], 2)
