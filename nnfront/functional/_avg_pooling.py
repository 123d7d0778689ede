"""Pooling by means and by norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._conv import Sizes
from ._ranks import RANKS, SPATIAL_INPUT
from ._widening import widen

OptionalSizes = int | Sequence[int | None]

WINDOW_ARGS = f"""
Args:
    kernel_size: The size of a window: $sizes.
    stride: The step between windows, given like ``kernel_size``. By default it is
        ``kernel_size``.
    ceil_mode: Whether to round the output's size up, which keeps a last window that hangs over
        the edge.
{SPATIAL_INPUT}"""

ADAPTIVE = f"""
The windows follow from the sizes, so input of any size gives the same output size. Along an
axis of ``n`` elements, output ``i`` of ``m`` covers the elements from ``floor(i * n / m)`` up
to, but not including, ``ceil((i + 1) * n / m)``. The batch and channel axes stay as they are.

Args:
    output_size: The spatial size of the result:
        $sizes. In a tuple, ``None`` keeps the
        input's size along that axis.
{SPATIAL_INPUT}"""

_AVERAGE = f"""
The batch and channel axes stay as they are, and each spatial size becomes
``(size + 2 * padding - kernel_size) // stride + 1``. A mean of integers is rounded towards
zero.

Args:
    padding: How many zeros to add to both ends of each spatial axis, at most half a window.
    count_include_pad: Whether those zeros count towards the mean.
    divisor_override: A number to divide each sum by, in place of the window's size.
{WINDOW_ARGS}"""

_NORM = f"""
With ``p = norm_type``, a window ``x`` gives ``sum(x ** p) ** (1 / p)``. Only an infinite ``p``
takes absolute values. A window that hangs over the edge has its sum scaled up to that of a
whole window. The input must be floating-point.

The batch and channel axes stay as they are, and each spatial size becomes
``(size - kernel_size) // stride + 1``.

Args:
    norm_type: The power ``p``, which cannot be 0. With 1 the result is the window's sum, and
        with infinity its largest absolute value.
{WINDOW_ARGS}"""


def adaptive_size(where: str, dims: int, input: jax.Array, size: OptionalSizes) -> tuple[int, ...]:
    """The output size of an adaptive pooling, with the input's size in place of each ``None``."""
    ops.is_batched(where, input, dims)
    if not isinstance(size, Sequence):
        return ops.as_sizes(where, "output_size", size, dims)
    if len(size) != dims:
        raise ValueError(f"{where}: output_size must be an int or a sequence of {dims}, got {size}")
    pairs = zip(size, input.shape[-dims:], strict=True)
    return tuple(kept if given is None else given for given, kept in pairs)


@ops.documented(_AVERAGE, **RANKS[1])
def avg_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> jax.Array:
    """Average each window of ``(N, C, L)`` or ``(C, L)`` input."""
    return ops.avg_pool(
        as_array(input),
        spatial_dims=1,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )


@ops.documented(_AVERAGE, **RANKS[2])
def avg_pool2d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """Average each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.avg_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
    Array([[[2.5, 4.5]]], dtype=float32)
    """
    return ops.avg_pool(
        as_array(input),
        spatial_dims=2,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


@ops.documented(_AVERAGE, **RANKS[3])
def avg_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """Average each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    return ops.avg_pool(
        as_array(input),
        spatial_dims=3,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )


def adaptive_avg_pool(dims: int, input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    array = as_array(input)
    has_other_rank = array.ndim == dims or array.ndim > dims + 2
    if dims > 1 and has_other_rank and np.asarray(output_size).tolist() in (1, [1] * dims):
        # torch's mean of a whole image takes any number of leading axes, and models rely on it.
        leading = array.shape[:-dims]
        planes = array.reshape(math.prod(leading), 1, *array.shape[-dims:])
        return adaptive_avg_pool(dims, planes, 1).reshape(leading + (1,) * dims)
    size = adaptive_size(f"adaptive_avg_pool{dims}d", dims, array, output_size)
    return ops.adaptive_avg_pool(array, spatial_dims=dims, output_size=size)


@ops.documented(ADAPTIVE, **RANKS[1])
def adaptive_avg_pool1d(input: ArrayLike, output_size: Sizes) -> jax.Array:
    """Bring ``(N, C, L)`` or ``(C, L)`` input to a given size by averaging."""
    return adaptive_avg_pool(1, input, output_size)


@ops.documented(ADAPTIVE, **RANKS[2])
def adaptive_avg_pool2d(input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    """Bring ``(N, C, H, W)`` or ``(C, H, W)`` input to a given size by averaging.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.adaptive_avg_pool2d(jnp.ones((8, 3, 10, 7)), (4, None)).shape
    (8, 3, 4, 7)
    """
    return adaptive_avg_pool(2, input, output_size)


@ops.documented(ADAPTIVE, **RANKS[3])
def adaptive_avg_pool3d(input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    """Bring ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to a given size by averaging."""
    return adaptive_avg_pool(3, input, output_size)


@partial(jax.jit, static_argnums=(0, 2, 3, 4, 5))
def _window_norms(
    dims: int,
    input: jax.Array,
    power: float,
    lengths: tuple[int, ...],
    stride: tuple[int, ...],
    ceil_mode: bool,
) -> jax.Array:
    settings = {
        "spatial_dims": dims,
        "kernel_size": lengths,
        "stride": stride,
        "ceil_mode": ceil_mode,
    }
    wide = widen(input)
    if math.isinf(power):
        sign = math.copysign(1, power)
        magnitudes = wide * jnp.sign(wide)  # Unlike `abs`, it has no slope at zero.
        return (sign * ops.max_pool(sign * magnitudes, **settings)[0]).astype(input.dtype)
    powers = wide ** (int(power) if power.is_integer() else power)
    totals = ops.avg_pool(powers, **settings) * math.prod(lengths)
    # The root is infinitely steep at zero, where the gradient is taken as zero.
    roots = jnp.where(totals == 0, 1, totals) ** (1 / power)
    return jnp.where(totals == 0, 0 if power > 0 else math.inf, roots).astype(input.dtype)


def _lp_pool(
    dims: int,
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None,
    ceil_mode: bool,
) -> jax.Array:
    where = f"lp_pool{dims}d"
    array = as_precise(input)
    ops.check_floating(where, input=array)
    ops.is_batched(where, array, dims)
    if norm_type == 0:
        raise ValueError(f"{where}: norm_type cannot be 0. Use 1 for sums, or inf for maxima.")
    lengths = ops.as_sizes(where, "kernel_size", kernel_size, dims, minimum=1)
    steps = lengths
    if stride is not None and np.size(stride):
        steps = ops.as_sizes(where, "stride", stride, dims, minimum=1)
    norms: jax.Array = _window_norms(dims, array, float(norm_type), lengths, steps, ceil_mode)
    return norms


@ops.documented(_NORM, **RANKS[1])
def lp_pool1d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, L)`` or ``(C, L)`` input."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


@ops.documented(_NORM, **RANKS[2])
def lp_pool2d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.lp_pool2d(jnp.array([[[3.0, 4.0]]]), 2, (1, 2))
    Array([[[5.]]], dtype=float32)
    """
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


@ops.documented(_NORM, **RANKS[3])
def lp_pool3d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
