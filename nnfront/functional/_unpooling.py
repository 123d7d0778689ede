"""The partial inverse of max pooling."""

from collections.abc import Sequence

import jax

from .._arrays import ArrayLike, as_array
from .._ops import ops
from ._conv import Sizes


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


def max_unpool1d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of :func:`max_pool1d` back in place, among zeros.

    See :func:`max_unpool2d`.
    """
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of :func:`max_pool2d` back in place, among zeros.

    Pass the pooling's own settings. Several sizes pool to the same one, and ``output_size`` picks
    among them. An index outside the output raises, and under ``jit`` makes its channel NaN.

    >>> import jax.numpy as jnp
    >>> max_unpool2d(jnp.array([[[5.0]]]), jnp.array([[[1]]]), 2)
    Array([[[0., 5.],
            [0., 0.]]], dtype=float32)
    """
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """Put the maxima of :func:`max_pool3d` back in place, among zeros.

    See :func:`max_unpool2d`.
    """
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)
