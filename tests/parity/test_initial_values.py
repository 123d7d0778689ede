"""A new layer's parameters and buffers are distributed as in torch."""

import numpy as np
import pytest

import nnfront as nn

from . import layer
from .distributions import assert_same_distribution
from .libraries import Nnfront, Torch
from .running import build
from .test_cases import FIRST, LAYERS

torch = pytest.importorskip("torch")

BUILDS = 8
ENCODER = layer("TransformerEncoderLayer", 48, 2, 96)
DECODER = layer("TransformerDecoderLayer", 48, 2, 96)

# Sizes differ from one another, so that the wrong fan would show.
WITH_STATE = [
    layer("Linear", 20, 150),
    layer("Bilinear", 4, 9, 150),
    *(layer(f"Conv{n}d", 8, 150, 2, groups=2) for n in (1, 2, 3)),
    *(layer(f"ConvTranspose{n}d", 8, 150, 2, groups=2) for n in (1, 2, 3)),
    *(layer(f"BatchNorm{n}d", 3) for n in (1, 2, 3)),
    *(layer(f"InstanceNorm{n}d", 3, affine=True, track_running_stats=True) for n in (1, 2, 3)),
    layer("SyncBatchNorm", 3),
    layer("GroupNorm", 2, 4),
    layer("LayerNorm", (2, 3)),
    layer("RMSNorm", (2, 3)),
    layer("PReLU", 3, init=0.1),
    layer("Embedding", 4, 100, padding_idx=1),
    layer("EmbeddingBag", 4, 100, padding_idx=-1),
    *(layer(name, 10, 60, 2) for name in ("RNN", "GRU")),
    layer("LSTM", 10, 40, bidirectional=True, proj_size=20),
    *(layer(name, 10, 60) for name in ("RNNCell", "GRUCell", "LSTMCell")),
    layer("MultiheadAttention", 64, 2, add_bias_kv=True),
    layer("MultiheadAttention", 64, 2, kdim=10, vdim=20),
    ENCODER,
    DECODER,
    layer("TransformerEncoder", ENCODER, 1),
    layer("TransformerDecoder", DECODER, 1),
    layer("Transformer", 48, 2, 1, 1, 96),
    layer("AdaptiveLogSoftmaxWithLoss", 64, 90, [20, 50], head_bias=True),
    layer("LinearCrossEntropyLoss", 20, 150),
    layer("utils.spectral_norm", layer("Linear", 100, 150)),
]

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:size_average")


def samples(case, library):
    states = [build(case, library).state_dict() for _ in range(BUILDS)]
    return {key: np.stack([library.to_numpy(state[key]) for state in states]) for key in states[0]}


@pytest.mark.parametrize("case", WITH_STATE, ids=repr)
def test_initial_state(case):
    nn.manual_seed(0)
    torch.manual_seed(0)
    found, wanted = samples(case, Nnfront()), samples(case, Torch())
    assert list(found) == list(wanted)
    for key in wanted:
        assert (found[key].shape, found[key].dtype) == (wanted[key].shape, wanted[key].dtype), key
        np.testing.assert_array_equal(~found[key].any(axis=0), ~wanted[key].any(axis=0), key)
        assert_same_distribution(found[key], wanted[key], key)


def test_every_layer_with_parameters_is_listed():
    listed = {case.name for case in WITH_STATE}
    others = [FIRST[name] for name in LAYERS if name in FIRST and name not in listed]
    assert [case for case in others if list(build(case, Torch()).parameters())] == []
