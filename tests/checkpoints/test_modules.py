"""Pickled modules: placeholders, bound classes, ties, hooks, old meanings and limits."""

import copy
import io
import tracemalloc
import warnings

import numpy as np
import pytest

import legacy_compat
import nnfront as nn
from legacy_compat import CheckpointError, ModulePlaceholder

from .files import (
    CORPUS,
    SIX,
    Ops,
    call,
    get,
    instance,
    load,
    module,
    name,
    parameter,
    put,
    tensor,
    with_state,
    zip_file,
)
from .manifest_checks import run

USER_CLASS = CORPUS / "written/torch100_py27/user_class.model.pth"
MATRIX = parameter((2, 3), (3, 1))
X = np.array([[1, -2, 3]], np.float32)


def layer(path, *members, **attributes):
    return module(f"torch.nn.modules.{path}", *members, **attributes)


def linear(weight=MATRIX, **attributes):
    sizes = {"in_features": 3, "out_features": 2}
    return layer("linear.Linear", {"weight": weight, "bias": None}, **sizes | attributes)


def sequential(*children):
    return layer("container.Sequential", children={str(i): c for i, c in enumerate(children)})


def rebuilt(saved, **options):
    return load(zip_file(saved), **options)


def test_the_demo_model_is_as_it_was_saved():
    model = legacy_compat.load(CORPUS / "demo/digits_torch100.pth")
    assert all(child.training and not hasattr(child, "_backend") for child in model.modules())
    assert [weight.requires_grad for weight in model.parameters()] == [True] * 10


def test_a_placeholder_explains_itself_and_can_be_copied():
    model = copy.deepcopy(legacy_compat.load(USER_CLASS))
    assert isinstance(model, ModulePlaceholder)
    assert model.saved_class in repr(model)
    assert not hasattr(model, "_backend")
    with pytest.raises(NotImplementedError, match=r'classes=\{"__main__.GatedNet": GatedNet\}'):
        model(X)


def test_classes_binds_a_ported_module():
    class GatedNet(nn.Module):
        def __init__(self, never_given):
            super().__init__()

        def forward(self, x):
            return self.body(x) * self.gate + self.offset

    model = legacy_compat.load(USER_CLASS, classes={"__main__.GatedNet": GatedNet}).eval()
    x = np.ones((2, 4), np.float32)
    expected = np.asarray(run(model.body, x)) * np.asarray(model.gate) + np.asarray(model.offset)
    np.testing.assert_allclose(run(model, x), expected, rtol=1e-5)
    assert (type(model), model.labels) == (GatedNet, ["cat", "dog"])
    with pytest.raises(CheckpointError, match=r"subclass of nnfront\.Module"):
        legacy_compat.load(USER_CLASS, classes={"__main__.GatedNet": dict})


def test_a_subclass_of_a_layer_can_be_bound_to_that_layer():
    saved = module("models.Block", children={"0": linear()})
    assert rebuilt(saved, classes={"models.Block": nn.Sequential})(X).tolist() == [[4, 10]]


def test_ties_and_frozen_flags():
    frozen = parameter((2, 3), (3, 1), trainable=False)
    model = rebuilt(sequential(put(linear(), 0), get(0), linear(), linear(frozen)))
    assert model[0] is model[1]
    assert model[0].weight is model[2].weight
    assert [weight.requires_grad for weight in model.parameters()] == [True, False]


def test_a_parameter_kept_in_a_list_too_is_the_same_parameter():
    model, outside = rebuilt([module("a.Net", {"w": put(MATRIX, 0)}, all=[get(0)]), get(0)])
    assert model.all[0] is model.w
    outside += 1
    np.testing.assert_array_equal(model.w.value.ravel(), SIX)


def test_a_child_can_refer_to_its_parent():
    parent = put(Ops(name("a.Net") + b")\x81"), 0)
    child = module("a.Head", owners=[get(0)])
    state = {"_parameters": {}, "_buffers": {}, "_modules": {"head": child}}
    model = rebuilt(with_state(parent, state))
    assert model.head.owners[0] is model


def test_attributes_never_replace_methods():
    model = rebuilt(module("a.Net", state_dict=1, _computed=2, saved_class=3, __dict__=4, kept=5))
    assert (model.state_dict(), model.saved_class, model.kept) == ({}, "a.Net", 5)
    assert list(model.saved_state) == ["state_dict", "_computed", "saved_class", "__dict__"]


def test_a_claimed_size_is_not_allocated():
    saved = zip_file(linear(in_features=2**15, out_features=2**15))
    tracemalloc.start()
    try:
        assert load(saved).weight.shape == (2, 3)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def nested(depth, width):
    levels = [put(sequential(), 0)]
    levels += [put(sequential(*[get(0)] * width), 0) for _ in range(depth)]
    return Ops(b"0".join(levels))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (nested(100, 1), "nested more than 100"),
        (nested(40, 2), "tree of modules expands"),
        (linear(parameter((10**5, 10**5), (0, 0))), "expands past"),
        (linear("text"), "weight of a .* is not a tensor"),
        (sequential(3), "child 0 .* is not a module"),
        (module("a.Net", {"train": MATRIX}), "already has an attribute 'train'"),
    ],
)
def test_is_refused(saved, message):
    with pytest.raises(CheckpointError, match=message):
        rebuilt(saved)


def test_the_deepest_model_allowed_works():
    assert rebuilt(nested(99, 1)).eval()(X) is X


@pytest.mark.parametrize(
    ("saved", "reason"),
    [
        (layer("pooling.MaxPool2d", kh=2), "without kernel_size"),
        (layer("dropout.Dropout", p=7), "7"),
        (linear(forward=name("a.patched")), "forward method of its own"),
        (layer("conv.Conv1d", padding=(1,), padding_mode="circular"), "uneven"),
    ],
)
def test_a_layer_that_we_cannot_reproduce_says_why(saved, reason):
    with pytest.raises(NotImplementedError, match=reason):
        rebuilt(saved)(X)


CONV = {"in_channels": 1, "out_channels": 1, "kernel_size": (3,), "padding": (2,)}


@pytest.mark.parametrize(
    ("saved", "meaning"),
    [
        (layer("loss.MSELoss", size_average=False), {"reduction": "sum"}),
        (layer("loss.L1Loss", size_average=True, reduce=False), {"reduction": "none"}),
        (layer("loss.NLLLoss2d", reduction="elementwise_mean"), {"reduction": "mean"}),
        (layer("conv.Conv1d", **CONV, padding_mode="circular"), {"padding": (1,)}),
        (layer("conv.Conv1d", **CONV, padding_mode="reflect"), {"padding_mode": "zeros"}),
        (layer("upsampling.Upsample", scale_factor=1.5), {"recompute_scale_factor": True}),
        (layer("upsampling.Upsample", size=3), {"recompute_scale_factor": None}),
        (
            layer("upsampling.Upsample", scale_factor=1.5, _non_persistent_buffers_set=set()),
            {"recompute_scale_factor": None},
        ),
        (layer("rnn.RNN", mode="RNN_RELU", input_size=1, hidden_size=1), {"nonlinearity": "relu"}),
    ],
)
def test_old_attributes_keep_their_meaning(saved, meaning):
    loaded = rebuilt(saved)
    assert {name: getattr(loaded, name) for name in meaning} == meaning


def test_a_forward_hook_must_be_ported_or_dropped():
    saved = linear(_forward_hooks={7: name("a.scale")}, _forward_hooks_with_kwargs={7: True})
    with pytest.raises(NotImplementedError, match=r'classes=\{"a.scale": your_hook\}'):
        rebuilt(saved)(X)
    assert rebuilt(saved, classes={"a.scale": None})(X).tolist() == [[4, 10]]
    ported = {"a.scale": lambda module, args, kwargs, output: 2 * output}
    assert rebuilt(saved, classes=ported)(X).tolist() == [[8, 20]]


def gradient(model, weight):
    nn.backward(lambda: model(X).sum())
    return np.asarray(weight.grad).tolist()


@pytest.mark.parametrize("table", ["_backward_hooks", "_backward_pre_hooks"])
def test_a_backward_hook_must_be_ported_or_dropped_to_train(table):
    saved = linear(**{table: {0: instance("a.Clip", {})}})
    model = rebuilt(saved)
    assert model(X).tolist() == [[4, 10]]
    with pytest.raises(NotImplementedError, match=r"hook a\.Clip"):
        gradient(model, model.weight)
    model = rebuilt(saved, classes={"a.Clip": None})
    assert gradient(model, model.weight) == [[1, -2, 3]] * 2


HOOKS = {0: name("a.clip")}
PLAIN = tensor((2, 3), (3, 1))


@pytest.mark.parametrize(
    "weight",
    [
        with_state(call("torch.nn.parameter.Parameter", PLAIN), (True, False, HOOKS)),
        call("torch._utils._rebuild_parameter", PLAIN, True, HOOKS),
    ],
    ids=["0.3", "0.4"],
)
def test_a_parameters_hook_must_be_ported_or_dropped_to_train(weight):
    model = rebuilt(linear(weight))
    assert model(X).tolist() == [[4, 10]]
    with pytest.raises(NotImplementedError, match=r"weight of a .*Linear.*hook a\.clip"):
        gradient(model, model.weight)
    for port, row in [(None, [1, -2, 3]), (lambda grad: grad.clip(-1, 1), [1, -1, 1])]:
        model = rebuilt(linear(weight), classes={"a.clip": port})
        assert gradient(model, model.weight) == [row] * 2


def test_a_state_dicts_hook_must_be_ported_or_dropped():
    with pytest.raises(NotImplementedError, match=r"hook a\.clip"):
        rebuilt(linear(_state_dict_hooks=HOOKS)).state_dict()
    model = rebuilt(linear(_load_state_dict_pre_hooks=HOOKS))
    with pytest.raises(NotImplementedError, match=r"hook a\.clip"):
        model.load_state_dict(model.state_dict())


def test_a_weight_tied_to_a_transpose_runs_but_is_not_trained_apart_unasked():
    decoder = linear(parameter((3, 2), (1, 3)), in_features=2, out_features=3)
    model = rebuilt(sequential(linear(), decoder))
    assert model(X).tolist() == [[30, 44, 58]]
    with pytest.raises(NotImplementedError, match="sharing memory"):
        gradient(model, model[0].weight)
    model[1].weight = nn.Parameter(model[1].weight.detach())
    assert gradient(model, model[1].weight) == [[4, 10]] * 3


@pytest.mark.parametrize(("stride", "offset"), [(1, 3), (2, 1)])
def test_separate_parts_of_one_storage_train(stride, offset):
    first = linear(parameter((1, 3), (1, stride)), out_features=1)
    second = linear(parameter((3, 1), (stride, 1), offset), in_features=1, out_features=3)
    model = rebuilt(sequential(first, second))
    assert gradient(model, model[1].weight) == [[4 * stride]] * 3


def through_torch(torch, model):
    stream = io.BytesIO()
    torch.save(model, stream)
    return load(stream.getvalue())


def test_a_pruned_layer_keeps_its_mask():
    torch = pytest.importorskip("torch")
    from torch.nn.utils import prune

    original = prune.l1_unstructured(torch.nn.Linear(3, 2), "weight", 0.5)
    original.weight_orig.data += 1
    loaded = through_torch(torch, original)
    np.testing.assert_allclose(run(loaded, X), original(torch.tensor(X)).detach(), rtol=1e-5)
    nn.utils.prune.remove(nn.utils.prune.l1_unstructured(loaded, "weight", 1), "weight")
    assert np.count_nonzero(loaded.weight) == 2


def test_containers_and_transient_buffers():
    torch = pytest.importorskip("torch")
    original = torch.nn.Module()
    original.listed = torch.nn.ParameterList([torch.ones(1), torch.ones(2)])
    original.named = torch.nn.ParameterDict({"a": torch.ones(3)})
    original.parts = torch.nn.ModuleDict({"b": torch.nn.ModuleList([torch.nn.PReLU()])})
    original.register_buffer("cache", torch.eye(2).to_sparse(), persistent=False)
    loaded = through_torch(torch, original)
    assert list(loaded.state_dict()) == list(original.state_dict())
    assert (len(loaded.listed), loaded.named["a"].shape) == (2, (3,))
    assert type(loaded.parts["b"][0]) is nn.PReLU
    assert loaded.cache.value.tolist() == [[1, 0], [0, 1]]


def test_a_transformer_without_its_later_attributes():
    torch = pytest.importorskip("torch")
    original = torch.nn.Transformer(4, 1, 1, 1, 3, custom_encoder=_encoder(torch.nn)).eval()
    x = np.random.default_rng(0).random((3, 2, 4), np.float32)
    expected = original(torch.tensor(x), torch.tensor(x)).detach()
    later = "batch_first norm_first activation mask_check kdim vdim _qkv_same_embed_dim"
    for part in original.modules():
        for attribute in [*later.split(), "enable_nested_tensor", "use_nested_tensor"]:
            vars(part).pop(attribute, None)
        part._parameters.pop("q_proj_weight", None)
    found = nn.jit(lambda model: model(x, x))(through_torch(torch, original))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def _encoder(library):
    block = library.TransformerEncoderLayer(4, 1, 3)
    return library.TransformerEncoder(block, 1, enable_nested_tensor=False)


def test_a_scripted_model_has_its_weights_and_no_other_tensors():
    torch = pytest.importorskip("torch")
    original = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).eval()
    original[0].constant = torch.ones(2)
    stream = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(original), stream)
    state = load(stream.getvalue()).state_dict()
    assert list(state) == list(original.state_dict())
    np.testing.assert_array_equal(state["0.weight"], original[0].weight.detach())
