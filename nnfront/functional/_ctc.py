"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._loss_support import gradient_only, resolve_reduction
from ._widening import widened

Lengths = ArrayLike | Sequence[int]


def _log_sum(terms: jax.Array) -> jax.Array:
    """``logsumexp`` over axis 0, with a zero gradient and not NaN where all terms are -inf."""
    largest = jax.lax.stop_gradient(terms.max(0, keepdims=True))
    is_empty = largest == -jnp.inf
    total = jnp.exp(terms - jnp.where(is_empty, 0, largest)).sum(0, keepdims=True)
    return (largest + jnp.log(jnp.where(is_empty, 1, total)))[0]


def _shifted(states: jax.Array, steps: int, fill: float) -> jax.Array:
    padded = jnp.pad(states, ((0, 0), (steps, 0)), constant_values=fill)
    return padded[:, : states.shape[1]]


def _log_likelihoods(
    log_probs: jax.Array, is_frame: jax.Array, labels: jax.Array, lengths: jax.Array, blank: int
) -> jax.Array:
    """Sum over all alignments of ``labels``, which is ``(N, S)``, with the frames that count."""
    # The states of an alignment: the labels, with a blank before, between and after them.
    states = jax.lax.pad(labels, jnp.asarray(blank, labels.dtype), [(0, 0, 0), (0, 0, 1)])
    states = jnp.pad(states, ((0, 0), (1, 1 if labels.shape[1] else 0)), constant_values=blank)
    can_skip = states != _shifted(states, 2, blank)
    emissions = jnp.take_along_axis(log_probs, states[None], 2, mode="clip")

    def advance(scores: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        emission, counts = frame
        skipping = jnp.where(can_skip, _shifted(scores, 2, -jnp.inf), -jnp.inf)
        arriving = _log_sum(jnp.stack([scores, _shifted(scores, 1, -jnp.inf), skipping]))
        return jnp.where(counts[:, None], arriving + emission, scores), None

    places = jnp.arange(states.shape[1])[None]
    start = jnp.where(places == 0, jnp.zeros_like(emissions[0]), -jnp.inf)
    scores, _ = jax.lax.scan(advance, start, (emissions, is_frame))
    last = 2 * lengths[:, None]
    return _log_sum(jnp.where((places == last) | (places == last - 1), scores, -jnp.inf).T)


@widened()
def _ctc(
    log_probs: jax.Array,
    targets: jax.Array,
    input_lengths: jax.Array,
    target_lengths: jax.Array,
    *,
    blank: int,
    longest: int,
    zero_infinity: bool,
    reduction: str,
) -> jax.Array:
    frames, _, classes = log_probs.shape
    bad = (input_lengths < 0) | (input_lengths > frames) | (target_lengths < 0)
    places = jnp.arange(longest)[None]
    if targets.ndim == 1:
        bad |= target_lengths.sum() != len(targets)
        starts = jnp.cumsum(target_lengths) - target_lengths
        labels = jnp.take(targets, starts[:, None] + places, mode="clip")
    else:
        bad |= target_lengths > targets.shape[1]
        labels = targets[:, :longest]
    labels = jnp.where(places < target_lengths[:, None], labels, blank)
    bad |= ((labels < 0) | (labels >= classes)).any(1)

    is_frame = jnp.arange(frames)[:, None] < input_lengths[None]
    log_probs = jnp.where(is_frame[..., None], log_probs, -jnp.inf)
    losses = -_log_likelihoods(log_probs, is_frame, labels, target_lengths, blank)
    is_impossible = losses == jnp.inf

    # torch adds the probabilities to the gradient, which a log_softmax before it cancels.
    mass = jnp.exp(log_probs).sum((0, 2))
    if zero_infinity:
        losses = jnp.where(is_impossible, 0, losses + gradient_only(mass))
    else:  # An infinite loss gets a NaN gradient, and not a plausible one.
        mass = ops.nan_where(is_impossible, mass)
        losses = jnp.where(is_impossible, jnp.inf, losses + gradient_only(mass))
    losses = ops.nan_where(bad, losses)
    if reduction == "mean":
        losses /= jnp.maximum(target_lengths, 1)
    return ops.reduce_loss(losses, reduction)


def _as_lengths(name: str, lengths: Lengths, batch_size: int) -> Any:
    """A flat array: in NumPy if its values are known, so that they stay known under ``jit``."""
    array: Any = lengths if isinstance(lengths, Sequence | np.ndarray) else as_array(lengths)
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(array))
    array = jnp.asarray(array) if is_traced else np.asarray(array)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"ctc_loss: {name} must be integers, got {array.dtype}")
    if array.size != batch_size:
        raise ValueError(
            f"ctc_loss: {name} must have one length for each of the {batch_size} sequences, got "
            f"{array.size}. The axes of log_probs are (time, batch, class)."
        )
    return array.astype(int).reshape(batch_size)


@ops.detected_by(lambda lengths, name, limit: (lengths < 0) | (lengths > limit))
def _check_lengths(lengths: Any, *, name: str, limit: int) -> None:
    outside = lengths[(lengths < 0) | (lengths > limit)]
    if outside.size:
        raise ValueError(f"ctc_loss: {name} must be from 0 to {limit}, but holds {outside[0]}")


def _has_bad_labels(targets: Any, lengths: Any, *, classes: int) -> Any:
    is_outside = (targets < 0) | (targets >= classes)
    if targets.ndim == 2:
        return (is_outside & (jnp.arange(targets.shape[1])[None] < lengths[:, None])).any()
    return is_outside.any() | (lengths.sum() != len(targets))


@ops.detected_by(_has_bad_labels)
def _check_labels(targets: Any, lengths: Any, *, classes: int) -> None:
    labels: Any = np.asarray(targets)
    if labels.ndim == 2:
        labels = labels[np.arange(labels.shape[1]) < lengths[:, None]]
    elif lengths.sum() != len(labels):
        raise ValueError(
            f"ctc_loss: target_lengths add up to {lengths.sum()}, but the concatenated targets "
            f"have {len(labels)} labels"
        )
    ops.check_class_targets("ctc_loss", (len(labels), classes), labels)


def ctc_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> jax.Array:
    """Compute the connectionist temporal classification loss of label sequences.

    The loss of a sequence is minus the logarithm of its probability, summed over all the ways to
    align its labels with the frames (Graves et al., 2006, "Connectionist Temporal Classification").

    Args:
        log_probs: The output of ``log_softmax``, of shape ``(T, N, C)`` or ``(T, C)``, for T
            frames, N sequences and C classes, the blank among them.
        targets: The labels, either padded to ``(N, S)`` or one sequence after another along a
            single axis. Padded ones are faster when the lengths are traced, since S bounds them.
        input_lengths: How many frames of each sequence count, as N integers. Lengths may be traced.
        target_lengths: How many labels each sequence has, as N integers.
        blank: The class that stands for no label.
        reduction: ``"mean"`` divides each loss by its number of labels, and averages the results.
            ``"sum"`` adds the losses up, and ``"none"`` returns one for each sequence.
        zero_infinity: Whether a sequence with too few frames for its labels gets a loss and a
            gradient of zero. Otherwise its loss is infinite.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> halves = jnp.log(jnp.full((2, 1, 2), 0.5))
    >>> round(float(jnp.exp(-F.ctc_loss(halves, jnp.array([[1]]), [2], [1]))), 4)
    0.75
    """
    reduction = resolve_reduction("ctc_loss", reduction)
    log_probs, targets = as_array(log_probs), as_array(targets).astype(int)
    ops.check_floating("ctc_loss", log_probs=log_probs)
    if log_probs.ndim not in (2, 3) or log_probs.size == 0:
        raise ValueError(
            "ctc_loss: expected log_probs of shape (T, N, C) or (T, C), and not empty, "
            f"got {log_probs.shape}"
        )
    batched = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    frames, batch_size, classes = batched.shape
    if targets.ndim == 0 or targets.shape[:-1] not in ((), (batch_size,)):
        raise ValueError(
            f"ctc_loss: targets must have shape ({batch_size}, S), or be concatenated along one "
            f"axis, got {targets.shape}"
        )
    if not 0 <= blank < classes:
        raise ValueError(f"ctc_loss: blank must be a class from 0 to {classes - 1}, got {blank}")

    frame_counts = _as_lengths("input_lengths", input_lengths, batch_size)
    label_counts = _as_lengths("target_lengths", target_lengths, batch_size)
    ops.check_values(_check_lengths, frame_counts, name="input_lengths", limit=frames)
    ops.check_values(_check_lengths, label_counts, name="target_lengths", limit=targets.shape[-1])
    ops.check_values(_check_labels, targets, label_counts, classes=classes)

    # More labels than frames cannot be aligned, whatever they are.
    longest = min(targets.shape[-1], frames)
    if targets.ndim == 1 and isinstance(label_counts, np.ndarray):
        longest = min(longest, int(label_counts.max()))
    loss = _ctc(
        batched,
        targets,
        frame_counts,
        label_counts,
        blank=blank,
        longest=longest,
        zero_infinity=zero_infinity,
        reduction=reduction,
    )
    return loss if log_probs.ndim == 3 else loss.reshape(())
