"""Normalisation over the last axes."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import lax

from ._checks import widen
from ._cpu.fences import written_out
from ._moments import Moments, in_fused_passes, mean_over, moments
from ._normalization import check_norm_operands
from ._registry import define, register, register_tuned


def center(input: jax.Array, axes: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """``input`` less its mean over ``axes``, and the biased variance, in float32 at least."""
    found = moments(input, tuple(sorted(axis % input.ndim for axis in axes)))
    return found.centered(input), found.var


@define("layer_norm", needs=("input", "weight"))
def layer_norm(
    input: jax.Array,
    weight: jax.Array | None = None,
    bias: jax.Array | None = None,
    *,
    dims: int = 1,
    eps: float = 1e-5,
) -> None:
    """Standardise an array over its last axes. The backward needs ``input`` and ``weight``.

    Args:
        input: An array with at least ``dims`` axes, whose shape the output has too.
        weight: A factor on the standardised values, in the shape of the last ``dims`` axes.
        bias: What is then added, in that shape too.
        dims: Over how many of the last axes the mean and the variance are taken.
        eps: What is added to the variance before its root is taken.
    """
    if not 1 <= dims <= input.ndim:
        raise ValueError(
            f"layer_norm: dims must be from 1 to {input.ndim} for input of shape {input.shape}, "
            f"got {dims}"
        )
    check_norm_operands("layer_norm", input, input.shape[-dims:], weight=weight, bias=bias)


def _scaled(array: jax.Array, weight: jax.Array | None) -> jax.Array:
    return array if weight is None else array * lax.broadcast_to_rank(widen(weight), array.ndim)


def _output(
    input: jax.Array, found: Moments, weight: jax.Array | None, bias: jax.Array | None, eps: float
) -> jax.Array:
    output = _scaled(found.centered(input) * lax.rsqrt(found.var + eps), weight)
    if bias is not None:
        output += lax.broadcast_to_rank(widen(bias), output.ndim)
    return output.astype(input.dtype)


def _last_axes(input: jax.Array, dims: int) -> tuple[int, ...]:
    return tuple(range(input.ndim - dims, input.ndim))


@register(layer_norm)
def _forward(
    input: jax.Array, weight: jax.Array | None, bias: jax.Array | None, *, dims: int, eps: float
) -> jax.Array:
    return _output(input, moments(input, _last_axes(input, dims)), weight, bias, eps)


@register_tuned(layer_norm)
def _tuned_forward(
    input: jax.Array, weight: jax.Array | None, bias: jax.Array | None, *, dims: int, eps: float
) -> jax.Array:
    return _output(input, in_fused_passes(input, _last_axes(input, dims)), weight, bias, eps)


@register(layer_norm, backward=True)
def _backward(
    grad: jax.Array, input: jax.Array, weight: jax.Array | None, *, dims: int, eps: float
) -> tuple[jax.Array, ...]:
    axes, others = _last_axes(input, dims), tuple(range(input.ndim - dims))
    grad, (centered, var) = widen(grad), center(input, axes)
    inverse_std = lax.rsqrt(var + eps)
    standard, scaled = centered * inverse_std, _scaled(grad, weight)
    # What only moves the mean or the variance leaves the output as it is.
    absorbed = mean_over(scaled, axes) + standard * mean_over(scaled * standard, axes)
    return (scaled - absorbed) * inverse_std, (grad * standard).sum(others), grad.sum(others)


@register_tuned(layer_norm, backward=True, upcast=True)
def _tuned_backward(
    grad: jax.Array, input: jax.Array, weight: jax.Array | None, *, dims: int, eps: float
) -> tuple[jax.Array, ...]:
    """One product is written out, and all the sums read it or ``grad``."""
    axes, others = _last_axes(input, dims), tuple(range(input.ndim - dims))
    found = in_fused_passes(input, axes)
    centered, inverse_std = found.centered(input), lax.rsqrt(found.var + eps)
    product = written_out(grad * centered * inverse_std)

    def weighted_mean(array: jax.Array) -> jax.Array:
        if weight is None:
            return mean_over(array, axes)
        return jnp.expand_dims(jnp.tensordot(array, weight, dims), axes) / weight.size

    absorbed = weighted_mean(grad) + centered * (inverse_std * weighted_mean(product))
    return (_scaled(grad, weight) - absorbed) * inverse_std, product.sum(others), grad.sum(others)
