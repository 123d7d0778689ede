"""Padding and cropping."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._cells.base import CellBase
from .._state.foreign import as_numpy

_MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> jax.Array:
    """Add elements to both ends of the last axes of an array, or crop them.

    Each padded axis grows by the sum of its two amounts. Padding ``1 2 3`` by ``(2, 1)`` gives

        constant:   0 0 1 2 3 0
        reflect:    3 2 1 2 3 2
        replicate:  1 1 1 2 3 3
        circular:   2 3 1 2 3 1

    Args:
        input: Any array for ``"constant"``. The other modes take ``(N, C, *spatial)`` or
            ``(C, *spatial)``, with one to three spatial axes, all of which ``pad`` covers.
        pad: ``(left, right)`` for the last axis, then ``(top, bottom)`` for the one before it, and
            so on. This is the reverse of the order in ``jnp.pad``. A negative amount crops.
        mode: ``"constant"``, ``"reflect"``, ``"replicate"`` or ``"circular"``. A reflection must be
            shorter than its axis, and circular padding no longer than it.
        value: What ``"constant"`` fills in, which is zero by default.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.pad(jnp.array([[1, 2, 3]]), (2, 1), mode="reflect").tolist()
    [[3, 2, 1, 2, 3, 2]]
    """
    input = as_array(input)
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {_MODES}, got {mode!r}")
    is_flat = isinstance(pad, list | tuple) or np.ndim(pad) == 1
    if not is_flat or len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(
            f"pad: expected two amounts for each of the last few axes of input of shape "
            f"{input.shape}, such as (left, right, top, bottom), got {pad!r}"
        )
    padding = ops.as_sizes("pad", "pad", pad, len(pad))
    if mode == "constant":
        padded: jax.Array = _pad_constant(input, _fill_value(value, input.dtype), padding)
        return padded

    if value:
        raise ValueError(f"pad: only mode='constant' takes a value, got {value} with {mode=}")
    if len(padding) not in (2, 4, 6):
        raise ValueError(f"pad: {mode=} pads one to three axes, so it cannot take pad={padding}")
    if mode == "circular":
        wrapped: jax.Array = _pad_circular(input, padding)
        return wrapped
    op = ops.reflection_pad if mode == "reflect" else ops.replication_pad
    return op(input, padding=padding)


def _fill_value(value: Any, dtype: np.dtype[Any]) -> jax.Array | np.ndarray[Any, Any]:
    if isinstance(value, CellBase):
        value = value.detach()
    if isinstance(value, jax.core.Tracer):
        return value.astype(dtype)
    number = 0 if value is None else as_numpy(value).item()
    if jnp.issubdtype(dtype, jnp.integer):
        fits = np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    elif jnp.issubdtype(dtype, jnp.floating):
        with np.errstate(over="ignore"):
            fits = np.isfinite(dtype.type(number)) or not np.isfinite(float(number))
    else:
        fits = True
    if not fits:
        raise ValueError(f"pad: value={number} does not fit the input's dtype, {dtype}")
    return np.asarray(number).astype(dtype)


def _crop(input: jax.Array, padding: tuple[int, ...]) -> tuple[jax.Array, list[tuple[int, int]]]:
    """Apply the negative amounts. Also return what is left to add, for every axis in order."""
    sides = list(zip(padding[::2], padding[1::2], strict=True))
    sides = [(0, 0)] * (input.ndim - len(sides)) + sides[::-1]
    for axis, (before, after) in enumerate(sides):
        start, stop = max(-before, 0), input.shape[axis] + min(after, 0)
        if start > stop:
            raise ValueError(
                f"pad: pad={padding} crops more than the {input.shape[axis]} elements of "
                f"axis {axis}"
            )
        input = jax.lax.slice_in_dim(input, start, stop, axis=axis)
    return input, [(max(before, 0), max(after, 0)) for before, after in sides]


@functools.partial(jax.jit, static_argnames="padding")
def _pad_constant(input: jax.Array, value: jax.Array, padding: tuple[int, ...]) -> jax.Array:
    cropped, sides = _crop(input, padding)
    return jax.lax.pad(cropped, value, [(before, after, 0) for before, after in sides])


@functools.partial(jax.jit, static_argnames="padding")
def _pad_circular(input: jax.Array, padding: tuple[int, ...]) -> jax.Array:
    ops.is_batched("pad", input, len(padding) // 2)
    cropped, sides = _crop(input, padding)
    for axis, size in enumerate(cropped.shape):
        if max(sides[axis]) > size:
            raise ValueError(
                f"pad: pad={padding} would wrap more than once around axis {axis} of input of "
                f"shape {input.shape}. Pad that axis by at most {size}."
            )
    return jnp.pad(cropped, sides, mode="wrap")
