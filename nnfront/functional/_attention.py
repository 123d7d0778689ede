"""Attention with several heads: the projections and masks around the dot product."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_array, as_optional_array
from .._ops import ops
from .._precision.casting import as_factor, autocast_dtype
from ._dot_product import (
    attention_weights,
    check_mask_dtype,
    scaled_dot_product_attention,
    weigh_values,
)
from ._dropout import dropout

_WHERE = "multi_head_attention_forward"
_INPUTS = ("query", "key", "value")


def multi_head_attention_forward(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: ArrayLike | None,
    in_proj_bias: ArrayLike | None,
    bias_k: ArrayLike | None,
    bias_v: ArrayLike | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: ArrayLike,
    out_proj_bias: ArrayLike | None,
    training: bool = True,
    key_padding_mask: ArrayLike | None = None,
    need_weights: bool = True,
    attn_mask: ArrayLike | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: ArrayLike | None = None,
    k_proj_weight: ArrayLike | None = None,
    v_proj_weight: ArrayLike | None = None,
    static_k: ArrayLike | None = None,
    static_v: ArrayLike | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[jax.Array, jax.Array | None]:
    """Project the inputs, attend with each head, and project the joined heads.

    The inputs are ``(length, batch, features)`` or ``(length, features)``; see
    ``nn.MultiheadAttention`` for the masks and results. ``static_k`` and ``static_v``, of shape
    ``(batch * num_heads, length, head_dim)``, stand in for the projected keys and values.
    """
    inputs = query, key, value = as_factor(query), as_factor(key), as_factor(value)
    _check_inputs(query, key, value, embed_dim_to_check, num_heads)
    extras = as_factor(bias_k), as_factor(bias_v)
    statics = as_factor(static_k), as_factor(static_v)
    if (bias_k is None) != (bias_v is None):
        raise ValueError(f"{_WHERE}: pass both bias_k and bias_v, or neither")
    if bias_k is not None and (static_k is not None or static_v is not None):
        raise ValueError(f"{_WHERE}: bias_k and bias_v cannot be added to static_k or static_v")
    if is_causal and attn_mask is None:
        raise ValueError(
            f"{_WHERE}: is_causal only promises that attn_mask is causal, so pass that too: "
            f"nn.Transformer.generate_square_subsequent_mask({len(query)})."
        )
    separate = q_proj_weight, k_proj_weight, v_proj_weight
    matrices = separate if use_separate_proj_weight else (in_proj_weight,)
    if any(matrix is None for matrix in matrices):
        needed = "q_, k_ and v_proj_weight" if use_separate_proj_weight else "in_proj_weight"
        raise ValueError(
            f"{_WHERE}: use_separate_proj_weight={use_separate_proj_weight} needs {needed}"
        )

    projection = tuple(as_factor(matrix) for matrix in matrices), as_factor(in_proj_bias)
    q, k, v = _split_heads(inputs, *projection, extras, statics, num_heads, bool(add_zero_attn))
    # As in torch, the promise is taken at its word where it saves building a mask.
    is_causal = bool(is_causal) and key_padding_mask is None and not need_weights
    masks = as_optional_array(None if is_causal else attn_mask), as_optional_array(key_padding_mask)
    added_keys = (bias_k is not None) + bool(add_zero_attn)
    mask = _merge_masks(*masks, q, k, query.ndim == 3, added_keys)
    dropout_p = dropout_p if training else 0.0

    weights = None
    if need_weights:
        scale = 1 / math.sqrt(q.shape[-1])
        weights = attention_weights(q, k, mask, scale, is_causal=False, zero_if_blind=False)
        weights = dropout(weights, dropout_p)
        heads = weigh_values(weights, v)
    else:
        heads = scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    out_proj = as_factor(out_proj_weight), as_factor(out_proj_bias)
    output, weights = _join_heads(heads, weights, *out_proj, query.ndim == 3, average_attn_weights)
    return output, weights


def _check_inputs(
    query: jax.Array, key: jax.Array, value: jax.Array, embed_dim: int, num_heads: int
) -> None:
    # The messages give sizes and not shapes, since a batch-first layer has swapped two axes.
    ops.check_floating(_WHERE, query=query)
    ranks = query.ndim, key.ndim, value.ndim
    if ranks not in ((2, 2, 2), (3, 3, 3)):
        raise ValueError(
            f"{_WHERE}: query, key and value must all have 3 axes, or all 2, got {ranks}"
        )
    if query.ndim == 3 and not query.shape[1] == key.shape[1] == value.shape[1]:
        raise ValueError(
            f"{_WHERE}: query, key and value must have one batch size, got {query.shape[1]}, "
            f"{key.shape[1]} and {value.shape[1]}. Is batch_first set as the data needs?"
        )
    if key.shape[0] != value.shape[0]:
        raise ValueError(
            f"{_WHERE}: key and value must have one length, got {len(key)} and {len(value)}"
        )
    if query.shape[-1] != embed_dim:
        raise ValueError(
            f"{_WHERE}: query must have embed_dim={embed_dim} features, got {query.shape[-1]}"
        )
    check_heads(_WHERE, embed_dim, num_heads)


def check_heads(where: str, embed_dim: int, num_heads: int) -> None:
    if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
        raise ValueError(
            f"{where}: embed_dim must be a positive multiple of num_heads, "
            f"got embed_dim={embed_dim} and num_heads={num_heads}"
        )


def _check_shape(name: str, array: jax.Array, *allowed: tuple[int, ...]) -> None:
    if array.shape not in allowed:
        expected = " or ".join(map(str, allowed))
        raise ValueError(f"{_WHERE}: {name} must have shape {expected}, got {array.shape}")


def _project(
    inputs: tuple[jax.Array, ...], matrices: tuple[jax.Array, ...], bias: jax.Array | None
) -> list[jax.Array]:
    """``matrices`` has one for each input, or all three stacked in one."""
    embed_dim = inputs[0].shape[-1]
    if len(matrices) == 1:
        _check_shape("in_proj_weight", matrices[0], (3 * embed_dim, embed_dim))
        matrices = tuple(jnp.split(matrices[0], 3))
    if bias is not None:
        _check_shape("in_proj_bias", bias, (3 * embed_dim,))
    for name, input, matrix in zip(_INPUTS, inputs, matrices, strict=True):
        if matrix.shape != (embed_dim, input.shape[-1]):
            raise ValueError(
                f"{_WHERE}: {name} has {input.shape[-1]} features to map to embed_dim={embed_dim}, "
                f"but its weight has shape {matrix.shape}. Check kdim and vdim."
            )
    biases = [None] * 3 if bias is None else jnp.split(bias, 3)
    return [ops.linear(*arrays) for arrays in zip(inputs, matrices, biases, strict=True)]


@partial(jax.jit, static_argnames=("num_heads", "add_zero_attn"))
def _split_heads(
    inputs: tuple[jax.Array, ...],
    matrices: tuple[jax.Array, ...],
    bias: jax.Array | None,
    extras: tuple[jax.Array | None, ...],
    statics: tuple[jax.Array | None, ...],
    num_heads: int,
    add_zero_attn: bool,
) -> list[jax.Array]:
    """The queries, keys and values as ``(batch, heads, length, head_dim)``."""
    batched = tuple(x if x.ndim == 3 else x[:, None] for x in inputs)
    _, batch, embed_dim = batched[0].shape
    head_dim = embed_dim // num_heads

    def split(array: jax.Array) -> jax.Array:
        return array.reshape(*array.shape[:2], num_heads, head_dim).transpose(1, 2, 0, 3)

    def extend(letter: str, heads: jax.Array, extra: Any, static: Any) -> jax.Array:
        if static is not None:
            length = static.shape[1] if static.ndim == 3 else heads.shape[2]
            _check_shape(f"static_{letter}", static, (batch * num_heads, length, head_dim))
            heads = static.reshape(batch, num_heads, length, head_dim)
        if extra is not None:
            _check_shape(f"bias_{letter}", extra, (1, 1, embed_dim))
            last = jnp.broadcast_to(split(extra), (batch, num_heads, 1, head_dim))
            heads = jnp.concatenate([heads, last], axis=2)
        return jnp.pad(heads, [(0, 0), (0, 0), (0, 1), (0, 0)]) if add_zero_attn else heads

    q, k, v = map(split, _project(batched, matrices, bias))
    k, v = map(extend, "kv", (k, v), extras, statics)
    if k.shape != v.shape:
        raise ValueError(f"{_WHERE}: there are {k.shape[2]} keys, but {v.shape[2]} values")
    ops.check_same_dtype(_WHERE, query=q, key=k, value=v)
    return [q, k, v]


def additive_mask(where: str, name: str, mask: ArrayLike | None, dtype: Any) -> jax.Array | None:
    """A mask to add to the scores: ``-inf`` where a boolean one is True."""
    if mask is None:
        return None
    mask = as_array(mask)
    check_mask_dtype(where, name, mask)
    return jnp.where(mask, -jnp.inf, 0).astype(dtype) if mask.dtype == bool else mask


@partial(jax.jit, static_argnames=("is_batched", "added_keys"))
def _merge_masks(
    attn_mask: jax.Array | None,
    padding_mask: jax.Array | None,
    q: jax.Array,
    k: jax.Array,
    is_batched: bool,
    added_keys: int,
) -> jax.Array | None:
    """One additive mask for the ``(batch, heads, L, S)`` scores. It hides no added key."""
    batch, heads, queries, _ = q.shape
    keys = k.shape[2] - added_keys
    wide = ops.accumulation_dtype(q.dtype)
    mask = additive_mask(_WHERE, "attn_mask", attn_mask, wide)
    padding = additive_mask(_WHERE, "key_padding_mask", padding_mask, wide)
    if mask is not None:
        _check_shape("attn_mask", mask, (queries, keys), (batch * heads, queries, keys))
        mask = mask[None, None] if mask.ndim == 2 else mask.reshape(batch, heads, queries, keys)
    if padding is not None:
        _check_shape("key_padding_mask", padding, (batch, keys) if is_batched else (keys,))
        padding = padding.reshape(batch, 1, 1, keys).astype(wide)
        mask = padding if mask is None else mask.astype(wide) + padding
    if mask is None or not added_keys:
        return mask
    return jnp.pad(mask, [(0, 0), (0, 0), (0, 0), (0, added_keys)])


@partial(jax.jit, static_argnames=("is_batched", "average"))
def _join_heads(
    heads: jax.Array,
    weights: jax.Array | None,
    matrix: jax.Array,
    bias: jax.Array | None,
    is_batched: bool,
    average: bool,
) -> tuple[jax.Array, jax.Array | None]:
    batch, count, length, head_dim = heads.shape
    joined = heads.transpose(2, 0, 1, 3).reshape(length, batch, count * head_dim)
    output = ops.linear(joined if is_batched else joined[:, 0], matrix, bias)
    if weights is None:
        return output, None
    weights = weights.mean(1) if average else weights
    if autocast_dtype() is None:
        weights = weights.astype(output.dtype)
    return output, weights if is_batched else weights[0]
