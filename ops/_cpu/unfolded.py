"""A convolution as matrix products with the unfolded image.

Unfolding copies the image once for each tap. So where the first spatial axis has a stride of 1,
it may stay folded: its taps are then stacked on the other operand, and a 3x3 window costs three
copies on each side, not nine on one.

Inside, arrays are ``(matrices, channels, samples, *image)``. Each group has matrices of its own. A
large image makes a matrix of its own too, and small ones share one.
"""

import math

import jax
import jax.numpy as jnp

from .._geometry import Geometry
from .batches import ELEMENTS_AT_ONCE, map_parts, sum_parts
from .shifts import fold, padded, slice_along, unfold

_COLUMNS_OF_A_MATRIX = 256
_LARGEST_SUMMED = 2**14


def _as_matrices(batch: jax.Array, positions: int, groups: int) -> jax.Array:
    whole = batch[:, :, None] if positions >= _COLUMNS_OF_A_MATRIX else batch.swapaxes(0, 1)[None]
    return whole.reshape(len(whole) * groups, -1, *whole.shape[2:])


def _as_batch(matrices: jax.Array, groups: int) -> jax.Array:
    whole = matrices.reshape(len(matrices) // groups, -1, *matrices.shape[2:])
    return jax.lax.collapse(whole.swapaxes(1, 2), 0, 2)


def _samples_at_once(rows: int, positions: int, weights: int) -> int:
    """Each part reads all the weights, so a part is never smaller than they are."""
    return max(ELEMENTS_AT_ONCE, 2 * weights) // (rows * positions)


def _keeps_first_axis(inputs: int, outputs: int, size: tuple[int, ...], geometry: Geometry) -> bool:
    """Whether that copies less, and wastes little on the rows of padding."""
    if geometry.stride[0] > 1 or size[0] < (5 if inputs > 4 else 1) * geometry.span[0]:
        return False
    first, others = geometry.window[0], math.prod(geometry.window[1:])
    return len(size) > 1 and others * inputs + first * outputs < first * others * inputs


def copies(inputs: int, outputs: int, size: tuple[int, ...], geometry: Geometry) -> int:
    """The number of elements that are written out for each position."""
    first, taps = geometry.window[0], math.prod(geometry.window)
    if _keeps_first_axis(inputs // geometry.groups, outputs // geometry.groups, size, geometry):
        return taps // first * inputs + first * outputs
    return taps * inputs


def _times(weights: jax.Array, matrices: jax.Array) -> jax.Array:
    """``weights`` has a matrix for each group."""
    repeated = jnp.tile(weights, (len(matrices) // len(weights), 1, 1))
    product = repeated @ jax.lax.collapse(matrices, 2)
    return product.reshape(*product.shape[:2], *matrices.shape[2:])


def gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    size, groups = geometry.positions(image.shape[2:]), geometry.groups
    rank, positions = len(size), math.prod(size)
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    _, outputs, inputs, first = grouped.shape[:4]
    is_kept = _keeps_first_axis(inputs, outputs, size, geometry)
    if is_kept:
        weights = jnp.moveaxis(grouped, 3, 1).reshape(groups, first * outputs, -1)
    else:
        weights = grouped.reshape(groups, outputs, -1)

    def convolve(part: jax.Array) -> jax.Array:
        matrices = padded(_as_matrices(part, positions, groups), geometry)
        result = _times(weights, unfold(matrices, geometry, rank - is_kept))
        if is_kept:
            by_tap = enumerate(jnp.split(result, first, 1))
            result, *others = (slice_along(rows, geometry, -rank, i) for i, rows in by_tap)
            result = sum(others, result)
        return _as_batch(result, groups)

    copied = copies(image.shape[1], len(weight), size, geometry)
    needs_no_copy = weight[0].size == inputs
    most = len(image) if needs_no_copy else _samples_at_once(copied, positions, weight.size)
    return map_parts(convolve, image, most)


def spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    positions, groups = math.prod(values.shape[2:]), geometry.groups
    weights = weight.reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)

    def convolve(part: jax.Array) -> jax.Array:
        shares = _times(weights, _as_matrices(part, positions, groups))
        shares = shares.reshape(len(shares), *weight.shape[1:], *shares.shape[2:])
        return _as_batch(fold(shares, geometry, image_size), groups)

    most = _samples_at_once(groups * weights.shape[1], positions, weight.size)
    return map_parts(convolve, values, most)


def _correlate(unfolded: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.einsum("mop,mrp->mor", *(jax.lax.collapse(x, 2) for x in (values, unfolded)))


def _correlate_half_folded(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    """For a padded image in one matrix a group. The result's rows are by first tap, then by output.

    The rows of the image that all those taps see make one product. Each tap takes the others for
    itself: weighing them by zero would carry a NaN to weights that never see it.
    """
    height, reach, axes = values.shape[3], geometry.span[0] - 1, len(geometry.window) - 1
    shifts = range(0, reach + 1, geometry.dilation[0])

    def rows(matrices: jax.Array, *stretches: tuple[int, int]) -> jax.Array:
        return jnp.concatenate([matrices[:, :, :, start:stop] for start, stop in stretches], 3)

    shifted = jnp.concatenate([rows(values, (reach - i, height - i)) for i in shifts], 1)
    middle = _correlate(unfold(rows(image, (reach, height)), geometry, axes), shifted)
    image = jnp.concatenate([rows(image, (i, reach), (height, height + i)) for i in shifts])
    values = jnp.concatenate([rows(values, (0, reach - i), (height - i, height)) for i in shifts])
    edges = _correlate(unfold(image, geometry, axes), values)
    return middle + edges.reshape(len(shifts), len(middle), -1).swapaxes(0, 1).reshape(middle.shape)


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    groups, size = geometry.groups, values.shape[2:]
    inputs, outputs = image.shape[1] // groups, values.shape[1] // groups
    rank, positions = len(size), math.prod(size)
    is_kept = _keeps_first_axis(inputs, outputs, size, geometry)
    first, *others = geometry.window
    rows = inputs * math.prod(geometry.window)
    # A matrix for each sample saves a copy of `values`, but its results must be added up.
    columns = 0 if is_kept or rows * outputs > _LARGEST_SUMMED else positions

    def correlate(image: jax.Array, values: jax.Array) -> jax.Array:
        image, values = (_as_matrices(part, columns, groups) for part in (image, values))
        image = padded(image, geometry)
        if is_kept:
            return _correlate_half_folded(image, values, geometry)
        products = _correlate(unfold(image, geometry, rank), values)
        return products.reshape(-1, groups, outputs, rows).sum(0)

    copied = copies(image.shape[1], values.shape[1], size, geometry)
    most = _samples_at_once(copied, positions, groups * rows * outputs)
    total = sum_parts(correlate, image, values, most)
    if is_kept:
        total = jnp.moveaxis(total.reshape(groups, first, outputs, inputs, *others), 1, 3)
    return total.reshape(groups * outputs, inputs, *geometry.window)
