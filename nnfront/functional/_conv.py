"""Convolutions, and the windows that they slide over."""

from __future__ import annotations

from collections.abc import Sequence

import jax

from .._arrays.autocast import as_factor
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._ranks import RANKS, SPATIAL_INPUT

Sizes = int | Sequence[int]

_CONV = f"""
Each output element is the sum of one window of the input times one filter, plus the bias. The
filters are not flipped. Along each spatial axis, the output has the size

    (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1

Args:
    weight: The filters, of shape ``(out_channels, C / groups, *kernel_size)``.
    bias: One number to add to each output channel, of shape ``(out_channels,)``, or ``None``.
    stride: The step between windows: $sizes.
    padding: How much to add to both ends of each spatial axis, given like ``stride``. It holds
        zeros, unless a layer's ``padding_mode`` says otherwise. ``"valid"`` adds nothing.
        ``"same"`` keeps the input's size and needs a stride of 1; if that takes an odd amount,
        the far end gets one more.
    dilation: The step between the elements of a window, given like ``stride``.
    groups: Splits the channels into this many separate convolutions. It must divide the numbers
        of input and output channels. One group for each input channel is a depthwise
        convolution.

Returns:
    An array with ``out_channels`` channels, which has a batch axis if the input has one.
{SPATIAL_INPUT}"""

_CONV_TRANSPOSE = f"""
Each input element adds a filter, scaled by its value, to one window of the output. This is the
gradient of a convolution with respect to its input, and it takes that convolution's settings.
Along each spatial axis, the output has the size

    (size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1

Args:
    weight: The filters, of shape ``(C, out_channels / groups, *kernel_size)``.
    bias: One number to add to each output channel, of shape ``(out_channels,)``, or ``None``.
    stride: The step between the windows of the output, and so roughly the factor by which the
        size grows: $sizes.
    padding: How much to crop from both ends of each output axis, given like ``stride``.
    output_padding: How much to extend the far end of each output axis, given like ``stride``.
        It must be smaller than ``stride`` or ``dilation``.
    groups: Splits the channels into this many separate convolutions. It must divide the numbers
        of input and output channels.
    dilation: The step between the elements of a window, given like ``stride``.

Returns:
    An array with ``out_channels`` channels, which has a batch axis if the input has one.
{SPATIAL_INPUT}"""

_WINDOWS = """
Along each axis of the image, the number of windows is

    (size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1

Args:
    kernel_size: The size of a window. Like the other sizes, it is one int for both axes, or
        ``(height, width)``.
    dilation: The step between the elements of a window.
    padding: How far the windows reach beyond both ends of each axis of the image.
    stride: The step between windows.
"""


def _arrays(
    where: str, dims: int, input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None
) -> tuple[jax.Array | None, ...]:
    """The op takes its number of dimensions from the weight, so hold that to the caller's."""
    filters = as_factor(weight)
    if filters.ndim != dims + 2:
        raise ValueError(f"{where}: weight must have {dims + 2} axes, got shape {filters.shape}")
    return as_factor(input), filters, as_factor(bias)


@ops.documented(_CONV, **RANKS[1])
def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Slide filters over ``(N, C, L)`` or ``(C, L)`` input."""
    arrays = _arrays("conv1d", 1, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@ops.documented(_CONV, **RANKS[2])
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Slide filters over ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.conv2d(jnp.ones((1, 3, 8, 8)), jnp.ones((5, 3, 3, 3)), stride=2, padding=1).shape
    (1, 5, 4, 4)
    """
    arrays = _arrays("conv2d", 2, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@ops.documented(_CONV, **RANKS[3])
def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Slide filters over ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    arrays = _arrays("conv3d", 3, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


@ops.documented(_CONV_TRANSPOSE, **RANKS[1])
def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> jax.Array:
    """Apply the transpose of ``conv1d`` to ``(N, C, L)`` or ``(C, L)`` input."""
    return ops.convolution_transpose(
        *_arrays("conv_transpose1d", 1, input, weight, bias),
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


@ops.documented(_CONV_TRANSPOSE, **RANKS[2])
def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> jax.Array:
    """Apply the transpose of ``conv2d`` to ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.conv_transpose2d(jnp.ones((1, 5, 4, 4)), jnp.ones((5, 3, 2, 2)), stride=2).shape
    (1, 3, 8, 8)
    """
    return ops.convolution_transpose(
        *_arrays("conv_transpose2d", 2, input, weight, bias),
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


@ops.documented(_CONV_TRANSPOSE, **RANKS[3])
def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> jax.Array:
    """Apply the transpose of ``conv3d`` to ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""
    return ops.convolution_transpose(
        *_arrays("conv_transpose3d", 3, input, weight, bias),
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


@ops.documented(_WINDOWS)
def unfold(
    input: ArrayLike, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> jax.Array:
    """Lay out each window of an image as a column.

    Args:
        input: Images of shape ``(N, C, H, W)``, or one of shape ``(C, H, W)``. Their padding is
            zeros.

    Returns:
        An array of shape ``(N, C * K, L)`` or ``(C * K, L)``, for L windows of K pixels each.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.unfold(jnp.arange(6.0).reshape(1, 2, 3), 2).T.tolist()
    [[0.0, 1.0, 3.0, 4.0], [1.0, 2.0, 4.0, 5.0]]
    """
    return ops.im2col(
        as_array(input), kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )


@ops.documented(_WINDOWS)
def fold(
    input: ArrayLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> jax.Array:
    """Put the columns of ``unfold`` back into an image, adding them where they overlap.

    Args:
        input: Columns of shape ``(N, C * K, L)`` or ``(C * K, L)``, for L windows of K pixels each.
        output_size: The height and width of the image, without its padding.

    Returns:
        An array of shape ``(N, C, *output_size)`` or ``(C, *output_size)``.
    """
    return ops.col2im(
        as_array(input),
        output_size=output_size,
        kernel_size=kernel_size,
        dilation=dilation,
        padding=padding,
        stride=stride,
    )
