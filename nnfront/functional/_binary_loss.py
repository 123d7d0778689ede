"""Losses for yes-or-no targets."""

import jax

from .._arrays import ArrayLike
from .._ops import ops
from .._precision.casting import as_precise
from ._loss_support import broadcast, broadcast_to_input, resolve_reduction
from ._widening import widened


def binary_cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """The cross-entropy between two arrays of probabilities, with logarithms of at least -100.

    ``weight`` broadcasts to the input. A value outside [0, 1] raises, or gives NaN under ``jit``.
    """
    reduction = resolve_reduction("binary_cross_entropy", reduction, size_average, reduce)
    return ops.binary_cross_entropy(
        as_precise(input), as_precise(target), as_precise(weight), reduction=reduction
    )


def _logistic_losses(logits: jax.Array, yes: jax.Array, no: jax.Array) -> jax.Array:
    """The losses of the two answers, each times its weight."""
    return yes * jax.nn.softplus(-logits) + no * jax.nn.softplus(logits)


@widened()
def _with_logits(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    pos_weight: jax.Array | None,
    *,
    reduction: str,
) -> jax.Array:
    where = "binary_cross_entropy_with_logits"
    if target.shape != input.shape:
        raise ValueError(
            f"{where}: target must have the input's shape {input.shape}, got {target.shape}. "
            "Reshape one of them."
        )
    ops.check_floating(where, input=input, target=target)
    yes = target
    if pos_weight is not None:
        yes *= broadcast_to_input(where, "pos_weight", pos_weight, input)
    losses = _logistic_losses(input, yes, 1 - target)
    if weight is not None:
        losses *= broadcast_to_input(where, "weight", weight, input)
    return ops.reduce_loss(losses, reduction)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> jax.Array:
    """``binary_cross_entropy`` of ``sigmoid(input)``, accurate for logits of any size.

    ``pos_weight`` scales the loss of positive targets. It and ``weight`` broadcast to the input.

    >>> import jax.numpy as jnp
    >>> binary_cross_entropy_with_logits(jnp.array([-500.0]), jnp.array([1.0]))
    Array(500., dtype=float32)
    """
    where = "binary_cross_entropy_with_logits"
    reduction = resolve_reduction(where, reduction, size_average, reduce)
    return _with_logits(input, target, weight, pos_weight, reduction=reduction)


@widened()
def _multilabel_soft_margin(
    input: jax.Array, target: jax.Array, weight: jax.Array | None, *, reduction: str
) -> jax.Array:
    where = "multilabel_soft_margin_loss"
    ops.check_floating(where, input=input)
    if input.ndim == 0:
        raise ValueError(f"{where}: expected input of shape (..., C), got a scalar")
    logits, target = broadcast(where, input=input, target=target)
    losses = _logistic_losses(logits, target, 1 - target)
    if weight is not None:
        losses, weight = broadcast(where, input=losses, weight=weight)
        losses *= weight
    return ops.reduce_loss(losses.sum(input.ndim - 1) / input.shape[-1], reduction)


def multilabel_soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """``binary_cross_entropy_with_logits``, averaged over the classes in the last axis first."""
    reduction = resolve_reduction("multilabel_soft_margin_loss", reduction, size_average, reduce)
    return _multilabel_soft_margin(input, target, weight, reduction=reduction)


@widened()
def _soft_margin(input: jax.Array, target: jax.Array, *, reduction: str) -> jax.Array:
    target = broadcast_to_input("soft_margin_loss", "target", target, input)
    return ops.soft_margin_loss(input, target, reduction=reduction)


def soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """``log(1 + exp(-input * target))``, for targets of 1 and -1."""
    reduction = resolve_reduction("soft_margin_loss", reduction, size_average, reduce)
    input = as_precise(input)
    return _soft_margin(input, target, reduction=reduction).astype(input.dtype)
