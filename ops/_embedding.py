"""Looking up rows of a table, one by one or in bags."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import accumulation_dtype, check_floating, check_same_dtype, nan_where
from ._registry import define, register
from ._values import detected_by

_BAG_MODES = ("sum", "mean", "max")


def _check_integers(where: str, name: str, array: jax.Array) -> None:
    if not jnp.issubdtype(array.dtype, jnp.signedinteger) or array.dtype.itemsize < 4:
        raise TypeError(
            f"{where}: {name} must be int32 or int64, got {array.dtype}. "
            f"Convert it with {name}.astype('int32')."
        )


def _check_lookup(where: str, input: jax.Array, weight: jax.Array, padding_idx: int | None) -> None:
    _check_integers(where, "input", input)
    if weight.ndim != 2:
        raise ValueError(f"{where}: weight must have shape (rows, features), got {weight.shape}")
    if input.size and not len(weight):
        raise IndexError(f"{where}: weight of shape {weight.shape} has no rows to look up")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise ValueError(
            f"{where}: padding_idx={padding_idx} is not one of the {len(weight)} rows of weight"
        )


@detected_by(lambda input, weight: (input < 0) | (input >= len(weight)))
def _check_indices(input: Any, weight: Any) -> None:
    indices, rows = np.asarray(input), len(weight)
    outside = indices[(indices < 0) | (indices >= rows)]
    if outside.size:
        raise IndexError(
            f"embedding: index {outside[0]} is out of range for a table of {rows} rows. "
            f"Indices run from 0 to {rows - 1}; check num_embeddings."
        )


def _is_outside(indices: jax.Array, rows: int) -> jax.Array:
    return ((indices < 0) | (indices >= rows))[..., None]


def _is_padding(indices: jax.Array, rows: int, padding_idx: int | None) -> jax.Array:
    if padding_idx is None:
        return jnp.zeros(indices.shape, bool)
    return indices == padding_idx % rows


def _look_up(indices: jax.Array, weight: jax.Array) -> jax.Array:
    """An index out of range gives NaN, or in a table of integers their most extreme value."""
    return weight.at[indices].get(mode="fill", wrap_negative_indices=False)


def _add_rows(
    grads: jax.Array, indices: jax.Array, rows: int, padding_idx: int | None, by_frequency: bool
) -> jax.Array:
    """The table's gradient, from that of each row that was looked up."""
    grads = nan_where(_is_outside(indices, rows), grads)
    grads = jnp.where(_is_padding(indices, rows, padding_idx)[..., None], 0, grads)
    total = jnp.zeros((rows, grads.shape[-1]), grads.dtype).at[indices].add(grads, mode="clip")
    if by_frequency:
        counts = jnp.zeros(rows, jnp.int32).at[indices].add(1, mode="clip")
        total /= jnp.maximum(counts, 1).astype(total.dtype)[:, None]
    return total


@define("embedding", needs=("input", "weight_shape"), check_values=_check_indices)
def embedding(
    input: jax.Array,
    weight: jax.Array,
    *,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
) -> None:
    """Look up rows of a table: ``weight[input]``, of shape ``(*input.shape, features)``.

    The settings change only the gradient. The backward needs ``input`` and ``weight_shape``.

    Args:
        input: Integer indices, of any shape. One that is out of range raises.
        weight: The table, of shape ``(rows, features)``.
        padding_idx: A row that gets no gradient.
        scale_grad_by_freq: Whether each row's gradient is divided by how often it was read.
    """
    _check_lookup("embedding", input, weight, padding_idx)


@register(embedding)
def _embedding_forward(
    input: jax.Array, weight: jax.Array, *, padding_idx: int | None, scale_grad_by_freq: bool
) -> jax.Array:
    return _look_up(input, weight)


@register(embedding, backward=True, upcast=True)
def _embedding_backward(
    grad: jax.Array,
    input: jax.Array,
    *,
    weight_shape: tuple[int, ...],
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> tuple[None, jax.Array]:
    return None, _add_rows(grad, input, weight_shape[0], padding_idx, scale_grad_by_freq)


def _are_offsets_bad(offsets: Any, length: int) -> Any:
    goes_back = (offsets[1:] < offsets[:-1]).any()
    return (offsets[:1] != 0).any() | goes_back | (offsets > length).any()


@detected_by(lambda input, offsets: offsets is not None and _are_offsets_bad(offsets, len(input)))
def _check_offsets(input: Any, offsets: Any) -> None:
    if offsets is not None and _are_offsets_bad(np.asarray(offsets), len(input)):
        raise ValueError(
            f"embedding_bag: offsets must start at 0, never fall, and not pass the {len(input)} "
            f"indices of input, got {np.asarray(offsets)}"
        )


@define("embedding_bag", check_values=(_check_indices, _check_offsets))
def embedding_bag(
    input: jax.Array,
    weight: jax.Array,
    offsets: jax.Array | None = None,
    per_sample_weights: jax.Array | None = None,
    *,
    mode: str = "mean",
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    scale_grad_by_freq: bool = False,
) -> None:
    """Look up rows of a table in bags, and reduce each bag to one row.

    The output is ``(bags, features)``, and an empty bag gives zeros. The backward needs every
    input.

    Args:
        input: Integer indices: a matrix with one bag in each row, or a vector of all the bags.
        weight: The table, of shape ``(rows, features)``.
        offsets: For a vector of indices, the position at which each bag starts.
        per_sample_weights: A factor for each index, in the shape of ``input``. It needs
            ``mode="sum"``.
        mode: How a bag is reduced: ``"sum"``, ``"mean"`` or ``"max"``.
        include_last_offset: Whether the last offset is the end of the last bag, and starts none.
        padding_idx: An index that is left out of every bag.
        scale_grad_by_freq: Whether each row's gradient is divided by how often it was read. It is
            refused with ``mode="max"``.
    """
    _check_lookup("embedding_bag", input, weight, padding_idx)
    check_floating("embedding_bag", weight=weight)
    if mode not in _BAG_MODES:
        raise ValueError(f"embedding_bag: mode must be one of {_BAG_MODES}, got {mode!r}")
    if mode == "max" and scale_grad_by_freq:
        raise ValueError("embedding_bag: scale_grad_by_freq needs mode 'sum' or 'mean', not 'max'")

    if input.ndim != (2 if offsets is None else 1) or (offsets is not None and offsets.ndim != 1):
        given = "no offsets" if offsets is None else f"offsets of shape {offsets.shape}"
        raise ValueError(
            "embedding_bag: expected 2-D input with no offsets, or 1-D input with 1-D offsets, "
            f"got input of shape {input.shape} and {given}"
        )
    if offsets is not None:
        _check_integers("embedding_bag", "offsets", offsets)
        if include_last_offset and not offsets.size:
            raise ValueError("embedding_bag: include_last_offset needs at least one offset")

    if per_sample_weights is not None:
        check_same_dtype("embedding_bag", weight=weight, per_sample_weights=per_sample_weights)
        if mode != "sum":
            raise ValueError(f"embedding_bag: per_sample_weights needs mode 'sum', got {mode!r}")
        if per_sample_weights.shape != input.shape:
            raise ValueError(
                f"embedding_bag: per_sample_weights must have the input's shape {input.shape}, "
                f"got {per_sample_weights.shape}"
            )


def _assign_bags(
    input: jax.Array, offsets: jax.Array | None, include_last_offset: bool
) -> tuple[jax.Array, int]:
    """The bag of each index, and the number of bags, which also stands for being in none."""
    if offsets is None:
        return jnp.repeat(jnp.arange(input.shape[0]), input.shape[1]), input.shape[0]
    count = offsets.shape[0] - include_last_offset
    started = jnp.searchsorted(offsets, jnp.arange(input.shape[0]), side="right")
    return jnp.where(started == 0, count, started - 1), count


def _first_maximum(rows: jax.Array, bags: jax.Array, count: int) -> jax.Array:
    """Mark the one row of each bag that wins each column. A NaN wins."""
    rows = jax.lax.stop_gradient(rows)
    is_largest = (rows == jax.ops.segment_max(rows, bags, count + 1)[bags]) | jnp.isnan(rows)
    positions = jnp.arange(rows.shape[0])[:, None]
    candidates = jnp.where(is_largest, positions, rows.shape[0])
    return positions == jax.ops.segment_min(candidates, bags, count + 1)[bags]


def _pool(
    rows: jax.Array,
    per_sample_weights: jax.Array | None,
    input: jax.Array,
    offsets: jax.Array | None,
    is_padding: jax.Array,
    mode: str,
    include_last_offset: bool,
) -> jax.Array:
    """Reduce the rows, one for each element of ``input``, to one for each bag."""
    bags, count = _assign_bags(input, offsets, include_last_offset)
    bags = jnp.where(is_padding, count, bags)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(input.size, 1)
    if mode == "max":
        rows = jnp.where(_first_maximum(rows, bags, count), rows, 0)
    output = jax.ops.segment_sum(rows, bags, count + 1)[:count]
    if mode == "mean":
        sizes = jnp.bincount(bags, length=count + 1)[:count]
        output /= jnp.maximum(sizes, 1).astype(output.dtype)[:, None]
    return (
        output if offsets is None else nan_where(_are_offsets_bad(offsets, input.shape[0]), output)
    )


def _bag_rows(input: jax.Array, weight: jax.Array) -> jax.Array:
    # Not `upcast`, which would widen the whole table.
    return _look_up(input.ravel(), weight).astype(accumulation_dtype(weight.dtype))


@register(embedding_bag)
def _bag_forward(
    input: jax.Array,
    weight: jax.Array,
    offsets: jax.Array | None,
    per_sample_weights: jax.Array | None,
    *,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> jax.Array:
    is_padding = _is_padding(input.ravel(), len(weight), padding_idx)
    rows = _bag_rows(input, weight)
    output = _pool(rows, per_sample_weights, input, offsets, is_padding, mode, include_last_offset)
    return output.astype(weight.dtype)


@register(embedding_bag, backward=True)
def _bag_backward(
    grad: jax.Array,
    input: jax.Array,
    weight: jax.Array,
    offsets: jax.Array | None,
    per_sample_weights: jax.Array | None,
    *,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> tuple[jax.Array | None, ...]:
    is_padding = _is_padding(input.ravel(), len(weight), padding_idx)

    def pool(rows: jax.Array, factors: jax.Array | None) -> jax.Array:
        return _pool(rows, factors, input, offsets, is_padding, mode, include_last_offset)

    output, pull_back = jax.vjp(pool, _bag_rows(input, weight), per_sample_weights)
    grad_rows, grad_sample_weights = pull_back(grad.astype(output.dtype))
    grad_weight = _add_rows(grad_rows, input.ravel(), len(weight), padding_idx, scale_grad_by_freq)
    return None, grad_weight, None, grad_sample_weights
