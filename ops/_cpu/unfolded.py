"""A dense convolution as matrix products with the unfolded image.

Unfolding copies the image once for each tap. So where the first spatial axis has a stride of 1,
it may stay folded: its taps are then stacked on the other operand, and a 3x3 window costs three
copies on each side, not nine on one.

Inside, arrays are ``(matrices, channels, samples, *image)``. A large image makes a matrix of its
own, and small ones share one.
"""

import math

import jax
import jax.numpy as jnp

from .._geometry import Geometry
from .._pool_windows import pad_axis
from .batches import ELEMENTS_AT_ONCE, map_parts, sum_parts
from .shifts import add_back, padded, slice_along

_COLUMNS_OF_A_MATRIX = 256
_LARGEST_SUMMED = 2**14


def _as_matrices(batch: jax.Array, positions: int) -> jax.Array:
    return batch[:, :, None] if positions >= _COLUMNS_OF_A_MATRIX else batch.swapaxes(0, 1)[None]


def _as_batch(matrices: jax.Array) -> jax.Array:
    return jax.lax.collapse(matrices.swapaxes(1, 2), 0, 2)


def _samples_at_once(rows: int, positions: int, weights: int) -> int:
    """Each part reads all the weights, so a part is never smaller than they are."""
    return max(ELEMENTS_AT_ONCE, 2 * weights) // (rows * positions)


def _keeps_first_axis(inputs: int, outputs: int, size: tuple[int, ...], geometry: Geometry) -> bool:
    """Whether that copies less, and wastes little on the rows of padding."""
    if len(size) < 2 or geometry.stride[0] > 1 or size[0] < 5 * geometry.span[0]:
        return False
    first, others = geometry.window[0], math.prod(geometry.window[1:])
    return others * inputs + first * outputs < first * others * inputs


def _unfold(matrices: jax.Array, geometry: Geometry, axes: int) -> jax.Array:
    """Stack the taps of the last ``axes`` axes after each channel."""
    for axis in range(-1, -axes - 1, -1):
        places = range(geometry.window[axis])
        matrices = jnp.stack([slice_along(matrices, geometry, axis, i) for i in places], 2)
    return jax.lax.collapse(matrices, 1, 2 + axes)


def _times(weights: jax.Array, matrices: jax.Array) -> jax.Array:
    repeated = jnp.broadcast_to(weights, (len(matrices), *weights.shape))
    product = repeated @ jax.lax.collapse(matrices, 2)
    return product.reshape(*product.shape[:2], *matrices.shape[2:])


def gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    size = geometry.positions(image.shape[2:])
    rank, positions = len(size), math.prod(size)
    outputs, inputs, first = weight.shape[:3]
    is_kept = _keeps_first_axis(inputs, outputs, size, geometry)
    weights = jnp.moveaxis(weight, 2, 0).reshape(first * outputs, -1) if is_kept else weight
    weights = jax.lax.collapse(weights, 1)

    def convolve(part: jax.Array) -> jax.Array:
        matrices = padded(_as_matrices(part, positions), geometry)
        result = _times(weights, _unfold(matrices, geometry, rank - is_kept))
        if is_kept:
            by_tap = enumerate(jnp.split(result, first, 1))
            result, *others = (slice_along(rows, geometry, -rank, i) for i, rows in by_tap)
            result = sum(others, result)
        return _as_batch(result)

    copied = sum(weights.shape) if is_kept else weights.shape[1]
    needs_no_copy = weight[0].size == inputs
    most = len(image) if needs_no_copy else _samples_at_once(copied, positions, weight.size)
    return map_parts(convolve, image, most)


def spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    positions = math.prod(values.shape[2:])
    weights = jax.lax.collapse(weight, 1).T

    def convolve(part: jax.Array) -> jax.Array:
        shares = _times(weights, _as_matrices(part, positions))
        shares = shares.reshape(len(shares), *weight.shape[1:], *shares.shape[2:])
        return _as_batch(add_back(lambda tap: shares[:, :, *tap], geometry, image_size))

    return map_parts(convolve, values, _samples_at_once(len(weights), positions, weight.size))


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    inputs, (outputs, *size) = image.shape[1], values.shape[1:]
    rank, positions = len(size), math.prod(size)
    is_kept = _keeps_first_axis(inputs, outputs, tuple(size), geometry)
    first, *others = geometry.window
    rows = inputs * math.prod(geometry.window)
    # A matrix for each sample saves a copy of `values`, but its results must be added up.
    columns = 0 if is_kept or rows * outputs > _LARGEST_SUMMED else positions

    def correlate(image: jax.Array, values: jax.Array) -> jax.Array:
        image, values = (_as_matrices(part, columns) for part in (image, values))
        image = _unfold(padded(image, geometry), geometry, rank - is_kept)
        if is_kept:
            reach = geometry.span[0] - 1
            shifts = range(0, reach + 1, geometry.dilation[0])
            values = jnp.concatenate([pad_axis(values, 3, (i, reach - i)) for i in shifts], 1)
        return jnp.einsum("mop,mrp->mor", *(jax.lax.collapse(x, 2) for x in (values, image))).sum(0)

    copied = rows // first + first * outputs if is_kept else rows
    total = sum_parts(correlate, image, values, _samples_at_once(copied, positions, rows * outputs))
    if is_kept:
        return jnp.moveaxis(total.reshape(first, outputs, inputs, *others), 0, 2)
    return total.reshape(outputs, inputs, *geometry.window)
