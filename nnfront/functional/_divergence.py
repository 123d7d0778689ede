"""The Kullback-Leibler divergence."""

from __future__ import annotations

import warnings

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy

from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from ._loss_support import REDUCTION, broadcast, legacy_reduction, resolve_reduction
from ._widening import widened


@widened()
def _kl_div(input: jax.Array, target: jax.Array, *, log_target: bool, reduction: str) -> jax.Array:
    ops.check_floating("kl_div", input=input, target=target)
    batch_size = input.shape[0] if input.ndim else 1
    input, target = broadcast("kl_div", input=input, target=target)
    if log_target:
        losses = jnp.exp(target) * (target - input)
    else:
        losses = xlogy(target, target) - target * input
    if reduction == "batchmean":
        return losses.sum() / batch_size
    return ops.reduce_loss(losses, reduction)


@ops.documented(REDUCTION)
def kl_div(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> jax.Array:
    """Compute the Kullback-Leibler divergence of predicted probabilities from true ones.

    The loss of each element is ``target * (log(target) - input)``.

    Args:
        input: The predicted log-probabilities, in any shape, such as the output of ``log_softmax``.
        target: The true probabilities, in a shape that broadcasts with ``input``.
        reduction: ``"batchmean"`` divides the sum by the batch size, which gives the divergence of
            an average sample. ``"mean"`` divides by the number of all elements, and warns about
            that. ``"sum"`` adds the losses up, and ``"none"`` returns them all.
        log_target: Whether ``target`` holds log-probabilities too.
    """
    if reduction == "mean" and size_average is None and reduce is None:
        warnings.warn(
            "kl_div: reduction='mean' also divides by the number of classes. "
            "For the KL divergence of each sample, averaged, use reduction='batchmean'.",
            stacklevel=2,
        )
    reduction = legacy_reduction(size_average, reduce, reduction)
    if reduction != "batchmean":
        reduction = resolve_reduction("kl_div", reduction)
    return _kl_div(input, target, log_target=log_target, reduction=reduction)
