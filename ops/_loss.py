"""Losses that compare an input with a target of the same shape, element by element.

Each takes the setting ``reduction``: "none", "mean" or "sum". Each backward needs all the inputs,
and returns the gradients of the input and the target.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import accumulation_dtype, check_floating, check_same_dtype, nan_where
from ._docstrings import documented
from ._reduction import check_reduction, reduce_loss, spread_gradient
from ._registry import define, register
from ._texts import ELEMENT_LOSS, REDUCTION
from ._values import detected_by

Gradients = tuple[jax.Array, jax.Array]

_THNN_EPSILON = 1e-12
_BCE_LOWEST_LOG = -100.0
_BCE_LOWEST_VARIANCE = float(np.float32(1e-12))  # torch rounds it so for float64 too.


def _check_alike(where: str, input: jax.Array, target: jax.Array, reduction: str) -> None:
    check_reduction(where, reduction)
    check_floating(where, input=input, target=target)
    check_same_dtype(where, input=input, target=target)
    if input.shape != target.shape:
        raise ValueError(
            f"{where}: target must have the input's shape {input.shape}, got {target.shape}. "
            "Reshape one of them."
        )


def _difference_gradients(grad: jax.Array, slope: jax.Array, reduction: str) -> Gradients:
    """The gradients of a loss that depends only on ``input - target``."""
    grad_input = spread_gradient(grad, slope.shape, reduction) * slope
    return grad_input, -grad_input


@define("l1_loss")
@documented(ELEMENT_LOSS, REDUCTION)
def l1_loss(
    input: jax.Array, target: jax.Array, *, reduction: str = "mean", thnn: bool = False
) -> None:
    """The absolute error ``|input - target|`` of each element.

    Args:
        thnn: Whether the slope is 1 where the two are equal, as in THNN. Otherwise it is 0.
    """
    _check_alike("l1_loss", input, target, reduction)


def _l1_slope(difference: jax.Array, thnn: bool) -> jax.Array:
    if thnn:
        return jnp.where(difference >= 0, 1, -1).astype(difference.dtype)
    return jnp.where(jnp.isnan(difference), 0, jnp.sign(difference))


@register(l1_loss, upcast=True)
def _l1_forward(input: jax.Array, target: jax.Array, *, reduction: str, thnn: bool) -> jax.Array:
    # Not jnp.abs, whose tangent at zero would disagree with the backward.
    difference = input - target
    return reduce_loss(difference * _l1_slope(difference, thnn), reduction)


@register(l1_loss, backward=True, upcast=True)
def _l1_backward(
    grad: jax.Array, input: jax.Array, target: jax.Array, *, reduction: str, thnn: bool
) -> Gradients:
    return _difference_gradients(grad, _l1_slope(input - target, thnn), reduction)


@define("mse_loss")
@documented(ELEMENT_LOSS, REDUCTION)
def mse_loss(input: jax.Array, target: jax.Array, *, reduction: str = "mean") -> None:
    """The squared error ``(input - target) ** 2`` of each element."""
    _check_alike("mse_loss", input, target, reduction)


@register(mse_loss, upcast=True)
def _mse_forward(input: jax.Array, target: jax.Array, *, reduction: str) -> jax.Array:
    return reduce_loss(jnp.square(input - target), reduction)


@register(mse_loss, backward=True, upcast=True)
def _mse_backward(
    grad: jax.Array, input: jax.Array, target: jax.Array, *, reduction: str
) -> Gradients:
    return _difference_gradients(grad, 2 * (input - target), reduction)


@define("smooth_l1_loss")
@documented(ELEMENT_LOSS, REDUCTION)
def smooth_l1_loss(
    input: jax.Array, target: jax.Array, *, reduction: str = "mean", beta: float = 1.0
) -> None:
    """A loss that is quadratic for small errors and linear for large ones.

    For ``d = |input - target|``, it is ``d**2 / (2 * beta)`` below ``beta``, and ``d - beta / 2``
    from there on.

    Args:
        beta: The error at which it turns linear. It must be positive.
    """
    _check_alike("smooth_l1_loss", input, target, reduction)
    if not beta > 0:
        raise ValueError(f"smooth_l1_loss: beta must be positive (or 0 for l1_loss), got {beta}")


@register(smooth_l1_loss, upcast=True)
def _smooth_l1_forward(
    input: jax.Array, target: jax.Array, *, reduction: str, beta: float
) -> jax.Array:
    distance = jnp.abs(input - target)
    losses = jnp.where(distance < beta, 0.5 * distance * distance / beta, distance - 0.5 * beta)
    return reduce_loss(losses, reduction)


@register(smooth_l1_loss, backward=True, upcast=True)
def _smooth_l1_backward(
    grad: jax.Array, input: jax.Array, target: jax.Array, *, reduction: str, beta: float
) -> Gradients:
    return _difference_gradients(grad, jnp.clip((input - target) / beta, -1, 1), reduction)


@define("soft_margin_loss")
@documented(ELEMENT_LOSS, REDUCTION)
def soft_margin_loss(input: jax.Array, target: jax.Array, *, reduction: str = "mean") -> None:
    """The logistic loss ``log(1 + exp(-input * target))``, for targets of 1 and -1."""
    _check_alike("soft_margin_loss", input, target, reduction)


@register(soft_margin_loss, upcast=True)
def _soft_margin_forward(input: jax.Array, target: jax.Array, *, reduction: str) -> jax.Array:
    return reduce_loss(jax.nn.softplus(-input * target), reduction)


@register(soft_margin_loss, backward=True, upcast=True)
def _soft_margin_backward(
    grad: jax.Array, input: jax.Array, target: jax.Array, *, reduction: str
) -> Gradients:
    grad_product = -spread_gradient(grad, input.shape, reduction) * jax.nn.sigmoid(-input * target)
    return grad_product * target, grad_product * input


def _is_no_probability(values: Any) -> Any:
    return ~((values >= 0) & (values <= 1))


def _check_probabilities(name: str, array: jax.Array, advice: str = "") -> None:
    values = np.asarray(array, accumulation_dtype(array.dtype))
    outside = values[_is_no_probability(values)]
    if outside.size:
        raise ValueError(
            f"binary_cross_entropy: {name} must be between 0 and 1, but holds {outside[0]}.{advice}"
        )


@detected_by(_is_no_probability)
def _check_bce_input(input: jax.Array) -> None:
    _check_probabilities("input", input, " For logits, use binary_cross_entropy_with_logits.")


@detected_by(lambda target, thnn: not thnn and _is_no_probability(target))
def _check_bce_target(target: jax.Array, *, thnn: bool) -> None:
    if not thnn:
        _check_probabilities("target", target)


@define("binary_cross_entropy", check_values=(_check_bce_input, _check_bce_target))
@documented(ELEMENT_LOSS, REDUCTION)
def binary_cross_entropy(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None = None,
    *,
    reduction: str = "mean",
    thnn: bool = False,
) -> None:
    """The loss ``-weight * (target * log(input) + (1 - target) * log(1 - input))``.

    Each logarithm is at least -100.

    Args:
        input: Probabilities from 0 to 1, of any shape.
        target: The wanted probabilities, of the same shape.
        weight: A factor on each element's loss, which broadcasts to that shape.
        thnn: Whether to follow THNN. Then only the log of exactly 0 is replaced, by that of 1e-12,
            the gradient has THNN's denominator, and any target is allowed.
    """
    _check_alike("binary_cross_entropy", input, target, reduction)
    if weight is not None:
        sizes = zip(reversed(weight.shape), reversed(input.shape), strict=False)
        if weight.ndim > input.ndim or any(ours not in (1, theirs) for ours, theirs in sizes):
            raise ValueError(
                f"binary_cross_entropy: weight of shape {weight.shape} does not broadcast to the "
                f"input's shape {input.shape}"
            )


def _bce_logs(input: jax.Array, thnn: bool) -> tuple[jax.Array, jax.Array]:
    """``log(input)`` and ``log(1 - input)``, both finite and with finite tangents."""
    at_zero = math.log(_THNN_EPSILON) if thnn else _BCE_LOWEST_LOG
    log_yes = jnp.where(input == 0, at_zero, jnp.log(jnp.where(input == 0, 1, input)))
    log_no = jnp.where(input == 1, at_zero, jnp.log1p(-jnp.where(input == 1, 0, input)))
    return (log_yes if thnn else jnp.maximum(log_yes, _BCE_LOWEST_LOG)), log_no


def _bce_weighted(
    values: jax.Array, input: jax.Array, target: jax.Array, weight: jax.Array | None, thnn: bool
) -> jax.Array:
    """``values`` times the weight, and NaN for what is not a probability."""
    valid = (input >= 0) & (input <= 1)
    if not thnn:
        valid &= (target >= 0) & (target <= 1)
    if weight is not None:
        values = values * jnp.broadcast_to(weight, values.shape)
    return nan_where(~valid, values)


@register(binary_cross_entropy, upcast=True)
def _bce_forward(
    input: jax.Array, target: jax.Array, weight: jax.Array | None, *, reduction: str, thnn: bool
) -> jax.Array:
    log_yes, log_no = _bce_logs(input, thnn)
    losses = (target - 1) * log_no - target * log_yes
    return reduce_loss(_bce_weighted(losses, input, target, weight, thnn), reduction)


@register(binary_cross_entropy, backward=True, upcast=True)
def _bce_backward(
    grad: jax.Array,
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    reduction: str,
    thnn: bool,
) -> Gradients:
    grad = _bce_weighted(spread_gradient(grad, input.shape, reduction), input, target, weight, thnn)
    if thnn:
        # The maximum keeps a compiler from folding the epsilon into the 1, where it would vanish.
        variance = (input + _THNN_EPSILON) * (jnp.maximum(1 - input, 0) + _THNN_EPSILON)
    else:
        variance = jnp.maximum(input * (1 - input), _BCE_LOWEST_VARIANCE)
    return grad * (input - target) / variance, grad * (jnp.log1p(-input) - jnp.log(input))
