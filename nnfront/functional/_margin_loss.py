"""Hinge losses, which ask that scores or distances lie a margin apart."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from ._distance import pairwise_distance
from ._loss_support import REDUCTION, at_least, broadcast, check_same_rank, resolve_reduction
from ._widening import widened

Distance = Callable[[jax.Array, jax.Array], ArrayLike]

_COSINE_EPSILON = 1e-12

_TRIPLET = f"""
For a distance ``d``, the loss of each triplet is

    max(0, margin + d(anchor, positive) - d(anchor, negative))

Args:
    anchor: The vectors to compare with, usually of shape ``(N, D)`` or ``(D,)``.
    positive: For each anchor, a vector that should be near it, in the same shape.
    negative: For each anchor, a vector that should be far from it, in the same shape.
    margin: How much farther the negative should be than the positive. It must be above 0.
    swap: Whether to measure the negative's distance from the nearer of anchor and positive.
{REDUCTION}"""


@ops.documented(REDUCTION)
def multi_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    p: int = 1,
    margin: float = 1.0,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the hinge loss of samples that each belong to one of many classes.

    For scores ``x`` and the true class ``y``, the loss of a sample is ``weight[y] / C`` times the
    sum of ``max(0, margin - x[y] + x[i]) ** p`` over all other classes ``i``.

    Args:
        input: Scores of shape ``(N, C)`` or ``(C,)``, for C classes.
        target: The integer class of each sample, of shape ``(N,)`` or ``()``.
        p: The power of each term, which is 1 or 2.
        margin: How far the true class's score should be above each of the others.
        weight: A factor for each class, of shape ``(C,)``.
    """
    reduction = resolve_reduction("multi_margin_loss", reduction, size_average, reduce)
    input, target = as_precise(input), as_array(target)
    if input.shape[:-1] in ((), (1,)) and target.shape in ((), (1,)):
        input = input.reshape(*target.shape, input.size)  # One sample is batched if its target is.
    return ops.multi_margin_loss(
        input, target, as_precise(weight), p=p, margin=margin, reduction=reduction
    )


@ops.documented(REDUCTION)
def multilabel_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the hinge loss of samples that may each belong to several classes.

    For scores ``x``, the loss of a sample is ``1 / C`` times the sum of ``max(0, 1 - x[y] + x[i])``
    over all its labels ``y`` and all other classes ``i``.

    Args:
        input: Scores of shape ``(N, C)`` or ``(C,)``, for C classes.
        target: Integers in the same shape. Each row lists a sample's classes, and ends at its first
            -1.
    """
    reduction = resolve_reduction("multilabel_margin_loss", reduction, size_average, reduce)
    input, target = as_precise(input), as_array(target)
    if input.ndim == 0 or target.ndim == 0:
        input, target = jnp.atleast_1d(input), jnp.atleast_1d(target)
    loss, _ = ops.multilabel_margin_loss(input, target, reduction=reduction)
    return loss


@jax.jit
def _signs(target: jax.Array) -> jax.Array:
    """1 and -1 as they are, and 0 for any other. Integers, so that the inputs set the dtype."""
    wide = target.astype(float)
    return (wide == 1).astype(int) - (wide == -1).astype(int)


@widened()
def _hinge_embedding(
    input: jax.Array, target: jax.Array, *, margin: float, reduction: str
) -> jax.Array:
    input, target = broadcast("hinge_embedding_loss", input=input, target=target)
    apart = jnp.where(target != 1, at_least(margin - input, 0), 0)
    return ops.reduce_loss(apart + jnp.where(target != -1, input, 0), reduction)


@ops.documented(REDUCTION)
def hinge_embedding_loss(
    input: ArrayLike,
    target: ArrayLike,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute a loss that shrinks the distances of like pairs, and grows those of unlike pairs.

    The loss of each element is ``input`` where the target is 1, and ``max(0, margin - input)``
    where it is -1.

    Args:
        input: Distances, in any shape.
        target: 1 for a like pair and -1 for an unlike one, in a shape that broadcasts with
            ``input``.
        margin: The distance from which an unlike pair has no loss.
    """
    reduction = resolve_reduction("hinge_embedding_loss", reduction, size_average, reduce)
    return _hinge_embedding(input, _signs(as_array(target)), margin=margin, reduction=reduction)


@widened()
def _margin_ranking(
    input1: jax.Array, input2: jax.Array, target: jax.Array, *, margin: float, reduction: str
) -> jax.Array:
    named = {"input1": input1, "input2": input2, "target": target}
    check_same_rank("margin_ranking_loss", **named)
    input1, input2, target = broadcast("margin_ranking_loss", **named)
    return ops.reduce_loss(at_least(margin - target * (input1 - input2), 0), reduction)


@ops.documented(REDUCTION)
def margin_ranking_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute a loss that asks one score of each pair to be above the other.

    The loss of each pair is ``max(0, margin - target * (input1 - input2))``.

    Args:
        input1, input2: The scores, usually of shape ``(N,)``.
        target: 1 where ``input1`` should be the higher, and -1 where ``input2`` should. All three
            arrays must have the same number of axes, and broadcast together.
        margin: How far apart the two scores should be.
    """
    reduction = resolve_reduction("margin_ranking_loss", reduction, size_average, reduce)
    return _margin_ranking(input1, input2, target, margin=margin, reduction=reduction)


@widened()
def _cosine_embedding(
    input1: jax.Array, input2: jax.Array, target: jax.Array, *, margin: float, reduction: str
) -> jax.Array:
    where = "cosine_embedding_loss"
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise ValueError(
            f"{where}: expected inputs of shape (N, D) with a target (N,), or (D,) with (), "
            f"got {input1.shape} and {input2.shape} with {target.shape}"
        )
    products = jnp.multiply(*broadcast(where, input1=input1, input2=input2)).sum(-1)
    squares1, squares2 = (jnp.square(x).sum(-1) + _COSINE_EPSILON for x in (input1, input2))
    cosines = products / (jnp.sqrt(squares1) * jnp.sqrt(squares2))
    cosines, target = broadcast(where, batch=cosines, target=target)
    unlike = jnp.where(target == -1, at_least(cosines - margin, 0), 0)
    return ops.reduce_loss(jnp.where(target == 1, 1 - cosines, unlike), reduction)


@ops.documented(REDUCTION)
def cosine_embedding_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute a loss that aligns like pairs of vectors, and turns unlike pairs apart.

    With ``cos`` the cosine of the angle between two vectors, their loss is ``1 - cos`` where the
    target is 1, and ``max(0, cos - margin)`` where it is -1.

    Args:
        input1, input2: The vectors, of shape ``(N, D)`` or ``(D,)``.
        target: 1 for a like pair and -1 for an unlike one, of shape ``(N,)`` or ``()``.
        margin: The cosine below which an unlike pair has no loss.
    """
    reduction = resolve_reduction("cosine_embedding_loss", reduction, size_average, reduce)
    return _cosine_embedding(
        input1, input2, _signs(as_array(target)), margin=margin, reduction=reduction
    )


def check_triplet_margin(where: str, margin: float) -> None:
    if not margin > 0:
        raise ValueError(f"{where}: margin must be positive, got {margin}")


@widened()
def _triplet_hinge(
    near: jax.Array, far: jax.Array, other_far: jax.Array | None, *, margin: float, reduction: str
) -> jax.Array:
    if other_far is not None:
        far = jnp.minimum(far, other_far)
    return ops.reduce_loss(at_least(margin + near - far, 0), reduction)


def _triplet_loss(
    where: str,
    triplet: tuple[ArrayLike, ...],
    distance: Distance,
    margin: float,
    swap: bool,
    reduction: str,
) -> jax.Array:
    anchor, positive, negative = map(as_array, triplet)
    check_triplet_margin(where, margin)
    check_same_rank(where, anchor=anchor, positive=positive, negative=negative)
    near, far = distance(anchor, positive), distance(anchor, negative)
    other_far = distance(positive, negative) if swap else None
    return _triplet_hinge(near, far, other_far, margin=margin, reduction=reduction)


@widened()
def _triplet_with_norm(
    *triplet: jax.Array, margin: float, p: float, eps: float, swap: bool, reduction: str
) -> jax.Array:
    def distance(x1: jax.Array, x2: jax.Array) -> jax.Array:
        return pairwise_distance(x1, x2, p, eps)

    return _triplet_loss("triplet_margin_loss", triplet, distance, margin, swap, reduction)


@ops.documented(_TRIPLET)
def triplet_margin_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Compute a loss that puts each anchor nearer to its positive than to its negative.

    Args:
        p: The order of the norm that ``pairwise_distance`` takes as the distance.
        eps: A small number that it adds to each difference.
    """
    reduction = resolve_reduction("triplet_margin_loss", reduction, size_average, reduce)
    return _triplet_with_norm(
        anchor, positive, negative, margin=margin, p=p, eps=eps, swap=swap, reduction=reduction
    )


@ops.documented(_TRIPLET)
def triplet_margin_with_distance_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> jax.Array:
    """Compute the ``triplet_margin_loss`` with a distance of your own.

    Args:
        distance_function: A function or module that takes two batches, and returns the distance of
            each pair. By default it is the Euclidean ``pairwise_distance``.
    """
    where = "triplet_margin_with_distance_loss"
    reduction = resolve_reduction(where, reduction)
    triplet = (anchor, positive, negative)
    if distance_function is None:
        return triplet_margin_loss(*triplet, margin=margin, swap=swap, reduction=reduction)
    return _triplet_loss(where, triplet, distance_function, margin, swap, reduction)
