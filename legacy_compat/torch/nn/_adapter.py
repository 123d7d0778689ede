"""The one adapter between tensors and nnfront's functions of arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._arrays.convert import detach
from nnfront._arrays.random import current_stream, innermost_stream
from nnfront._cells.cells import Data
from nnfront._state.frames import Frame, running_in
from nnfront._state.slot import Slot
from nnfront._state.stream import Stream

from .._core import modes
from .._core.calling import Known, Op
from .._core.missing import PACKAGE
from .._core.storage import read, require_writable, write
from .._core.tensor import Tensor, type_of, wrap
from .._tables.registry import fill_out, store

_WIDE = (np.dtype(np.float64), np.dtype(np.complex128))
# Arguments that a function updates.
_WRITTEN = {
    "batch_norm": ("running_mean", "running_var"),
    "instance_norm": ("running_mean", "running_var"),
    "embedding": ("weight",),
    "embedding_bag": ("weight",),
}
# Numbers that programs often change from step to step, which must not compile anew.
_VARYING = {"gumbel_softmax": "tau"}
# Parts of the names of those that may draw random numbers.
_DRAWING = ("dropout", "rrelu", "gumbel", "attention", "fractional", "recurrent_layers")
# These only move their input's values, so int64 stays as it is.
_MOVING = ("pad", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "relu", "threshold")


class _Native(Op):
    """nnfront's functions are written for JAX's 32-bit defaults, so they mostly get those."""

    def is_wide(self, arrays: list[Any]) -> bool:
        if self.name in _MOVING and arrays and arrays[0].dtype == np.int64:
            return True
        return any(array.dtype in _WIDE for array in arrays)


def _narrowed(value: Any) -> Any:
    """An index that does not fit stays out of range."""
    if getattr(value, "dtype", None) != np.int64 or jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return value
    return jnp.clip(value, -(2**31), 2**31 - 1).astype(np.int32)


def _on_arrays(native: Callable[..., Any], name: str, given: dict[str, Any], state: Any) -> Any:
    """The result, the new values of the arguments that it wrote, and how many keys it drew."""
    given = jax.tree.map(_narrowed, given)
    with running_in(None):
        frame = Frame()
        stream = Stream(lambda: state, frame.jax_scope)
        frame.stream = None if state is None else stream
        with frame.active():
            names = [x for x in _WRITTEN.get(name, ()) if given.get(x) is not None]
            is_renormed = given.get("max_norm") is not None or "embedding" not in name
            cells = {x: Data(Slot(given[x])) for x in names if is_renormed}
            result = (
                native(**given | cells)
                if "weight" not in cells
                else _renormed(native, given, cells)
            )
            arrays = {x: cell._slot.read() for x, cell in cells.items()}
    written = {x: detach(array) for x, array in arrays.items() if array is not given[x]}
    is_index = name not in _MOVING
    result = jax.tree.map(
        lambda x: x.astype(np.int64) if is_index and x.dtype == np.int32 else x, result
    )
    return result, written, Known(stream.draws)


def _renormed(native: Callable[..., Any], given: dict[str, Any], cells: dict[str, Any]) -> Any:
    """A cell has no gradient, so the rows are looked up again in a table that has the weight's."""
    native(**given | cells)
    weight = given["weight"]
    return native(
        **given | {"weight": weight - detach(weight) + cells["weight"].value, "max_norm": None}
    )


def _as_sizes(value: Any) -> Any:
    """Sizes that were worked out with tensors or NumPy."""
    if isinstance(value, (list, tuple)) and type(value) in (list, tuple):
        return [x.item() if isinstance(x, Tensor) and not type_of(x).shape else x for x in value]
    return value.tolist() if type(value) is np.ndarray and value.ndim < 2 else value


def adapted(native: Callable[..., Any]) -> Callable[..., Any]:
    """``native`` for tensors: compiled, on the tape, and with ``inplace`` and ``out`` as writes."""
    name, names = native.__name__, list(inspect.signature(native).parameters)
    op = _Native(name, functools.partial(_on_arrays, native, name), checks_values=True)
    may_draw, varying = any(part in name for part in _DRAWING), _VARYING.get(name)

    @functools.wraps(native)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs):
            inspect.signature(native).bind(*args, **kwargs)  # which raises
        inplace, out = given.pop("inplace", False), given.pop("out", None)
        if inplace:
            require_writable(given["input"])
        if type(given.get(varying or "")) in (int, float):
            given[varying or ""] = wrap(np.array(given[varying or ""], np.float32))
        state = innermost_stream().take(0) if may_draw else None
        result, written, draws = op({key: _as_sizes(x) for key, x in given.items()}, state)
        if draws.value:
            current_stream("A random draw").take(draws.value)
        if written:
            with modes.no_grad():
                for key, new in written.items():
                    write(given[key], read(new))
        if inplace:
            return store(name, given["input"], result)
        return result if out is None else fill_out(name, out, result)

    call.__module__, call.__doc__ = f"{PACKAGE}.nn.functional", f"``nnfront.functional.{name}``."
    return call
