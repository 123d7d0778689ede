"""Rearranging channels, among themselves or to and from space."""

from __future__ import annotations

import functools

import jax

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops


def _checked_factor(where: str, name: str, factor: int, input: jax.Array) -> int:
    if input.ndim < 3:
        raise ValueError(f"{where}: input needs at least three axes, got shape {input.shape}")
    return ops.as_sizes(where, name, [factor], 1, minimum=1)[0]


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _rearrange(
    input: jax.Array, split: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...]
) -> jax.Array:
    """View the last axes as ``split``, put those in ``order``, and view the result as ``shape``."""
    # Mapped and flattened, so that JAX can tell that a sharded batch axis is left alone.
    if input.ndim > len(shape):
        mapped: jax.Array = jax.vmap(lambda item: _rearrange(item, split, order, shape))(input)
        return mapped
    return input.ravel().reshape(split).transpose(order).ravel().reshape(shape)


def pixel_shuffle(input: ArrayLike, upscale_factor: int) -> jax.Array:
    """Enlarge an image by moving its channels into blocks of pixels.

    Args:
        input: An array of shape ``(..., C * r * r, H, W)``.
        upscale_factor: The factor r by which the height and the width grow.

    Returns:
        An array of shape ``(..., C, H * r, W * r)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.pixel_shuffle(jnp.arange(4).reshape(4, 1, 1), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    input = as_array(input)
    factor = _checked_factor("pixel_shuffle", "upscale_factor", upscale_factor, input)
    channels, height, width = input.shape[-3:]
    if channels % factor**2:
        raise ValueError(
            f"pixel_shuffle: upscale_factor={factor} needs a multiple of {factor**2} channels, "
            f"got {channels} in input of shape {input.shape}"
        )
    channels //= factor**2
    split = (channels, factor, factor, height, width)
    shape = (channels, height * factor, width * factor)
    output: jax.Array = _rearrange(input, split, (0, 3, 1, 4, 2), shape)
    return output


def pixel_unshuffle(input: ArrayLike, downscale_factor: int) -> jax.Array:
    """Shrink an image by moving blocks of pixels into channels, which undoes ``pixel_shuffle``.

    Args:
        input: An array of shape ``(..., C, H * r, W * r)``.
        downscale_factor: The factor r by which the height and the width shrink. It must divide
            both.

    Returns:
        An array of shape ``(..., C * r * r, H, W)``.
    """
    input = as_array(input)
    factor = _checked_factor("pixel_unshuffle", "downscale_factor", downscale_factor, input)
    channels, height, width = input.shape[-3:]
    if height % factor or width % factor:
        raise ValueError(
            f"pixel_unshuffle: downscale_factor={factor} must divide the height and width of "
            f"input of shape {input.shape}. Pad or crop it."
        )
    height, width = height // factor, width // factor
    split = (channels, height, factor, width, factor)
    output: jax.Array = _rearrange(
        input, split, (0, 2, 4, 1, 3), (channels * factor**2, height, width)
    )
    return output


def channel_shuffle(input: ArrayLike, groups: int) -> jax.Array:
    """Split the channels into groups, and interleave those groups.

    Args:
        input: An array of shape ``(N, C, ...)``, with at least three axes. The result has the same
            shape.
        groups: How many groups of neighbouring channels there are. It must divide C.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.channel_shuffle(jnp.arange(6).reshape(1, 6, 1), 2).ravel().tolist()
    [0, 3, 1, 4, 2, 5]
    """
    input = as_array(input)
    groups = _checked_factor("channel_shuffle", "groups", groups, input)
    _, channels, *rest = input.shape
    if channels % groups:
        raise ValueError(
            f"channel_shuffle: groups={groups} must divide the {channels} channels of input of "
            f"shape {input.shape}"
        )
    split = (groups, channels // groups, *rest)
    output: jax.Array = _rearrange(input, split, (1, 0, *range(2, input.ndim)), input.shape[1:])
    return output
