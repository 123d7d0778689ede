"""The backward of max pooling without a scatter, which needs zeros, atomic adds and float32."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._pool_windows import Sliding, along, pad_axis


def _reach(windows: Sliding) -> tuple[int, int]:
    """Block ``i`` of one stride meets the windows from ``i - back`` to ``i + ahead``."""
    back = ((windows.length - 1) * windows.dilation - windows.padding) // windows.stride
    return back, (windows.stride - 1 + windows.padding) // windows.stride


def overlap(axes: Sequence[Sliding]) -> int:
    """How many windows each element has to ask."""
    return math.prod(sum(_reach(windows)) + 1 for windows in axes)


def collect_at_maxima(grad: jax.Array, indices: jax.Array, axes: Sequence[Sliding]) -> jax.Array:
    """Each element adds the gradients of those windows around it whose index is its own."""
    rank, leading = len(axes), grad.shape[: -len(axes)]
    blocks = [-(-windows.size // windows.stride) for windows in axes]
    places = jnp.zeros((1,) * grad.ndim, np.int32)
    for axis, windows in enumerate(axes, -rank):
        back, ahead = _reach(windows)
        margins = back, blocks[axis] + ahead - windows.count
        grad, indices = pad_axis(grad, axis, margins), pad_axis(indices, axis, margins, -1)
        steps = jnp.arange(blocks[axis] * windows.stride, dtype=np.int32)
        places = places * windows.size + steps.reshape(along(axis, grad.ndim, -1))
    rounded_size = places.shape[-rank:]
    in_blocks = [n for pair in zip(blocks, (w.stride for w in axes), strict=True) for n in pair]
    places = places.reshape(*(1,) * len(leading), *in_blocks)

    total = jnp.zeros((), grad.dtype)
    for shifts in itertools.product(*(range(sum(_reach(windows)) + 1) for windows in axes)):
        cut = (..., *(slice(i, i + count) for i, count in zip(shifts, blocks, strict=True)))
        spaced = range(-1, -2 * rank, -2)
        values, winners = (jnp.expand_dims(array[cut], spaced) for array in (grad, indices))
        total += jnp.where(winners == places, values, 0)
    total = total.reshape(*leading, *rounded_size)
    for axis, windows in enumerate(axes, -rank):
        total = lax.slice_in_dim(total, 0, windows.size, axis=axis)
    return total
