"""Padding that reuses the input's own values, along any number of trailing axes.

``padding`` is in torch's order: ``(left, right)`` for the last axis, then ``(top, bottom)`` for
the one before it, and so on. A negative amount crops, after the other side has been padded.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._checks import is_batched
from ._docstrings import documented
from ._pool_windows import pad_axis
from ._registry import define, register, register_tuned
from ._texts import PADDING

Sizes = tuple[int, ...]
# Given an array, two widths and an axis: the strips that go before and after the array.
Margins = Callable[[jax.Array, int, int, int], tuple[jax.Array, jax.Array]]
# Given the gradients of those strips, the array's length and the axis: two strips to add to the
# array's gradient, each with its start.
Fold = Callable[[jax.Array, jax.Array, int, int], list[tuple[jax.Array, int]]]

_WIDEST_UNROLLED = 4
# That share one table of indices.
_FEWEST_PLANES = 8


def _sides(padding: Sizes, ndim: int) -> Iterator[tuple[int, int, int]]:
    """Each padded axis, with the amounts before and after it."""
    return zip(range(ndim - 1, -1, -1), padding[::2], padding[1::2], strict=False)


def _check_padding(where: str, input: jax.Array, padding: Sizes) -> None:
    if not isinstance(padding, tuple) or not all(isinstance(amount, int) for amount in padding):
        raise TypeError(f"{where}: padding must be a sequence of ints, got {padding!r}")
    if not padding or len(padding) % 2:
        raise ValueError(f"{where}: padding needs two amounts for each axis, got {padding}")
    batch_axes = int(is_batched(where, input, len(padding) // 2))
    if 0 in input.shape[batch_axes:]:
        raise ValueError(f"{where}: only the batch may be empty, got input of shape {input.shape}")
    for axis, before, after in _sides(padding, input.ndim):
        if before + input.shape[axis] + after < 1:
            raise ValueError(
                f"{where}: padding={padding} leaves nothing of axis {axis} in input of shape "
                f"{input.shape}. Crop less."
            )


def _pad(input: jax.Array, padding: Sizes, margins: Margins) -> jax.Array:
    for axis, before, after in _sides(padding, input.ndim):
        head, tail = margins(input, max(before, 0), max(after, 0), axis)
        padded = jnp.concatenate([head, input, tail], axis)
        stop = padded.shape[axis] + min(after, 0)
        input = lax.slice_in_dim(padded, -min(before, 0), stop, axis=axis)
    return input


def _pad_by_axis(input: jax.Array, padding: Sizes, margins: Margins) -> jax.Array:
    """A gather along each axis. A GPU fuses these, but writes out each joining of strips."""
    for axis, before, after in _sides(padding, input.ndim):
        sources = _pad(jnp.arange(input.shape[axis], dtype=np.int32), (before, after), margins)
        places = (*[slice(None)] * axis, sources)
        input = input.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return input


def _pad_by_index(input: jax.Array, padding: Sizes, margins: Margins) -> jax.Array:
    """One gather from the flat array, which a CPU runs faster than it joins thin strips."""
    image = input.shape[-(len(padding) // 2) :]
    plane = math.prod(image)
    if input.size > np.iinfo(np.int32).max or input.size < _FEWEST_PLANES * plane:
        return _pad(input, padding, margins)
    sources = _pad(jnp.arange(plane, dtype=np.int32).reshape(image), padding, margins)
    places = jnp.arange(0, input.size, plane, np.int32)[:, None] + sources.reshape(1, -1)
    taken = input.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return taken.reshape(*input.shape[: -len(image)], *sources.shape)


def _unpad(grad: jax.Array, padding: Sizes, fold: Fold, unroll: bool = False) -> jax.Array:
    for axis, before, after in _sides(padding, grad.ndim):
        if min(before, after) < 0:
            grad = pad_axis(grad, axis, (-min(before, 0), -min(after, 0)))
        start, stop = max(before, 0), grad.shape[axis] - max(after, 0)
        head = lax.slice_in_dim(grad, 0, start, axis=axis)
        tail = lax.slice_in_dim(grad, stop, None, axis=axis)
        grad = lax.slice_in_dim(grad, start, stop, axis=axis)
        for strip, place in fold(head, tail, stop - start, axis):
            grad = _add_at(grad, strip, place, axis, unroll)
    return grad


def _add_at(array: jax.Array, strip: jax.Array, start: int, axis: int, unroll: bool) -> jax.Array:
    """Add ``strip`` into ``array`` from ``start`` on, in a form that fuses as no scatter does.

    A CPU is quicker to take a thin strip line by line, and a GPU would write each line out.
    """
    width = strip.shape[axis]
    if not unroll or width > _WIDEST_UNROLLED:
        return array + pad_axis(strip, axis, (start, array.shape[axis] - start - width))
    positions = lax.broadcasted_iota(jnp.int32, array.shape, axis)
    for index in range(width):
        array += jnp.where(positions == start + index, lax.index_in_dim(strip, index, axis), 0)
    return array


def _total(strip: jax.Array, axis: int) -> jax.Array:
    """The sum along ``axis``, which is kept. Sums of slices fuse, as a reduction does not."""
    if not 0 < strip.shape[axis] <= _WIDEST_UNROLLED:
        return strip.sum(axis, keepdims=True)
    first, *others = (lax.index_in_dim(strip, index, axis) for index in range(strip.shape[axis]))
    return sum(others, first)


@define("reflection_pad", needs=("input_shape",))
@documented(PADDING)
def reflection_pad(input: jax.Array, *, padding: Sizes) -> None:
    """Pad an array by mirroring it about its first and last elements, which are not repeated.

    Each amount must be less than the size of its axis.
    """
    _check_padding("reflection_pad", input, padding)
    for axis, before, after in _sides(padding, input.ndim):
        if max(before, after) >= input.shape[axis]:
            raise ValueError(
                f"reflection_pad: axis {axis} of input of shape {input.shape} can be mirrored by "
                f"at most {input.shape[axis] - 1}, got padding={padding}. Pad less, or replicate."
            )


def _mirrored(input: jax.Array, before: int, after: int, axis: int) -> tuple[jax.Array, jax.Array]:
    last = input.shape[axis] - 1
    head = lax.slice_in_dim(input, 1, 1 + before, axis=axis)
    tail = lax.slice_in_dim(input, last - after, last, axis=axis)
    return jnp.flip(head, axis), jnp.flip(tail, axis)


def _fold_mirrored(
    head: jax.Array, tail: jax.Array, length: int, axis: int
) -> list[tuple[jax.Array, int]]:
    return [(jnp.flip(head, axis), 1), (jnp.flip(tail, axis), length - 1 - tail.shape[axis])]


@register(reflection_pad)
def _reflection_forward(input: jax.Array, *, padding: Sizes) -> jax.Array:
    return _pad_by_axis(input, padding, _mirrored)


@register_tuned(reflection_pad)
def _reflection_forward_on_cpu(input: jax.Array, *, padding: Sizes) -> jax.Array:
    return _pad_by_index(input, padding, _mirrored)


@register(reflection_pad, backward=True, upcast=True)
def _reflection_backward(grad: jax.Array, *, padding: Sizes) -> jax.Array:
    return _unpad(grad, padding, _fold_mirrored)


@register_tuned(reflection_pad, backward=True, upcast=True)
def _reflection_backward_on_cpu(grad: jax.Array, *, padding: Sizes) -> jax.Array:
    return _unpad(grad, padding, _fold_mirrored, unroll=True)


@define("replication_pad", needs=("input_shape",))
@documented(PADDING)
def replication_pad(input: jax.Array, *, padding: Sizes) -> None:
    """Pad an array by repeating the first and last elements of each spatial axis."""
    _check_padding("replication_pad", input, padding)


def _repeated(input: jax.Array, before: int, after: int, axis: int) -> tuple[jax.Array, jax.Array]:
    first, last = lax.index_in_dim(input, 0, axis), lax.index_in_dim(input, -1, axis)
    return jnp.repeat(first, before, axis), jnp.repeat(last, after, axis)


def _fold_repeated(
    head: jax.Array, tail: jax.Array, length: int, axis: int
) -> list[tuple[jax.Array, int]]:
    return [(_total(head, axis), 0), (_total(tail, axis), length - 1)]


@register(replication_pad)
def _replication_forward(input: jax.Array, *, padding: Sizes) -> jax.Array:
    return _pad_by_axis(input, padding, _repeated)


@register_tuned(replication_pad)
def _replication_forward_on_cpu(input: jax.Array, *, padding: Sizes) -> jax.Array:
    return _pad_by_index(input, padding, _repeated)


@register(replication_pad, backward=True, upcast=True)
def _replication_backward(grad: jax.Array, *, padding: Sizes) -> jax.Array:
    return _unpad(grad, padding, _fold_repeated)


@register_tuned(replication_pad, backward=True, upcast=True)
def _replication_backward_on_cpu(grad: jax.Array, *, padding: Sizes) -> jax.Array:
    return _unpad(grad, padding, _fold_repeated, unroll=True)
