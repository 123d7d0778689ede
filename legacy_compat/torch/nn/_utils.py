"""``torch.nn.utils``: nnfront's own, with tensors for arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

import nnfront as nn

from .._bridges import mapped
from .._cells import as_trained, with_their_types
from .._core.devices import from_elsewhere
from .._core.missing import Namespace
from .._core.storage import array_of
from .._core.tensor import Tensor, wrap
from .._core.ties import settle_all
from .._tables import FUNCTIONS
from . import _packed
from ._mirror import adopt_layers
from ._module import NEVER_CALLED


def _editing(native: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that changes modules or makes them. What it adds must be the stand-in's."""

    @functools.wraps(native)
    def call(*args: Any, **kwargs: Any) -> Any:
        given, named = mapped(
            Tensor, lambda x: x if x._is_cell else array_of(x.detach()), (args, kwargs)
        )
        result = native(*given, **named)
        for model in (result, *args):
            if isinstance(model, nn.Module):
                adopt_layers(model)
        return mapped(jax.Array, lambda x: from_elsewhere(wrap(x)), result)

    return call


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _clipping(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def call(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        settle_all()
        leaves = [as_trained(x) for x in _listed(parameters) if x.grad is not None]
        with with_their_types(leaves):
            return _editing(native)(leaves, *args, **kwargs)

    return call


def _get_total_norm(tensors: Any, *args: Any, **kwargs: Any) -> Any:
    return _editing(nn.utils.get_total_norm)(_listed(tensors), *args, **kwargs)


def _spectral_norm(module: Any, *args: Any, **kwargs: Any) -> Any:
    NEVER_CALLED.add(nn.utils.spectral_norm(module, *args, **kwargs))
    return module


def _parameters_to_vector(parameters: Any) -> Any:
    return FUNCTIONS["cat"]([x.reshape(-1) for x in parameters])


def _vector_to_parameters(vec: Any, parameters: Any) -> None:
    tensors = list(parameters)
    parts = vec.detach().split([x.numel() for x in tensors])
    for tensor, part in zip(tensors, parts, strict=True):
        tensor.data = part.view_as(tensor)


def _members(module: Any) -> Iterator[tuple[str, Any]]:
    for name in module.__all__:
        member = getattr(module, name)
        yield (
            name,
            _editing(member) if callable(member) and not isinstance(member, type) else member,
        )


_ALL = dict(_members(nn.utils))
_CLIPS = {name: _clipping(getattr(nn.utils, name)) for name in _ALL if name.startswith("clip")}
_RNN = {name: getattr(_packed, name) for name in nn.utils.rnn.__all__}
_ALL |= _CLIPS | {
    "spectral_norm": _spectral_norm,
    "get_total_norm": _get_total_norm,
    "parameters_to_vector": _parameters_to_vector,
    "vector_to_parameters": _vector_to_parameters,
    "rnn": Namespace("nn.utils.rnn", **_RNN),
    "clip_grad": Namespace("nn.utils.clip_grad", **_CLIPS),
    **{
        name: Namespace(f"nn.utils.{name}", **dict(_members(getattr(nn.utils, name))))
        for name in ("parametrize", "parametrizations", "prune")
    },
}
utils = Namespace("nn.utils", **_ALL)
utils.add_files("weight_norm spectral_norm convert_parameters fusion")
