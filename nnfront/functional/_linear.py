"""The maps of fully connected layers."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_alike, as_factor
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> jax.Array:
    """Map the last axis of an array by a matrix, and add a bias.

    The result is ``input @ weight.T + bias``.

    Args:
        input: An array of shape ``(..., in_features)``, with any number of leading axes.
        weight: A matrix of shape ``(out_features, in_features)``. A vector of shape
            ``(in_features,)`` gives a result without the last axis.
        bias: An array of shape ``(out_features,)``, another that broadcasts to the result, or
            ``None``.

    Returns:
        An array of shape ``(..., out_features)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.linear(jnp.ones((8, 3)), jnp.ones((2, 3))).shape
    (8, 2)
    """
    input, weight, bias = as_factor(input), as_factor(weight), as_factor(bias)
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return ops.linear(input, weight, bias)

    is_vector = weight.ndim == 1
    output = ops.linear(input, weight[None])[..., 0] if is_vector else ops.linear(input, weight)
    if bias is None:
        return output
    ops.check_same_dtype("linear", input=input, bias=bias)
    try:
        return output + jnp.broadcast_to(bias, output.shape)
    except ValueError:
        raise ValueError(
            f"linear: bias of shape {bias.shape} does not broadcast to the output's {output.shape}"
        ) from None


def mixed_linear(input: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """A linear map amid wide arithmetic. Autocast narrows the product, and nothing around it."""
    return ops.linear(as_factor(input), as_factor(weight), as_factor(bias)).astype(input.dtype)


def bilinear(
    input1: ArrayLike, input2: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None
) -> jax.Array:
    """Combine two inputs by one bilinear form for each output feature.

    Output feature ``k`` is ``input1 @ weight[k] @ input2 + bias[k]``.

    Args:
        input1: An array of shape ``(..., in1_features)``.
        input2: An array of shape ``(..., in2_features)``, with the same leading axes.
        weight: An array of shape ``(out_features, in1_features, in2_features)``.
        bias: An array of shape ``(out_features,)``, or ``None``.

    Returns:
        An array of shape ``(..., out_features)``.
    """
    return ops.bilinear(*as_alike(input1, input2, weight, bias))
