"""Works through a large image a few rows at a time, so that what is unfolded stays in the cache."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from .._geometry import Geometry
from .._pool_windows import pad_axis

Product = Callable[[jax.Array, jax.Array, Geometry], jax.Array]


def _without_padding(image: jax.Array, geometry: Geometry) -> tuple[jax.Array, Geometry]:
    """In the first spatial axis, which is the one that is cut."""
    image = pad_axis(image, 2, geometry.used_padding(image.shape[2:])[0])
    return image, replace(geometry, padding=((0, 0), *geometry.padding[1:]))


def _slab(image: jax.Array, geometry: Geometry, start: jax.Array | int, rows: int) -> jax.Array:
    """What the windows at these rows of positions cover."""
    height = (rows - 1) * geometry.stride[0] + geometry.span[0]
    return lax.dynamic_slice_in_dim(image, start * geometry.stride[0], height, 2)


def gather(
    product: Product, image: jax.Array, weight: jax.Array, geometry: Geometry, least: int
) -> jax.Array:
    size = geometry.positions(image.shape[2:])
    image, geometry = _without_padding(image, geometry)
    count = size[0] // least
    rows = -(-size[0] // count)

    def fill(index: jax.Array, result: jax.Array) -> jax.Array:
        start = jnp.minimum(index * rows, size[0] - rows)  # The last may overlap the one before.
        found = product(_slab(image, geometry, start, rows), weight, geometry)
        return lax.dynamic_update_slice_in_dim(result, found, start, 2)

    # XLA would make every loop's zeros at the program's start. This has to wait for `image`.
    anything = lax.stop_gradient(image[(0,) * image.ndim] + weight[(0,) * weight.ndim])
    result: jax.Array = lax.fori_loop(
        0, count, fill, jnp.broadcast_to(anything, (len(image), len(weight), *size))
    )
    return result


def weight_gradient(
    product: Product, image: jax.Array, values: jax.Array, geometry: Geometry, least: int
) -> jax.Array:
    image, geometry = _without_padding(image, geometry)
    height = values.shape[2]
    rows = next((n for n in range(least, 2 * least) if height % n == 0), least)
    count, rest = divmod(height, rows)

    def share(start: jax.Array | int, rows: int) -> jax.Array:
        part = lax.dynamic_slice_in_dim(values, start, rows, 2)
        return product(_slab(image, geometry, start, rows), part, geometry)

    shape = (values.shape[1], image.shape[1] // geometry.groups, *geometry.window)
    first = share(height - rest, rest) if rest else jnp.zeros_like(image, shape=shape)
    total: jax.Array = lax.fori_loop(0, count, lambda i, x: x + share(i * rows, rows), first)
    return total
