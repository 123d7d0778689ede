"""Losses for yes-or-no targets."""

from __future__ import annotations

import jax

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from ._loss_support import REDUCTION, broadcast, broadcast_to_input, resolve_reduction
from ._widening import widened


@ops.documented(REDUCTION)
def binary_cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the cross-entropy between predicted and true probabilities of a yes.

    The loss of each element is ``-(target * log(input) + (1 - target) * log(1 - input))``, where a
    logarithm counts as at least -100. A value outside [0, 1] raises an error, or gives NaN under
    plain ``jax.jit``.

    Args:
        input: The predicted probabilities, in any shape, such as the output of a sigmoid.
        target: The true probabilities, usually 0 or 1, in the same shape.
        weight: A factor for each loss, which broadcasts to the shape of ``input``.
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


@ops.documented(REDUCTION)
def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> jax.Array:
    """Compute the binary cross-entropy of ``sigmoid(input)``, accurately for logits of any size.

    With ``p = sigmoid(input)``, the loss of each element is

        -weight * (pos_weight * target * log(p) + (1 - target) * log(1 - p))

    Args:
        input: The logits, in any shape. Do not apply a sigmoid first.
        target: The true probabilities, usually 0 or 1, as floating-point numbers in the same shape.
        weight: A factor for each loss, which broadcasts to the shape of ``input``.
        pos_weight: A factor for the loss of positive targets, which broadcasts to the shape of
            ``input``. With the classes in the last axis, shape ``(C,)`` gives one to each class.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.binary_cross_entropy_with_logits(jnp.array([-500.0]), jnp.array([1.0]))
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


@ops.documented(REDUCTION)
def multilabel_soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the logistic loss of samples that may each belong to several classes.

    The loss of a sample is the binary cross-entropy of ``sigmoid(input)``, averaged over the
    classes.

    Args:
        input: Logits of shape ``(N, C)`` or ``(C,)``, for C classes.
        target: 1 for each class that a sample belongs to and 0 for the others, in the same shape.
        weight: A factor for each class, of shape ``(C,)``, or another array that broadcasts with
            ``input``.
    """
    reduction = resolve_reduction("multilabel_soft_margin_loss", reduction, size_average, reduce)
    return _multilabel_soft_margin(input, target, weight, reduction=reduction)


@widened()
def _soft_margin(input: jax.Array, target: jax.Array, *, reduction: str) -> jax.Array:
    target = broadcast_to_input("soft_margin_loss", "target", target, input)
    return ops.soft_margin_loss(input, target, reduction=reduction)


@ops.documented(REDUCTION)
def soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the logistic loss for targets of 1 and -1.

    The loss of each element is ``log(1 + exp(-input * target))``.

    Args:
        input: The scores, in any shape.
        target: 1 or -1 for each score, in a shape that broadcasts to that of ``input``.
    """
    reduction = resolve_reduction("soft_margin_loss", reduction, size_average, reduce)
    input = as_precise(input)
    return _soft_margin(input, target, reduction=reduction).astype(input.dtype)
