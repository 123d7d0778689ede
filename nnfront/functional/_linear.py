"""The maps of fully connected layers."""

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike
from .._ops import ops
from .._precision.casting import as_alike, as_factor


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> jax.Array:
    """Return ``input @ weight.T + bias``.

    ``input`` is ``(..., in_features)``, and ``weight`` is ``(out_features, in_features)`` or
    ``(in_features,)``. ``bias`` is ``(out_features,)``, or else broadcasts to the output.

    >>> linear(jnp.ones((8, 3)), jnp.ones((2, 3))).shape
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
    """Return ``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``.

    The inputs are ``(..., in1)`` and ``(..., in2)``, and ``weight`` is ``(out, in1, in2)``.
    """
    return ops.bilinear(*as_alike(input1, input2, weight, bias))
