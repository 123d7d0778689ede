"""A window's elements as slices of the image, and their way back, in the last axes of an array."""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._geometry import Geometry
from .._pool_windows import along
from .fences import written_out

# One place in the window, with an index for each spatial axis.
Tap = tuple[int, ...]
# Each tap is written out in the program, so a larger window is folded an axis at a time.
_MOST_TAPS_AT_ONCE = 49
_LONGEST_SIDES = 64


def taps(geometry: Geometry) -> list[Tap]:
    return list(itertools.product(*map(range, geometry.window)))


def pad_image(array: jax.Array, margins: list[tuple[int, int]]) -> jax.Array:
    """Pad the last axes with zeros. Negative margins crop."""
    widths = [(0, 0, 0)] * (array.ndim - len(margins)) + [(*pair, 0) for pair in margins]
    return lax.pad(array, np.zeros((), array.dtype), widths)


def padded(image: jax.Array, geometry: Geometry) -> jax.Array:
    """Just what the windows cover."""
    return pad_image(image, geometry.used_padding(image.shape[-len(geometry.window) :]))


def slice_along(padded: jax.Array, geometry: Geometry, axis: int, place: int) -> jax.Array:
    """The element at ``place`` in every window along one axis, which is counted from the end."""
    start = place * geometry.dilation[axis]
    stop = start + padded.shape[axis] - geometry.span[axis] + 1
    return lax.slice_in_dim(padded, start, stop, geometry.stride[axis], axis)


def elements(padded: jax.Array, geometry: Geometry, tap: Tap) -> jax.Array:
    """The element at ``tap`` in every window."""
    for axis, place in enumerate(tap, -len(tap)):
        padded = slice_along(padded, geometry, axis, place)
    return padded


def is_unfoldable(geometry: Geometry) -> bool:
    return sum(geometry.window) <= _LONGEST_SIDES


def unfold(padded: jax.Array, geometry: Geometry, axes: int) -> jax.Array:
    """Stack the taps of the last ``axes`` axes after each channel, which is the second axis."""
    for axis in range(-1, -axes - 1, -1):
        places = range(geometry.window[axis])
        padded = jnp.stack([slice_along(padded, geometry, axis, i) for i in places], 2)
    return lax.collapse(padded, 1, 2 + axes)


def fold(shares: jax.Array, geometry: Geometry, image_size: tuple[int, ...]) -> jax.Array:
    """``add_back`` for shares that have an axis for each of the window's, after the second."""
    rank = len(image_size)
    if math.prod(geometry.window) <= _MOST_TAPS_AT_ONCE:
        return add_back(lambda tap: shares[:, :, *tap], geometry, image_size)
    for axis in range(rank):
        window, stride, dilation = (
            along(axis, rank, sizes[axis])
            for sizes in (geometry.window, geometry.stride, geometry.dilation)
        )
        padding = tuple(pair if i == axis else (0, 0) for i, pair in enumerate(geometry.padding))
        one_axis = Geometry(window, stride, dilation, padding, geometry.groups)
        size = (*image_size[: axis + 1], *shares.shape[shares.ndim - rank + axis + 1 :])
        shares = add_back(lambda tap: shares[:, :, tap[axis]], one_axis, size)  # noqa: B023
    return shares


def add_back(
    share: Callable[[Tap], jax.Array], geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    """Sum the shares of all taps, each put where ``elements`` takes that tap from.

    Elements that lie a stride apart get the same taps. Each such phase is summed on its own, and
    the phases are interleaved, so no zeros are added.
    """
    rank = len(image_size)
    counts = [-(-size // stride) for size, stride in zip(image_size, geometry.stride, strict=True)]
    phases: dict[Tap, jax.Array] = {}
    for tap in taps(geometry):
        places = np.multiply(tap, geometry.dilation) - [before for before, _ in geometry.padding]
        shifts, phase = (tuple(x.tolist()) for x in np.divmod(places, geometry.stride))
        values = share(tap)
        axes = zip(shifts, counts, values.shape[-rank:], strict=True)
        moved = pad_image(values, [(shift, count - size - shift) for shift, count, size in axes])
        phases[phase] = phases[phase] + moved if phase in phases else moved

    def interleave(phase: Tap) -> jax.Array:
        if len(phase) == rank:
            return phases.get(phase, jnp.zeros_like(moved))
        axis = len(phase) - rank
        parts = [interleave((*phase, index)) for index in range(geometry.stride[axis])]
        woven = lax.collapse(jnp.stack(parts, axis), moved.ndim + axis, moved.ndim + axis + 2)
        return lax.slice_in_dim(woven, 0, image_size[axis], axis=axis)

    # Fused into its reader, the weaving would go an element at a time.
    return written_out(interleave(())) if max(geometry.stride) > 1 else interleave(())
