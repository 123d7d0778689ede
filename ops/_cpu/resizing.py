"""Resizing by a ratio of small numbers, from slices and not gathers."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .._pool_windows import Sliding, pad_axis
from .._taps import MAX_UNROLLED, Taps


def apply_in_blocks(taps: Taps, array: jax.Array, axis: int) -> jax.Array:
    """``Taps.apply``. Both axes are cut into as many blocks, and each block reads one window."""
    size, outputs = array.shape[axis], taps.sources.shape[1]
    blocks = math.gcd(size, outputs)
    stride, width = size // blocks, outputs // blocks
    offsets = taps.sources - np.arange(outputs) // width * stride
    first, last = (int(x) for x in (offsets[taps.used].min(), offsets[taps.used].max()))
    if max(last - first, width) > MAX_UNROLLED:
        return taps.apply(array, axis)

    windows = Sliding(size, blocks, last - first + 1, stride, padding=-first)
    padded = pad_axis(array, axis, windows.margins)
    shape = (1,) * axis + (blocks, width) + (1,) * (array.ndim - axis - 1)
    total = jnp.zeros((), array.dtype)
    for place in range(windows.length):
        reads = taps.used & (offsets == first + place)
        weights = np.where(reads, taps.weights, 0).sum(0).astype(array.dtype).reshape(shape)
        terms = jnp.expand_dims(windows.elements(padded, axis, place), axis + 1) * weights
        # Masked, so that a NaN reaches only the outputs that read it.
        total += terms if reads.any(0).all() else jnp.where(reads.any(0).reshape(shape), terms, 0)
    return jax.lax.collapse(total, axis, axis + 2)
