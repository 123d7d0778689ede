"""Pooling by means and by norms."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_precise
from ._conv import Sizes
from ._widening import widen

OptionalSizes = int | Sequence[int | None]


def adaptive_size(where: str, dims: int, input: jax.Array, size: OptionalSizes) -> tuple[int, ...]:
    """The output size of an adaptive pooling, with the input's size in place of each ``None``."""
    ops.is_batched(where, input, dims)
    if not isinstance(size, Sequence):
        return ops.as_sizes(where, "output_size", size, dims)
    if len(size) != dims:
        raise ValueError(f"{where}: output_size must be an int or a sequence of {dims}, got {size}")
    pairs = zip(size, input.shape[-dims:], strict=True)
    return tuple(kept if given is None else given for given, kept in pairs)


def avg_pool1d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> jax.Array:
    """Average each window of ``(N, C, L)`` or ``(C, L)`` input. See :func:`avg_pool2d`."""
    return ops.avg_pool(
        as_array(input),
        spatial_dims=1,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )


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

    ``stride`` is ``kernel_size`` by default. ``padding`` adds zeros on each side, which count
    towards the mean if ``count_include_pad``. ``ceil_mode`` keeps a last window that overhangs.
    ``divisor_override`` divides each sum in place of the window's size. A mean of integers is
    rounded towards zero.

    >>> import jax.numpy as jnp
    >>> avg_pool2d(jnp.arange(8.0).reshape(1, 2, 4), 2)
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


def avg_pool3d(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """Average each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input.

    See :func:`avg_pool2d`.
    """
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


def _adaptive_avg_pool(dims: int, input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    array = as_array(input)
    has_other_rank = array.ndim == dims or array.ndim > dims + 2
    if dims > 1 and has_other_rank and np.asarray(output_size).tolist() in (1, [1] * dims):
        # torch's mean of a whole image takes any number of leading axes, and models rely on it.
        leading = array.shape[:-dims]
        planes = array.reshape(math.prod(leading), 1, *array.shape[-dims:])
        return _adaptive_avg_pool(dims, planes, 1).reshape(leading + (1,) * dims)
    size = adaptive_size(f"adaptive_avg_pool{dims}d", dims, array, output_size)
    return ops.adaptive_avg_pool(array, spatial_dims=dims, output_size=size)


def adaptive_avg_pool1d(input: ArrayLike, output_size: Sizes) -> jax.Array:
    """Average ``(N, C, L)`` or ``(C, L)`` input to ``output_size``.

    See :func:`adaptive_avg_pool2d`.
    """
    return _adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    """Average ``(N, C, H, W)`` or ``(C, H, W)`` input to ``output_size``.

    Along an axis of ``n`` elements, output ``i`` of ``m`` is the mean from ``floor(i * n / m)`` up
    to ``ceil((i + 1) * n / m)``. A size of ``None`` keeps the input's.

    >>> import jax.numpy as jnp
    >>> adaptive_avg_pool2d(jnp.ones((8, 3, 10, 7)), (4, None)).shape
    (8, 3, 4, 7)
    """
    return _adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: ArrayLike, output_size: OptionalSizes) -> jax.Array:
    """Average ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to ``output_size``.

    See :func:`adaptive_avg_pool2d`.
    """
    return _adaptive_avg_pool(3, input, output_size)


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


def lp_pool1d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, L)`` or ``(C, L)`` input. See :func:`lp_pool2d`."""
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    With ``p = norm_type`` this is ``sum(x ** p) ** (1 / p)``; only an infinite ``p`` takes absolute
    values. A window that overhangs by ``ceil_mode`` has its sum scaled up to a whole window's.

    >>> import jax.numpy as jnp
    >>> lp_pool2d(jnp.array([[[3.0, 4.0]]]), 2, (1, 2))
    Array([[[5.]]], dtype=float32)
    """
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """Take a norm of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input.

    See :func:`lp_pool2d`.
    """
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)
