"""Convolutions, and the windows that they slide over."""

from collections.abc import Sequence

import jax

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_factor

Sizes = int | Sequence[int]


def _arrays(
    where: str, dims: int, input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None
) -> tuple[jax.Array | None, ...]:
    """The op takes its number of dimensions from the weight, so hold that to the caller's."""
    filters = as_factor(weight)
    if filters.ndim != dims + 2:
        raise ValueError(f"{where}: weight must have {dims + 2} axes, got shape {filters.shape}")
    return as_factor(input), filters, as_factor(bias)


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Convolve ``(N, C, L)`` or ``(C, L)`` input. See :func:`conv2d`."""
    arrays = _arrays("conv1d", 1, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Slide filters over ``(N, C, H, W)`` or ``(C, H, W)`` input, without flipping them.

    Args:
        input: The images.
        weight: The filters, of shape ``(out_channels, C / groups, height, width)``.
        bias: One number for each output channel.
        stride: The step between windows. Each size is one int, or one for each spatial axis.
        padding: Zeros added to both ends of each axis. ``"valid"`` adds none. ``"same"`` keeps the
            image's size; if that takes an odd number of zeros, the far end gets one more.
        dilation: The step between the elements of a window.
        groups: Splits the channels into this many separate convolutions.

    >>> import jax.numpy as jnp
    >>> conv2d(jnp.ones((1, 3, 8, 8)), jnp.ones((5, 3, 3, 3)), stride=2, padding=1).shape
    (1, 5, 4, 4)
    """
    arrays = _arrays("conv2d", 2, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


def conv3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> jax.Array:
    """Convolve ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input. See :func:`conv2d`."""
    arrays = _arrays("conv3d", 3, input, weight, bias)
    return ops.convolution(
        *arrays, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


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
    """The transpose of :func:`conv1d`. See :func:`conv_transpose2d` for the arguments."""
    return ops.convolution_transpose(
        *_arrays("conv_transpose1d", 1, input, weight, bias),
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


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
    """The transpose of :func:`conv2d`: each input element adds a window to the output.

    ``weight`` has shape ``(C, out_channels / groups, height, width)``. ``padding`` crops both ends
    of each output axis, and ``output_padding`` extends the far end. The other arguments are those
    of the convolution being transposed.

    >>> import jax.numpy as jnp
    >>> conv_transpose2d(jnp.ones((1, 5, 4, 4)), jnp.ones((5, 3, 2, 2)), stride=2).shape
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
    """The transpose of :func:`conv3d`. See :func:`conv_transpose2d` for the arguments."""
    return ops.convolution_transpose(
        *_arrays("conv_transpose3d", 3, input, weight, bias),
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        groups=groups,
        dilation=dilation,
    )


def unfold(
    input: ArrayLike, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> jax.Array:
    """Lay out each window of ``([N,] C, H, W)`` as a column of ``([N,] C * window, positions)``.

    >>> import jax.numpy as jnp
    >>> unfold(jnp.arange(6.0).reshape(1, 2, 3), 2).T.tolist()
    [[0.0, 1.0, 3.0, 4.0], [1.0, 2.0, 4.0, 5.0]]
    """
    return ops.im2col(
        as_array(input), kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
    )


def fold(
    input: ArrayLike,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> jax.Array:
    """Put the columns of :func:`unfold` back into an image, adding them where they overlap."""
    return ops.col2im(
        as_array(input),
        output_size=output_size,
        kernel_size=kernel_size,
        dilation=dilation,
        padding=padding,
        stride=stride,
    )
