"""Finds the largest element of each window, and its index in the flattened plane.

The first of equal maxima wins, and the last NaN wins over all. A plane is one channel of one
sample, with all its spatial axes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._cpu.fences import written_out
from ._extremes import largest
from ._pool_windows import Sliding, adaptive_windows, along, pad_axis, tiles

Maxima = tuple[jax.Array, jax.Array]  # values and indices
AxisSearch = Callable[[Maxima, int], Maxima]

# A window with up to this many elements is searched in strided slices, which is fastest.
_MAX_SLICES = 27
# The index of padding, which loses every tie.
_RUN_LENGTHS = range(64, 15, -1)
_NOWHERE = np.iinfo(np.int32).max


def flatten_planes(array: jax.Array, spatial_dims: int) -> jax.Array:
    return array.reshape(*array.shape[:-spatial_dims], math.prod(array.shape[-spatial_dims:]))


def take_from_planes(
    array: jax.Array, indices: jax.Array, spatial_dims: int, fill: float
) -> jax.Array:
    """Read each plane of ``array`` at its ``indices``. One outside the plane gives ``fill``."""

    def take(plane: jax.Array, places: jax.Array) -> jax.Array:
        return plane.at[places].get(mode="fill", fill_value=fill, wrap_negative_indices=False)

    planes, places = (flatten_planes(part, spatial_dims) for part in (array, indices))
    taken: jax.Array = jnp.vectorize(take, signature="(n),(m)->(m)")(planes, places)
    return taken.reshape(indices.shape)


def _lowest(dtype: np.dtype[Any]) -> float:
    return -math.inf if jnp.issubdtype(dtype, jnp.floating) else int(np.iinfo(dtype).min)


def _no_maximum(values: jax.Array) -> tuple[Any, Any]:
    return np.array(_lowest(values.dtype), values.dtype), np.int32(_NOWHERE)


def _winner(left: Maxima, right: Maxima) -> Maxima:
    """Indices settle ties, since XLA may reduce in any order."""
    (value, index), (rival, rival_index) = left, right
    is_first = index < rival_index
    wins_as_number = (value > rival) | ((value == rival) & is_first)
    wins_as_nan = (value != value) & ((rival == rival) | ~is_first)
    wins = wins_as_number | wins_as_nan
    return lax.select(wins, value, rival), lax.select(wins, index, rival_index)


def _search_sliding(windows: Sliding, maxima: Maxima, axis: int) -> Maxima:
    ndim = maxima[0].ndim
    nothing = _no_maximum(maxima[0])
    pairs = zip(maxima, nothing, strict=True)
    padded = tuple(pad_axis(part, axis, windows.margins, fill) for part, fill in pairs)
    found: Maxima = lax.reduce_window(
        padded,
        nothing,
        _winner,
        along(axis, ndim, windows.length),
        along(axis, ndim, windows.stride),
        "VALID",
        window_dilation=along(axis, ndim, windows.dilation),
    )
    return found


def _search_adaptive(count: int, maxima: Maxima, axis: int) -> Maxima:
    starts, lengths = adaptive_windows(maxima[0].shape[axis], count)
    steps = jnp.arange(lengths.max(), dtype=np.int32)[:, None]
    # The shorter windows repeat their last element.
    places = jnp.minimum(steps, lengths[None] - 1) + starts[None]
    windows = tuple(jnp.take(part, places, axis, mode="clip") for part in maxima)
    found: Maxima = lax.reduce(windows, _no_maximum(maxima[0]), _winner, [maxima[0].ndim + axis])
    return found


def _search_from_starts(starts: jax.Array, length: int, maxima: Maxima, axis: int) -> Maxima:
    values, _ = maxima
    *planes, count = starts.shape
    places = starts[..., None, :] + lax.broadcasted_iota(
        np.int32, (*planes, length, 1), len(planes)
    )
    places = places.reshape(*planes, *along(axis, values.ndim - len(planes), length * count))
    shape = (*values.shape[:axis], length, count, *values.shape[axis:][1:])
    windows = tuple(
        jnp.take_along_axis(part, places, axis, mode="clip").reshape(shape) for part in maxima
    )
    found: Maxima = lax.reduce(windows, _no_maximum(values), _winner, [values.ndim + axis])
    return found


def _search_by_axis(input: jax.Array, scores: jax.Array, searches: Sequence[AxisSearch]) -> Maxima:
    """Pick from ``input`` where ``scores`` is largest, with a search for each spatial axis."""
    spatial_dims = len(searches)
    image = input.shape[-spatial_dims:]
    everywhere = jnp.arange(math.prod(image), dtype=np.int32).reshape(image)
    maxima = lax.stop_gradient(scores), jnp.broadcast_to(everywhere, input.shape)
    for axis, search in enumerate(searches, -spatial_dims):
        maxima = search(maxima, axis)
    indices = jnp.where(maxima[1] == _NOWHERE, -1, maxima[1])
    return take_from_planes(input, indices, spatial_dims, _lowest(input.dtype)), indices


def _search_slices(input: jax.Array, axes: Sequence[Sliding]) -> Maxima:
    lowest = _lowest(input.dtype)
    steps = [math.prod(windows.size for windows in axes[i + 1 :]) for i in range(len(axes))]
    # The index of each window's corner, and of its first element that is not padding.
    corner = first = jnp.zeros((1,) * input.ndim, np.int32)
    misses = jnp.zeros((1,) * input.ndim, bool)
    for axis, windows in enumerate(axes, -len(axes)):
        input = pad_axis(input, axis, windows.margins, lowest)
        starts = jnp.arange(windows.count, dtype=np.int32) * windows.stride - windows.padding
        starts = starts.reshape(along(axis, input.ndim, -1))
        inside = jnp.where(starts < 0, starts % windows.dilation, starts)
        corner += starts * steps[axis]
        first += inside * steps[axis]
        misses |= inside >= windows.size

    values = jnp.full((1,) * input.ndim, lowest, input.dtype)
    offsets = jnp.where(misses, -1, first) - corner
    for places in itertools.product(*(range(windows.length) for windows in axes)):
        rivals, offset = input, 0
        for axis, windows in enumerate(axes, -len(axes)):
            rivals = windows.elements(rivals, axis, places[axis])
            offset += places[axis] * windows.dilation * steps[axis]
        wins = (rivals > values) | (rivals != rivals)
        values, offsets = jnp.where(wins, rivals, values), jnp.where(wins, offset, offsets)
    return values, corner + offsets


def _place_of_maximum(rows: jax.Array) -> jax.Array:
    """Along the last axis, the last NaN or else the first maximum."""
    places = lax.broadcasted_iota(np.int32, rows.shape, rows.ndim - 1)
    is_largest = rows == rows.max(-1, keepdims=True)
    rank = jnp.where(rows != rows, places + 1, jnp.where(is_largest, -places, -_NOWHERE)).max(-1)
    return jnp.where(rank > 0, rank - 1, -rank)


def _search_whole(input: jax.Array, spatial_dims: int) -> Maxima:
    """First the run that holds the maximum, by a plain reduction, which has vector loops."""
    planes, lowest = lax.stop_gradient(flatten_planes(input, spatial_dims)), _lowest(input.dtype)
    size = planes.shape[-1]
    length = next((n for n in _RUN_LENGTHS if size % n == 0), _RUN_LENGTHS[0])
    planes = pad_axis(planes, -1, (0, -size % length), lowest)
    runs = planes.reshape(*planes.shape[:-1], planes.shape[-1] // length, length)
    run = _place_of_maximum(written_out(largest(runs, -1)))[..., None]
    within = jnp.take_along_axis(runs, run[..., None], -2, mode="clip")
    indices = jnp.expand_dims(run * length + _place_of_maximum(within), range(-spatial_dims, -1))
    return take_from_planes(input, indices, spatial_dims, lowest), indices


def sliding_maxima(input: jax.Array, axes: Sequence[Sliding]) -> Maxima:
    """Search sliding windows. A dilated one that misses the input has the index -1."""
    if math.prod(windows.length for windows in axes) <= _MAX_SLICES:
        return _search_slices(input, axes)
    if all((w.length, w.padding, w.dilation) == (w.size, 0, 1) for w in axes):
        return _search_whole(input, len(axes))
    return _search_by_axis(input, input, [partial(_search_sliding, windows) for windows in axes])


def adaptive_maxima(input: jax.Array, counts: Sequence[int]) -> Maxima:
    """Search the adaptive windows that give ``counts`` results along the spatial axes."""
    if 0 in counts:
        empty = jnp.zeros_like(input, shape=(*input.shape[: -len(counts)], *counts))
        return empty, empty.astype(np.int32)
    axes = list(zip(input.shape[-len(counts) :], counts, strict=True))
    if all(size % count == 0 for size, count in axes):
        return sliding_maxima(input, [tiles(size, count) for size, count in axes])
    return _search_by_axis(input, input, [partial(_search_adaptive, count) for count in counts])


def placed_maxima(
    input: jax.Array, starts: Sequence[jax.Array], lengths: Sequence[int], skip_nan: bool
) -> Maxima:
    """Search windows with ``([N,] C, count)`` starts for each axis: each plane has its own."""
    scores = jnp.where(jnp.isnan(input), -jnp.inf, input) if skip_nan else input
    searches = [partial(_search_from_starts, *axis) for axis in zip(starts, lengths, strict=True)]
    return _search_by_axis(input, scores, searches)
