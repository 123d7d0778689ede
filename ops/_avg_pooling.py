"""Average pooling, over sliding or adaptive windows.

Windows are summed one axis at a time. There is no matrix product or running sum, so nothing is
rounded to TF32, and a NaN stays in its own windows.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from ._checks import Sizes, as_sizes, check_floating, format_size
from ._cpu import resizing
from ._docstrings import documented
from ._pool_windows import (
    Sliding,
    adaptive_windows,
    along,
    image_size,
    pad_axis,
    sliding_windows,
    tiles,
)
from ._registry import define, register, register_tuned
from ._taps import Taps
from ._texts import POOLING

# A window up to this long is added from strided slices, which XLA's CPU backend runs fastest.
_MAX_SLICES = 4


def _sum_windows(array: jax.Array, axis: int, windows: Sliding) -> jax.Array:
    padded = pad_axis(array, axis, windows.margins)
    if windows.count == 1:
        return padded.sum(axis, keepdims=True)
    if windows.length <= _MAX_SLICES:
        first, *others = (windows.elements(padded, axis, place) for place in range(windows.length))
        return sum(others, first)
    lengths, strides = (along(axis, array.ndim, n) for n in (windows.length, windows.stride))
    zero = np.zeros((), array.dtype)
    total: jax.Array = lax.reduce_window(padded, zero, lax.add, lengths, strides, "VALID")
    return total


def _spread_over_windows(array: jax.Array, axis: int, windows: Sliding) -> jax.Array:
    """The transpose of `_sum_windows`: add each element to all the places of its window."""
    before, after = windows.margins
    if windows.length == windows.stride or windows.count == 1:
        return pad_axis(jnp.repeat(array, windows.length, axis), axis, (-before, -after))
    overhang = windows.length - 1
    spaced = pad_axis(array, axis, (overhang - before, overhang - after), gaps=windows.stride - 1)
    return _sum_windows(spaced, axis, Sliding(spaced.shape[axis], windows.size, windows.length, 1))


def _sum_adaptive_windows(array: jax.Array, axis: int, count: int) -> jax.Array:
    size = array.shape[axis]
    if size % count == 0:
        return _sum_windows(array, axis, tiles(size, count))
    if count % size == 0:
        return jnp.repeat(array, count // size, axis)
    starts, lengths = adaptive_windows(size, count)
    steps = jnp.arange(lengths.max(), dtype=np.int32)[:, None]
    # The shorter windows are filled up from past the end, which reads as zero.
    places = jnp.where(steps < lengths[None], steps + starts[None], size)
    return jnp.take(array, places, axis, mode="fill", fill_value=0).sum(axis - 1)


def _quotient(array: jax.Array, divisor: jax.Array | int) -> jax.Array:
    """Divide within the array's dtype: integers round towards zero."""
    return lax.div(array, jnp.asarray(divisor, array.dtype))


def _divide(array: jax.Array, lengths: list[NDArray[Any]]) -> jax.Array:
    """Divide by the size of each window, given the windows' lengths along each spatial axis."""
    divisor = jnp.ones((1,) * array.ndim, array.dtype)
    for axis, length in enumerate(lengths, -len(lengths)):
        varying = length[:1] if length.min() == length.max() else length
        divisor *= varying.astype(array.dtype).reshape(along(axis, array.ndim, -1))
    return _quotient(array, divisor)


def _average(
    total: jax.Array, axes: list[Sliding], count_include_pad: bool, divisor_override: int | None
) -> jax.Array:
    if divisor_override is not None:
        return _quotient(total, divisor_override)
    lengths = []
    for windows in axes:
        counted = windows.padding if count_include_pad else 0
        stops = np.minimum(windows.starts + windows.length, windows.size + counted)
        lengths.append(stops - np.maximum(windows.starts, -counted))
    return _divide(total, lengths)


@define("avg_pool", needs=("input_shape",))
@documented(POOLING)
def avg_pool(
    input: jax.Array,
    *,
    spatial_dims: int,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> None:
    """Average each window of an image, in any number of dimensions.

    Without ``ceil_mode``, each side shrinks to
    ``(size + 2 * padding - kernel_size) // stride + 1``. The backward needs ``input_shape``.

    Args:
        count_include_pad: Whether the padding counts towards the average, as zeros.
        divisor_override: A number to divide each window's sum by, in place of its size.
    """
    where = f"avg_pool{spatial_dims}d"
    if input.dtype not in (np.int32, np.int64):
        check_floating(where, input=input)
    image = image_size(where, input, spatial_dims)
    axes = sliding_windows(
        where,
        input.shape,
        spatial_dims=spatial_dims,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
    )
    if spatial_dims == 3 and any(windows.length > windows.size for windows in axes):
        raise ValueError(
            f"{where}: kernel_size={kernel_size} must fit the {format_size(image)} volume before "
            "it is padded. Use a larger input or a smaller kernel_size."
        )
    if divisor_override is not None and (type(divisor_override) is not int or not divisor_override):
        raise ValueError(
            f"{where}: divisor_override must be an int other than 0, got {divisor_override!r}"
        )


@register(avg_pool, upcast=True)
def _avg_pool_forward(
    input: jax.Array, *, count_include_pad: bool, divisor_override: int | None, **settings: Any
) -> jax.Array:
    axes = sliding_windows("avg_pool", input.shape, **settings)
    for axis, windows in enumerate(axes, -len(axes)):
        input = _sum_windows(input, axis, windows)
    return _average(input, axes, count_include_pad, divisor_override)


@register(avg_pool, backward=True, upcast=True)
def _avg_pool_backward(
    grad: jax.Array,
    *,
    input_shape: tuple[int, ...],
    count_include_pad: bool,
    divisor_override: int | None,
    wanted: tuple[str, ...],
    **settings: Any,
) -> jax.Array:
    axes = sliding_windows("avg_pool", input_shape, **settings)
    grad = _average(grad, axes, count_include_pad, divisor_override)
    for axis in range(-1, -len(axes) - 1, -1):
        grad = _spread_over_windows(grad, axis, axes[axis])
    return grad


def _adaptive_lengths(image: tuple[int, ...], counts: tuple[int, ...]) -> list[NDArray[np.int32]]:
    return [adaptive_windows(size, count)[1] for size, count in zip(image, counts, strict=True)]


@define("adaptive_avg_pool", needs=("input_shape",))
@documented(POOLING)
def adaptive_avg_pool(input: jax.Array, *, spatial_dims: int, output_size: Sizes) -> None:
    """Average an image over windows that are chosen to give an output of ``output_size``.

    The backward needs ``input_shape``.
    """
    where = f"adaptive_avg_pool{spatial_dims}d"
    check_floating(where, input=input)
    image_size(where, input, spatial_dims, needs_channels=spatial_dims > 2)
    as_sizes(where, "output_size", output_size, spatial_dims, minimum=0)


@register(adaptive_avg_pool, upcast=True)
def _adaptive_avg_pool_forward(
    input: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> jax.Array:
    image = input.shape[-spatial_dims:]
    counts = as_sizes("adaptive_avg_pool", "output_size", output_size, spatial_dims)
    if 0 in counts:
        return jnp.zeros_like(input, shape=input.shape[:-spatial_dims] + counts)
    if max(counts) == 1:
        return input.mean(range(-spatial_dims, 0), keepdims=True)
    for axis, count in enumerate(counts, -spatial_dims):
        input = _sum_adaptive_windows(input, axis, count)
    return _divide(input, _adaptive_lengths(image, counts))


@register(adaptive_avg_pool, backward=True, upcast=True)
def _adaptive_avg_pool_backward(
    grad: jax.Array, *, spatial_dims: int, input_shape: tuple[int, ...]
) -> jax.Array:
    if grad.size == 0:
        return jnp.zeros_like(grad, shape=input_shape)
    grad = _divide(grad, _adaptive_lengths(input_shape[-spatial_dims:], grad.shape[-spatial_dims:]))
    # Overlap is mutual: the outputs that cover an input are its window in the opposite pooling.
    for axis in range(-1, -spatial_dims - 1, -1):
        grad = _sum_adaptive_windows(grad, axis, input_shape[axis])
    return grad


def _averaging_taps(size: int, count: int) -> Taps:
    starts, lengths = adaptive_windows(size, count)
    steps = np.arange(lengths.max())[:, None]
    return Taps(np.minimum(starts + steps, size - 1), (steps < lengths) / lengths, steps < lengths)


def _averaging_steps(shape: tuple[int, ...], counts: tuple[int, ...]) -> list[tuple[int, Taps]]:
    axes = enumerate(counts, len(shape) - len(counts))
    return [(i, _averaging_taps(shape[i], count)) for i, count in axes if count != shape[i]]


def _is_uneven(image: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    return all(counts) and any(size % count for size, count in zip(image, counts, strict=True))


@register_tuned(adaptive_avg_pool, upcast=True)
def _adaptive_avg_pool_forward_on_cpu(
    input: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> jax.Array:
    counts = as_sizes("adaptive_avg_pool", "output_size", output_size, spatial_dims)
    if not _is_uneven(input.shape[-spatial_dims:], counts):
        return _adaptive_avg_pool_forward(input, spatial_dims=spatial_dims, output_size=counts)
    return resizing.resize(input, _averaging_steps(input.shape, counts))


@register_tuned(adaptive_avg_pool, backward=True, upcast=True)
def _adaptive_avg_pool_backward_on_cpu(
    grad: jax.Array, *, spatial_dims: int, input_shape: tuple[int, ...]
) -> jax.Array:
    if not _is_uneven(input_shape[-spatial_dims:], grad.shape[-spatial_dims:]):
        return _adaptive_avg_pool_backward(grad, spatial_dims=spatial_dims, input_shape=input_shape)
    steps = reversed(_averaging_steps(input_shape, grad.shape[-spatial_dims:]))
    return resizing.resize(grad, [(i, taps.transposed(input_shape[i])) for i, taps in steps])
