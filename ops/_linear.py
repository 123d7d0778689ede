"""The maps of fully connected layers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ._checks import accumulation_dtype, check_factors
from ._cpu.fences import written_out
from ._registry import define, register, register_tuned

_FEW_ROWS = 32
_LARGE_WEIGHT = 2**18


@define("linear", needs=("input", "weight"))
def linear(input: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> None:
    """Compute ``input @ weight.T + bias``. The backward needs ``input`` and ``weight``.

    Args:
        input: ``(..., in)``, which gives an output of shape ``(..., out)``.
        weight: ``(out, in)``.
        bias: ``(out,)``, or None for no bias.
    """
    check_factors("linear", input=input, weight=weight, bias=bias)
    if weight.ndim != 2:
        raise ValueError(f"linear: weight must have shape (out, in), got {weight.shape}")
    if input.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"linear: weight of shape {weight.shape} takes {weight.shape[1]} features in the "
            f"last axis, got input of shape {input.shape}. Reshape it, or change in_features."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"linear: bias must have shape {weight.shape[:1]}, got {bias.shape}")


@register(linear)
def _linear_forward(input: jax.Array, weight: jax.Array, bias: jax.Array | None) -> jax.Array:
    # Not `upcast`: accelerators multiply narrow operands faster, and still add in float32.
    def into(dtype: Any, input: jax.Array, weight: jax.Array, bias: jax.Array | None) -> jax.Array:
        output = jnp.tensordot(input, weight, (-1, 1), preferred_element_type=dtype)
        return _add_bias(output, bias).astype(input.dtype)

    wide, narrow = (partial(into, x) for x in (accumulation_dtype(input.dtype), input.dtype))
    if accumulation_dtype(input.dtype) == input.dtype:
        return wide(input, weight, bias)
    # A GPU would write out a float32 product, of twice the size, only to add the bias.
    output: jax.Array = jax.lax.platform_dependent(input, weight, bias, cuda=narrow, default=wide)
    return output


def _add_bias(output: jax.Array, bias: jax.Array | None) -> jax.Array:
    if bias is None:
        return output
    return output + jnp.broadcast_to(bias.astype(output.dtype), output.shape)


@register_tuned(linear)
def _linear_forward_on_cpu(
    input: jax.Array, weight: jax.Array, bias: jax.Array | None
) -> jax.Array:
    rows = math.prod(input.shape[:-1])
    if not 1 < rows <= _FEW_ROWS or weight.size < _LARGE_WEIGHT or input.dtype != jnp.float32:
        return _linear_forward(input, weight, bias)
    # XLA repacks a product's right operand each time, so that should be the small one. Without
    # the fence, it would undo the transpose by swapping them back.
    columns = written_out(jnp.tensordot(weight, input, (1, -1)))
    return _add_bias(jnp.moveaxis(columns, 0, -1), bias)


@register(linear, backward=True)
def _linear_backward(grad: jax.Array, input: jax.Array, weight: jax.Array) -> tuple[jax.Array, ...]:
    wide = accumulation_dtype(grad.dtype)
    batch_axes = tuple(range(grad.ndim - 1))
    grad_input = jnp.tensordot(grad, weight, (-1, 0), preferred_element_type=wide)
    grad_weight = jnp.tensordot(grad, input, (batch_axes, batch_axes), preferred_element_type=wide)
    return grad_input, grad_weight, grad.sum(batch_axes, dtype=wide)


@define("bilinear", needs=("input1", "input2", "weight"))
def bilinear(
    input1: jax.Array, input2: jax.Array, weight: jax.Array, bias: jax.Array | None = None
) -> None:
    """Compute ``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``.

    The output is ``(..., out)``. The backward needs ``input1``, ``input2`` and ``weight``.

    Args:
        input1, input2: ``(..., in1)`` and ``(..., in2)``, with the same leading axes.
        weight: ``(out, in1, in2)``.
        bias: ``(out,)``, or None for no bias.
    """
    check_factors("bilinear", input1=input1, input2=input2, weight=weight, bias=bias)
    if weight.ndim != 3:
        raise ValueError(f"bilinear: weight must have shape (out, in1, in2), got {weight.shape}")
    batch = input1.shape[:-1]
    if (input1.shape, input2.shape) != ((*batch, weight.shape[1]), (*batch, weight.shape[2])):
        raise ValueError(
            f"bilinear: weight of shape {weight.shape} takes inputs of shapes "
            f"(..., {weight.shape[1]}) and (..., {weight.shape[2]}) with the same leading axes, "
            f"got {input1.shape} and {input2.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bilinear: bias must have shape {weight.shape[:1]}, got {bias.shape}")


@register(bilinear, upcast=True)
def _bilinear_forward(
    input1: jax.Array, input2: jax.Array, weight: jax.Array, bias: jax.Array | None
) -> jax.Array:
    output = jnp.einsum("...i,oij,...j->...o", input1, weight, input2)
    return output if bias is None else output + jnp.broadcast_to(bias, output.shape)


@register(bilinear, backward=True, upcast=True)
def _bilinear_backward(
    grad: jax.Array, input1: jax.Array, input2: jax.Array, weight: jax.Array
) -> tuple[jax.Array, ...]:
    return (
        jnp.einsum("...o,oij,...j->...i", grad, weight, input2),
        jnp.einsum("...o,oij,...i->...j", grad, weight, input1),
        jnp.einsum("...o,...i,...j->oij", grad, input1, input2),
        grad.sum(tuple(range(grad.ndim - 1))),
    )
