"""Norms, distances and similarities of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from .._cells.base import CellBase
from ._loss_support import at_least, at_least_unseen, broadcast, gradient_only
from ._widening import widened

# pdist works through the rows in blocks whose differences have about this many elements.
_BLOCK_SIZE = 2**22


def _magnitudes(values: jax.Array) -> jax.Array:
    """Absolute values with a slope of 0 at zero, where that of ``jnp.abs`` is 1."""
    return jnp.where(values == 0, 0, jnp.abs(values))


def _power(values: jax.Array, exponent: float) -> jax.Array:
    """``values ** exponent`` with a slope of 0 at zero, where the true one may be infinite."""
    is_zero = values == 0
    powers = jnp.where(is_zero, 1, values) ** exponent
    return jnp.where(is_zero, 0 if exponent > 0 else math.inf, powers)


def _norm(values: jax.Array, p: float, axes: tuple[int, ...]) -> jax.Array:
    """The p-norm over ``axes``, which are kept. Its gradient at zero is zero."""
    if p == 0:  # The product gives a gradient of zeros, where a constant would give none at all.
        return jnp.where(values == 0, 0 * values, 1).sum(axes, keepdims=True)
    if p == 2:
        squares = jnp.square(values).sum(axes, keepdims=True)
        return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
    magnitudes = _magnitudes(values)
    if p == 1:
        return magnitudes.sum(axes, keepdims=True)
    if p == math.inf:
        return ops.largest(magnitudes, axes, keepdims=True, initial=0)
    if p == -math.inf:
        return ops.smallest(magnitudes, axes, keepdims=True)
    return _power(_power(magnitudes, p).sum(axes, keepdims=True), 1 / p)


def _axes(where: str, dim: int | Sequence[int] | None, array: jax.Array) -> tuple[int, ...]:
    """The axes that ``dim`` names. None or () is all, and a scalar counts as having one."""
    if dim is None or dim == ():
        return tuple(range(array.ndim))
    dims = tuple(dim) if isinstance(dim, Sequence) else (dim,)
    rank = max(array.ndim, 1)
    if not all(-rank <= axis < rank for axis in dims):
        raise IndexError(
            f"{where}: dim={dim} is out of range for shape {array.shape}. "
            "Use dim=-1 for the last axis."
        )
    return dims if array.ndim else ()


@widened()
def _normalize(input: jax.Array, *, p: float, dim: int | Sequence[int], eps: float) -> jax.Array:
    ops.check_floating("normalize", input=input)
    return input / at_least(_norm(input, p, _axes("normalize", dim, input)), eps)


def normalize(
    input: ArrayLike,
    p: float | Literal["fro"] | None = 2.0,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    out: CellBase | None = None,
) -> jax.Array:
    """Scale vectors to a norm of 1.

    The result is ``input / max(norm, eps)``, with the p-norm taken over ``dim``.

    Args:
        input: A floating-point array of any shape. The result has the same shape.
        p: The order of the norm. ``"fro"`` and ``None`` mean 2.
        dim: The axis, or the axes, along which each vector lies.
        eps: The smallest number to divide by, so that a vector of zeros stays zero.
        out: A ``Buffer``, a ``Parameter`` or their ``.data``, of the input's shape, to which the
            result is also written.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.normalize(jnp.array([[1.0, 3.0]]), p=1)
    Array([[0.25, 0.75]], dtype=float32)
    """
    if out is not None and not isinstance(out, CellBase):
        raise TypeError(
            f"normalize: out must be an nn.Buffer or nn.Parameter, got {type(out).__name__}. "
            "Leave it out, and use the result."
        )
    result = _normalize(input, p=2 if p in ("fro", None) else p, dim=dim, eps=eps)
    if out is not None:
        if out.shape != result.shape:
            raise ValueError(f"normalize: out must have shape {result.shape}, got {out.shape}")
        out.copy_(result)
    return result


@widened()
def _cosine_similarity(x1: jax.Array, x2: jax.Array, *, dim: int, eps: float) -> jax.Array:
    where = "cosine_similarity"
    if eps < 0:
        raise ValueError(f"{where}: eps cannot be negative, got {eps}")
    x1, x2 = broadcast(where, x1=x1, x2=x2)
    ops.check_floating(where, x1=x1)
    axes = _axes(where, dim, x1)
    unit1, unit2 = (x / at_least_unseen(_norm(x, 2, axes), eps) for x in (x1, x2))
    return (unit1 * unit2).sum(axes)


def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> jax.Array:
    """Compute the cosine of the angle between pairs of vectors.

    The result is ``sum(x1 * x2) / (max(norm(x1), eps) * max(norm(x2), eps))`` along ``dim``. It has
    the shape of the inputs without that axis.

    Args:
        x1, x2: Arrays whose shapes broadcast together.
        dim: The axis along which each vector lies.
        eps: The least that a norm counts as, which avoids a division by zero.
    """
    return _cosine_similarity(x1, x2, dim=dim, eps=eps)


@widened()
def _pairwise_distance(
    x1: jax.Array, x2: jax.Array, *, p: float, eps: float, keepdim: bool
) -> jax.Array:
    x1, x2 = broadcast("pairwise_distance", x1=x1, x2=x2)
    axes = _axes("pairwise_distance", -1, x1)
    distances = _norm(x1 - x2 + eps, p, axes)
    return distances if keepdim else distances.squeeze(axes)


def pairwise_distance(
    x1: ArrayLike, x2: ArrayLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> jax.Array:
    """Compute the distance between each vector and its partner in another array.

    The result is the p-norm of ``x1 - x2 + eps`` over the last axis.

    Args:
        x1, x2: Arrays of shape ``(..., D)`` that broadcast together. The result has shape
            ``(...)``.
        p: The order of the norm. 2 gives the Euclidean distance.
        eps: A small number that is added to each difference.
        keepdim: Whether the result keeps the last axis, with a size of 1.
    """
    return _pairwise_distance(x1, x2, p=p, eps=eps, keepdim=keepdim)


@widened()
def _pdist(input: jax.Array, *, p: float) -> jax.Array:
    ops.check_floating("pdist", input=input)
    if input.ndim != 2:
        raise ValueError(f"pdist: expected input of shape (N, D), got {input.shape}")
    if not p >= 0:
        raise ValueError(f"pdist: p cannot be negative, got {p}")
    count = len(input)
    if count == 1 or input.size == 0:  # Still a function of the input, so that a backward runs.
        return jnp.full(math.comb(count, 2), input.sum())

    @jax.checkpoint
    def distances_from(row: jax.Array) -> jax.Array:
        differences = input - row[None]
        distances = _norm(differences, p, (1,))
        if p != math.inf:
            return distances[:, 0]
        # Here torch gives the whole gradient to each of several largest differences.
        magnitudes = _magnitudes(differences)
        ties = jnp.where(magnitudes == distances, gradient_only(magnitudes), 0)
        return jax.lax.stop_gradient(distances[:, 0]) + ties.sum(1)

    rows_per_block = min(count, max(1, _BLOCK_SIZE // input.size))
    table: jax.Array = jax.lax.map(distances_from, input, batch_size=rows_per_block)
    return table[jnp.triu_indices(count, 1)]


def pdist(input: ArrayLike, p: float = 2) -> jax.Array:
    """Compute the distance between every two rows of a matrix.

    Args:
        input: A floating-point array of shape ``(N, D)``.
        p: The order of the norm, from 0 to infinity. 2 gives the Euclidean distance.

    Returns:
        The ``N * (N - 1) / 2`` distances along one axis: first from row 0 to each later row, then
        from row 1 to each later row, and so on.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.pdist(jnp.array([[0.0], [1.0], [3.0]]))
    Array([1., 3., 2.], dtype=float32)
    """
    return _pdist(input, p=p)
