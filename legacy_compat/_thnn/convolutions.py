"""THNN's convolutions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from nnfront import ops

from .pair import Pair, Scratch, Sizes

Gradients = tuple[jax.Array | None, ...]

_GRADIENTS = ("grad_input", "grad_weight", "grad_bias")
_ALL = (True, True, True)
_WITH_FINPUT = ("output", "finput", "fgrad_input")
_WITH_COLUMNS = ("output", "columns", "ones")


@dataclass(frozen=True)
class _Convolution:
    """Calls an op for one of THNN's convolutions. ``flat`` ones took a matrix for a weight too."""

    name: str
    dims: int
    op: ops.Op[jax.Array] = ops.convolution
    flat: bool = False
    depthwise: bool = False

    def forward(
        self,
        input: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        bias: jax.Array | None,
        **sizes: Sizes,
    ) -> jax.Array:
        return self.op(input, self._filters(weight, kernel_size), bias, **self._bind(input, sizes))

    def backward(
        self,
        grad: jax.Array,
        input: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        mask: Sequence[bool],
        **sizes: Sizes,
    ) -> Gradients:
        inputs = ("input", "weight") if self.depthwise else ("input", "weight", "bias")
        if len(mask) != len(inputs):
            raise ValueError(f"{self.name}: output_mask needs a bool for each of {inputs}: {mask}")
        grad_input, grad_weight, grad_bias = self.op.backward(
            grad,
            input,
            self._filters(weight, kernel_size),
            **self._bind(input, sizes),
            wanted=tuple(itertools.compress(inputs, mask)),
        )
        if grad_weight is not None:
            grad_weight = grad_weight.reshape(weight.shape)
        return (grad_input, grad_weight, grad_bias)[: len(inputs)]

    def _bind(self, input: jax.Array, sizes: dict[str, Sizes]) -> dict[str, Any]:
        ops.is_batched(self.name, input, self.dims)
        settings = {key: ops.as_sizes(self.name, key, sizes[key], self.dims) for key in sizes}
        return {**settings, "groups": input.shape[-self.dims - 1] if self.depthwise else 1}

    def _filters(self, weight: jax.Array, kernel_size: Sizes) -> jax.Array:
        window = ops.as_sizes(self.name, "kernel_size", kernel_size, self.dims, minimum=1)
        if self.flat and weight.ndim == 2 and weight.shape[1] % math.prod(window) == 0:
            return weight.reshape(len(weight), weight.shape[1] // math.prod(window), *window)
        if weight.shape[2:] != window:
            raise ValueError(
                f"{self.name}: a kernel of size {window} needs a weight of two channel axes and "
                f"then that size, got shape {weight.shape}. The C API takes sizes as kW, kH."
            )
        return weight


def _plain(dims: int) -> Pair:
    convolution = _Convolution(f"conv{dims}d", dims, flat=True)

    def forward(
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        bias: jax.Array | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
    ) -> jax.Array:
        return convolution.forward(self, weight, kernel_size, bias, stride=stride, padding=padding)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        finput: Scratch,
        fgrad_input: Scratch,
        output_mask: Sequence[bool] = _ALL,
    ) -> Gradients:
        sizes = {"stride": stride, "padding": padding}
        return convolution.backward(grad_output, self, weight, kernel_size, output_mask, **sizes)

    return Pair(convolution.name, forward, backward, _WITH_FINPUT, gradients=_GRADIENTS)


def _dilated(convolution: _Convolution) -> Pair:
    def forward(
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        bias: jax.Array | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
    ) -> jax.Array:
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        return convolution.forward(self, weight, kernel_size, bias, **sizes)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        output_mask: Sequence[bool] = (True, True),
    ) -> Gradients:
        sizes = {"stride": stride, "padding": padding, "dilation": dilation}
        return convolution.backward(grad_output, self, weight, kernel_size, output_mask, **sizes)

    def backward_with_scratch(
        grad_output: jax.Array,
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        columns: Scratch,
        ones: Scratch,
        output_mask: Sequence[bool] = _ALL,
    ) -> Gradients:
        sizes = kernel_size, stride, padding, dilation
        return backward(grad_output, self, weight, *sizes, output_mask)

    name = convolution.name
    if convolution.depthwise:
        return Pair(name, forward, backward, gradients=_GRADIENTS[:2])
    return Pair(name, forward, backward_with_scratch, _WITH_COLUMNS, gradients=_GRADIENTS)


def _transposed(dims: int) -> Pair:
    convolution = _Convolution(f"conv_transpose{dims}d", dims, ops.convolution_transpose)

    def named(*sizes: Sizes) -> dict[str, Sizes]:
        return dict(zip(("stride", "padding", "output_padding", "dilation"), sizes, strict=True))

    def forward(
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        bias: jax.Array | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
    ) -> jax.Array:
        sizes = named(stride, padding, output_padding, dilation)
        return convolution.forward(self, weight, kernel_size, bias, **sizes)

    def backward_2d(
        grad_output: jax.Array,
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        output_padding: Sizes,
        dilation: Sizes,
        columns: Scratch,
        ones: Scratch,
        output_mask: Sequence[bool] = _ALL,
    ) -> Gradients:
        sizes = named(stride, padding, output_padding, dilation)
        return convolution.backward(grad_output, self, weight, kernel_size, output_mask, **sizes)

    def backward_3d(
        grad_output: jax.Array,
        self: jax.Array,
        weight: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        output_padding: Sizes,
        dilation: Sizes,
        finput: Scratch,
        fgrad_input: Scratch,
        output_mask: Sequence[bool] = _ALL,
    ) -> Gradients:
        sizes = named(stride, padding, output_padding, dilation)
        return convolution.backward(grad_output, self, weight, kernel_size, output_mask, **sizes)

    if dims == 2:
        return Pair(convolution.name, forward, backward_2d, _WITH_COLUMNS, gradients=_GRADIENTS)
    return Pair(convolution.name, forward, backward_3d, _WITH_FINPUT, gradients=_GRADIENTS)


PAIRS = (
    *(_plain(dims) for dims in (2, 3)),
    *(_dilated(_Convolution(f"conv_dilated{dims}d", dims)) for dims in (2, 3)),
    _dilated(_Convolution("conv_depthwise2d", 2, depthwise=True)),
    *(_transposed(dims) for dims in (2, 3)),
)
