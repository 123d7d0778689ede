"""``torch.nn.functional``: nnfront's own functions, behind the adapter."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nnfront import functional as _native

from .._bridges import through_jax, with_arrays
from .._core import versions
from .._core.missing import missing_from
from .._core.tensor import type_of
from .._tables import FUNCTIONS
from ._adapter import adapted

__getattr__ = missing_from(__name__)
_ALL: dict[str, Any] = {name: adapted(getattr(_native, name)) for name in _native.__all__}


def _revising(names: str) -> Callable[..., None]:
    """Puts a function before the adapter. It gets that, and the arguments by name."""

    def install(revise: Callable[..., Any]) -> None:
        for name in names.split():
            _ALL[name] = _revised(_ALL[name], revise)

    return install


def _revised(function: Callable[..., Any], revise: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    names = list(signature.parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs):
            signature.bind(*args, **kwargs)  # which raises
        return revise(function, **given)

    return call


@_revising(" ".join(name for name in _ALL if "dropout" in name))
def _drop(function: Any, input: Any, p: Any = 0.5, **given: Any) -> Any:
    """With nothing to drop, the result is the input itself."""
    default = "alpha" not in function.__name__ and not versions.has("F.dropout is off by default")
    training = bool(given.setdefault("training", default))
    return input if p == 0 or (not training and 0 <= p <= 1) else function(input, p, **given)


@_revising("grid_sample affine_grid")
def _sample(function: Any, align_corners: bool | None = None, **given: Any) -> Any:
    aligns = versions.has("grids align corners") if align_corners is None else align_corners
    return function(align_corners=aligns, **given)


@_revising("interpolate upsample")
def _resize(function: Any, **given: Any) -> Any:
    is_linear = given.get("mode", "nearest").endswith("linear")
    if is_linear and given.get("align_corners") is None:
        given["align_corners"] = versions.has("upsampling aligns corners")
    scale = given.get("scale_factor")
    if scale is not None and versions.has("a scale factor only sets the size"):
        sides = given["input"].shape[2:]
        given["size"] = np.floor(np.multiply(sides, given.pop("scale_factor"))).astype(int).tolist()
    return function(**given)


@_revising("softmax log_softmax softmin")
def _normalise(function: Any, input: Any, dtype: Any = None, **given: Any) -> Any:
    given.pop("_stacklevel", None)
    if given.get("dim") is None:  # The axis that torch guessed before it asked for one.
        given["dim"] = 0 if input.ndim in (0, 1, 3) else 1
    return function(input if dtype is None else input.to(dtype), **given)


@_revising("binary_cross_entropy")
def _compare_probabilities(function: Any, input: Any, target: Any, **given: Any) -> Any:
    """Before torch 1.6, only the number of elements had to agree."""
    is_alike = input.shape != target.shape and input.numel() == target.numel()
    return function(input, target.reshape(input.shape) if is_alike else target, **given)


@_revising("one_hot")
def _one_hot(function: Any, tensor: Any, num_classes: int = -1) -> Any:
    return function(tensor, int(tensor.max()) + 1 if num_classes == -1 else int(num_classes))


@_revising("multi_head_attention_forward")
def _attend(function: Any, **given: Any) -> Any:
    for name in ("key_padding_mask", "attn_mask"):
        if given.get(name) is not None and type_of(given[name]).dtype == np.uint8:
            given[name] = given[name].bool()
    return function(**given)


@_revising("triplet_margin_with_distance_loss")
def _triplet(function: Any, distance_function: Any = None, **given: Any) -> Any:
    if distance_function is None:
        return function(**given)
    given["distance_function"] = lambda *arrays: with_arrays(distance_function, arrays, {})
    return through_jax("TripletMarginLoss", _native.triplet_margin_with_distance_loss, (), given)


for _name in ("relu", "elu", "selu", "celu", "leaky_relu", "hardtanh", "threshold", "rrelu"):
    _ALL[f"{_name}_"] = functools.partial(_ALL[_name], inplace=True)
_ALL.update(sigmoid=FUNCTIONS["sigmoid"], tanh=FUNCTIONS["tanh"])
globals().update(_ALL)
__all__ = sorted(_ALL)
