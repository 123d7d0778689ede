"""Sampling an image or a volume at given positions."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from ._checks import check_floating, check_same_dtype, nan_where
from ._registry import define, register
from ._taps import cubic_weight

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


@define("grid_sample")
def grid_sample(
    input: jax.Array,
    grid: jax.Array,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> None:
    """Sample an image or a volume at given positions, between its elements too.

    The output is ``(N, C, H_out, W_out)``, or ``(N, C, D_out, H_out, W_out)`` for a volume. The
    backward needs ``input`` and ``grid``.

    Args:
        input: ``(N, C, H, W)`` or ``(N, C, D, H, W)``.
        grid: The positions: ``(N, H_out, W_out, 2)`` with ``(x, y)`` in the last axis, or
            ``(N, D_out, H_out, W_out, 3)`` with ``(x, y, z)``. The input spans -1 to 1.
        mode: ``"bilinear"``, ``"nearest"`` or, for an image only, ``"bicubic"``.
        padding_mode: What lies outside the input: ``"zeros"``, ``"border"`` or ``"reflection"``.
        align_corners: Whether -1 and 1 are the centres of the outermost elements, or else their
            outer edges.
    """
    if mode not in _MODES:
        raise ValueError(f"grid_sample: mode must be one of {_MODES}, got {mode!r}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(
            f"grid_sample: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}"
        )
    check_floating("grid_sample", input=input)
    check_same_dtype("grid_sample", input=input, grid=grid)
    ranks_agree = input.ndim in (4, 5) and grid.ndim == input.ndim
    if not ranks_agree or (len(grid), grid.shape[-1]) != (len(input), input.ndim - 2):
        raise ValueError(
            "grid_sample: expected input (N, C, H, W) with grid (N, H_out, W_out, 2), or input "
            f"(N, C, D, H, W) with grid (N, D_out, H_out, W_out, 3), got {input.shape} and "
            f"{grid.shape}"
        )
    if 0 in input.shape[2:]:
        raise ValueError(f"grid_sample: input of shape {input.shape} has nothing to sample")
    if mode == "bicubic" and input.ndim == 5:
        raise ValueError(f"grid_sample: mode='bicubic' takes only 4-D input, got {input.shape}")


@dataclass(frozen=True)
class _Axis:
    size: int
    padding_mode: str
    align_corners: bool

    def taps(self, coordinate: jax.Array, mode: str) -> list[tuple[jax.Array, jax.Array]]:
        """The positions of the elements that each sample reads, each with its weight."""
        if self.align_corners:
            position = (coordinate + 1) * ((self.size - 1) / 2)
        else:
            # XLA works the position out anew for the indices and for the weights, and may fuse the
            # product and the sum in only one. Next to a whole number the two would then be a pixel
            # apart. The `where` changes no value, but keeps the product rounded.
            scaled = (coordinate + 1) * (self.size / 2)
            position = jnp.where(jnp.isinf(coordinate), coordinate, scaled) - 0.5
        if mode != "bicubic":
            position = self._padded(position)
        if mode == "nearest":
            return [(jnp.round(position), jnp.ones_like(position))]
        left = jnp.floor(position)
        # Infinitely far away there is only padding, so any weights will do.
        fraction = jnp.where(jnp.isinf(position), 0, position - left)
        if mode == "bilinear":
            return [(left, 1 - fraction), (left + 1, fraction)]
        distances = {-1: 1 + fraction, 0: fraction, 1: 1 - fraction, 2: 2 - fraction}
        return [(self._padded(left + i), cubic_weight(d, -0.75)) for i, d in distances.items()]

    def _padded(self, position: jax.Array) -> jax.Array:
        """Move a position that is outside to the element that the padding repeats there."""
        if self.padding_mode == "zeros":
            return position
        last = self.size - 1
        if self.padding_mode == "reflection" and last > 0:
            mirror, span = (0.0, last) if self.align_corners else (-0.5, self.size)
            phase = jnp.abs(position - mirror) % (2 * span)
            position = jnp.minimum(phase, 2 * span - phase) + mirror
        # Not `clip`: on the border itself the gradient is zero.
        return jnp.where(position <= 0, 0, jnp.where(position >= last, last, position))


@register(grid_sample, upcast=True)
def _forward(
    input: jax.Array, grid: jax.Array, *, mode: str, padding_mode: str, align_corners: bool
) -> jax.Array:
    batch, channels, *sizes = input.shape
    points = grid.reshape(batch, math.prod(grid.shape[1:-1]), len(sizes))
    # With channels last, each gather moves a run of elements.
    pixels = input.reshape(batch, channels, math.prod(sizes)).swapaxes(1, 2)
    taps = [
        _Axis(size, padding_mode, align_corners).taps(points[..., -1 - i], mode)
        for i, size in enumerate(sizes)
    ]

    def weighted(corner: tuple[tuple[jax.Array, jax.Array], ...]) -> jax.Array:
        index, inside, weight = jnp.int32(0), jnp.bool(True), jnp.ones((), input.dtype)
        for size, (position, axis_weight) in zip(sizes, corner, strict=True):
            inside &= (position >= 0) & (position < size)
            index = index * size + position.astype(jnp.int32)
            weight *= axis_weight
        values = jax.vmap(functools.partial(jnp.take, axis=0, mode="clip"))(pixels, index)
        return jnp.where(inside[..., None], values, 0) * weight[..., None]

    terms = [weighted(corner) for corner in itertools.product(*taps)]
    is_nowhere = ~jnp.isfinite(points) if padding_mode == "reflection" else jnp.isnan(points)
    output = nan_where(is_nowhere.any(-1, keepdims=True), sum(terms[1:], terms[0]))
    return output.swapaxes(1, 2).reshape(batch, channels, *grid.shape[1:-1])


@register(grid_sample, backward=True, upcast=True)
def _backward(
    grad: jax.Array,
    input: jax.Array,
    grid: jax.Array,
    *,
    mode: str,
    padding_mode: str,
    align_corners: bool,
) -> tuple[jax.Array, ...]:
    forward = functools.partial(
        _forward, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )
    return tuple(jax.vjp(forward, input, grid)[1](grad))
