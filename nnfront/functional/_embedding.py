"""Turning indices into vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.autocast import as_alike
from .._arrays.convert import ArrayLike, as_array, is_inexact
from .._arrays.find_ops import ops
from .._cells.base import CellBase
from ._widening import widen

_TABLE = """
Args:
    weight: The table, of shape ``(num_embeddings, embedding_dim)``.
    max_norm: If given, each row that is read is first shrunk to at most this norm. That changes
        ``weight`` itself, which must then be a ``Parameter`` or a ``Buffer``.
    norm_type: The order of the norm that ``max_norm`` limits.
    scale_grad_by_freq: Whether to divide each row's gradient by the number of times it is read.
    sparse: Must be false, as JAX has no sparse gradients. The dense one has the same values.
"""


def refuse_sparse(where: str, sparse: bool) -> None:
    if sparse:
        raise NotImplementedError(
            f"{where}: JAX has no sparse gradients. Leave sparse=False: the gradient has the same "
            "values, in a dense array."
        )


@functools.partial(jax.jit, static_argnames="norm_type")
def _renormed(weight: jax.Array, input: jax.Array, max_norm: float, norm_type: float) -> jax.Array:
    # The backward counts how often each row is read, and unlike a scatter works on any mesh.
    ones = jnp.ones_like(input, jnp.float32)[..., None]
    _, reads = ops.embedding.backward(ones, input, weight_shape=(len(weight), 1))
    wide = widen(weight)
    norms = jnp.linalg.norm(wide, norm_type, axis=1, keepdims=True)
    shrunk = (wide * (max_norm / (norms + 1e-7))).astype(weight.dtype)
    return jnp.where((reads > 0) & (norms > max_norm), shrunk, weight)


def _look_up(
    lookup: Callable[[jax.Array, jax.Array], jax.Array],
    input: jax.Array,
    weight: ArrayLike,
    max_norm: float | None,
    norm_type: float,
) -> jax.Array:
    """Call ``lookup(input, weight)``, once the rows that it reads are within ``max_norm``."""
    if max_norm is not None:
        if not isinstance(weight, CellBase):
            raise TypeError(
                "max_norm rescales rows of weight in place, and an array cannot be written to. "
                "Pass the Parameter itself, or wrap the array in nn.Buffer."
            )
        table = weight.detach()
        ops.check_floating("max_norm", weight=table)
        lookup(input, table)  # Bad arguments raise here, before the table changes.
        weight.copy_(_renormed(table, input, max_norm, norm_type))
    return lookup(input, as_array(weight))


@ops.documented(_TABLE)
def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> jax.Array:
    """Look up a row of a table for each index.

    The result is ``weight[input]``. An index out of range raises an error, and so does a negative
    one. Under plain ``jax.jit`` it gives NaN.

    Args:
        input: Integer indices, in any shape.
        padding_idx: The index of a row that gets no gradient.

    Returns:
        An array of shape ``(*input.shape, embedding_dim)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.embedding(jnp.array([2, 0]), jnp.eye(3)).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    refuse_sparse("embedding", sparse)
    lookup = functools.partial(
        ops.embedding, padding_idx=padding_idx, scale_grad_by_freq=scale_grad_by_freq
    )
    return _look_up(lookup, as_array(input), weight, max_norm, norm_type)


def _as_indices(array: jax.Array) -> jax.Array:
    is_narrow = jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize < 4
    return array.astype(jnp.int32) if is_narrow else array


@ops.documented(_TABLE)
def embedding_bag(
    input: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> jax.Array:
    """Look up rows of a table, and reduce each bag of them to one row.

    A bag is a list of indices, such as the words of a sentence. An empty bag gives zeros. An index
    out of range raises an error, or gives NaN under plain ``jax.jit``.

    Args:
        input: Integer indices: either ``(bags, length)`` for bags of one length, or all the bags
            one after another along a single axis.
        offsets: Where each bag starts in an ``input`` with a single axis, beginning with 0. Leave
            it out for an ``input`` with two axes.
        scale_grad_by_freq: Whether to divide each row's gradient by the number of times it is read.
            It cannot be used with ``mode="max"``.
        mode: How to reduce a bag: ``"sum"``, ``"mean"`` or ``"max"``.
        per_sample_weights: A factor for each index, in the shape of ``input``. It needs
            ``mode="sum"``.
        include_last_offset: Whether ``offsets`` has one more item, which is where the last bag
            ends.
        padding_idx: An index that is left out of every bag, and whose row gets no gradient.

    Returns:
        An array of shape ``(bags, embedding_dim)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.embedding_bag(jnp.array([0, 1, 1]), jnp.eye(2), offsets=jnp.array([0, 2])).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    refuse_sparse("embedding_bag", sparse)
    indices = as_array(input)
    if is_inexact(indices) and not is_inexact(as_array(weight)):
        # Old code passes the table first, which torch still takes.
        indices, weight = as_array(weight), input
    starts = None if offsets is None else _as_indices(as_array(offsets))

    def lookup(input: jax.Array, weight: jax.Array) -> jax.Array:
        weight, factors = as_alike(weight, per_sample_weights)
        return ops.embedding_bag(
            input,
            weight,
            starts,
            factors,
            mode=mode,
            include_last_offset=bool(include_last_offset),
            padding_idx=padding_idx,
            scale_grad_by_freq=scale_grad_by_freq,
        )

    return _look_up(lookup, _as_indices(indices), weight, max_norm, norm_type)


def one_hot(tensor: ArrayLike, num_classes: int = -1) -> jax.Array:
    """Turn each class index into a row with a 1 at that index, and 0 elsewhere.

    Args:
        tensor: Integer classes, in any shape. A class out of range raises an error. Under plain
            ``jax.jit`` its row is filled with the lowest integer, since integers have no NaN.
        num_classes: The length of a row. By default it is the largest class plus 1. That cannot be
            known under ``jit`` or ``vmap``, so pass it there.

    Returns:
        Integers of shape ``(*tensor.shape, num_classes)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.one_hot(jnp.array([2, 0])).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    classes = as_array(tensor)
    if not jnp.issubdtype(classes.dtype, jnp.integer):
        raise TypeError(
            f"one_hot: classes must be integers, got {classes.dtype}. Use .astype('int32')."
        )
    if num_classes == -1:
        if isinstance(classes, jax.core.Tracer) or not classes.size:
            raise ValueError(
                "one_hot: pass num_classes. It cannot be read off an empty array, nor off a "
                "traced one under jit or vmap."
            )
        num_classes = max(int(np.asarray(classes).max()), 0) + 1
    (count,) = ops.as_sizes("one_hot", "num_classes", num_classes, 1, minimum=1)
    ops.check_values(_check_classes, classes, count=count)
    rows: jax.Array = _one_hot(classes, count)
    return rows


def _is_no_class(classes: jax.Array, *, count: int) -> jax.Array:
    wide = classes.astype(int)
    return (wide < 0) | (wide >= count)


@ops.detected_by(_is_no_class)
def _check_classes(classes: Any, *, count: int) -> None:
    classes = np.asarray(classes)
    outside = classes[(classes < 0) | (classes >= count)]
    if outside.size:
        raise ValueError(
            f"one_hot: with num_classes={count}, classes run from 0 to {count - 1}, "
            f"got {outside[0]}"
        )


@functools.partial(jax.jit, static_argnames="count")
def _one_hot(classes: jax.Array, count: int) -> jax.Array:
    classes = classes.astype(int)
    rows = jax.nn.one_hot(classes, count, dtype=classes.dtype)
    is_outside = _is_no_class(classes, count=count)
    return jnp.where(is_outside[..., None], np.iinfo(rows.dtype).min, rows)
