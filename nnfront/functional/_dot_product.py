"""Scaled dot-product attention, on arrays of shape ``(..., heads, length, features)``."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_factor
from .._arrays.convert import ArrayLike, as_optional_array
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from .._arrays.writable import unwrap
from ._mask_bits import split_like

_WHERE = "scaled_dot_product_attention"


@ops.detected_by(lambda dropout_p: ~((dropout_p >= 0) & (dropout_p <= 1)))
def _check_rate(dropout_p: float) -> None:
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"{_WHERE}: dropout_p must be from 0 to 1, got {dropout_p}")


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> jax.Array:
    """Give each query a mean of the values, weighted by how well it matches their keys.

    The result is ``softmax(scale * query @ key.mT + attn_mask) @ value`` (Vaswani et al., 2017,
    "Attention Is All You Need"). The leading axes, usually ``(batch, heads)``, broadcast. A query
    whose keys are all hidden gives zeros.

    Args:
        query: L queries of E features each, of shape ``(..., L, E)``.
        key: S keys, of shape ``(..., S, E)``.
        value: One value for each key, of shape ``(..., S, Ev)``.
        attn_mask: A mask that broadcasts to ``(..., L, S)``. A boolean one is True where a query
            may attend, which is the opposite of ``MultiheadAttention``'s. A floating-point one is
            added to the scores.
        dropout_p: The probability with which an attention weight is dropped. It always acts, so
            pass 0 when evaluating.
        is_causal: Whether to hide the keys after each query's own index, in addition to what
            ``attn_mask`` hides.
        scale: The factor on the scores. By default it is ``1 / sqrt(E)``.
        enable_gqa: Whether consecutive heads of ``query`` (axis -3) share a head of ``key`` and
            ``value``, whose numbers of heads must then divide that of ``query``.

    Returns:
        An array of shape ``(..., L, Ev)``.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> x = jnp.ones((2, 4, 5, 8))
    >>> F.scaled_dot_product_attention(x, x, x, is_causal=True).shape
    (2, 4, 5, 8)
    """
    arrays = as_factor(query), as_factor(key), as_factor(value), as_optional_array(attn_mask)
    return attend(*arrays, dropout_p, is_causal, scale, enable_gqa)


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
    is_transposed: bool = False,
) -> jax.Array:
    """``scaled_dot_product_attention``, with the op's hint about the layout."""
    dropout_p = unwrap(dropout_p)
    is_rate_known = not isinstance(dropout_p, jax.core.Tracer)
    ops.check_values(_check_rate, dropout_p)
    _check(query, key, value, mask, enable_gqa)
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    scale = unwrap(scale)
    if isinstance(scale, jax.core.Tracer):
        query, scale = (ops.widen(query) * scale).astype(query.dtype), 1.0
    dropout = None if is_rate_known and dropout_p == 0 else (dropout_p, next_key())
    settings = float(scale), bool(is_causal), is_transposed
    output: jax.Array = _attend(query, key, value, mask, dropout, *settings)
    return output


def _check(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array | None, enable_gqa: bool
) -> None:
    ops.check_floating(_WHERE, query=query)
    ops.check_same_dtype(_WHERE, query=query, key=key, value=value)
    found = f"got query {query.shape}, key {key.shape} and value {value.shape}"
    heads = "heads, " if enable_gqa else ""
    has_axes = min(query.ndim, key.ndim, value.ndim) >= (3 if enable_gqa else 2)
    if not has_axes or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(
            f"{_WHERE}: expected shapes (..., {heads}L, E), (..., {heads}S, E) and "
            f"(..., {heads}S, Ev), {found}"
        )
    batches = [query.shape[:-2], key.shape[:-2], value.shape[:-2]]
    if enable_gqa:
        if any(batch[-1] == 0 or query.shape[-3] % batch[-1] for batch in batches[1:]):
            raise ValueError(f"{_WHERE}: key's and value's heads must divide query's, {found}")
        batches = [(*batch[:-1], query.shape[-3]) for batch in batches]
    try:
        jnp.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(
            f"{_WHERE}: the leading axes must broadcast, {found}. To share heads, pass "
            "enable_gqa=True."
        ) from None
    if mask is not None:
        check_mask_dtype(_WHERE, "attn_mask", mask)
        scores = (*jnp.broadcast_shapes(*batches[:2]), query.shape[-2], key.shape[-2])
        sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
        if mask.ndim > len(scores) or any(size not in (1, full) for size, full in sizes):
            raise ValueError(
                f"{_WHERE}: attn_mask of shape {mask.shape} does not broadcast to the scores' "
                f"{scores}. A mask for each sample needs an axis for the heads: mask[:, None]."
            )


def check_mask_dtype(where: str, name: str, mask: jax.Array) -> None:
    if mask.dtype != bool and not jnp.issubdtype(mask.dtype, jnp.floating):
        raise TypeError(
            f"{where}: {name} must be boolean or floating-point, got {mask.dtype}. "
            "Convert zeros and ones with .astype(bool)."
        )


@partial(jax.jit, static_argnames=("scale", "is_causal", "is_transposed"))
def _attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    dropout: tuple[jax.Array, jax.Array] | None,
    scale: float,
    is_causal: bool,
    is_transposed: bool,
) -> jax.Array:
    rank = max(query.ndim, key.ndim, value.ndim)
    leading, (query, key, value, mask) = _with_four_axes(query, key, value, mask)
    if dropout is None:
        output = ops.attention(
            query, key, value, mask, scale=scale, is_causal=is_causal, is_transposed=is_transposed
        )
    else:
        shape, split = (*query.shape[:2], 2), split_like(query, 2)
        seeds = jax.random.bits(dropout[1], shape, jnp.uint32, out_sharding=split)
        p = jnp.asarray(dropout[0], ops.accumulation_dtype(query.dtype))
        output = ops.attention_with_dropout(
            query, key, value, p, seeds, mask, scale=scale, is_causal=is_causal
        )
    return output.reshape((*leading, *output.shape[1:])[-rank:])


def _with_four_axes(*arrays: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of the batch, and the query, key, value and mask with one axis for it."""
    rank = max(4, *(x.ndim for x in arrays[:3]))
    query, key, value, mask = jax.tree.map(lambda x: jax.lax.broadcast_to_rank(x, rank), arrays)
    leading = jnp.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
    counts = [x.shape[-3] for x in (query, key, value)]
    shared = math.lcm(*counts[1:]) if counts[1] != counts[2] else counts[1]

    def lined_up(array: jax.Array, heads: int) -> jax.Array:
        if array.shape[-3] not in (1, heads):
            array = jnp.repeat(array, heads // array.shape[-3], axis=-3)
        return jax.lax.collapse(
            jnp.broadcast_to(array, (*leading, heads, *array.shape[-2:])), 0, -3
        )

    if mask is not None:
        is_shared = all(size == 1 for size in mask.shape[:-3])
        mask = jax.lax.collapse(mask, 0, -3) if is_shared else lined_up(mask, mask.shape[-3])
    heads = shared if counts[0] == 1 else counts[0]
    return leading, [lined_up(query, heads), lined_up(key, shared), lined_up(value, shared), mask]
