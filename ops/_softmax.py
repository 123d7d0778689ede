"""Softmax along one axis."""

from __future__ import annotations

import jax

from ._checks import check_floating
from ._docstrings import documented
from ._registry import define, register
from ._texts import ELEMENTWISE


@define("softmax", needs=("output",))
@documented(ELEMENTWISE)
def softmax(input: jax.Array, *, dim: int = -1) -> None:
    """Exponentiate an array, and scale it to a sum of 1. The backward needs ``output``.

    Args:
        dim: The axis along which the output sums to 1.
    """
    check_floating("softmax", input=input)
    if not -input.ndim <= dim < input.ndim:
        raise IndexError(f"softmax: input of shape {input.shape} has no dim {dim}")


@register(softmax, upcast=True)
def _forward(input: jax.Array, *, dim: int) -> jax.Array:
    return jax.nn.softmax(input, dim)


@register(softmax, backward=True, upcast=True)
def _backward(grad: jax.Array, output: jax.Array, *, dim: int) -> jax.Array:
    return output * (grad - (grad * output).sum(dim, keepdims=True))
