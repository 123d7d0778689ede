"""Normalisation of groups of channels, whose derivative writes nothing large but its result."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
from jax import lax

from ._moments import Moments, in_fused_passes, mean_over, moments


def _within_groups(input: jax.Array) -> tuple[int, ...]:
    return tuple(range(2, input.ndim))


def _normalized(
    input: jax.Array, weight: jax.Array, bias: jax.Array, eps: jax.Array
) -> tuple[jax.Array, Moments]:
    found = moments(input, _within_groups(input), in_fused_passes)
    return found.centered(input) * (lax.rsqrt(found.var + eps) * weight) + bias, found


@jax.custom_jvp
def normalize_groups(
    input: jax.Array, weight: jax.Array, bias: jax.Array, eps: jax.Array
) -> jax.Array:
    """For ``(N, groups, channels of a group, ...)``. ``weight`` and ``bias`` have that rank too."""
    return _normalized(input, weight, bias, eps)[0]


# So that a backward pass keeps the input, and not the two centered copies below.
@partial(jax.checkpoint, prevent_cse=False)
def _tangent(
    input: jax.Array, weight: jax.Array, eps: jax.Array, found: Moments, tangents: Any
) -> jax.Array:
    of_input, of_weight, of_bias, of_eps = tangents
    axes, inverse_std = _within_groups(input), lax.rsqrt(found.var + eps)
    scale = inverse_std * weight
    of_var = 2 * mean_over(found.centered(input) * of_input, axes) + of_eps
    of_scale = inverse_std * of_weight - scale * (0.5 * inverse_std * inverse_std * of_var)
    of_shift = of_bias - mean_over(of_input, axes) * scale
    # Centered in its own way, as a CPU would write out a difference that two sums share. What
    # rounding takes from the mean goes into the shift, or the sum would need a copy of it too.
    mean = found.origin + found.offset
    of_shift -= (found.origin - mean + found.offset) * of_scale
    tangent: jax.Array = of_input * scale + (input - mean) * of_scale + of_shift
    return tangent


@normalize_groups.defjvp
def _jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    input, weight, _, eps = primals
    output, found = _normalized(*primals)
    return output, _tangent(input, weight, eps, found, tangents)
