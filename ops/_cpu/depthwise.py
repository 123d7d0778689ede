"""A convolution whose filters each read one channel, as shifted multiply-adds."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._geometry import Geometry
from .fences import written_out
from .shifts import Tap, add_back, elements, padded, slice_along, taps
from .sums import channel_sums

# A joint sum has no vector loops, so a larger window goes a row of taps at a time.
_MOST_SUMS = 49
# A product does this many times the work that is needed, at most.
_MOST_WASTE = 16


def _weigh(values: jax.Array, weight: jax.Array, tap: Tap) -> jax.Array:
    return values * lax.broadcast_in_dim(weight[:, 0, *tap], values.shape, (1,))


def _for_each_filter(image: jax.Array, filters: int) -> jax.Array:
    return jnp.repeat(image, filters // image.shape[1], 1)


def gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    image = padded(_for_each_filter(image, len(weight)), geometry)
    first, *others = (_weigh(elements(image, geometry, t), weight, t) for t in taps(geometry))
    return sum(others, first)


def spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    if max(geometry.stride) > 1:
        each = add_back(lambda tap: _weigh(values, weight, tap), geometry, image_size)
    else:
        each = gather(
            values, jnp.flip(weight, range(2, weight.ndim)), geometry.reversed(image_size)
        )
    if len(weight) == geometry.groups:
        return each
    return written_out(each).reshape(len(each), geometry.groups, -1, *image_size).sum(2)


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    image = padded(_for_each_filter(image, values.shape[1]), geometry)
    if math.prod(geometry.window) > _MOST_SUMS and len(geometry.window) > 1:
        sums = _row_by_row(image, values, geometry)
    else:
        products = [elements(image, geometry, tap) * values for tap in taps(geometry)]
        sums = jnp.stack(channel_sums(products), -1)
    return sums.reshape(-1, 1, *geometry.window)


def _row_by_row(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    length, width = geometry.window[-1], values.shape[-1]
    uses_products = image.shape[-1] <= _MOST_WASTE * length
    if uses_products:
        image, values = image.swapaxes(0, 1), lax.collapse(values.swapaxes(0, 1), 1, -1)

    def sums_of_row(tap: jax.Array) -> jax.Array:
        rows = image
        for axis, (gap, stride) in enumerate(
            zip(geometry.dilation[:-1], geometry.stride, strict=False)
        ):
            reach = image.shape[2 + axis] - geometry.span[axis] + 1
            rows = lax.dynamic_slice_in_dim(rows, tap[axis] * gap, reach, 2 + axis)
            rows = lax.slice_in_dim(rows, 0, None, stride, 2 + axis)
        if not uses_products:
            products = [slice_along(rows, geometry, -1, i) * values for i in range(length)]
            return jnp.stack(channel_sums(products), -1)
        # Each column of `values` times each of the image's. A diagonal of that is one tap's sum.
        pairs = jnp.einsum("cpi,cpj->cij", values, lax.collapse(rows, 1, -1))
        own, places = np.arange(width)[None], np.arange(length)[:, None]
        return pairs[:, own, own * geometry.stride[-1] + places * geometry.dilation[-1]].sum(-1)

    sums: jax.Array = lax.map(sums_of_row, np.array(taps(geometry)[::length], np.int32))
    return sums.swapaxes(0, 1)
