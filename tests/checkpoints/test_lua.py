"""Lua networks compute what Lua's definitions of their layers say."""

import jax
import numpy as np
import pytest

import nnfront as nn
from legacy_compat import CheckpointError, ModulePlaceholder

from .files import CORPUS, LongStorage, Lua, LuaFunction, load, torch7_file
from .manifest_checks import run

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def layer(kind, /, **fields):
    return Lua(kind if "." in kind else f"nn.{kind}", **fields)


def container(kind, *modules, **fields):
    return layer(kind, modules=list(modules), **fields)


def network(saved):
    return load(torch7_file(saved))


def times(factor):
    return layer("MulConstant", constant_scalar=factor)


def on_pair(saved):
    """Gives a table layer the input and its triple."""
    return container("Sequential", container("ConcatTable", layer("Identity"), times(3)), saved)


def pad(x, rows, columns, **options):
    return np.pad(x, [(0, 0), (0, 0), rows, columns], **options)


def windows(x):
    """The 2x3 windows of `WINDOW`."""
    return x.reshape(2, 4, 2, 2, 2, 3)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def per_channel(vector):
    return vector[:, None, None]


X = random(2, 4, 4, 6)
WINDOW = {"kH": 2, "kW": 3, "dH": 2, "dW": 3}
SIDES = {"pad_l": 1, "pad_r": 2, "pad_t": 3, "pad_b": 0}
MEAN, SCALE, SHIFT, VARIANCE = random(4), random(4), random(4), random(4) ** 2 + 0.5
AFFINE = {"weight": SCALE, "bias": SHIFT, "eps": 0.01}
FILTERS, GROUPED, SPREAD = random(5, 4, 2, 3), random(6, 2, 2, 3), random(4, 5, 2, 3)


def normalized(x, mean, variance):
    return (x - mean) / np.sqrt(variance + 0.01) * per_channel(SCALE) + per_channel(SHIFT)


def local_response(x):
    squares = np.pad(x**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    return x / (2 + 0.3 / 3 * (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:])) ** 0.75


CASES = {
    "convolution": (
        layer(
            "SpatialConvolutionMM",
            nInputPlane=4,
            nOutputPlane=5,
            weight=FILTERS.reshape(5, -1),
            **WINDOW,
        ),
        np.einsum("nchiwj,ocij->nohw", windows(X), FILTERS),
    ),
    "grouped convolution": (
        layer(
            "cudnn.SpatialConvolution",
            nInputPlane=4,
            nOutputPlane=6,
            groups=2,
            weight=GROUPED,
            **WINDOW,
        ),
        np.einsum(
            "ngchiwj,gocij->ngohw", X.reshape(2, 2, 2, 2, 2, 2, 3), GROUPED.reshape(2, 3, 2, 2, 3)
        ).reshape(2, 6, 2, 2),
    ),
    "full convolution": (
        layer(
            "SpatialFullConvolution", nInputPlane=4, nOutputPlane=5, adjH=1, weight=SPREAD, **WINDOW
        ),
        pad(np.einsum("nchw,coij->nohiwj", X, SPREAD).reshape(2, 5, 8, 18), (0, 1), (0, 0)),
    ),
    "max pool": (layer("cudnn.SpatialMaxPooling", **WINDOW), windows(X).max((3, 5))),
    "average pool": (
        layer("SpatialAveragePooling", divide=True, **WINDOW),
        windows(X).mean((3, 5)),
    ),
    "cudnn average pool": (layer("cudnn.SpatialAveragePooling", **WINDOW), windows(X).mean((3, 5))),
    "first average pool": (layer("SpatialAveragePooling", **WINDOW), windows(X).sum((3, 5))),
    "adaptive pool": (layer("SpatialAdaptiveMaxPooling", H=1, W=6), X.max(2, keepdims=True)),
    "first batch norm": (
        layer(
            "SpatialBatchNormalization",
            running_mean=MEAN,
            running_std=(VARIANCE + 0.01) ** -0.5,
            momentum=0.1,
            **AFFINE,
        ),
        normalized(X, per_channel(MEAN), per_channel(VARIANCE)),
    ),
    "instance norm": (
        layer("InstanceNormalization", nOutput=4, **AFFINE),
        normalized(X, X.mean((2, 3), keepdims=True), X.var((2, 3), keepdims=True)),
    ),
    "local response": (
        layer("cudnn.SpatialCrossMapLRN", size=3, alpha=0.3, beta=0.75, K=2),
        local_response(X),
    ),
    "normalize": (layer("Normalize", p=2, eps=1), X / np.sqrt((X**2).sum(-1, keepdims=True) + 1)),
    "dropout": (layer("Dropout", p=0.25, v2=True), X),
    "first dropout": (layer("Dropout", p=0.25), X * 0.75),
    "spatial dropout": (layer("SpatialDropout", p=0.25), X * 0.75),
    "zero padding": (layer("SpatialZeroPadding", **SIDES), pad(X, (3, 0), (1, 2))),
    "reflection": (
        layer("SpatialReflectionPadding", **SIDES),
        pad(X, (3, 0), (1, 2), mode="reflect"),
    ),
    "shave": (layer("ShaveImage", size=1), X[..., 1:-1, 1:-1]),
    "padding": (layer("Padding", dim=2, pad=-2, nInputDim=3), pad(X, (2, 0), (0, 0))),
    "nearest": (layer("SpatialUpSamplingNearest", scale_factor=2), X.repeat(2, 2).repeat(2, 3)),
    "bilinear": (layer("SpatialUpSamplingBilinear", oheight=2, owidth=2), X[..., ::3, ::5]),
    "threshold": (layer("Threshold", threshold=0.5, val=-1), np.where(X > 0.5, X, -1)),
    "leaky": (layer("LeakyReLU", negval=0.2), np.maximum(X, 0.2 * X)),
    "prelu": (layer("PReLU", weight=SCALE), np.where(X > 0, X, per_channel(SCALE) * X)),
    "softmax": (layer("cudnn.SpatialSoftMax"), softmax(X, 1)),
    "cudnn softmax": (layer("cudnn.SoftMax"), softmax(X, (1, 2, 3))),
    "clipped": (layer("cudnn.ClippedReLU", ceiling=0.5), X.clip(0, 0.5)),
    "view": (layer("View", size=LongStorage([48])), X.reshape(4, 48)),
    "view of all": (layer("View", size=LongStorage([192])), X.ravel()),
    "view of samples": (layer("View", size=LongStorage([-1]), numInputDims=3), X.reshape(2, -1)),
    "reshape": (layer("Reshape", size=LongStorage([8, 12])), X.reshape(2, 8, 12)),
    "transpose": (layer("Transpose", permutations=[[2, 3], [3, 4]]), X.transpose(0, 2, 3, 1)),
    "narrow": (layer("Narrow", dimension=4, index=2, length=-2), X[..., 1:-1]),
    "mean": (layer("Mean", dimension=2, nInputDims=3), X.mean(2)),
    "residual": (on_pair(layer("CAddTable")), 4 * X),
    "difference": (on_pair(layer("CSubTable")), -2 * X),
    "join": (on_pair(layer("JoinTable", dimension=1, nInputDims=3)), np.hstack([X, 3 * X])),
    "select": (on_pair(layer("SelectTable", index=2)), 3 * X),
    "parallel": (on_pair(container("ParallelTable", times(2), times(5))), [2 * X, 15 * X]),
    "split": (layer("SplitTable", dimension=1), list(X)),
    "concat": (container("Concat", times(2), times(5), dimension=2), np.hstack([2 * X, 5 * X])),
    "depth concat": (
        container(
            "DepthConcat", times(1), layer("Narrow", dimension=4, index=1, length=3), dimension=2
        ),
        np.hstack([X, pad(X[..., :3], (0, 0), (1, 2))]),
    ),
    "replicas": (container("DataParallelTable", times(2), times(2)), 2 * X),
}


@pytest.fixture(scope="module")
def outputs():
    branches = container("ConcatTable", *(saved for saved, _ in CASES.values()))
    return dict(zip(CASES, run(network(branches).eval(), X), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_layer(case, outputs):
    assert np.shape(outputs[case]) == np.shape(CASES[case][1])
    np.testing.assert_allclose(outputs[case], CASES[case][1], rtol=1e-5, atol=1e-5)


def test_a_network_trains_with_its_ties_and_frozen_layers():
    shared = random(3, 3)
    frozen = layer("Linear", weight=random(3, 3), accGradParameters=LuaFunction())
    twins = [layer("Linear", weight=shared) for _ in range(2)]
    model = network(container("Sequential", *twins, frozen))
    assert model[0].weight is model[1].weight
    grads = nn.jit(nn.grad(lambda model, x: model(x).sum()))(model, random(2, 3))
    assert list(grads) == ["0.weight"]


def test_batch_norm_trains():
    statistics = {"running_mean": MEAN, "running_var": VARIANCE, "momentum": 0.5}
    model = network(layer("cudnn.SpatialBatchNormalization", **statistics, **AFFINE))
    run(model, X)
    np.testing.assert_allclose(model.running_mean, (MEAN + X.mean((0, 2, 3))) / 2, rtol=1e-5)


def test_the_saved_mode_is_kept():
    model = network(
        container("Sequential", *(layer("SpatialDropout", p=0.5, train=t) for t in (False, True)))
    )
    assert [child.training for child in model] == [False, True]
    factors = np.asarray(run(model[1], np.ones((8, 8, 2, 2), np.float32)))
    assert set(factors.mean((2, 3)).ravel()) == {0, 1}


def test_total_variation_acts_on_the_gradient_only():
    model = network(layer("TotalVariation", strength=0.5))
    image = np.array([[[[4, 1], [2, 9]]]], np.float32)
    total, grad = jax.jit(jax.value_and_grad(lambda x, model: model(x).sum()))(image, model)
    assert total == 16
    assert grad.tolist() == [[[[1 + 2.5, 1 - 1.5], [1 - 1, 1]]]]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (layer("SpatialSubSampling"), "nn.SpatialSubSampling"),
        (layer("SpatialMaxPooling", kW=2), "field kH"),
        (layer("Tanh", updateOutput=LuaFunction()), "updateOutput"),
        (container("ConcatTable", layer("ReLU", inplace=True), layer("Identity")), "in place"),
    ],
)
def test_a_layer_that_we_lack_is_named_when_called(saved, message):
    saved.fields["weight"] = SCALE
    model = network(container("Sequential", saved))
    assert isinstance(model[0], ModulePlaceholder)
    np.testing.assert_array_equal(model.state_dict()["0.weight"], SCALE)
    with pytest.raises(NotImplementedError, match=message):
        model(X)


def test_a_layers_own_gradient_function_is_not_silently_replaced():
    data = torch7_file(layer("Tanh", updateGradInput=LuaFunction()))
    with pytest.raises(NotImplementedError, match=r"nn\.Tanh\.updateGradInput"):
        jax.grad(load(data))(0.0)
    assert jax.grad(load(data, classes={"nn.Tanh.updateGradInput": None}))(0.0) == 1


def test_a_lua_layer_can_be_ported():
    class Power(nn.Module):
        def forward(self, x):
            return x**self.pow

    model = load(torch7_file(layer("Power", pow=3)), classes={"nn.Power": Power})
    assert model(np.float32(2)) == 8


def test_a_later_data_parallel_table_lists_its_gpus_first():
    start = torch7_file(layer("DataParallelTable"))[:-12].replace(b"V 1", b"V 3")
    both = torch7_file([[1, 2], {"modules": [times(2)]}])[12:]
    number_key = 12
    gpus = len(torch7_file([1, 2]))
    rest = both[number_key : number_key + gpus] + both[2 * number_key + gpus :]
    assert load(start + rest)(np.float32(4)) == 8


@pytest.mark.parametrize(
    "case", ["nearest", "bilinear", "local response", "prelu", "cudnn softmax"]
)
def test_three_dimensions_are_one_image(case):
    saved, expected = CASES[case]
    np.testing.assert_allclose(nn.jit(network(saved))(X[0]), expected[0], atol=1e-5)


@pytest.mark.parametrize("ending", [b"\r\n", b"  \n", b"\t\r\n"])
def test_an_ascii_file_that_an_editor_has_saved(ending):
    text = (CORPUS / "written" / "synthesized_lua" / "convnet_ascii.t7").read_bytes()
    original, edited = load(text), load(text.replace(b"\n", ending) + ending)
    assert repr(edited) == repr(original)
    jax.tree.map(np.testing.assert_array_equal, edited.state_dict(), original.state_dict())


@pytest.mark.parametrize("ending", [b"\r\n", b"  \n"])
@pytest.mark.parametrize("raw", [b"ab\n", b"a\nb"])
@pytest.mark.parametrize("start", [b"2\n", b"4\n1\n3\nV 1\n17\ntorch.ByteStorage\n"])
def test_raw_bytes_that_an_editor_has_changed_are_refused(start, raw, ending):
    text = start + b"3\n" + raw + b"\n"
    assert list(load(text)) in (list(raw), list(raw.decode()))
    with pytest.raises(CheckpointError, match="may have changed the 3 raw bytes"):
        load(text.replace(b"\n", ending))


@pytest.mark.parametrize("text", [b"\xef\xbb\xbf2\n5\nhello\n", b"2\r5\rhello\r"])
def test_other_changes_to_an_ascii_file_are_named(text):
    with pytest.raises(CheckpointError, match="ascii Torch7 file that was saved again"):
        load(text)
