"""Picks, by shape, how each of a convolution's three products is worked out.

``python -m benchmarks.compare --sections convolutions sweep`` times these choices.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from .. import _conv_products as xla
from .._checks import widen
from .._geometry import Geometry
from . import depthwise, phases, slabs, unfolded
from .fences import written_out
from .shifts import is_unfoldable

# Each shift is written out in the program.
_MOST_SHIFTS = 64
# An image that unfolds to more elements than this is cut into slabs.
_MOST_UNFOLDED = 2**22
# Before JAX 0.12, XLA's own convolution keeps to one core unless it has many channels.
_IS_SERIAL = jax.__version_info__ < (0, 12)
# XLA's forward beats unfolding with these channels, or with a window of more taps than these.
_CHANNELS_FOR_XLA = range(9, 64) if _IS_SERIAL else range(3, 128)
_MOST_TAPS = 48
# And its weight gradient does with no more channels than these.
_FEW_CHANNELS = 16
# With this many times more inputs than outputs, it is the outputs that are unfolded.
_LOPSIDED = 4


def _flipped(weight: jax.Array, groups: int) -> jax.Array:
    """The filters with which a convolution runs backwards."""
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return jnp.flip(lax.collapse(swapped, 0, 2), range(2, weight.ndim))


def _is_shifted(inputs: int, geometry: Geometry) -> bool:
    return 1 < geometry.groups == inputs and math.prod(geometry.window) <= _MOST_SHIFTS


def _is_large(geometry: Geometry) -> bool:
    return math.prod(geometry.window) > _MOST_TAPS and max(geometry.stride) == 1


def _xla_suits(geometry: Geometry) -> bool:
    """It has a fast kernel only for dense convolutions in one or two dimensions."""
    return geometry.groups == 1 and len(geometry.window) < 3 and max(geometry.window) > 1


def _by_xla(
    product: Callable[..., jax.Array], geometry: Geometry, *arrays: jax.Array, axes: tuple[int, ...]
) -> jax.Array:
    """A group at a time. ``axes`` has the axis of the groups in each array, then in the result."""
    dense = partial(product, geometry=replace(geometry, groups=1))
    if geometry.groups == 1:
        return dense(*arrays)
    parts = [
        jnp.moveaxis(x.reshape(*x.shape[:axis], geometry.groups, -1, *x.shape[axis + 1 :]), axis, 0)
        for x, axis in zip(arrays, axes, strict=False)
    ]
    results = lax.map(lambda group: dense(*group), parts)
    return lax.collapse(jnp.moveaxis(results, 0, axes[-1]), axes[-1], axes[-1] + 2)


def _rows_at_once(image: jax.Array, outputs: int, geometry: Geometry) -> int | None:
    """The height of a slab, or None if the image is unfolded whole."""
    size = geometry.positions(image.shape[2:])
    copied = unfolded.copies(image.shape[1], outputs, size, geometry) * math.prod(size)
    # The rows that two slabs share are unfolded twice.
    least = -(-5 * geometry.span[0] // geometry.stride[0])
    rows = max(size[0] * _MOST_UNFOLDED // (4 * copied), least)
    return rows if copied > _MOST_UNFOLDED and 2 * rows <= size[0] else None


def gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    if not jnp.issubdtype(image.dtype, jnp.floating):
        return xla.gather(image, weight, geometry)
    image, weight = widen(image), widen(weight)
    inputs, outputs = image.shape[1], len(weight)
    if _is_shifted(inputs, geometry):
        return depthwise.gather(image, weight, geometry)
    if phases.fits(geometry):
        apart = phases.of_image(image, geometry), phases.split(weight, geometry.stride)
        return _unfolded_gather(*apart, phases.without_stride(geometry))
    has_its_channels = inputs in _CHANNELS_FOR_XLA and outputs >= _CHANNELS_FOR_XLA.start
    if _xla_suits(geometry) and (_is_large(geometry) or has_its_channels):
        # Or else each reader would turn it back from channels-last, an element at a time.
        return written_out(xla.gather(image, weight, geometry))
    return _unfolded_gather(image, weight, geometry)


def _unfolded_gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    if not is_unfoldable(geometry):
        return _by_xla(xla.gather, geometry, image, weight, axes=(1, 0, 1))
    if rows := _rows_at_once(image, len(weight), geometry):
        return slabs.gather(unfolded.gather, image, weight, geometry, rows)
    return unfolded.gather(image, weight, geometry)


def spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return xla.spread(values, weight, geometry, image_size)
    values, weight = widen(values), widen(weight)
    is_costly_to_flip = weight.size > values.size
    if _is_shifted(weight.shape[1] * geometry.groups, geometry):
        return depthwise.spread(values, weight, geometry, image_size)
    if phases.fits(geometry):
        plain = phases.without_stride(geometry)
        filters, size = (
            phases.split(weight, geometry.stride),
            plain.smallest_image(values.shape[2:]),
        )
        return phases.to_image(spread(values, filters, plain, size), geometry, image_size)
    if max(geometry.stride) == 1 and not (is_costly_to_flip and is_unfoldable(geometry)):
        return gather(values, _flipped(weight, geometry.groups), geometry.reversed(image_size))
    if is_unfoldable(geometry):
        return unfolded.spread(values, weight, geometry, image_size)
    product = partial(xla.spread, image_size=image_size)
    return _by_xla(product, geometry, values, weight, axes=(1, 0, 1))


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    if not jnp.issubdtype(image.dtype, jnp.floating):
        return xla.weight_gradient(image, values, geometry)
    image, values = widen(image), widen(values)
    inputs, outputs = image.shape[1], values.shape[1]
    if 1 < geometry.groups == inputs and is_unfoldable(geometry):
        return depthwise.weight_gradient(image, values, geometry)
    if phases.fits(geometry):
        apart, plain = phases.of_image(image, geometry), phases.without_stride(geometry)
        return phases.join(_unfolded_weight_gradient(apart, values, plain), geometry.stride)
    if _is_large(geometry) and _LOPSIDED * outputs <= inputs:
        swapped = weight_gradient(values, image, geometry.reversed(image.shape[2:]))
        return _flipped(swapped, geometry.groups)
    channels = inputs if _is_large(geometry) else max(inputs, outputs)
    if _xla_suits(geometry) and channels <= _FEW_CHANNELS:
        return xla.weight_gradient(image, values, geometry)
    return _unfolded_weight_gradient(image, values, geometry)


def _unfolded_weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    if not is_unfoldable(geometry):
        return _by_xla(xla.weight_gradient, geometry, image, values, axes=(1, 1, 0))
    if rows := _rows_at_once(image, values.shape[1], geometry):
        return slabs.weight_gradient(unfolded.weight_gradient, image, values, geometry, rows)
    return unfolded.weight_gradient(image, values, geometry)
