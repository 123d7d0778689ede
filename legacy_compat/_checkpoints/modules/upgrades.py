"""What the layers of older releases meant, in today's attributes.

An attribute that is simply missing needs nothing here if its default today is its old behaviour.
"""

from collections.abc import Callable

import numpy as np

from ..limits import MAX_DIMENSIONS
from ..records import Global, SavedModule
from ..tensors import Tensor
from .names import LAYER_NAMES

RUNNING_STATISTICS = ("running_mean", "running_var")


def _batch_norm(saved: SavedModule) -> None:
    if saved.buffers.get("running_mean") is not None:
        saved.buffers.setdefault("num_batches_tracked", Tensor.holding(np.array(0, np.int64)))
    for name in (*RUNNING_STATISTICS, "num_batches_tracked"):
        # Statistics that were not tracked used to be reserved as parameters.
        saved.buffers.setdefault(name, saved.parameters.pop(name, None))


def _instance_norm(saved: SavedModule) -> None:
    """Before 0.4 it kept running statistics, but used them only on request."""
    attributes = saved.attributes
    if "track_running_stats" not in attributes:
        attributes["track_running_stats"] = attributes.pop("_use_running_stats", False) is True
        if not attributes["track_running_stats"]:
            saved.buffers.update(dict.fromkeys(RUNNING_STATISTICS))
    _batch_norm(saved)


def _upsample(saved: SavedModule) -> None:
    attributes = saved.attributes
    if attributes.get("mode") in ("linear", "bilinear", "trilinear"):
        attributes.setdefault("align_corners", True)
    # Until 1.6, which added this set, a scale factor only served to choose the output's size.
    if "_non_persistent_buffers_set" not in attributes and attributes.get("size") is None:
        attributes.setdefault("recompute_scale_factor", True)


def _convolution(saved: SavedModule) -> None:
    """Until 1.5, circular padding was shared between two sides and other modes were ignored."""
    attributes = saved.attributes
    if {"_padding_repeated_twice", "_reversed_padding_repeated_twice"} & attributes.keys():
        return
    padding = attributes.get("padding")
    if attributes.get("padding_mode") != "circular":
        attributes["padding_mode"] = "zeros"
    elif type(padding) is tuple and all(type(n) is int and n % 2 == 0 for n in padding[:3]):
        attributes["padding"] = tuple(n // 2 for n in padding[:3])
    else:
        saved.obstacle = "its circular padding is uneven, as only torch 1.1 to 1.4 had it"


def _loss(saved: SavedModule) -> None:
    attributes = saved.attributes
    average, reduce = attributes.pop("size_average", True), attributes.pop("reduce", True)
    attributes.setdefault("reduction", "none" if not reduce else "mean" if average else "sum")
    if attributes["reduction"] == "elementwise_mean":
        attributes["reduction"] = "mean"
    if "weight" in attributes:
        saved.buffers["weight"] = attributes.pop("weight")


def _rnn(saved: SavedModule) -> None:
    saved.attributes.setdefault("proj_size", 0)
    if saved.attributes.get("mode") == "RNN_RELU":
        saved.attributes["nonlinearity"] = "relu"


def _attention(saved: SavedModule) -> None:
    for name in ("kdim", "vdim"):
        saved.attributes.setdefault(name, saved.attributes.get("embed_dim"))
    saved.attributes.setdefault("_qkv_same_embed_dim", True)
    saved.attributes.setdefault("batch_first", False)
    for name in ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight"):
        saved.parameters.setdefault(name, None)


def _transformer_layer(saved: SavedModule) -> None:
    saved.attributes.setdefault("norm_first", False)
    if "activation" not in saved.children:
        saved.attributes.setdefault("activation", Global("torch.nn.functional.relu"))


def _transformer(saved: SavedModule) -> None:
    saved.attributes.setdefault("batch_first", False)


def _encoder(saved: SavedModule) -> None:
    for name in ("enable_nested_tensor", "use_nested_tensor"):
        saved.attributes.setdefault(name, False)
    saved.attributes.setdefault("mask_check", True)


def _adaptive_softmax(saved: SavedModule) -> None:
    cutoffs = saved.attributes.get("cutoffs")
    if isinstance(cutoffs, list) and len(cutoffs) <= MAX_DIMENSIONS:
        saved.attributes["cutoffs"] = tuple(cutoffs)


def _distance(saved: SavedModule) -> None:
    saved.attributes.setdefault("p", saved.attributes.get("norm"))


def _data_parallel(saved: SavedModule) -> None:
    """The devices of the machine that saved it mean nothing here."""
    saved.attributes.update(device_ids=(), output_device=None)


_UPGRADES: dict[str, Callable[[SavedModule], None]] = {
    **{f"BatchNorm{rank}d": _batch_norm for rank in (1, 2, 3)},
    **{f"InstanceNorm{rank}d": _instance_norm for rank in (1, 2, 3)},
    **{f"Conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{name: _loss for path, name in LAYER_NAMES.items() if ".loss." in path},
    "SyncBatchNorm": _batch_norm,
    "Upsample": _upsample,
    "RNN": _rnn,
    "GRU": _rnn,
    "MultiheadAttention": _attention,
    "TransformerEncoderLayer": _transformer_layer,
    "TransformerDecoderLayer": _transformer_layer,
    "TransformerEncoder": _encoder,
    "Transformer": _transformer,
    "AdaptiveLogSoftmaxWithLoss": _adaptive_softmax,
    "PairwiseDistance": _distance,
    "DataParallel": _data_parallel,
}


def upgrade(saved: SavedModule) -> None:
    saved.attributes.pop("_backend", None)
    layer = LAYER_NAMES.get(saved.name)
    if layer is not None and "forward" in saved.attributes:
        saved.obstacle = "it was given a forward method of its own"
    if layer in _UPGRADES:
        _UPGRADES[layer](saved)
