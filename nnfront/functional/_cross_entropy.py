"""Losses for one class among many: cross-entropy and its relatives."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._chunking import LinearCrossEntropyOptions, rows_per_chunk
from ._linear import mixed_linear
from ._loss_support import REDUCTION, resolve_reduction
from ._widening import is_floating, widened

Shape = tuple[int, ...]

DEFAULT_IGNORE_INDEX = -100

_CLASSES = f"""
Args:
    weight: A factor for each class, of shape ``(C,)``. With class indices, the mean divides by
        the sum of the targets' factors.
    ignore_index: A target that adds nothing to the loss, and is not counted in the mean.
    label_smoothing: The share of each target, from 0 to 1, that is spread evenly over all
        classes.
{REDUCTION}"""


def _without_lone_batch(shape: Shape, target: jax.Array) -> jax.Array:
    """Unbatched scores take their one class index with shape ``()`` or ``(1,)``."""
    return target[0] if len(shape) == 1 and target.shape == (1,) else target


@ops.documented(_CLASSES)
def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute minus the log-probability of each target class.

    The loss of a sample of class ``y`` is ``-weight[y] * input[y]``.

    Args:
        input: Log-probabilities of shape ``(N, C)``, ``(N, C, ...)`` or ``(C,)``, for C classes,
            such as the output of ``log_softmax``.
        target: Integer classes, in the shape of ``input`` without C. There is one loss for each. A
            class out of range raises an error, or gives NaN under plain ``jax.jit``.
    """
    reduction = resolve_reduction("nll_loss", reduction, size_average, reduce)
    input = as_precise(input)
    target = _without_lone_batch(input.shape, as_array(target))
    loss, _ = ops.nll_loss(
        input, target, as_precise(weight), reduction=reduction, ignore_index=ignore_index
    )
    return loss


def check_class_settings(
    where: str, classes: int, weight: jax.Array | None, label_smoothing: float
) -> None:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{where}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    if weight is not None and weight.shape != (classes,):
        raise ValueError(
            f"{where}: weight must have shape ({classes},), one for each class, got {weight.shape}"
        )


def _checked_target(
    where: str,
    input: jax.Array,
    shape: Shape,
    target: jax.Array,
    weight: jax.Array | None,
    ignore_index: int,
    label_smoothing: float,
) -> jax.Array:
    """Check a call whose logits have ``shape``, and the dtype of ``input``."""
    ops.check_floating(where, input=input)
    if target.shape != shape or not shape:
        target = _without_lone_batch(shape, target)
        ops.check_class_targets(where, shape, target, ignore_index)
        ops.check_same_dtype(where, input=input, weight=weight)
    elif not is_floating(target):
        raise TypeError(
            f"{where}: a target of the logits' shape {shape} holds probabilities, so it must be "
            f"floating-point, got {target.dtype}. Convert it, or pass class indices."
        )
    elif ignore_index >= 0:
        raise ValueError(
            f"{where}: ignore_index={ignore_index} needs class indices, but target holds "
            "probabilities. Set the rows to be ignored to zero."
        )
    classes = shape[0] if len(shape) == 1 else shape[1]
    check_class_settings(where, classes, weight, label_smoothing)
    return target


def _sample_losses(
    logits: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    ignore_index: int,
    label_smoothing: float,
) -> jax.Array:
    axis = min(logits.ndim - 1, 1)
    log_probs = weighted = jax.nn.log_softmax(logits, axis)
    if weight is not None:
        other_axes = [i for i in range(logits.ndim) if i != axis]
        weighted = log_probs * jnp.expand_dims(weight, other_axes)

    if is_floating(target):
        losses = -(weighted * target).sum(axis)
        uniform = -weighted.mean(axis)
    else:
        losses, _ = ops.nll_loss(
            log_probs, target, weight, reduction="none", ignore_index=ignore_index
        )
        uniform = jnp.where(target.astype(int) == ignore_index, 0, -weighted.mean(axis))
    if label_smoothing == 0:  # Zero times the infinite loss of a masked class would be NaN.
        return losses
    return (1 - label_smoothing) * losses + label_smoothing * uniform


def _reduced(
    losses: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    ignore_index: int,
    reduction: str,
) -> jax.Array:
    """Reduce the samples' losses. For class indices, the mean is weighted by their classes."""
    if reduction != "mean" or is_floating(target):
        return ops.reduce_loss(losses, reduction)
    target = target.astype(int)
    if weight is None:
        return losses.sum() / (target != ignore_index).sum()
    shape = (*target.shape[:1], len(weight), *target.shape[1:])
    # The summed loss of scores that are all -1 is the summed weight.
    total_weight, _ = ops.nll_loss(
        jnp.full(shape, -1, weight.dtype),
        target,
        weight,
        reduction="sum",
        ignore_index=ignore_index,
    )
    return losses.sum() / total_weight


@widened()
def _cross_entropy(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> jax.Array:
    losses = _sample_losses(input, target, weight, ignore_index, label_smoothing)
    return _reduced(losses, target, weight, ignore_index, reduction)


@ops.documented(_CLASSES)
def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> jax.Array:
    """Compute the cross-entropy between the softmax of ``input`` and ``target``.

    With ``log_p = log_softmax(input)`` over the classes, the loss of one sample is

        for a class index y:   -weight[y] * log_p[y]
        for probabilities:     -sum(weight * target * log_p)

    Args:
        input: Logits of shape ``(N, C)``, ``(N, C, ...)`` or ``(C,)``, for C classes. Do not apply
            a softmax first. In a batch the classes are axis 1, and there is one loss for each place
            along the other axes.
        target: Integer classes, in the shape of ``input`` without C, or probabilities, in the shape
            of ``input``. A class out of range raises an error, or gives NaN under plain
            ``jax.jit``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> round(float(F.cross_entropy(jnp.zeros((3, 2)), jnp.array([0, 1, 1]))), 4)
    0.6931
    """
    where = "cross_entropy"
    reduction = resolve_reduction(where, reduction, size_average, reduce)
    input, weight = as_precise(input), as_precise(weight)
    settings: dict[str, Any] = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    target = _checked_target(where, input, input.shape, as_array(target), weight, **settings)
    return _cross_entropy(input, target, weight, reduction=reduction, **settings)


@widened()
def _linear_cross_entropy(
    input: jax.Array,
    linear_weight: jax.Array,
    linear_bias: jax.Array | None,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    chunk: int | None,
) -> jax.Array:
    matrix = jax.lax.collapse(linear_weight, 0, linear_weight.ndim - 1)
    bias = None if linear_bias is None else linear_bias.ravel()

    def losses_of(features: jax.Array, target: jax.Array) -> jax.Array:
        logits = mixed_linear(features, matrix, bias)
        logits = logits.reshape(*features.shape[:-1], *linear_weight.shape[:-1])
        return _sample_losses(logits, target, weight, ignore_index, label_smoothing)

    def losses_of_row(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        return losses_of(row[0][None], row[1][None])[0]

    if chunk is None:
        losses = losses_of(input, target)
    else:  # The backward works out each chunk's logits again, so that they are never all kept.
        losses = jax.lax.map(jax.checkpoint(losses_of_row), (input, target), batch_size=chunk)
    return _reduced(losses, target, weight, ignore_index, reduction)


def _logits_shape(input: jax.Array, weight: jax.Array, bias: jax.Array | None) -> Shape:
    where = "linear_cross_entropy"
    ops.check_same_dtype(where, input=input, linear_weight=weight, linear_bias=bias)
    ranks_fit = (input.ndim == 2 and weight.ndim >= 2) or (input.ndim, weight.ndim) == (1, 2)
    if not ranks_fit or input.shape[-1] != weight.shape[-1]:
        raise ValueError(
            f"{where}: expected input (N, F) with linear_weight (C, ..., F), or (F,) with (C, F), "
            f"got {input.shape} with {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:-1]:
        raise ValueError(
            f"{where}: linear_bias must have shape {weight.shape[:-1]}, got {bias.shape}"
        )
    return input.shape[:-1] + weight.shape[:-1]


@ops.documented(_CLASSES)
def linear_cross_entropy(
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> jax.Array:
    """Compute the ``cross_entropy`` of a linear map of ``input``, in one step.

    The logits are ``input @ linear_weight.T + linear_bias``. With ``options``, the batch goes
    through in chunks, so that the logits of many classes are never all in memory.

    Args:
        input: Features of shape ``(N, F)`` or ``(F,)``.
        linear_weight: A matrix of shape ``(C, F)`` for C classes, or ``(C, ..., F)`` for logits of
            shape ``(N, C, ...)``.
        target: Integer classes, in the shape of the logits without C, or probabilities, in the
            shape of the logits.
        linear_bias: A bias in the shape of ``linear_weight`` without F, or ``None``.
        ignore_index: A class index that adds nothing to the loss, and is not counted in the mean.
            ``None`` means -100, and is required if the targets are probabilities.
        options: A ``LinearCrossEntropyOptions`` that says how to split the batch. With ``None`` it
            goes through whole.
    """
    where = "linear_cross_entropy"
    reduction = resolve_reduction(where, reduction)
    input, linear_weight, target = as_precise(input), as_precise(linear_weight), as_array(target)
    linear_bias, weight = as_precise(linear_bias), as_precise(weight)
    shape = _logits_shape(input, linear_weight, linear_bias)
    if ignore_index is None:
        ignore_index = DEFAULT_IGNORE_INDEX
    elif target.shape == shape:
        raise ValueError(f"{where}: ignore_index needs class indices, but got probabilities")
    settings: dict[str, Any] = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    target = _checked_target(where, input, shape, target, weight, **settings)
    chunk = None if options is None else rows_per_chunk(options, input, shape)
    arrays = (input, linear_weight, linear_bias, target, weight)
    return _linear_cross_entropy(*arrays, reduction=reduction, chunk=chunk, **settings)
