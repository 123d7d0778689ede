"""Losses for one class among many: cross-entropy and its relatives."""

from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_precise
from ._chunking import LinearCrossEntropyOptions, rows_per_chunk
from ._linear import mixed_linear
from ._loss_support import resolve_reduction
from ._widening import is_floating, widened

Shape = tuple[int, ...]

DEFAULT_IGNORE_INDEX = -100


def _without_lone_batch(shape: Shape, target: jax.Array) -> jax.Array:
    """Unbatched scores take their one class index with shape ``()`` or ``(1,)``."""
    return target[0] if len(shape) == 1 and target.shape == (1,) else target


def nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = DEFAULT_IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Minus the log-probability of each target class. See ``cross_entropy`` for the arguments."""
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
    check_class_settings(where, shape[:2][-1], weight, label_smoothing)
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
    """The cross-entropy between the softmax of ``input`` and ``target``.

    Args:
        input: Logits of shape ``(C,)``, ``(N, C)`` or ``(N, C, ...)``.
        target: Class indices, in the input's shape without C, or probabilities, in the input's
            shape. An index out of range raises, or gives NaN under ``jit``.
        weight: A factor for each class. With class indices, the mean divides by their sum.
        size_average: Old spelling: ``False`` means ``reduction="sum"``.
        ignore_index: A target that adds nothing to the loss, and is not counted in the mean.
        reduce: Old spelling: ``False`` means ``reduction="none"``.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of each target that is spread evenly over all classes.

    >>> round(float(cross_entropy(jnp.zeros((3, 2)), jnp.array([0, 1, 1]))), 4)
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
    """``cross_entropy`` of a linear map of ``input``, which is ``(N, F)`` or ``(F,)``.

    ``linear_weight`` is ``(C, F)``, or ``(C, ..., F)`` for logits of shape ``(N, C, ...)``. With
    ``options``, the batch goes through in chunks, and the logits are never all in memory.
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
