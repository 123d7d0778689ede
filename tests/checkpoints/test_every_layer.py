"""Every layer, pickled by torch with settings other than its defaults, comes back the same."""

import io
import warnings

import jax
import numpy as np
import pytest

import nnfront as nn
from legacy_compat._checkpoints.modules.names import FUNCTION_NAMES, LAYER_NAMES

from .files import load

torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)
CASES = {}


def x(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def case(names, inputs, *args, **kwargs):
    """A callable argument is called with torch.nn or nnfront, to make one of its objects."""
    for name in names.split():
        CASES[name] = (inputs if isinstance(inputs, tuple) else (inputs,), args, kwargs)


def construct(library, name):
    _, args, kwargs = CASES[name]

    def native(value):
        if isinstance(value, np.ndarray) and library is torch.nn:
            return torch.from_numpy(value)
        return value(library) if callable(value) else value

    return getattr(library, name)(*map(native, args), **{k: native(v) for k, v in kwargs.items()})


ROWS, OTHER, THIRD, SEQUENCE, IMAGE = x(3, 4), x(3, 4), x(3, 4), x(2, 3, 4), x(2, 4, 6, 6)
CHANCES, SIGNS, LABELS = 1 / (1 + np.exp(OTHER)), np.sign(x(3)), np.array([0, 3, 1])
WEIGHT = np.array([0.5, 1, 2, 3], np.float32)

for rank in (1, 2, 3):
    maps, n = x(2, 4, *[5] * rank), f"{rank}d"
    case(f"Conv{n}", maps, 4, 6, 2, 2, 1, 2, groups=2, padding_mode="circular")
    case(f"ConvTranspose{n}", maps, 4, 2, 2, 2, 1, 1, bias=False)
    case(f"AdaptiveAvgPool{n}", maps, 3)
    case(f"AdaptiveMaxPool{n}", maps, 2, return_indices=True)
    case(f"AvgPool{n}", maps, 2, 2, 1, count_include_pad=False)
    case(f"MaxPool{n}", maps, 2, ceil_mode=True)
    case(f"LPPool{n}", maps, 2, 2, 1)
    places = np.broadcast_to(np.arange(5**rank).reshape([5] * rank), maps.shape).copy()
    case(f"MaxUnpool{n}", (maps, places), 3, 2, 1)
    case(f"BatchNorm{n}", maps, 4, 0.1, None, affine=rank != 1)
    case(f"InstanceNorm{n}", maps, 4, 0.1, affine=rank != 1, track_running_stats=rank == 2)
    case(f"Dropout{n}", maps, 0.25)
    case(f"CircularPad{n} ReflectionPad{n} ReplicationPad{n} ZeroPad{n}", maps, (1, 2) * rank)
    case(f"ConstantPad{n}", maps, 1, 0.5)
    if rank > 1:
        samples = RNG.random((2, 4, rank), np.float32)
        case(f"FractionalMaxPool{n}", maps, 2, output_size=3, _random_samples=samples)

case("Hardsigmoid Hardswish Identity LogSigmoid Mish ReLU ReLU6 SELU SiLU Sigmoid", 4 * ROWS)
case("Softsign Tanh Tanhshrink", ROWS)
case("AlphaDropout CELU Dropout ELU Hardshrink LeakyReLU Softshrink", ROWS, 0.25)
case("FeatureAlphaDropout", IMAGE, 0.25)
case("Hardtanh RReLU Softplus Threshold", ROWS, 0.25, 0.5)
case("GLU LogSoftmax Softmax Softmin", SEQUENCE, 0)
case("GELU", ROWS, "tanh")
case("PReLU", ROWS, 4, 0.5)
case("Softmax2d", IMAGE)
case("Linear", ROWS, 4, 2, bias=False)
case("Bilinear", (ROWS, OTHER), 4, 4, 2)
case("Flatten", IMAGE, 0, 2)
case("Unflatten", ROWS, 1, (2, 2))
case("ChannelShuffle PixelShuffle PixelUnshuffle", IMAGE, 2)
case("Unfold", IMAGE, 2, 2, 1, 3)
case("Fold", x(2, 4, 4), (3, 3), 2)
case("Upsample", IMAGE, scale_factor=1.4, mode="bicubic")
case("UpsamplingBilinear2d UpsamplingNearest2d", IMAGE, (7, 4))
case("CrossMapLRN2d LocalResponseNorm", IMAGE, 3, 0.3, 0.5, 2)
case("SyncBatchNorm", IMAGE, 4, 0.1)
case("GroupNorm", IMAGE, 2, 4, 0.1)
case("LayerNorm RMSNorm", ROWS, 4, 0.1)
case("Embedding", LABELS, 5, 2, padding_idx=-2)
case("EmbeddingBag", LABELS[None], 5, 2, mode="max")
case("RNN", SEQUENCE, 4, 3, nonlinearity="relu", bias=False)
case("GRU", SEQUENCE, 4, 3, 2, batch_first=True)
case("LSTM", SEQUENCE, 4, 3, bidirectional=True, proj_size=2)
case("RNNCell", ROWS, 4, 3, nonlinearity="relu")
case("GRUCell LSTMCell", ROWS, 4, 3, bias=False)
case("MultiheadAttention", (ROWS, x(2, 3), x(2, 5)), 4, 2, add_bias_kv=True, kdim=3, vdim=5)
BLOCK = {"d_model": 4, "nhead": 2, "dim_feedforward": 5, "batch_first": True}
case("TransformerEncoderLayer", SEQUENCE, **BLOCK, activation="gelu", norm_first=True)
case("TransformerDecoderLayer", (SEQUENCE, SEQUENCE), **BLOCK, activation=lambda n: n.Tanh())
case("TransformerEncoder", SEQUENCE, lambda n: n.TransformerEncoderLayer(**BLOCK), 1)
case("TransformerDecoder", (SEQUENCE, SEQUENCE), lambda n: n.TransformerDecoderLayer(**BLOCK), 1)
case("Transformer", (SEQUENCE, SEQUENCE), **BLOCK, num_encoder_layers=1, num_decoder_layers=1)
case("CosineSimilarity", (ROWS, OTHER), 0)
case("PairwiseDistance", (ROWS, OTHER), 1, keepdim=True)
case("L1Loss MSELoss SoftMarginLoss", (ROWS, OTHER), reduction="sum")
case("HuberLoss", (ROWS, OTHER), delta=0.5)
case("SmoothL1Loss", (ROWS, OTHER), beta=0.5)
case("KLDivLoss", (ROWS, OTHER), reduction="batchmean", log_target=True)
case("BCELoss MultiLabelSoftMarginLoss", (CHANCES, CHANCES.round()), WEIGHT)
case("BCEWithLogitsLoss", (ROWS, CHANCES), pos_weight=WEIGHT)
case("NLLLoss", (ROWS, LABELS), WEIGHT, ignore_index=3)
case("CrossEntropyLoss", (ROWS, LABELS), WEIGHT, label_smoothing=0.1)
case("LinearCrossEntropyLoss", (ROWS, LABELS), 4, 4, weight=WEIGHT, label_smoothing=0.1)
case("AdaptiveLogSoftmaxWithLoss", (ROWS, LABELS), 4, 5, [2], 2.0, head_bias=True)
case("MultiMarginLoss", (ROWS, LABELS), 2, 0.5, WEIGHT)
case("MultiLabelMarginLoss", (ROWS, np.array([[1, 2, -1, 0]] * 3)), reduction="none")
case("PoissonNLLLoss", (CHANCES, 4 * CHANCES), log_input=False, full=True)
case("GaussianNLLLoss", (ROWS, OTHER, CHANCES), full=True)
case("HingeEmbeddingLoss", (ROWS, np.sign(OTHER)), 0.5)
case("CosineEmbeddingLoss", (ROWS, OTHER, SIGNS), -0.5)
case("MarginRankingLoss", (x(3), x(3), SIGNS), 0.5)
case("TripletMarginLoss", (ROWS, OTHER, THIRD), 2.0, 1, swap=True)
DISTANCE = {"distance_function": lambda n: n.CosineSimilarity()}
case("TripletMarginWithDistanceLoss", (ROWS, OTHER, THIRD), **DISTANCE)
case("CTCLoss", (x(5, 2, 4), np.array([[0, 1], [2, 2]]), np.array([5, 4]), np.array([2, 1])), 3)


def settings(module):
    plain = (bool, int, float, str, tuple, type(None))
    return {name: value for name, value in vars(module).items() if isinstance(value, plain)}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    inputs = CASES[name][0]
    torch.manual_seed(0)
    original, stream = construct(torch.nn, name).eval(), io.BytesIO()
    for key, tensor in original.state_dict().items():
        if key != "_random_samples":
            tensor.add_(torch.rand(tensor.shape).to(tensor.dtype))
    torch.save(original, stream)
    with warnings.catch_warnings(action="ignore"):
        expected = original(*map(torch.from_numpy, inputs))

    random_state = np.array(nn.get_rng_state())
    loaded = load(stream.getvalue())
    np.testing.assert_array_equal(nn.get_rng_state(), random_state)

    constructed = construct(nn, name).eval()
    assert type(loaded) is type(constructed)
    assert repr(loaded) == repr(constructed).replace("NonDynamicallyQuantizable", "")
    assert settings(constructed).items() <= settings(loaded).items()
    assert vars(constructed).keys() <= set(dir(loaded))
    assert list(loaded.state_dict()) == list(original.state_dict())
    found = nn.jit(lambda layer, inputs: layer(*inputs))(loaded, inputs)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-4, atol=1e-5)


def test_every_layer_has_a_case_and_its_path_in_torch():
    containers = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
    assert set(LAYER_NAMES.values()) - set(CASES) == containers | {"Sequential", "DataParallel"}
    assert len(CASES) == 139
    for name in LAYER_NAMES.values():
        assert LAYER_NAMES[f"{getattr(torch.nn, name).__module__}.{name}"] == name


def test_every_function_is_ours():
    for name in FUNCTION_NAMES.values():
        stream = io.BytesIO()
        torch.save(getattr(torch.nn.functional, name), stream)
        assert load(stream.getvalue()) is getattr(nn.functional, name)
