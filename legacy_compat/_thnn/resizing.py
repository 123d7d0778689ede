"""THNN's padding and upsampling."""

from typing import Any

import jax

from nnfront import ops

from .pair import Pair, Sizes


def _pad(op: ops.Op[jax.Array], dims: int) -> Pair:
    name = f"{op.name}{dims}d"

    def forward(self: jax.Array, padding: Sizes) -> jax.Array:
        return op(self, padding=ops.as_sizes(name, "padding", padding, 2 * dims))

    def backward(grad_output: jax.Array, self: jax.Array, padding: Sizes) -> Any:
        amounts = ops.as_sizes(name, "padding", padding, 2 * dims)
        return op.backward(grad_output, input_shape=self.shape, padding=amounts)

    return Pair(name, forward, backward)


def _upsample_nearest(dims: int) -> Pair:
    name, op = f"upsample_nearest{dims}d", ops.upsample_nearest

    def settings(output_size: Sizes) -> dict[str, Any]:
        size = ops.as_sizes(name, "output_size", output_size, dims)
        return {"output_size": size, "position_dtype": "float32"}

    def forward(self: jax.Array, output_size: Sizes) -> jax.Array:
        return op(self, **settings(output_size))

    def backward(grad_output: jax.Array, output_size: Sizes, input_size: Sizes) -> Any:
        shape = ops.as_sizes(name, "input_size", input_size, dims + 2, minimum=0)
        return op.backward(grad_output, input_shape=shape, **settings(output_size))

    return Pair(name, forward, backward)


def _upsample_linear(name: str, dims: int) -> Pair:
    op = ops.upsample_linear

    def settings(output_size: Sizes, align_corners: bool) -> dict[str, Any]:
        size = ops.as_sizes(name, "output_size", output_size, dims)
        # THNN resized an axis to 1 by taking its first element.
        scales = tuple(1.0 if length == 1 else None for length in size)
        return {"output_size": size, "scales": scales, "align_corners": align_corners}

    def forward(self: jax.Array, output_size: Sizes, align_corners: bool) -> jax.Array:
        return op(self, **settings(output_size, align_corners))

    def backward(
        grad_output: jax.Array, output_size: Sizes, input_size: Sizes, align_corners: bool
    ) -> Any:
        shape = ops.as_sizes(name, "input_size", input_size, dims + 2, minimum=0)
        return op.backward(grad_output, input_shape=shape, **settings(output_size, align_corners))

    return Pair(name, forward, backward)


PAIRS = (
    *(_pad(ops.reflection_pad, dims) for dims in (1, 2)),
    *(_pad(ops.replication_pad, dims) for dims in (1, 2, 3)),
    *(_upsample_nearest(dims) for dims in (1, 2, 3)),
    _upsample_linear("upsample_linear1d", 1),
    _upsample_linear("upsample_bilinear2d", 2),
    _upsample_linear("upsample_trilinear3d", 3),
)
