"""Resizing images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._state.foreign import as_numpy
from ._avg_pooling import adaptive_avg_pool
from ._widening import as_setting

Size = int | Sequence[int] | None
ScaleFactor = float | Sequence[float] | None

# The modes that copy or average, for any of the three ranks, and those that interpolate, for one.
_PLAIN_MODES = ("nearest", "nearest-exact", "area")
_INTERPOLATED_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "lanczos": 4, "trilinear": 5}
_ANTIALIAS_FILTERS = {"bilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos"}


def interpolate(
    input: ArrayLike,
    size: Size = None,
    scale_factor: ScaleFactor = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> jax.Array:
    """Resize the spatial axes of a batch of signals, images or volumes.

    The batch and channel axes stay as they are. In the modes that interpolate, element ``i`` of an
    output axis is read at position ``(i + 0.5) / scale - 0.5`` of the input or, if the corners are
    aligned, at ``i * (old_size - 1) / (new_size - 1)``. The mode ``"nearest"`` copies element
    ``floor(i / scale)``.

    Args:
        input: An array of shape ``(N, C, L)``, ``(N, C, H, W)`` or ``(N, C, D, H, W)``. It is
            floating-point, but the modes for two axes also take uint8, and the nearest ones any
            dtype.
        size: The spatial size of the result: one int, or one for each spatial axis. Pass either
            this or ``scale_factor``.
        scale_factor: What each spatial size is multiplied by, before it is rounded down: one
            number, or one for each spatial axis.
        mode: ``"nearest"``, ``"nearest-exact"`` (which measures from the pixels' centres) or
            ``"area"`` (which averages) for any input; ``"linear"`` for one spatial axis;
            ``"bilinear"``, ``"bicubic"`` or ``"lanczos"`` for two; ``"trilinear"`` for three.
        align_corners: Whether to line up the centres of the corner pixels, rather than their outer
            edges. The nearest modes and ``"area"`` need it to be ``None``.
        recompute_scale_factor: Whether to place the samples by the ratio of the rounded size to the
            old one, rather than by ``scale_factor`` itself.
        antialias: Whether to blur as much as shrinking calls for. It is only for the modes for two
            axes, and ``"lanczos"`` requires it.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.interpolate(jnp.array([[[0.0, 4.0]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    sizes = as_setting("size", size), as_setting("scale_factor", scale_factor)
    options = mode, align_corners, recompute_scale_factor, antialias
    resized: jax.Array = _interpolate(as_array(input), *sizes, *options)
    return resized


# Compiled, since working out the sizes takes longer than resizing a small array.
@jax.jit(static_argnums=range(1, 7))
def _interpolate(
    input: jax.Array,
    size: Size,
    scale_factor: ScaleFactor,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> jax.Array:
    _check_mode(input.shape, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"interpolate: give either size or scale_factor, got {size=} and {scale_factor=}"
        )
    if size is not None:
        if recompute_scale_factor:
            raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
        _check_length("size", size, input.shape)
        output_size = ops.as_sizes("interpolate", "size", size, input.ndim - 2, minimum=1)
        scales = None
    else:
        output_size, factors = _scaled(input.shape, scale_factor)
        scales = None if recompute_scale_factor else factors

    if mode == "area":
        return adaptive_avg_pool(input.ndim - 2, input, output_size)
    if mode != "lanczos":  # torch's autocast runs every other mode in float32.
        input = as_precise(input)
    if mode in _PLAIN_MODES:
        return _nearest(input, output_size, scales, exact=mode == "nearest-exact")
    settings = {"output_size": output_size, "scales": scales, "align_corners": bool(align_corners)}
    if antialias:
        return ops.resize_antialiased(input, filter=_ANTIALIAS_FILTERS[mode], **settings)
    op = ops.upsample_cubic if mode == "bicubic" else ops.upsample_linear
    return op(input, **settings)


def _check_mode(
    shape: tuple[int, ...], mode: str, align_corners: bool | None, antialias: bool
) -> None:
    modes = (*_PLAIN_MODES, *_INTERPOLATED_RANKS)
    if mode not in modes:
        raise ValueError(f"interpolate: mode must be one of {modes}, got {mode!r}")
    if len(shape) not in (3, 4, 5):
        raise ValueError(
            "interpolate: expected input of shape (N, C, L), (N, C, H, W) or (N, C, D, H, W), "
            f"got {shape}"
        )
    if mode in _PLAIN_MODES:
        if align_corners is not None:
            raise ValueError(f"interpolate: {mode=} has no corners to align; omit align_corners")
    elif len(shape) != _INTERPOLATED_RANKS[mode]:
        raise ValueError(
            f"interpolate: {mode=} takes {_INTERPOLATED_RANKS[mode]}-D input, with batch and "
            f"channel axes first, got shape {shape}"
        )
    if antialias and mode not in _ANTIALIAS_FILTERS:
        raise ValueError(
            f"interpolate: antialias needs one of {tuple(_ANTIALIAS_FILTERS)}, got {mode=}"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode='lanczos' needs antialias=True and no align_corners")


def _check_length(name: str, value: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(value, int | float) and np.shape(value) not in ((), (len(shape) - 2,)):
        raise ValueError(
            f"interpolate: input of shape {shape} has {len(shape) - 2} spatial axes, so {name} "
            f"must be one number or that many, got {value}"
        )


def _scaled(
    shape: tuple[int, ...], scale_factor: ScaleFactor
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The output size, and the factor of each axis."""
    _check_length("scale_factor", scale_factor, shape)
    factors = as_numpy(scale_factor).astype(float).tolist()
    factors = factors if isinstance(factors, list) else [factors] * (len(shape) - 2)
    sizes = [factor * size for factor, size in zip(factors, shape[2:], strict=True)]
    if not all(1 <= size < math.inf for size in sizes):
        raise ValueError(
            f"interpolate: {scale_factor=} turns input of shape {shape} into the spatial size "
            f"{np.floor(sizes).tolist()}, but each size must be finite and at least 1"
        )
    return tuple(map(int, sizes)), tuple(factors)


def _nearest(
    input: jax.Array,
    output_size: tuple[int, ...],
    scales: Sequence[float | None] | None,
    exact: bool,
) -> jax.Array:
    # torch has a separate kernel for small images, which picks borderline pixels in its own way:
    # always in float32, and with no regard for the scale where the size stays or doubles.
    is_small_image = input.ndim == 4 and sum(output_size) <= 128
    if is_small_image and scales is not None and not exact:
        axes = zip(input.shape[2:], output_size, scales, strict=True)
        scales = [None if new in (old, 2 * old) else scale for old, new, scale in axes]
    is_precise = input.dtype == np.float64 and not is_small_image
    return ops.upsample_nearest(
        input,
        output_size=output_size,
        scales=None if scales is None else tuple(scales),
        exact=exact,
        position_dtype="float64" if is_precise else "float32",
    )


@ops.documented(interpolate)
def upsample(
    input: ArrayLike,
    size: Size = None,
    scale_factor: ScaleFactor = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> jax.Array:
    """Resize an array. This is the old name of ``interpolate``.

    Args:
        mode: ``"nearest"``, ``"bilinear"`` or any other mode of ``interpolate`` but ``"lanczos"``.
    """
    return interpolate(input, size, scale_factor, mode, align_corners)


@ops.documented(interpolate)
def upsample_nearest(
    input: ArrayLike, size: Size = None, scale_factor: ScaleFactor = None
) -> jax.Array:
    """Resize an array. This is the old name of ``interpolate`` with ``mode="nearest"``."""
    return interpolate(input, size, scale_factor, "nearest")


@ops.documented(interpolate)
def upsample_bilinear(
    input: ArrayLike, size: Size = None, scale_factor: ScaleFactor = None
) -> jax.Array:
    """Resize images, as ``interpolate`` does with ``mode="bilinear", align_corners=True``.

    Args:
        input: Images of shape ``(N, C, H, W)``.
    """
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
