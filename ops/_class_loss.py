"""Losses whose targets are class indices. Each takes a ``reduction``: "none", "mean" or "sum"."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import check_floating, check_same_dtype, nan_where
from ._docstrings import documented
from ._reduction import check_reduction, reduce_loss, spread_gradient
from ._registry import define, register
from ._texts import REDUCTION
from ._values import check_values, detected_by

Shape = tuple[int, ...]


def _is_no_class(target: jax.Array, *, classes: int, allowed: int | None, where: str = "") -> Any:
    target = _signed(target)
    is_outside = (target < 0) | (target >= classes)
    return is_outside if allowed is None else is_outside & (target != allowed)


@detected_by(_is_no_class)
def _check_range(target: jax.Array, *, where: str, classes: int, allowed: int | None) -> None:
    values = np.asarray(target)
    outside = values[((values < 0) | (values >= classes)) & (values != allowed)]
    if outside.size:
        also = "" if allowed is None else f" (or {allowed})"
        raise IndexError(
            f"{where}: target holds {outside[0]}, but there are {classes} classes, numbered 0 to "
            f"{classes - 1}{also}. Check the labels, and the size of the last layer."
        )


def _check_integer(where: str, target: jax.Array) -> None:
    if not jnp.issubdtype(target.dtype, jnp.integer):
        raise TypeError(
            f"{where}: target must hold class indices of an integer dtype, got {target.dtype}. "
            "Convert it with target.astype('int32')."
        )


def _class_axis(shape: Shape) -> int:
    return 1 if len(shape) > 1 else 0


def check_class_targets(
    where: str, shape: Shape, target: jax.Array, ignore_index: int | None = None
) -> None:
    """Check the class indices for scores of ``shape``: ``(C,)``, ``(N, C)`` or ``(N, C, ...)``."""
    _check_target_type(where, shape, target)
    classes = shape[_class_axis(shape)]
    check_values(_check_range, target, where=where, classes=classes, allowed=ignore_index)


def _check_target_type(where: str, shape: Shape, target: jax.Array) -> None:
    axis = _class_axis(shape)
    if not shape or shape[axis] == 0:
        raise ValueError(
            f"{where}: expected scores of shape (C,) or (N, C, ...) with C at least 1, got {shape}"
        )
    expected = shape[:axis] + shape[axis + 1 :]
    if target.shape != expected:
        raise ValueError(
            f"{where}: scores of shape {shape}, with the classes in axis {axis}, need class "
            f"indices of shape {expected}, got target of shape {target.shape}"
        )
    _check_integer(where, target)


def _check_scores(
    where: str, input: jax.Array, target: jax.Array, weight: jax.Array | None, reduction: str
) -> None:
    check_reduction(where, reduction)
    check_floating(where, input=input)
    check_same_dtype(where, input=input, weight=weight)
    _check_target_type(where, input.shape, target)
    classes = input.shape[_class_axis(input.shape)]
    if weight is not None and weight.shape != (classes,):
        raise ValueError(
            f"{where}: weight must have shape ({classes},), one for each class, got {weight.shape}"
        )


def _check_rows(where: str, input: jax.Array) -> None:
    if input.ndim not in (1, 2) or input.shape[-1] == 0:
        raise ValueError(
            f"{where}: expected input of shape (C,) or (N, C) with C at least 1, got {input.shape}"
        )


def _signed(target: jax.Array) -> jax.Array:
    """Indices in JAX's widest integer, such that none wraps around to a negative marker."""
    wide = target.astype(int)
    if jnp.issubdtype(target.dtype, jnp.unsignedinteger):
        return jnp.where(wide < 0, np.iinfo(wide.dtype).max, wide)
    return wide


def _sample_weights(input: jax.Array, target: jax.Array, weight: jax.Array | None) -> jax.Array:
    """The weight of each target's class, and NaN for a target that is no class."""
    classes = input.shape[_class_axis(input.shape)]
    if weight is None:
        weights = jnp.ones_like(target, input.dtype)
    else:
        weights = jnp.take(weight, target, mode="clip")
    return nan_where((target < 0) | (target >= classes), weights)


def _target_scores(input: jax.Array, target: jax.Array) -> jax.Array:
    axis = _class_axis(input.shape)
    picked = jnp.take_along_axis(input, jnp.expand_dims(target, axis), axis, mode="clip")
    return picked.squeeze(axis)


def _target_mask(shape: Shape, target: jax.Array) -> jax.Array:
    """True at each target's class. A bad target gets the nearest class, to carry its NaN."""
    axis = _class_axis(shape)
    nearest = jnp.expand_dims(jnp.clip(target, 0, shape[axis] - 1), axis)
    return jax.lax.broadcasted_iota(target.dtype, shape, axis) == nearest


def _has_no_score(input: jax.Array, target: jax.Array, *, ignore_index: int | None = None) -> Any:
    return _is_no_class(target, classes=input.shape[_class_axis(input.shape)], allowed=ignore_index)


@detected_by(_has_no_score)
def _check_nll_values(input: jax.Array, target: jax.Array, *, ignore_index: int) -> None:
    check_class_targets("nll_loss", input.shape, target, ignore_index)


@define(
    "nll_loss",
    byproducts=("total_weight",),
    needs=("input", "target", "weight", "total_weight"),
    check_values=_check_nll_values,
)
@documented(REDUCTION)
def nll_loss(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    thnn: bool = False,
) -> None:
    """The negative log likelihood ``-weight[target] * input[n, target, ...]`` of each target.

    It returns the loss and ``total_weight``, the summed weight of the targets that are not ignored,
    by which the mean divides. The backward needs ``input``, ``target``, ``weight`` and
    ``total_weight``.

    Args:
        input: Log probabilities of ``C`` classes, of shape ``(C,)`` or ``(N, C, ...)``.
        target: Class indices, in the shape of ``input`` without its class axis.
        weight: ``(C,)``, a weight for each class. By default all are 1.
        ignore_index: A target with this value adds nothing to the loss or the gradient.
        thnn: Whether the mean for a total weight of 0 is 0, as in THNN. Otherwise it is NaN.
    """
    _check_scores("nll_loss", input, target, weight, reduction)


def _per_total_weight(value: jax.Array, total_weight: jax.Array, thnn: bool) -> jax.Array:
    if not thnn:
        return value / total_weight
    is_empty = total_weight == 0
    return jnp.where(is_empty, 0, value / jnp.where(is_empty, 1, total_weight))


@register(nll_loss, upcast=True)
def _nll_forward(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    reduction: str,
    ignore_index: int,
    thnn: bool,
) -> tuple[jax.Array, jax.Array]:
    target = _signed(target)
    kept = target != ignore_index
    weights = _sample_weights(input, jnp.where(kept, target, 0), weight)
    weights = jnp.where(kept, weights, 0)
    losses = weights * jnp.where(kept, -_target_scores(input, target), 0)
    total_weight = weights.sum()
    if reduction == "mean":
        return _per_total_weight(losses.sum(), total_weight, thnn), total_weight
    return reduce_loss(losses, reduction), total_weight


@register(nll_loss, backward=True, upcast=True)
def _nll_backward(
    grad: jax.Array,
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    total_weight: jax.Array,
    *,
    reduction: str,
    ignore_index: int,
    thnn: bool,
) -> jax.Array:
    target = _signed(target)
    kept = target != ignore_index
    if reduction == "mean":
        grad = _per_total_weight(grad, total_weight, thnn)
    weights = _sample_weights(input, jnp.where(kept, target, 0), weight)
    slopes = jnp.expand_dims(jnp.where(kept, -grad * weights, 0), _class_axis(input.shape))
    # A comparison fuses with the backward of log_softmax, which a scatter would not.
    return jnp.where(_target_mask(input.shape, target), slopes, 0)


@detected_by(_has_no_score)
def _check_multi_margin_values(input: jax.Array, target: jax.Array) -> None:
    check_class_targets("multi_margin_loss", input.shape, target)


@define("multi_margin_loss", check_values=_check_multi_margin_values)
@documented(REDUCTION)
def multi_margin_loss(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None = None,
    *,
    p: int = 1,
    margin: float = 1.0,
    reduction: str = "mean",
) -> None:
    """A hinge loss that asks the right class to score higher than each of the others.

    For the scores ``x`` and the target ``y``, it is ``weight[y] / C`` times the sum over ``i != y``
    of ``max(0, margin - x[y] + x[i]) ** p``. The backward needs all the inputs.

    Args:
        input: The scores of ``C`` classes, of shape ``(N, C)`` or ``(C,)``.
        target: Class indices, of shape ``(N,)`` or ``()``.
        weight: ``(C,)``, a weight for each class. By default all are 1.
        p: The power, 1 or 2.
        margin: The lead at which another class stops adding to the loss.
    """
    _check_rows("multi_margin_loss", input)
    _check_scores("multi_margin_loss", input, target, weight, reduction)
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p must be 1 or 2, got {p}")


def _shortfalls(input: jax.Array, target: jax.Array, margin: float) -> jax.Array:
    """How far each other class is from lying ``margin`` below the target."""
    gaps = margin + (input - _target_scores(input, target)[..., None])
    return jnp.where((gaps > 0) & ~_target_mask(input.shape, target), gaps, 0)


@register(multi_margin_loss, upcast=True)
def _multi_margin_forward(
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    p: int,
    margin: float,
    reduction: str,
) -> jax.Array:
    target = _signed(target)
    losses = (_shortfalls(input, target, margin) ** int(p)).mean(-1)
    return reduce_loss(losses * _sample_weights(input, target, weight), reduction)


@register(multi_margin_loss, backward=True, upcast=True)
def _multi_margin_backward(
    grad: jax.Array,
    input: jax.Array,
    target: jax.Array,
    weight: jax.Array | None,
    *,
    p: int,
    margin: float,
    reduction: str,
) -> jax.Array:
    target = _signed(target)
    shortfalls = _shortfalls(input, target, margin)
    slopes = jnp.sign(shortfalls) if p == 1 else 2 * shortfalls
    slopes = jnp.where(_target_mask(input.shape, target), -slopes.sum(-1, keepdims=True), slopes)
    grad = spread_gradient(grad, target.shape, reduction) * _sample_weights(input, target, weight)
    return slopes * grad[..., None] / input.shape[-1]


@detected_by(lambda target: _is_no_class(target, classes=target.shape[-1], allowed=-1))
def _check_multilabel_values(target: jax.Array) -> None:
    _check_range(target, where="multilabel_margin_loss", classes=target.shape[-1], allowed=-1)


@define(
    "multilabel_margin_loss",
    byproducts=("is_target",),
    needs=("input", "target", "is_target"),
    check_values=_check_multilabel_values,
)
@documented(REDUCTION)
def multilabel_margin_loss(input: jax.Array, target: jax.Array, *, reduction: str = "mean") -> None:
    """A hinge loss for samples that each belong to several classes.

    For the scores ``x``, it is ``1 / C`` times the sum of ``max(0, 1 - x[y] + x[i])`` over the
    labels ``y`` and the other classes ``i``. It returns the loss and ``is_target``, which is true
    at the labels' classes. The backward needs ``input``, ``target`` and ``is_target``, which it
    takes in any dtype.

    Args:
        input: The scores of ``C`` classes, of shape ``(N, C)`` or ``(C,)``.
        target: Class indices in the same shape. A row's labels end at its first -1.
    """
    where = "multilabel_margin_loss"
    check_reduction(where, reduction)
    check_floating(where, input=input)
    _check_rows(where, input)
    _check_integer(where, target)
    if target.shape != input.shape:
        raise ValueError(
            f"{where}: target must have the input's shape {input.shape}, got {target.shape}. "
            "Fill each row up with -1 after its labels."
        )


def _is_label(target: jax.Array) -> jax.Array:
    """True for the places before a row's first -1."""
    return jnp.cumsum(target < 0, axis=-1) == 0


def _has_bad_label(target: jax.Array) -> jax.Array:
    return ((target < -1) | (target >= target.shape[-1])).any(-1)


def _hinges_and_slopes(
    input: jax.Array, target: jax.Array, is_target: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each row's summed hinges, and the gradient of that sum.

    The loop runs only as far as the longest list of labels: all pairs of classes would cost C**2.
    """
    input = jax.lax.stop_gradient(input)
    is_label = _is_label(target)

    def add_label(place: jax.Array, carry: tuple[jax.Array, jax.Array]) -> Any:
        hinges, slopes = carry
        label = target[..., place]
        gaps = 1 + (input - _target_scores(input, label)[..., None])
        active = (gaps > 0) & ~is_target & is_label[..., place, None]
        own = jnp.where(_target_mask(input.shape, label), active.sum(-1, keepdims=True), 0)
        return hinges + jnp.where(active, gaps, 0), slopes + active - own

    zeros = jnp.zeros_like(input)
    longest = is_label.sum(-1).max(initial=0)
    hinges, slopes = jax.lax.fori_loop(0, longest, add_label, (zeros, zeros))
    return hinges.sum(-1), slopes


@jax.custom_jvp
def _hinges(input: jax.Array, target: jax.Array, is_target: jax.Array) -> jax.Array:
    return _hinges_and_slopes(input, target, is_target)[0]


@_hinges.defjvp
def _hinges_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # JAX cannot run a loop of traced length in reverse, so the loop itself finds the slopes.
    _, slopes = _hinges_and_slopes(*primals)
    return _hinges(*primals), (slopes * tangents[0]).sum(-1)


@register(multilabel_margin_loss, upcast=True)
def _multilabel_margin_forward(
    input: jax.Array, target: jax.Array, *, reduction: str
) -> tuple[jax.Array, jax.Array]:
    target = _signed(target)
    classes = input.shape[-1]
    places = jnp.where(_is_label(target), target, classes)
    is_target = jnp.put_along_axis(
        jnp.zeros_like(target, bool), places, True, -1, inplace=False, mode="drop"
    )
    losses = nan_where(_has_bad_label(target), _hinges(input, target, is_target) / classes)
    return reduce_loss(losses, reduction), is_target


@register(multilabel_margin_loss, backward=True, upcast=True)
def _multilabel_margin_backward(
    grad: jax.Array, input: jax.Array, target: jax.Array, is_target: jax.Array, *, reduction: str
) -> jax.Array:
    target = _signed(target)
    _, slopes = _hinges_and_slopes(input, target, is_target != 0)
    grad = nan_where(_has_bad_label(target), spread_gradient(grad, input.shape[:-1], reduction))
    return slopes * grad[..., None] / input.shape[-1]
