"""THNN's pooling and unpooling."""

import functools
import math
from typing import Any

import jax
import numpy as np

from nnfront import ops

from .pair import Pair, Sizes, check_shapes

Maxima = tuple[jax.Array, ...]


def _with_indices(name: str, forward: Any, backward: Any) -> Pair:
    return Pair(name, forward, backward, results=("output", "indices"), shown=2)


def _is_outside(indices: jax.Array, *, plane: tuple[int, ...], where: str = "") -> jax.Array:
    return (indices < 0) | (indices >= math.prod(plane))


@ops.detected_by(_is_outside)
def _check_indices(indices: jax.Array, *, where: str, plane: tuple[int, ...]) -> None:
    places = np.asarray(indices)
    outside = places[(places < 0) | (places >= math.prod(plane))]
    if outside.size:
        raise IndexError(
            f"{where}: indices holds {outside[0]}, which is outside a plane of shape {plane}. "
            "Pass the indices that the forward returned."
        )


def _max_gradient(
    op: ops.Op[Maxima], grad_output: jax.Array, self: jax.Array, indices: jax.Array, **settings: Any
) -> Any:
    plane = self.shape[-settings["spatial_dims"] :]
    ops.check_values(_check_indices, indices, where=op.name, plane=plane)
    grad = op.backward(grad_output, indices, input_shape=self.shape, **settings, wanted="input")
    return jax.tree.map(functools.partial(_spoil_planes, indices, plane=plane), grad)


@functools.partial(jax.jit, static_argnames="plane")
def _spoil_planes(indices: jax.Array, grad: jax.Array, *, plane: tuple[int, ...]) -> jax.Array:
    """NaN for each plane with an index outside it, which under plain jax.jit cannot raise."""
    outside = _is_outside(indices, plane=plane)
    return ops.nan_where(outside.any(range(-len(plane), 0), keepdims=True), grad)


def _avg_pool(dims: int) -> Pair:
    def forward(
        self: jax.Array,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> jax.Array:
        return ops.avg_pool(
            self,
            spatial_dims=dims,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> Any:
        return ops.avg_pool.backward(
            grad_output,
            input_shape=self.shape,
            spatial_dims=dims,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )

    return Pair(f"avg_pool{dims}d", forward, backward)


def _max_pool(dims: int) -> Pair:
    def forward(
        self: jax.Array,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Maxima:
        return ops.max_pool(
            self,
            spatial_dims=dims,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil_mode: bool,
        indices: jax.Array,
    ) -> Any:
        return _max_gradient(
            ops.max_pool,
            grad_output,
            self,
            indices,
            spatial_dims=dims,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )

    return _with_indices(f"max_pool{dims}d_with_indices", forward, backward)


def _adaptive_avg_pool(dims: int) -> Pair:
    op = ops.adaptive_avg_pool

    def forward(self: jax.Array, output_size: Sizes) -> jax.Array:
        return op(self, spatial_dims=dims, output_size=output_size)

    def backward(grad_output: jax.Array, self: jax.Array) -> Any:
        size = grad_output.shape[-dims:]
        return op.backward(grad_output, input_shape=self.shape, spatial_dims=dims, output_size=size)

    return Pair(f"{op.name}{dims}d", forward, backward)


def _adaptive_max_pool(dims: int) -> Pair:
    op = ops.adaptive_max_pool

    def forward(self: jax.Array, output_size: Sizes) -> Maxima:
        return op(self, spatial_dims=dims, output_size=output_size)

    def backward(grad_output: jax.Array, self: jax.Array, indices: jax.Array) -> Any:
        size = grad_output.shape[-dims:]
        return _max_gradient(op, grad_output, self, indices, spatial_dims=dims, output_size=size)

    return _with_indices(f"{op.name}{dims}d", forward, backward)


def _fractional_max_pool() -> Pair:
    name, op = "fractional_max_pool2d", ops.fractional_max_pool
    fixed = {"spatial_dims": 2, "skip_nan": True}

    def forward(
        self: jax.Array, kernel_size: Sizes, output_size: Sizes, random_samples: jax.Array
    ) -> Maxima:
        return op(self, random_samples, kernel_size=kernel_size, output_size=output_size, **fixed)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        kernel_size: Sizes,
        output_size: Sizes,
        indices: jax.Array,
    ) -> Any:
        size = ops.as_sizes(name, "output_size", output_size, 2)
        check_shapes(name, self.shape[:-2] + size, grad_output=grad_output)
        settings = {"kernel_size": kernel_size, "output_size": size, **fixed}
        return _max_gradient(op, grad_output, self, indices, **settings)[0]

    return _with_indices(name, forward, backward)


def _unpool_gradient(
    grad_output: jax.Array, self: jax.Array, indices: jax.Array, dims: int, output_size: Sizes
) -> Any:
    check_shapes(f"max_unpool{dims}d", self.shape, indices=indices)
    settings = {"spatial_dims": dims, "output_size": output_size}
    return ops.max_unpool.backward(grad_output, indices, **settings, wanted="input")[0]


def _max_unpool2d() -> Pair:
    def forward(self: jax.Array, indices: jax.Array, output_size: Sizes) -> jax.Array:
        return ops.max_unpool(self, indices, spatial_dims=2, output_size=output_size)

    def backward(
        grad_output: jax.Array, self: jax.Array, indices: jax.Array, output_size: Sizes
    ) -> Any:
        return _unpool_gradient(grad_output, self, indices, 2, output_size)

    return Pair("max_unpool2d", forward, backward)


def _max_unpool3d() -> Pair:
    def check_window(stride: Sizes, padding: Sizes) -> None:
        """As in THNN, these are only checked: the indices alone place the values."""
        ops.as_sizes("max_unpool3d", "stride", stride, 3, minimum=1)
        ops.as_sizes("max_unpool3d", "padding", padding, 3)

    def forward(
        self: jax.Array, indices: jax.Array, output_size: Sizes, stride: Sizes, padding: Sizes
    ) -> jax.Array:
        check_window(stride, padding)
        return ops.max_unpool(self, indices, spatial_dims=3, output_size=output_size)

    def backward(
        grad_output: jax.Array,
        self: jax.Array,
        indices: jax.Array,
        output_size: Sizes,
        stride: Sizes,
        padding: Sizes,
    ) -> Any:
        check_window(stride, padding)
        return _unpool_gradient(grad_output, self, indices, 3, output_size)

    return Pair("max_unpool3d", forward, backward)


PAIRS = (
    *(
        family(dims)
        for family in (_avg_pool, _max_pool, _adaptive_avg_pool, _adaptive_max_pool)
        for dims in (2, 3)
    ),
    _fractional_max_pool(),
    _max_unpool2d(),
    _max_unpool3d(),
)
