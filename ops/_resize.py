"""Resizing of ``(N, C, *spatial)`` arrays, one axis after another.

Every op takes ``output_size``, an int for each spatial axis, and ``scales``. A scale that is not
``None`` places the samples along its axis, in the stead of ``output_size / input_size``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import accumulation_dtype, as_sizes, check_floating
from ._cpu import resizing
from ._docstrings import documented
from ._registry import define, get, register, register_tuned
from ._taps import FILTERS, Axis, Taps, take
from ._texts import RESIZING

Sizes = tuple[int, ...]
Scales = tuple[float | None, ...] | None
# Gives None for an axis that stays as it is.
TapsOf = Callable[[Axis], Taps | None]
Apply = Callable[[jax.Array, Sequence[tuple[int, Taps]]], jax.Array]


def _check_resize(where: str, input: jax.Array, output_size: Sizes, scales: Scales) -> None:
    count = input.ndim - 2
    if count < 1 or np.shape(output_size) != (count,):
        raise ValueError(
            f"{where}: expected input of shape (N, C, *spatial) and an output size for each "
            f"spatial axis, got shape {input.shape} and output_size={output_size}"
        )
    as_sizes(where, "output_size", output_size, count, minimum=1)
    if 0 in input.shape[1:]:
        raise ValueError(f"{where}: only the batch may be empty, got input of shape {input.shape}")
    if scales is not None and (
        len(scales) != count or not all(scale is None or scale > 0 for scale in scales)
    ):
        raise ValueError(f"{where}: scales must be {count} positive numbers or None, got {scales}")


def _check_blendable(where: str, input: jax.Array) -> None:
    if input.dtype != np.uint8 or input.ndim != 4:
        check_floating(where, input=input)


def _axes(
    shape: Sizes, output_size: Sizes, scales: Scales, align: bool, dtype: jax.typing.DTypeLike
) -> dict[int, Axis]:
    sizes = zip(shape[2:], output_size, scales or (None,) * len(output_size), strict=True)
    real = accumulation_dtype(np.float64 if dtype == np.uint8 else dtype)
    return {i: Axis(*size, align, real) for i, size in enumerate(sizes, 2)}


def _order(axes: dict[int, Axis]) -> list[int]:
    """A gather along the last axis moves single elements, so it gets the smaller array."""
    last = axes[max(axes)]
    return sorted(axes, reverse=last.output_size > last.input_size)


def _blend_bytes(input: jax.Array, axes: dict[int, Axis], taps_of: TapsOf) -> jax.Array:
    """Each pass rounds, so the order matters: the width comes first."""
    for i, axis in reversed(axes.items()):
        if axis.input_size != axis.output_size and (taps := taps_of(axis)):
            input = taps.apply_to_bytes(input, i)
    return input


def _blend(apply: Apply, input: jax.Array, axes: dict[int, Axis], taps_of: TapsOf) -> jax.Array:
    if input.dtype == np.uint8:
        return _blend_bytes(input, axes, taps_of)
    return apply(input, [(i, taps) for i in _order(axes) if (taps := taps_of(axes[i]))])


def _unblend(apply: Apply, grad: jax.Array, axes: dict[int, Axis], taps_of: TapsOf) -> jax.Array:
    steps = [(i, taps) for i in reversed(_order(axes)) if (taps := taps_of(axes[i]))]
    return apply(grad, [(i, taps.transposed(axes[i].input_size)) for i, taps in steps])


def _in_turn(array: jax.Array, steps: Sequence[tuple[int, Taps]]) -> jax.Array:
    for axis, taps in steps:
        array = taps.apply(array, axis)
    return array


def _register_both(name: str, backward: bool = False) -> Callable[[Callable[..., Any]], None]:
    """A decorator for a kernel whose first argument is the way in which taps are applied."""

    def decorate(kernel: Callable[..., Any]) -> None:
        register(name, partial(kernel, _in_turn), backward=backward, upcast=True)
        tune = register_tuned(get(name), backward=backward, upcast=True)
        tune(partial(kernel, resizing.resize))

    return decorate


@define("upsample_nearest", needs=("input_shape",))
@documented(RESIZING)
def upsample_nearest(
    input: jax.Array,
    *,
    output_size: Sizes,
    scales: Scales = None,
    exact: bool = False,
    position_dtype: str = "float32",
) -> None:
    """Resize an array of any dtype by copying: output ``i`` is input ``floor(i * in / out)``.

    Args:
        exact: Whether to copy the input whose centre is nearest to the output's centre instead.
        position_dtype: ``"float32"`` or ``"float64"``, in which the positions are worked out. THNN
            always used float32.
    """
    _check_resize("upsample_nearest", input, output_size, scales)
    if position_dtype not in ("float32", "float64"):
        raise ValueError(
            f"upsample_nearest: position_dtype is 'float32' or 'float64', got {position_dtype!r}"
        )


@register(upsample_nearest)
def _nearest_forward(
    input: jax.Array, *, output_size: Sizes, scales: Scales, exact: bool, position_dtype: str
) -> jax.Array:
    for i, axis in _axes(input.shape, output_size, scales, False, position_dtype).items():
        sources, copies = axis.nearest(exact), axis.output_size // axis.input_size
        if np.array_equal(sources, np.arange(axis.input_size).repeat(copies)):
            input = jnp.repeat(input, copies, i)
        else:
            input = take(input, sources, i)
    return input


@_register_both("upsample_nearest", backward=True)
def _nearest_backward(
    apply: Apply,
    grad: jax.Array,
    *,
    input_shape: Sizes,
    output_size: Sizes,
    scales: Scales,
    exact: bool,
    position_dtype: str,
) -> jax.Array:
    def taps_of(axis: Axis) -> Taps:
        return Taps.dense(axis.nearest(exact)[None], np.ones((1, axis.output_size)))

    return _unblend(
        apply, grad, _axes(input_shape, output_size, scales, False, position_dtype), taps_of
    )


@define("upsample_linear", needs=("input_shape",))
@documented(RESIZING)
def upsample_linear(
    input: jax.Array, *, output_size: Sizes, scales: Scales = None, align_corners: bool = False
) -> None:
    """Resize an array by blending the two nearest inputs along each spatial axis.

    Without ``align_corners``, an axis that is resized to 1 is sampled at its centre. A scale of 1
    then gives its first element instead, as THNN did.
    """
    _check_resize("upsample_linear", input, output_size, scales)
    _check_blendable("upsample_linear", input)


@define("upsample_cubic", needs=("input_shape",))
@documented(RESIZING)
def upsample_cubic(
    input: jax.Array, *, output_size: Sizes, scales: Scales = None, align_corners: bool = False
) -> None:
    """Resize an array with a cubic through the four nearest inputs along each spatial axis."""
    _check_resize("upsample_cubic", input, output_size, scales)
    _check_blendable("upsample_cubic", input)


def _register_interpolation(name: str, taps_of: TapsOf) -> None:
    @_register_both(name)
    def forward(
        apply: Apply, input: jax.Array, *, output_size: Sizes, scales: Scales, align_corners: bool
    ) -> jax.Array:
        axes = _axes(input.shape, output_size, scales, align_corners, input.dtype)
        return _blend(apply, input, axes, taps_of)

    @_register_both(name, backward=True)
    def backward(
        apply: Apply,
        grad: jax.Array,
        *,
        input_shape: Sizes,
        output_size: Sizes,
        scales: Scales,
        align_corners: bool,
    ) -> jax.Array:
        axes = _axes(input_shape, output_size, scales, align_corners, grad.dtype)
        return _unblend(apply, grad, axes, taps_of)


_register_interpolation("upsample_linear", Axis.linear)
_register_interpolation("upsample_cubic", Axis.cubic)


@define("resize_antialiased", needs=("input_shape",))
@documented(RESIZING)
def resize_antialiased(
    input: jax.Array,
    *,
    output_size: Sizes,
    filter: str,
    scales: Scales = None,
    align_corners: bool = False,
) -> None:
    """Resize an array as Pillow does, with a filter that widens as the array shrinks.

    Args:
        filter: ``"linear"``, ``"cubic"`` or ``"lanczos"``.
    """
    _check_resize("resize_antialiased", input, output_size, scales)
    _check_blendable("resize_antialiased", input)
    if filter not in FILTERS:
        raise ValueError(f"resize_antialiased: filter is one of {tuple(FILTERS)}, got {filter!r}")


@_register_both("resize_antialiased")
def _antialiased_forward(
    apply: Apply,
    input: jax.Array,
    *,
    output_size: Sizes,
    filter: str,
    scales: Scales,
    align_corners: bool,
) -> jax.Array:
    axes = _axes(input.shape, output_size, scales, align_corners, input.dtype)
    return _blend(apply, input, axes, lambda axis: axis.antialiased(filter))


@_register_both("resize_antialiased", backward=True)
def _antialiased_backward(
    apply: Apply,
    grad: jax.Array,
    *,
    input_shape: Sizes,
    output_size: Sizes,
    filter: str,
    scales: Scales,
    align_corners: bool,
) -> jax.Array:
    axes = _axes(input_shape, output_size, scales, align_corners, grad.dtype)
    return _unblend(apply, grad, axes, lambda axis: axis.antialiased(filter))
