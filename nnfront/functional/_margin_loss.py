"""Hinge losses, which ask that scores or distances lie a margin apart."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_precise
from ._distance import pairwise_distance
from ._loss_support import at_least, broadcast, check_same_rank, resolve_reduction
from ._widening import widened

Distance = Callable[[jax.Array, jax.Array], ArrayLike]

_COSINE_EPSILON = 1e-12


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
    """``weight[y] / C`` times the sum over ``i != y`` of ``max(0, margin - x[y] + x[i]) ** p``.

    The scores x are ``(N, C)`` or ``(C,)``, the target holds the classes y, and ``p`` is 1 or 2.
    """
    reduction = resolve_reduction("multi_margin_loss", reduction, size_average, reduce)
    input, target = as_precise(input), as_array(target)
    if input.shape[:-1] in ((), (1,)) and target.shape in ((), (1,)):
        input = input.reshape(*target.shape, input.size)  # One sample is batched if its target is.
    return ops.multi_margin_loss(
        input, target, as_precise(weight), p=p, margin=margin, reduction=reduction
    )


def multilabel_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """``1 / C`` times the sum of ``max(0, 1 - x[y] + x[i])`` over labels y and other classes i.

    Input and target are both ``(N, C)`` or ``(C,)``. A row's labels end at its first -1.
    """
    reduction = resolve_reduction("multilabel_margin_loss", reduction, size_average, reduce)
    input, target = as_precise(input), as_array(target)
    if input.ndim == 0 or target.ndim == 0:
        input, target = jnp.atleast_1d(input), jnp.atleast_1d(target)
    loss, _ = ops.multilabel_margin_loss(input, target, reduction=reduction)
    return loss


@jax.jit
def _signs(target: jax.Array) -> jax.Array:
    """A target of 1 or -1 as that integer and any other as 0, so that it sets no result's dtype."""
    wide = target.astype(float)
    return (wide == 1).astype(int) - (wide == -1)


@widened()
def _hinge_embedding(
    input: jax.Array, target: jax.Array, *, margin: float, reduction: str
) -> jax.Array:
    input, target = broadcast("hinge_embedding_loss", input=input, target=target)
    apart = jnp.where(target != 1, at_least(margin - input, 0), 0)
    return ops.reduce_loss(apart + jnp.where(target != -1, input, 0), reduction)


def hinge_embedding_loss(
    input: ArrayLike,
    target: ArrayLike,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """``input`` where the target is 1, and ``max(0, margin - input)`` where it is -1."""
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


def margin_ranking_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """``max(0, margin - target * (input1 - input2))``, for targets of 1 and -1."""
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


def cosine_embedding_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> jax.Array:
    """Of two rows' cosine: ``1 - cos`` for a target of 1, and ``max(0, cos - margin)`` for -1."""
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
    """``max(0, margin + d(anchor, positive) - d(anchor, negative))``, with ``pairwise_distance``.

    With ``swap``, the negative's distance is that from the nearer of anchor and positive.
    """
    reduction = resolve_reduction("triplet_margin_loss", reduction, size_average, reduce)
    return _triplet_with_norm(
        anchor, positive, negative, margin=margin, p=p, eps=eps, swap=swap, reduction=reduction
    )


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
    """``triplet_margin_loss`` with any function or module as the distance."""
    where = "triplet_margin_with_distance_loss"
    reduction = resolve_reduction(where, reduction)
    triplet = (anchor, positive, negative)
    if distance_function is None:
        return triplet_margin_loss(*triplet, margin=margin, swap=swap, reduction=reduction)
    return _triplet_loss(where, triplet, distance_function, margin, swap, reduction)
