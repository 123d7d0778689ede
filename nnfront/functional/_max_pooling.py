"""Pooling by maxima.

Each pooling is written once as ``*_with_indices``. That form always returns the indices: it
takes ``return_indices`` only so that the two forms have the same arguments.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_alike
from .._random import next_key
from ._avg_pooling import OptionalSizes, adaptive_size
from ._conv import Sizes

Maxima = tuple[jax.Array, ...]  # the output and its indices
Ratios = float | Sequence[float]


def _select(maxima: Maxima, return_indices: bool) -> Any:
    return maxima if return_indices else maxima[0]


def _max_pool(
    dims: int,
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Maxima:
    return ops.max_pool(
        as_array(input),
        spatial_dims=dims,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )


def max_pool1d_with_indices(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """:func:`max_pool1d`, always with the indices."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the maximum of each window of ``(N, C, L)`` or ``(C, L)`` input.

    See :func:`max_pool2d`.
    """
    maxima = max_pool1d_with_indices(input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


def max_pool2d_with_indices(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """:func:`max_pool2d`, always with the indices."""
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the maximum of each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    ``stride`` is ``kernel_size`` by default. ``padding`` never wins, ``dilation`` spaces a window's
    elements, and ``ceil_mode`` keeps a last window that overhangs. A NaN wins its windows, and of
    equal maxima the first gets the gradient. With ``return_indices`` the result is a pair, whose
    second item holds the int32 place of each maximum in its flattened channel.

    >>> import jax.numpy as jnp
    >>> max_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
    Array([[[5., 7.]]], dtype=float32)
    """
    maxima = max_pool2d_with_indices(input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


def max_pool3d_with_indices(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Maxima:
    """:func:`max_pool3d`, always with the indices."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the maximum of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input.

    See :func:`max_pool2d`.
    """
    maxima = max_pool3d_with_indices(input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


def _adaptive_max_pool(dims: int, input: ArrayLike, output_size: OptionalSizes) -> Maxima:
    array = as_array(input)
    size = adaptive_size(f"adaptive_max_pool{dims}d", dims, array, output_size)
    return ops.adaptive_max_pool(array, spatial_dims=dims, output_size=size)


def adaptive_max_pool1d_with_indices(
    input: ArrayLike, output_size: Sizes, return_indices: bool = False
) -> Maxima:
    """:func:`adaptive_max_pool1d`, always with the indices."""
    return _adaptive_max_pool(1, input, output_size)


def adaptive_max_pool1d(input: ArrayLike, output_size: Sizes, return_indices: bool = False) -> Any:
    """Bring ``(N, C, L)`` or ``(C, L)`` input to ``output_size`` by maxima.

    See :func:`adaptive_max_pool2d`.
    """
    maxima = adaptive_max_pool1d_with_indices(input, output_size)
    return _select(maxima, return_indices)


def adaptive_max_pool2d_with_indices(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Maxima:
    """:func:`adaptive_max_pool2d`, always with the indices."""
    return _adaptive_max_pool(2, input, output_size)


def adaptive_max_pool2d(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Any:
    """Bring ``(N, C, H, W)`` or ``(C, H, W)`` input to ``output_size`` by maxima.

    The windows are those of :func:`adaptive_avg_pool2d`, and the indices as in :func:`max_pool2d`.
    """
    maxima = adaptive_max_pool2d_with_indices(input, output_size)
    return _select(maxima, return_indices)


def adaptive_max_pool3d_with_indices(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Maxima:
    """:func:`adaptive_max_pool3d`, always with the indices."""
    return _adaptive_max_pool(3, input, output_size)


def adaptive_max_pool3d(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Any:
    """Bring ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to ``output_size`` by maxima.

    See :func:`adaptive_max_pool2d`.
    """
    maxima = adaptive_max_pool3d_with_indices(input, output_size)
    return _select(maxima, return_indices)


def as_ratios(where: str, ratios: Ratios, dims: int) -> tuple[float, ...]:
    """Return ``dims`` ratios, given that many, or a number that stands for all."""
    values: list[Any] = np.asarray(ratios).tolist() if np.ndim(ratios) else [ratios] * dims
    if len(values) != dims:
        raise ValueError(
            f"{where}: output_ratio must be a number or a sequence of {dims}, got {ratios}"
        )
    return tuple(values)


def _fractional_max_pool(
    dims: int,
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None,
    output_ratio: Ratios | None,
    samples: ArrayLike | None,
) -> Maxima:
    where = f"fractional_max_pool{dims}d"
    array = as_array(input)
    batch = array.shape[0] if ops.is_batched(where, array, dims) else 1
    ops.check_floating(where, input=array)
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{where}: pass output_size or output_ratio")
        axes = zip(array.shape[-dims:], as_ratios(where, output_ratio, dims), strict=True)
        output_size = tuple(int(size * ratio) for size, ratio in axes)
    if samples is None:
        samples = jax.random.uniform(next_key(), (batch, array.shape[-dims - 1], dims), array.dtype)
    return ops.fractional_max_pool(
        *as_alike(array, samples),
        spatial_dims=dims,
        kernel_size=kernel_size,
        output_size=output_size,
    )


def fractional_max_pool2d_with_indices(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Maxima:
    """:func:`fractional_max_pool2d`, always with the indices."""
    return _fractional_max_pool(2, input, kernel_size, output_size, output_ratio, _random_samples)


def fractional_max_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Any:
    """Take maxima of randomly spaced windows of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    The result has ``output_size`` or, without one, ``output_ratio`` of the input's size. Each
    channel of each sample draws its own spacing, unless ``_random_samples`` of shape ``(N, C, 2)``
    gives the draws. From Graham, "Fractional Max-Pooling" (2014).

    >>> import jax.numpy as jnp
    >>> fractional_max_pool2d(jnp.ones((3, 10, 10)), 2, output_ratio=0.7).shape
    (3, 7, 7)
    """
    maxima = fractional_max_pool2d_with_indices(
        input, kernel_size, output_size, output_ratio, _random_samples=_random_samples
    )
    return _select(maxima, return_indices)


def fractional_max_pool3d_with_indices(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Maxima:
    """:func:`fractional_max_pool3d`, always with the indices."""
    return _fractional_max_pool(3, input, kernel_size, output_size, output_ratio, _random_samples)


def fractional_max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Any:
    """Take maxima of randomly spaced windows of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input.

    See :func:`fractional_max_pool2d`.
    """
    maxima = fractional_max_pool3d_with_indices(
        input, kernel_size, output_size, output_ratio, _random_samples=_random_samples
    )
    return _select(maxima, return_indices)
