"""Scaled dot-product attention, on arrays of shape ``(..., heads, length, features)``."""

import math
from functools import partial

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_optional_array
from .._cell_base import unwrap
from .._ops import ops
from .._precision.casting import as_factor
from ._dropout import dropout

_WHERE = "scaled_dot_product_attention"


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
    """Return ``softmax(scale * query @ key.mT + attn_mask) @ value``.

    The shapes are ``(..., L, E)``, ``(..., S, E)`` and ``(..., S, Ev)``, and the leading axes
    broadcast. ``scale`` is ``1 / sqrt(E)`` by default. With ``enable_gqa``, consecutive heads of
    ``query`` (axis -3) share a head of ``key`` and ``value``.

    A boolean ``attn_mask`` is True where a query **may** attend, the opposite of
    ``MultiheadAttention``'s. ``is_causal`` also hides the keys after each query's own index. A
    query with no key left gives zeros. ``dropout_p`` always acts, so pass 0 when evaluating.

    >>> x = jnp.ones((2, 4, 5, 8))
    >>> scaled_dot_product_attention(x, x, x, is_causal=True).shape
    (2, 4, 5, 8)
    """
    query, key, value = as_factor(query), as_factor(key), as_factor(value)
    mask = as_optional_array(attn_mask)
    dropout_p = unwrap(dropout_p)
    is_rate_known = not isinstance(dropout_p, jax.core.Tracer)
    if is_rate_known and not 0 <= dropout_p <= 1:
        raise ValueError(f"{_WHERE}: dropout_p must be from 0 to 1, got {dropout_p}")
    _check(query, key, value, mask, enable_gqa)
    if scale is None:
        scale = 1 / math.sqrt(max(query.shape[-1], 1))
    output: jax.Array
    if is_rate_known and dropout_p == 0:
        output = _attend(query, key, value, mask, scale, bool(is_causal))
    else:
        weights = attention_weights(query, key, mask, scale, bool(is_causal), zero_if_blind=True)
        output = weigh_values(dropout(weights, dropout_p), value)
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


def _repeat_heads(array: jax.Array, like: jax.Array) -> jax.Array:
    """Give each head of ``like`` its own copy of the head that its group shares."""
    if min(array.ndim, like.ndim) < 3 or not 1 < array.shape[-3] < like.shape[-3]:
        return array
    return jnp.repeat(array, like.shape[-3] // array.shape[-3], axis=-3)


def _bias(query: jax.Array, key: jax.Array, mask: jax.Array | None, is_causal: bool) -> jax.Array:
    """What the mask and causality add to the scores. It ends in the axes ``(L, S)``."""
    lengths = query.shape[-2], key.shape[-2]
    mask = jnp.zeros(()) if mask is None else mask
    bias = jnp.where(mask, 0, -jnp.inf) if mask.dtype == bool else mask
    bias = bias.astype(ops.accumulation_dtype(query.dtype))
    bias = jnp.broadcast_to(bias, (*bias.shape[:-2], *lengths))
    if is_causal:
        is_visible = jnp.broadcast_to(jnp.tri(*lengths, dtype=bool), bias.shape)
        bias = jnp.where(is_visible, bias, -jnp.inf)
    return bias


def _is_blind(bias: jax.Array) -> jax.Array:
    """Marks the queries that see no key. Their softmax is NaN, in the gradient too."""
    return jnp.isneginf(bias).all(-1, keepdims=True)


@partial(jax.jit, static_argnames=("is_causal", "zero_if_blind"))
def attention_weights(
    query: jax.Array,
    key: jax.Array,
    mask: jax.Array | None,
    scale: float,
    is_causal: bool,
    zero_if_blind: bool,
) -> jax.Array:
    """The ``(..., L, S)`` weights of the values, in float32 at least."""
    wide = ops.accumulation_dtype(query.dtype)
    scores = _product(query, _repeat_heads(key, query).mT) * jnp.asarray(scale, wide)
    if mask is None and not is_causal:
        return jax.nn.softmax(scores)
    bias = jax.lax.broadcast_to_rank(_bias(query, key, mask, is_causal), scores.ndim)
    if not zero_if_blind:
        return jax.nn.softmax(scores + bias)
    is_blind = _is_blind(bias)
    return jnp.where(is_blind, 0, jax.nn.softmax(scores + jnp.where(is_blind, 0, bias)))


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    rank = max(left.ndim, right.ndim)
    left, right = (jax.lax.broadcast_to_rank(x, rank) for x in (left, right))
    return jnp.matmul(left, right, preferred_element_type=ops.accumulation_dtype(left.dtype))


@jax.jit
def weigh_values(weights: jax.Array, value: jax.Array) -> jax.Array:
    return _product(weights.astype(value.dtype), _repeat_heads(value, weights)).astype(value.dtype)


def _suits_jax(query: jax.Array, key: jax.Array, value: jax.Array) -> bool:
    """JAX's attention has one layout, a float32 softmax, and no float16 product on a CPU."""
    return (
        query.dtype in (jnp.float32, jnp.bfloat16)
        and query.ndim == key.ndim == 4
        and key.shape == value.shape
        and min(query.size, key.size) > 0
        and query.shape[0] == key.shape[0]
        and query.shape[1] % key.shape[1] == 0
    )


@partial(jax.jit, static_argnames="is_causal")
def _attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    scale: float,
    is_causal: bool,
) -> jax.Array:
    if not _suits_jax(query, key, value):
        weights = attention_weights(query, key, mask, scale, is_causal, zero_if_blind=True)
        output: jax.Array = weigh_values(weights, value)
        return output
    by_position = [x.swapaxes(1, 2) for x in (query, key, value)]
    attend = partial(jax.nn.dot_product_attention, *by_position, scale=scale)
    if mask is None:
        return attend(is_causal=is_causal).swapaxes(1, 2)
    # As a bias, since JAX's own mask is finite, and loses to a float mask of the lowest value.
    bias = jax.lax.broadcast_to_rank(_bias(query, key, mask, is_causal), 4)
    is_blind = _is_blind(bias)
    return jnp.where(is_blind, 0, attend(bias=jnp.where(is_blind, 0, bias)).swapaxes(1, 2))
