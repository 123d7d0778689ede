"""Sampling images on a grid."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_alike
from ._widening import widen


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> jax.Array:
    """Read ``input`` at the positions in ``grid``, which run from -1 to 1 across it.

    Args:
        input: ``(N, C, H, W)`` or ``(N, C, D, H, W)``.
        grid: ``(N, H_out, W_out, 2)`` of ``(x, y)``, or ``(N, D_out, H_out, W_out, 3)`` of
            ``(x, y, z)``. A position that is NaN gives NaN.
        mode: ``"bilinear"`` (trilinear for a volume), ``"nearest"``, or for images ``"bicubic"``.
        padding_mode: What lies outside: ``"zeros"``, ``"border"`` or ``"reflection"``.
        align_corners: Put -1 and 1 at the centres of the corner pixels. By default they are at
            the outer edges; code written before PyTorch 1.3 expects ``True``.

    >>> image = jnp.array([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> grid_sample(image, jnp.zeros((1, 1, 1, 2))).item()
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
    """The grid with which :func:`grid_sample` applies the affine maps ``theta``.

    ``theta`` is ``(N, 2, 3)`` for a result of ``size`` ``(N, C, H, W)``, and ``(N, 3, 4)`` for
    ``(N, C, D, H, W)``. Give both functions the same ``align_corners``.

    >>> affine_grid(jnp.eye(2, 3)[None], (1, 1, 1, 2)).tolist()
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
