"""Losses for real-valued targets and counts."""

from __future__ import annotations

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._loss_support import REDUCTION, at_least_unseen, broadcast, resolve_reduction
from ._widening import widened

_ERROR = f"""
Args:
    input: The predictions, in any shape. There is one loss for each element.
    target: The true values, in the same shape. Another shape is broadcast, with a warning.
    weight: A factor for each loss, in the shape of ``input``. The mean then divides by the sum
        of these factors.
{REDUCTION}"""


def _compared(where: str, input: ArrayLike, target: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Both as arrays, with a warning if they are about to be broadcast."""
    input, target = as_array(input), as_array(target)
    if input.shape != target.shape:
        warnings.warn(
            f"{where}: the target size {target.shape} differs from the input size {input.shape}. "
            "Broadcasting them is usually a mistake: give both the same shape.",
            stacklevel=3,
        )
    return input, target


def _weighted(where: str, losses: jax.Array, input: jax.Array, weight: jax.Array) -> jax.Array:
    if weight.shape != input.shape:
        raise ValueError(
            f"{where}: weight must have the input's shape {input.shape}, got {weight.shape}"
        )
    return losses * jnp.broadcast_to(weight, losses.shape)


@widened()
def _error(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    op: ops.Op[jax.Array],
    reduction: str,
) -> jax.Array:
    operands = broadcast(op.name, input=input, target=target)
    if weight is None:
        return op(*operands, reduction=reduction)
    losses = _weighted(op.name, op(*operands, reduction="none"), input, weight)
    if reduction == "mean":
        return losses.sum() / weight.sum()
    return ops.reduce_loss(losses, reduction)


@ops.documented(_ERROR)
def l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> jax.Array:
    """Compute the absolute error.

    The loss of each element is ``abs(input - target)``.
    """
    reduction = resolve_reduction("l1_loss", reduction, size_average, reduce)
    input, target = _compared("l1_loss", input, target)
    is_whole = jnp.issubdtype(jnp.result_type(input, target), jnp.integer)
    if is_whole and weight is None and reduction != "mean":
        errors = jnp.subtract(*broadcast("l1_loss", input=input, target=target))
        return ops.reduce_loss(jnp.abs(errors), reduction)
    return _error(input, target, weight, op=ops.l1_loss, reduction=reduction)


@ops.documented(_ERROR)
def mse_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> jax.Array:
    """Compute the squared error.

    The loss of each element is ``(input - target) ** 2``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.mse_loss(jnp.array([1.0, 3.0]), jnp.zeros(2))
    Array(5., dtype=float32)
    """
    reduction = resolve_reduction("mse_loss", reduction, size_average, reduce)
    input, target = _compared("mse_loss", input, target)
    return _error(input, target, weight, op=ops.mse_loss, reduction=reduction)


@widened()
def _smooth_l1(input: jax.Array, target: jax.Array, *, beta: float, reduction: str) -> jax.Array:
    operands = broadcast("smooth_l1_loss", input=input, target=target)
    if beta == 0:
        return ops.l1_loss(*operands, reduction=reduction)
    return ops.smooth_l1_loss(*operands, reduction=reduction, beta=beta)


@ops.documented(_ERROR)
def smooth_l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> jax.Array:
    """Compute the absolute error, rounded off near zero.

    With ``d = abs(input - target)``, the loss of each element is ``d**2 / (2 * beta)`` where ``d``
    is below ``beta``, and ``d - beta / 2`` elsewhere.

    Args:
        beta: The error at which the loss turns from quadratic to linear. 0 gives the absolute
            error.
    """
    reduction = resolve_reduction("smooth_l1_loss", reduction, size_average, reduce)
    input, target = _compared("smooth_l1_loss", input, target)
    return _smooth_l1(input, target, beta=beta, reduction=reduction)


@widened()
def _huber(
    input: jax.Array, target: jax.Array, weight: jax.Array | None, *, delta: float, reduction: str
) -> jax.Array:
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    operands = broadcast("huber_loss", input=input, target=target)
    if delta == math.inf:
        losses = 0.5 * ops.mse_loss(*operands, reduction="none")
    else:
        losses = delta * ops.smooth_l1_loss(*operands, reduction="none", beta=delta)
    if weight is not None:
        losses = _weighted("huber_loss", losses, input, weight)
    return ops.reduce_loss(losses, reduction)


@ops.documented(_ERROR)
def huber_loss(
    input: ArrayLike,
    target: ArrayLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: ArrayLike | None = None,
) -> jax.Array:
    """Compute a loss that is quadratic for small errors and linear for large ones.

    With ``d = abs(input - target)``, the loss of each element is ``d**2 / 2`` where ``d`` is below
    ``delta``, and ``delta * (d - delta / 2)`` elsewhere.

    Args:
        delta: The error at which the loss turns from quadratic to linear. It must be positive.
        weight: A factor for each loss, in the shape of ``input``. The mean still divides by the
            number of elements.
    """
    reduction = resolve_reduction("huber_loss", reduction)
    input, target = _compared("huber_loss", input, target)
    return _huber(input, target, weight, delta=delta, reduction=reduction)


@widened()
def _poisson(
    input: jax.Array, target: jax.Array, *, log_input: bool, full: bool, eps: float, reduction: str
) -> jax.Array:
    input, target = broadcast("poisson_nll_loss", input=input, target=target)
    rate, log_rate = (jnp.exp(input), input) if log_input else (input, jnp.log(input + eps))
    losses = rate - target * log_rate
    if full:
        stirling = target * jnp.log(target) - target + 0.5 * jnp.log(2 * math.pi * target)
        losses += jnp.where(target <= 1, 0, stirling)
    return ops.reduce_loss(losses, reduction)


@ops.documented(REDUCTION)
def poisson_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the negative log-likelihood of counts under a Poisson distribution.

    The loss of each element is ``rate - target * log(rate)``.

    Args:
        input: The predicted rates or their logarithms, in any shape.
        target: The observed counts, in a shape that broadcasts with the predictions.
        log_input: Whether the predictions are the logarithms of the rates, rather than the rates.
        full: Whether to add Stirling's estimate of ``log(target!)`` where the target is above 1.
        eps: Without ``log_input``, a small number that is added to a rate before its logarithm is
            taken.
    """
    reduction = resolve_reduction("poisson_nll_loss", reduction, size_average, reduce)
    return _poisson(input, target, log_input=log_input, full=full, eps=eps, reduction=reduction)


@ops.detected_by(lambda var: var < 0)
def _check_variance(var: jax.Array) -> None:
    values = np.asarray(var, ops.accumulation_dtype(var.dtype))
    negative = values[values < 0]
    if negative.size:
        raise ValueError(
            f"gaussian_nll_loss: var cannot be negative, but holds {negative[0]}. "
            "Pass the network's output through softplus or exp."
        )


def _aligned_variance(var: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    if var.ndim == 0 or var.shape == shape:
        return var
    if var.shape == shape[:-1]:
        return var[..., None]
    differing = [ours for ours, theirs in zip(var.shape, shape, strict=False) if ours != theirs]
    if var.ndim != len(shape) or differing != [1]:
        raise ValueError(
            f"gaussian_nll_loss: var must be a number or have the input's shape {shape}, perhaps "
            f"without the last axis or with one axis of size 1, got {var.shape}"
        )
    return var


@widened()
def _gaussian(
    input: jax.Array, target: jax.Array, var: jax.Array, *, full: bool, eps: float, reduction: str
) -> jax.Array:
    var = _aligned_variance(var, input.shape)
    input, target, var = broadcast("gaussian_nll_loss", input=input, target=target, var=var)
    floored = at_least_unseen(var, eps)
    losses = 0.5 * (jnp.log(floored) + jnp.square(input - target) / floored)
    if full:
        losses += 0.5 * math.log(2 * math.pi)
    return ops.reduce_loss(ops.nan_where(var < 0, losses), reduction)


@ops.documented(REDUCTION)
def gaussian_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    var: ArrayLike | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the negative log-likelihood of the targets under normal distributions.

    The loss of each element is ``(log(var) + (input - target) ** 2 / var) / 2``.

    Args:
        input: The predicted means, in any shape.
        target: The observed values, in a shape that broadcasts with ``input``.
        var: The predicted variances, which cannot be negative. It is one number, or has the shape
            of ``input``, perhaps without the last axis or with one axis of size 1.
        full: Whether to add the constant ``log(2 * pi) / 2``.
        eps: The least that a variance counts as.
    """
    reduction = resolve_reduction("gaussian_nll_loss", reduction)
    var = as_array(var)
    ops.check_values(_check_variance, var)
    return _gaussian(input, target, var, full=full, eps=eps, reduction=reduction)
