"""The partial inverse of max pooling."""

from __future__ import annotations

from collections.abc import Sequence

import jax

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._conv import Sizes
from ._ranks import RANKS

_UNPOOL = """
Pass the settings of the pooling that is to be undone. The batch and channel axes stay as they
are, and each spatial size becomes ``(size - 1) * stride - 2 * padding + kernel_size``.

Args:
    input: The maxima, of shape $shapes.
    indices: Their places, in the same shape, as pooling with ``return_indices=True`` gives
        them. An index outside the output raises an error. Under plain ``jax.jit`` it makes its
        channel NaN.
    kernel_size: The size of the pooling's windows:
        $sizes.
    stride: The step between those windows. By default it is ``kernel_size``.
    padding: The pooling's padding.
    output_size: The spatial size or the whole shape of the result. Several sizes pool to the
        same one, and this picks among them. It must differ from the default by less than
        ``stride``.
"""


def _max_unpool(
    dims: int,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> jax.Array:
    where = f"max_unpool{dims}d"
    array = as_array(input)
    ops.is_batched(where, array, dims)
    lengths = ops.as_sizes(where, "kernel_size", kernel_size, dims, minimum=1)
    steps = lengths if stride is None else ops.as_sizes(where, "stride", stride, dims, minimum=1)
    paddings = ops.as_sizes(where, "padding", padding, dims, minimum=0)
    axes = zip(array.shape[-dims:], steps, lengths, paddings, strict=True)
    size = tuple((count - 1) * step + length - 2 * pad for count, step, length, pad in axes)
    if output_size is not None:
        if len(output_size) not in (dims, dims + 2):
            raise ValueError(
                f"{where}: output_size must have {dims} items, or {dims + 2} with the batch and "
                f"channels, got {output_size}"
            )
        natural, size = size, ops.as_sizes(where, "output_size", output_size[-dims:], dims)
        if any(abs(a - b) >= step for a, b, step in zip(size, natural, steps, strict=True)):
            raise ValueError(
                f"{where}: input of shape {array.shape} unpools to {natural}, from which "
                f"output_size must differ by less than the stride {steps}, got {output_size}"
            )
    return ops.max_unpool(array, as_array(indices), spatial_dims=dims, output_size=size)


@ops.documented(_UNPOOL, **RANKS[1])
def max_unpool1d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of ``max_pool1d`` back in their places, among zeros."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


@ops.documented(_UNPOOL, **RANKS[2])
def max_unpool2d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of ``max_pool2d`` back in their places, among zeros.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.max_unpool2d(jnp.array([[[5.0]]]), jnp.array([[[1]]]), 2)
    Array([[[0., 5.],
            [0., 0.]]], dtype=float32)
    """
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


@ops.documented(_UNPOOL, **RANKS[3])
def max_unpool3d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of ``max_pool3d`` back in their places, among zeros."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)
