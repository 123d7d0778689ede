"""Pooling by maxima."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import jax
import numpy as np

from .._arrays.autocast import as_alike
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from .._state.foreign import as_numpy
from ._avg_pooling import ADAPTIVE, WINDOW_ARGS, OptionalSizes, adaptive_size
from ._conv import Sizes
from ._ranks import RANKS, SPATIAL_INPUT

Maxima = tuple[jax.Array, ...]  # the output and its indices
Ratios = float | Sequence[float]
_Arguments = ParamSpec("_Arguments")

_INDICES = """
Args:
    return_indices: Whether to return the pair ``(output, indices)``. The indices are int32,
        have the output's shape, and give the place of each maximum in its flattened channel.
"""

_MAXIMUM = f"""
A window that holds a NaN gives NaN. Of equal maxima, the first gets the gradient. The batch and
channel axes stay as they are, and each spatial size becomes

    (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1

Args:
    padding: How far the windows reach beyond both ends of each spatial axis, at most half of
        ``kernel_size``. The padding is never a window's maximum.
    dilation: The step between the elements of a window.
{WINDOW_ARGS}{_INDICES}"""

_FRACTIONAL = f"""
The steps between windows vary at random, so the size can shrink by a factor that is no whole
number (Graham, 2014, "Fractional Max-Pooling"). Each channel of each sample draws its own steps
on every call. The batch and channel axes stay as they are.

Args:
    kernel_size: The size of a window: $sizes.
    output_size: The spatial size of the result, given like ``kernel_size``. Pass either this or
        ``output_ratio``.
    output_ratio: The spatial size of the result as a fraction of the input's, between 0 and 1.
        It is one number, or one for each spatial axis.
    _random_samples: Numbers from 0 to 1, of shape ``(N, C, $n)``, to use in place of the draws.
{SPATIAL_INPUT}{_INDICES}"""

_ALWAYS_INDICES = """
Args:
    return_indices: Ignored. The result is always the pair ``(output, indices)``, whose int32
        indices give the place of each maximum in its flattened channel.
"""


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


@ops.documented(_MAXIMUM, **RANKS[1])
def max_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the maximum of each window of ``(N, C, L)`` or ``(C, L)`` input."""
    maxima = _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


@ops.documented(_MAXIMUM, **RANKS[2])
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

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.max_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
    Array([[[5., 7.]]], dtype=float32)
    """
    maxima = _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


@ops.documented(_MAXIMUM, **RANKS[3])
def max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the maximum of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    maxima = _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode)
    return _select(maxima, return_indices)


def _adaptive_max_pool(dims: int, input: ArrayLike, output_size: OptionalSizes) -> Maxima:
    array = as_array(input)
    size = adaptive_size(f"adaptive_max_pool{dims}d", dims, array, output_size)
    return ops.adaptive_max_pool(array, spatial_dims=dims, output_size=size)


@ops.documented(ADAPTIVE, _INDICES, **RANKS[1])
def adaptive_max_pool1d(input: ArrayLike, output_size: Sizes, return_indices: bool = False) -> Any:
    """Bring ``(N, C, L)`` or ``(C, L)`` input to a given size by taking maxima."""
    return _select(_adaptive_max_pool(1, input, output_size), return_indices)


@ops.documented(ADAPTIVE, _INDICES, **RANKS[2])
def adaptive_max_pool2d(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Any:
    """Bring ``(N, C, H, W)`` or ``(C, H, W)`` input to a given size by taking maxima."""
    return _select(_adaptive_max_pool(2, input, output_size), return_indices)


@ops.documented(ADAPTIVE, _INDICES, **RANKS[3])
def adaptive_max_pool3d(
    input: ArrayLike, output_size: OptionalSizes, return_indices: bool = False
) -> Any:
    """Bring ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to a given size by taking maxima."""
    return _select(_adaptive_max_pool(3, input, output_size), return_indices)


def as_ratios(where: str, ratios: Ratios, dims: int) -> tuple[float, ...]:
    """Return ``dims`` ratios, given that many, or a number that stands for all."""
    values: list[Any] = as_numpy(ratios).tolist() if np.ndim(ratios) else [ratios] * dims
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


@ops.documented(_FRACTIONAL, **RANKS[2])
def fractional_max_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Any:
    """Take maxima of randomly spaced windows of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.fractional_max_pool2d(jnp.ones((3, 10, 10)), 2, output_ratio=0.7).shape
    (3, 7, 7)
    """
    maxima = _fractional_max_pool(2, input, kernel_size, output_size, output_ratio, _random_samples)
    return _select(maxima, return_indices)


@ops.documented(_FRACTIONAL, **RANKS[3])
def fractional_max_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
) -> Any:
    """Take maxima of randomly spaced windows of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    maxima = _fractional_max_pool(3, input, kernel_size, output_size, output_ratio, _random_samples)
    return _select(maxima, return_indices)


def _with_indices(pool: Callable[_Arguments, Any]) -> Callable[_Arguments, Maxima]:
    """The twin of ``pool`` that returns the indices, whatever ``return_indices`` says."""
    signature = inspect.signature(pool)

    def twin(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        call.arguments["return_indices"] = True
        return pool(*call.args, **call.kwargs)

    twin.__name__ = twin.__qualname__ = f"{pool.__name__}_with_indices"
    twin.__doc__ = f"Compute ``{pool.__name__}``, and always return the indices too."
    twin.__signature__ = signature.replace(return_annotation="Maxima")  # type: ignore[attr-defined]
    return ops.documented(_ALWAYS_INDICES, pool)(twin)


max_pool1d_with_indices = _with_indices(max_pool1d)
max_pool2d_with_indices = _with_indices(max_pool2d)
max_pool3d_with_indices = _with_indices(max_pool3d)
adaptive_max_pool1d_with_indices = _with_indices(adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d)
