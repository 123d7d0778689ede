"""The partial inverse of max pooling, which puts values back at their indices."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import (
    Sizes,
    as_sizes,
    check_floating,
    format_size,
    nan_where,
)
from ._docstrings import documented
from ._max_pooling import check_indexable, check_indices, scatter_to_planes
from ._max_search import (
    take_from_planes,
)
from ._pool_windows import image_size
from ._registry import define, register
from ._texts import POOLING
from ._values import detected_by


def _unpooled_size(spatial_dims: int, output_size: Sizes) -> tuple[int, ...]:
    where = f"max_unpool{spatial_dims}d"
    return as_sizes(where, "output_size", output_size, spatial_dims, minimum=1)


def _is_outside(indices: jax.Array, *, spatial_dims: int, output_size: Sizes) -> jax.Array:
    wide = indices.astype(jnp.promote_types(indices.dtype, np.int32))
    return (wide < 0) | (wide >= math.prod(_unpooled_size(spatial_dims, output_size)))


@detected_by(_is_outside)
def _check_places(indices: jax.Array, *, spatial_dims: int, output_size: Sizes) -> None:
    image = _unpooled_size(spatial_dims, output_size)
    places = np.asarray(indices)
    bad = places[(places < 0) | (places >= math.prod(image))]
    if bad.size:
        raise IndexError(
            f"max_unpool{spatial_dims}d: the index {bad[0]} is outside the {format_size(image)} "
            "output. Pass the size of the pooling's input as output_size."
        )


@define("max_unpool", needs=("indices",), check_values=_check_places)
@documented(POOLING)
def max_unpool(
    input: jax.Array, indices: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> None:
    """Put each value of a pooled image back at its index, in an image of zeros.

    Of values with the same index the last stays, and all get the gradient. The backward needs
    ``indices``.

    Args:
        indices: Each value's place in the flattened output image, as ``max_pool`` returned them.
            They have the shape of ``input``.
    """
    where = f"max_unpool{spatial_dims}d"
    check_floating(where, input=input)
    image_size(where, input, spatial_dims)
    check_indices(where, indices, input.shape)
    check_indexable(where, _unpooled_size(spatial_dims, output_size))


@register(max_unpool)
def _max_unpool_forward(
    input: jax.Array, indices: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> jax.Array:
    image = _unpooled_size(spatial_dims, output_size)
    pooled = input.shape[-spatial_dims:]
    # XLA leaves open which of several writes to one place stays, so find the last writer first.
    writers = jnp.arange(math.prod(pooled), dtype=np.int32).reshape(pooled)
    writers = jnp.broadcast_to(writers, input.shape)
    nobody = jnp.full(math.prod(image), -1, np.int32)
    last = scatter_to_planes(nobody, indices, writers, spatial_dims, "max")
    output = take_from_planes(input, last.reshape(*last.shape[:-1], *image), spatial_dims, 0)
    bad = _is_outside(indices, spatial_dims=spatial_dims, output_size=output_size)
    return nan_where(bad.any(range(-spatial_dims, 0), keepdims=True), output)


@register(max_unpool, backward=True)
def _max_unpool_backward(
    grad: jax.Array, indices: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> jax.Array:
    expected = indices.shape[:-spatial_dims] + _unpooled_size(spatial_dims, output_size)
    if grad.shape != expected:
        raise ValueError(f"max_unpool: grad_output must have shape {expected}, got {grad.shape}")
    return take_from_planes(grad, indices, spatial_dims, math.nan)
