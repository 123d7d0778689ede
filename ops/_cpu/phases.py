"""Turns a convolution whose stride divides its window into one of stride 1, with more channels.

The pixels that lie a stride apart form a phase, and each phase becomes a channel of a smaller
image. A window of 16 with a stride of 16 becomes a window of 1.
"""

import math

import jax

from .._geometry import Geometry
from .fences import written_out
from .shifts import pad_image, padded

# Overlapping windows with no more taps than this unfold as fast with their stride.
_FEW_TAPS = 16


def fits(geometry: Geometry) -> bool:
    if math.prod(geometry.window) <= _FEW_TAPS and geometry.window != geometry.stride:
        return False
    axes = zip(geometry.window, geometry.stride, geometry.dilation, strict=True)
    divides = all(size % stride == 0 and 1 in (stride, gap) for size, stride, gap in axes)
    return divides and max(geometry.stride) > 1


def without_stride(geometry: Geometry) -> Geometry:
    """For an image that is padded already."""
    window = tuple(n // stride for n, stride in zip(geometry.window, geometry.stride, strict=True))
    rank = len(window)
    return Geometry(window, (1,) * rank, geometry.dilation, ((0, 0),) * rank, geometry.groups)


def split(array: jax.Array, stride: tuple[int, ...]) -> jax.Array:
    """Move the phases of an image or of filters into the second axis."""
    size = [n // step for n, step in zip(array.shape[2:], stride, strict=True)]
    pairs = array.reshape(
        *array.shape[:2], *(n for pair in zip(size, stride, strict=True) for n in pair)
    )
    order = (0, 1, *range(3, pairs.ndim, 2), *range(2, pairs.ndim, 2))
    return pairs.transpose(order).reshape(len(array), -1, *size)


def join(array: jax.Array, stride: tuple[int, ...]) -> jax.Array:
    """Undoes ``split``."""
    rank, size = len(stride), array.shape[2:]
    apart = array.reshape(len(array), array.shape[1] // math.prod(stride), *stride, *size)
    order = (0, 1, *(n for axis in range(2, 2 + rank) for n in (axis + rank, axis)))
    whole = (n * step for n, step in zip(size, stride, strict=True))
    return apart.transpose(order).reshape(*apart.shape[:2], *whole)


def of_image(image: jax.Array, geometry: Geometry) -> jax.Array:
    return written_out(split(padded(image, geometry), geometry.stride))


def to_image(phases: jax.Array, geometry: Geometry, size: tuple[int, ...]) -> jax.Array:
    """Undoes ``of_image``. What no window covers is zero."""
    margins = [(-before, -after) for before, after in geometry.used_padding(size)]
    return written_out(pad_image(join(phases, geometry.stride), margins))
