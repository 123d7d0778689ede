"""The two halves that THNN built its convolutions from. Only the C API has these."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from nnfront import ops

from .pair import Pair, Sizes


def _im2col(
    self: jax.Array, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> jax.Array:
    sizes = {"dilation": dilation, "padding": padding, "stride": stride}
    return ops.im2col(self, kernel_size=kernel_size, **sizes)


def _im2col_backward(
    grad_output: jax.Array,
    input_size: Sequence[int],
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> Any:
    ops.is_batched("im2col", grad_output, 1)
    window = ops.as_sizes("im2col", "kernel_size", kernel_size, 2, minimum=1)
    *batch, rows, _ = grad_output.shape
    shape = (*batch, rows // math.prod(window), *input_size)
    sizes = {"dilation": dilation, "padding": padding, "stride": stride}
    return ops.im2col.backward(grad_output, input_shape=shape, kernel_size=window, **sizes)


def _col2im(
    self: jax.Array,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
) -> jax.Array:
    sizes = {"dilation": dilation, "padding": padding, "stride": stride}
    return ops.col2im(self, output_size=output_size, kernel_size=kernel_size, **sizes)


def _col2im_backward(
    grad_output: jax.Array, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Any:
    ops.is_batched("col2im", grad_output, 2)
    sizes = {"kernel_size": kernel_size, "dilation": dilation, "padding": padding, "stride": stride}
    return ops.col2im.backward(grad_output, output_size=grad_output.shape[-2:], **sizes)


IM2COL = Pair("im2col", _im2col, _im2col_backward)
COL2IM = Pair("col2im", _col2im, _col2im_backward)
