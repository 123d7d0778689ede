"""Sampling images on a grid."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.autocast import as_alike
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._widening import widen


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> jax.Array:
    """Read images or volumes at given positions, interpolating between their pixels.

    Args:
        input: Images of shape ``(N, C, H, W)``, or volumes of shape ``(N, C, D, H, W)``.
        grid: The positions, which run from -1 to 1 across the input: ``(N, H_out, W_out, 2)`` of
            ``(x, y)``, or ``(N, D_out, H_out, W_out, 3)`` of ``(x, y, z)``. x runs along the width.
            A position that is NaN gives NaN.
        mode: ``"bilinear"`` (trilinear for a volume), ``"nearest"``, or for images ``"bicubic"``.
        padding_mode: What lies outside the input: ``"zeros"``, the nearest pixel of the
            ``"border"``, or the input's ``"reflection"``.
        align_corners: Whether -1 and 1 are the centres of the corner pixels. By default they are
            the outer edges; code written before PyTorch 1.3 expects ``True``.

    Returns:
        An array of shape ``(N, C, H_out, W_out)`` or ``(N, C, D_out, H_out, W_out)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> image = jnp.array([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> F.grid_sample(image, jnp.zeros((1, 1, 1, 2))).item()
    2.5
    """
    return ops.grid_sample(
        *as_alike(input, grid),
        mode=mode,
        padding_mode=padding_mode,
        align_corners=bool(align_corners),
    )


def affine_grid(
    theta: ArrayLike, size: Sequence[int], align_corners: bool | None = None
) -> jax.Array:
    """Make the grid with which ``grid_sample`` applies affine maps.

    Args:
        theta: One matrix for each sample, which maps a position in the output to the position to
            read: ``(N, 2, 3)`` for images, or ``(N, 3, 4)`` for volumes.
        size: The shape that ``grid_sample`` is to return: ``(N, C, H, W)`` or ``(N, C, D, H, W)``.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, rather than their
            outer edges. Give ``grid_sample`` the same value.

    Returns:
        Positions of shape ``(N, H, W, 2)`` or ``(N, D, H, W, 3)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.affine_grid(jnp.eye(2, 3)[None], (1, 1, 1, 2)).tolist()
    [[[[-0.5, 0.0], [0.5, 0.0]]]]
    """
    theta = as_array(theta)
    ops.check_floating("affine_grid", theta=theta)
    if np.shape(size) not in ((4,), (5,)):
        raise ValueError(f"affine_grid: size must be (N, C, H, W) or (N, C, D, H, W), got {size}")
    batch, _, *spatial = ops.as_sizes("affine_grid", "size", size, len(size), minimum=1)
    expected = (batch, len(spatial), len(spatial) + 1)
    if theta.shape != expected:
        raise ValueError(f"affine_grid: {size=} needs theta of shape {expected}, got {theta.shape}")
    grid: jax.Array = _affine_grid(theta, tuple(spatial), bool(align_corners))
    return grid


@functools.partial(jax.jit, static_argnames=("spatial", "align_corners"))
def _affine_grid(theta: jax.Array, spatial: tuple[int, ...], align_corners: bool) -> jax.Array:
    # Multiplied out by hand, as a matmul on a GPU would round the positions to TF32.
    wide = widen(theta)
    columns = jnp.expand_dims(wide, range(1, len(spatial) + 1))
    grid = columns[..., -1]
    for axis, size in enumerate(spatial, 1):
        extent = max(size - 1, 1) if align_corners else size
        positions = (2 * np.arange(size) - (size - 1)) / extent
        shape = [size if i == axis else 1 for i in range(grid.ndim)]
        grid = grid + columns[..., -1 - axis] * positions.astype(wide.dtype).reshape(shape)
    return grid.astype(theta.dtype)
