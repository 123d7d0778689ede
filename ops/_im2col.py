"""Lays the windows of an image out as columns, and adds such columns back into an image."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import Sizes, as_sizes, check_floating, format_size, is_batched
from ._cpu import columns as on_cpu
from ._docstrings import documented
from ._geometry import Geometry
from ._registry import define, register, register_tuned
from ._texts import WINDOWS


def _check_dtype(where: str, input: jax.Array) -> None:
    if input.dtype != bool and not jnp.iscomplexobj(input):
        check_floating(where, input=input)


def _geometry(
    where: str, *, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Geometry:
    return Geometry(
        window=as_sizes(where, "kernel_size", kernel_size, 2, minimum=1),
        stride=as_sizes(where, "stride", stride, 2, minimum=1),
        dilation=as_sizes(where, "dilation", dilation, 2, minimum=1),
        padding=tuple((size, size) for size in as_sizes(where, "padding", padding, 2, minimum=0)),
        groups=1,
    )


def _positions(where: str, geometry: Geometry, image: tuple[int, ...]) -> tuple[int, ...]:
    """Count the window's positions along each axis."""
    slack = geometry.slack(image)
    if min(slack) < 0:
        raise ValueError(
            f"{where}: a {format_size(geometry.window)} window with dilation={geometry.dilation} "
            f"does not fit a {format_size(image)} image with "
            f"padding={tuple(size for size, _ in geometry.padding)}. "
            "Use more padding or a smaller kernel_size."
        )
    return tuple(room // stride + 1 for room, stride in zip(slack, geometry.stride, strict=True))


def _sources(geometry: Geometry, positions: tuple[int, ...], axis: int) -> jax.Array:
    """The place in the padded image of each (offset in the window, position) along an axis."""
    offsets = jnp.arange(geometry.window[axis]) * geometry.dilation[axis]
    starts = jnp.arange(positions[axis]) * geometry.stride[axis]
    return offsets[:, None] + starts[None, :]


def _to_columns(image: jax.Array, geometry: Geometry) -> jax.Array:
    *batch, channels, height, width = image.shape
    positions = _positions("unfold", geometry, (height, width))
    padded = jnp.pad(image, [(0, 0)] * (image.ndim - 2) + list(geometry.padding))
    rows = padded.at[..., _sources(geometry, positions, 1)].get(mode="promise_in_bounds")
    windows = rows.at[..., _sources(geometry, positions, 0), :, :].get(mode="promise_in_bounds")
    # From (window row, row, window column, column), bring the window's axes to the front.
    columns = windows.swapaxes(-3, -2)
    return columns.reshape(*batch, channels * math.prod(geometry.window), math.prod(positions))


def _to_image(columns: jax.Array, geometry: Geometry, size: tuple[int, ...]) -> jax.Array:
    if columns.dtype == bool:
        return _to_image(columns.astype(np.int32), geometry, size) > 0
    positions = _positions("fold", geometry, size)
    planes = (*columns.shape[:-2], columns.shape[-2] // math.prod(geometry.window))
    (top, _), (left, _) = geometry.padding
    height, width = size[0] + 2 * top, size[1] + 2 * left

    windows = columns.reshape(*planes, *geometry.window, *positions).swapaxes(-3, -2)
    rows = jnp.zeros((*planes, height, *windows.shape[-2:]), columns.dtype)
    rows = rows.at[..., _sources(geometry, positions, 0), :, :].add(windows)
    padded = jnp.zeros((*planes, height, width), columns.dtype)
    padded = padded.at[..., _sources(geometry, positions, 1)].add(rows)
    return padded[..., top : height - top, left : width - left]


@define("im2col", needs=("input_shape",))
@documented(WINDOWS)
def im2col(
    input: jax.Array,
    *,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> None:
    """Lay each window of an image out as a column.

    The output is ``(N, C * window, positions)``, for that many elements in a window and that many
    windows. The backward needs ``input_shape``.

    Args:
        input: ``(N, C, H, W)``, or ``(C, H, W)`` for an output without ``N``.
    """
    _check_dtype("unfold", input)
    batched = is_batched("unfold", input, 2)
    if 0 in input.shape[batched:]:
        raise ValueError(f"unfold: only the batch may be empty, got input of shape {input.shape}")
    geometry = _geometry(
        "unfold", kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )
    _positions("unfold", geometry, input.shape[-2:])


@define("col2im", needs=())
@documented(WINDOWS)
def col2im(
    input: jax.Array,
    *,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> None:
    """Add columns into the windows of an image, which is the transpose of ``im2col``.

    The output is ``(N, C, *output_size)``. The backward needs only the output's gradient.

    Args:
        input: ``(N, C * window, positions)``, for that many elements in a window and that many
            windows. Without ``N``, the output has none either.
        output_size: The image's height and width.
    """
    _check_dtype("fold", input)
    geometry = _geometry(
        "fold", kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )
    size = as_sizes("fold", "output_size", output_size, 2, minimum=1)
    positions = _positions("fold", geometry, size)
    window, count = math.prod(geometry.window), math.prod(positions)
    has_columns = input.ndim in (2, 3) and input.shape[-1] == count
    if not has_columns or input.shape[-2] % window or input.shape[-2] == 0:
        raise ValueError(
            f"fold: a {format_size(geometry.window)} window has {format_size(positions)} positions "
            f"in a {format_size(size)} output, so input must have shape (N, C * {window}, {count}) "
            f"or (C * {window}, {count}), got {input.shape}"
        )


def _to_columns_on_cpu(image: jax.Array, geometry: Geometry) -> jax.Array:
    return (on_cpu.to_columns if on_cpu.suits(geometry) else _to_columns)(image, geometry)


def _to_image_on_cpu(columns: jax.Array, geometry: Geometry, size: tuple[int, ...]) -> jax.Array:
    is_suited = on_cpu.suits(geometry) and columns.dtype != bool
    return (on_cpu.to_image if is_suited else _to_image)(columns, geometry, size)


def _register_kernels(
    add: Callable[..., Any],
    to_columns: Callable[[jax.Array, Geometry], jax.Array],
    to_image: Callable[[jax.Array, Geometry, tuple[int, ...]], jax.Array],
) -> None:
    def unfold(input: jax.Array, **settings: Any) -> jax.Array:
        return to_columns(input, _geometry("unfold", **settings))

    def unfold_backward(
        grad: jax.Array, *, input_shape: tuple[int, ...], wanted: tuple[str, ...], **settings: Any
    ) -> jax.Array:
        return to_image(grad, _geometry("unfold", **settings), input_shape[-2:])

    def fold(input: jax.Array, *, output_size: Sizes, **settings: Any) -> jax.Array:
        size = as_sizes("fold", "output_size", output_size, 2)
        return to_image(input, _geometry("fold", **settings), size)

    def fold_backward(
        grad: jax.Array, *, output_size: Sizes, wanted: tuple[str, ...], **settings: Any
    ) -> jax.Array:
        return to_columns(grad, _geometry("fold", **settings))

    add(im2col)(unfold)
    add(im2col, backward=True, upcast=True)(unfold_backward)
    add(col2im, upcast=True)(fold)
    add(col2im, backward=True)(fold_backward)


_register_kernels(register, _to_columns, _to_image)
_register_kernels(register_tuned, _to_columns_on_cpu, _to_image_on_cpu)
