"""Resizing one axis by slices, a matrix product or single gathers, whichever is fastest.

The default kernel gathers many taps at once and sums them, which a CPU does 20 times slower.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._pool_windows import Sliding, along, pad_axis
from .._taps import Table, Taps
from .fences import written_out

# Each tap is written out in the program.
_MOST_TAPS = 16
# The last axis of a block is its width, and other widths than these get no vector loops.
_BLOCK_WIDTHS = (1, 2, 4, 8)
# A product spends as many multiplications on each element as the shorter side is long.
_LONGEST_SHORT_SIDE = 64
_LARGEST_MATRIX = 2**18


def resize(array: jax.Array, steps: Sequence[tuple[int, Taps]]) -> jax.Array:
    """``Taps.apply`` on each of some axes in turn."""
    for position, (axis, taps) in enumerate(steps):
        # Fusing two steps pays only if the second reads each element just once.
        if position and taps.used.sum() != array.shape[axis]:
            array = written_out(array)
        array = _resize_axis(taps, array, axis)
    return array


def _resize_axis(taps: Taps, array: jax.Array, axis: int) -> jax.Array:
    size, outputs = array.shape[axis], taps.sources.shape[1]
    blocks = math.gcd(size, outputs)
    offsets = taps.sources - np.arange(outputs) // (outputs // blocks) * (size // blocks)
    has_blocks = outputs // blocks in _BLOCK_WIDTHS and size // blocks in _BLOCK_WIDTHS
    if has_blocks and np.ptp(offsets[taps.used]) < _MOST_TAPS:
        return _in_blocks(taps, array, axis, blocks, offsets)
    # A gather along the last axis moves one element at a time, and along any other whole rows.
    is_small = min(size, outputs) <= _LONGEST_SHORT_SIDE and size * outputs <= _LARGEST_MATRIX
    if axis == array.ndim - 1 and is_small:
        exactly = partial(_tap_by_tap, taps, axis=axis, at_once=1)
        return _by_matrix(array, _matrix(taps, size).astype(array.dtype), exactly)
    return _tap_by_tap(taps, array, axis, _MOST_TAPS)


def _in_blocks(taps: Taps, array: jax.Array, axis: int, blocks: int, offsets: Table) -> jax.Array:
    """Both axes are cut into as many blocks, and each block reads one window."""
    size, width = array.shape[axis], taps.sources.shape[1] // blocks
    first, last = (int(x) for x in (offsets[taps.used].min(), offsets[taps.used].max()))
    windows = Sliding(size, blocks, last - first + 1, size // blocks, padding=-first)
    padded = pad_axis(array, axis, windows.margins)
    shape = (1,) * axis + (blocks, width) + (1,) * (array.ndim - axis - 1)
    total = jnp.zeros((), array.dtype)
    for place in range(windows.length):
        reads = taps.used & (offsets == first + place)
        weights = np.where(reads, taps.weights, 0).sum(0).astype(array.dtype).reshape(shape)
        terms = jnp.expand_dims(windows.elements(padded, axis, place), axis + 1) * weights
        # Masked, so that a NaN reaches only the outputs that read it.
        total += terms if reads.any(0).all() else jnp.where(reads.any(0).reshape(shape), terms, 0)
    return lax.collapse(total, axis, axis + 2)


def _matrix(taps: Taps, size: int) -> Table:
    matrix = np.zeros((size, taps.sources.shape[1]))
    columns = np.arange(matrix.shape[1])
    np.add.at(matrix, (taps.sources, columns), np.where(taps.used, taps.weights, 0))
    return matrix


def _by_matrix(array: jax.Array, matrix: Table, exactly: Callable[..., jax.Array]) -> jax.Array:
    """The matrix's zeros would carry a NaN or an infinity along a row. Then it is not used."""

    def product(array: jax.Array) -> jax.Array:
        return jnp.matmul(array, matrix, precision="highest")

    @jax.custom_jvp
    def checked(array: jax.Array) -> Any:
        # Whichever side is the smaller shows it.
        if matrix.shape[0] <= matrix.shape[1]:
            return lax.cond(jnp.isfinite(array.sum()), product, exactly, array)
        result = product(array)
        return lax.cond(jnp.isfinite(result.sum()), lambda: result, partial(exactly, array))

    # A tangent may be infinite where the array is not.
    checked.defjvp(lambda primals, tangents: (checked(*primals), exactly(*tangents)))
    result: jax.Array = checked(array)
    return result


def _take_rows(array: jax.Array, sources: Any, axis: int) -> jax.Array:
    """Gather along an axis. XLA would move that axis to the front, unless it is there already."""
    rows = lax.collapse(array, 0, axis + 1)
    if len(rows) > np.iinfo(np.int32).max:
        return jnp.take(array, sources, axis, mode="clip")
    places = jnp.arange(0, len(rows), array.shape[axis], np.int32)[:, None] + sources[None]
    taken = rows.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return taken.reshape(*array.shape[:axis], len(sources), *array.shape[axis + 1 :])


def _tap_by_tap(taps: Taps, array: jax.Array, axis: int, at_once: int) -> jax.Array:
    shape = along(axis, array.ndim, -1)

    def total(sources: Any, weights: Any, used: Any) -> jax.Array:
        first, *others = (
            jnp.where(mask.reshape(shape), _take_rows(array, row, axis) * weight.reshape(shape), 0)
            for row, weight, mask in zip(sources, weights, used, strict=True)
        )
        return sum(others, first)

    tables = taps.sources.astype(np.int32), taps.weights.astype(array.dtype), taps.used
    if len(taps.sources) <= at_once:
        return total(*tables)
    rounds = -(-len(taps.sources) // at_once)
    spare = -len(taps.sources) % rounds
    parts = [np.pad(x, [(0, spare), (0, 0)]).reshape(rounds, -1, x.shape[1]) for x in tables]
    start = jnp.zeros_like(array, shape=jax.eval_shape(total, *(x[0] for x in parts)).shape)
    result: jax.Array = lax.scan(lambda so_far, x: (so_far + total(*x), None), start, parts)[0]
    return result
