"""``unfold`` and ``fold`` from slices, where the default kernels gather and scatter."""

import math

import jax
from jax import lax

from .._geometry import Geometry
from . import phases, shifts


def suits(geometry: Geometry) -> bool:
    return _tiles(geometry) or shifts.is_unfoldable(geometry)


def _tiles(geometry: Geometry) -> bool:
    return geometry.window == geometry.stride and phases.fits(geometry)


def to_columns(image: jax.Array, geometry: Geometry) -> jax.Array:
    batch = shifts.padded(image if image.ndim == 4 else image[None], geometry)
    if _tiles(geometry):
        columns = phases.split(batch, geometry.stride)
    else:
        columns = shifts.unfold(batch, geometry, 2)
    return columns.reshape(*image.shape[:-3], columns.shape[1], -1)


def to_image(columns: jax.Array, geometry: Geometry, size: tuple[int, ...]) -> jax.Array:
    batch = columns.reshape(-1, columns.shape[-2], *geometry.positions(size))
    if _tiles(geometry):
        image = phases.to_image(batch, geometry, size)
    else:
        channels = batch.shape[1] // math.prod(geometry.window)
        shares = batch.reshape(len(batch), channels, *geometry.window, *batch.shape[2:])
        image = shifts.fold(shares, geometry, size)
    return image if columns.ndim == 3 else lax.squeeze(image, (0,))
