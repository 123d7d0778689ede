"""Attention with several heads: the projections and masks around the dot product."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_factor, autocast_dtype
from .._arrays.convert import ArrayLike, as_array, as_optional_array
from .._arrays.find_ops import ops
from ._dot_product import attend, check_mask_dtype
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

    Each head computes ``softmax(q @ k.T / sqrt(head_dim) + mask) @ v`` on its own
    ``head_dim = E / num_heads`` features of the projected inputs (Vaswani et al., 2017, "Attention
    Is All You Need"). In the shapes below, N is the batch size, L the number of queries, S the
    number of keys and E is ``embed_dim``. For a single sample, leave out N everywhere.

    As in torch, a query whose keys are all hidden gives NaN with ``need_weights``, and otherwise
    attends to nothing.

    Args:
        query: An array of shape ``(L, N, E)``.
        key: An array of shape ``(S, N, kdim)``.
        value: An array of shape ``(S, N, vdim)``.
        embed_dim_to_check: The number E of features that ``query`` must have.
        num_heads: How many heads there are. It must divide E.
        in_proj_weight: The matrices that project queries, keys and values, stacked in that order to
            ``(3 * E, E)``.
        in_proj_bias: Their biases, of shape ``(3 * E,)``, or ``None``.
        bias_k, bias_v: One more key and value, of shape ``(1, 1, E)``, to append after the
            projection. Pass both or neither.
        add_zero_attn: Whether to append a key and a value of zeros after the projection.
        dropout_p: The probability with which an attention weight is dropped in training.
        out_proj_weight: The matrix that projects the joined heads, of shape ``(E, E)``.
        out_proj_bias: Its bias, of shape ``(E,)``, or ``None``.
        training: Whether the dropout acts.
        key_padding_mask: A mask of shape ``(N, S)`` for the keys of each sample. A boolean one is
            True where a key is hidden, and a floating-point one is added to the scores.
        need_weights: Whether to return the attention weights. ``False`` allows faster kernels,
            which need less memory.
        attn_mask: A mask of shape ``(L, S)`` or ``(N * num_heads, L, S)``. A boolean one is True
            where a key is hidden from a query, and a floating-point one is added to the scores.
        use_separate_proj_weight: Whether to use the next three matrices in place of
            ``in_proj_weight``, as keys or values with other than E features require.
        q_proj_weight, k_proj_weight, v_proj_weight: Matrices of shapes ``(E, E)``, ``(E, kdim)``
            and ``(E, vdim)``.
        static_k, static_v: Arrays of shape ``(N * num_heads, S, head_dim)`` to use in place of the
            projected keys and values.
        average_attn_weights: Whether the returned weights are averaged over the heads.
        is_causal: A promise that ``attn_mask`` is the causal mask, which allows a faster kernel.
            The mask must still be passed.

    Returns:
        The pair ``(output, weights)``. The output has the shape of ``query``. The weights are
        ``(N, L, S)``, or ``(N, num_heads, L, S)`` without ``average_attn_weights``, or ``None``
        without ``need_weights``.
    """
    is_one_product = query is key is value and not use_separate_proj_weight
    query, key, value = as_factor(query), as_factor(key), as_factor(value)
    inputs = (query,) if is_one_product else (query, key, value)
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
    added_keys = 0 if bias_k is None else 1
    if add_zero_attn:
        added_keys += 1
    mask = _merge_masks(*masks, q, k, query.ndim == 3, added_keys)
    dropout_p = dropout_p if training else 0.0

    weights = None
    if need_weights:
        weights = dropout(_weights(q, k, mask), dropout_p)
        heads = _product(weights, v).astype(v.dtype)
    else:
        heads = attend(q, k, v, mask, dropout_p, is_causal, is_transposed=True)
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
    """``matrices`` has one for each input, or all three stacked. One input stands for all three."""
    embed_dim = inputs[0].shape[-1]
    if len(matrices) == 1:
        _check_shape("in_proj_weight", matrices[0], (3 * embed_dim, embed_dim))
    if bias is not None:
        _check_shape("in_proj_bias", bias, (3 * embed_dim,))
    if len(inputs) == 1:
        return jnp.split(ops.linear(inputs[0], matrices[0], bias), 3, axis=-1)
    if len(matrices) == 1:
        matrices = tuple(jnp.split(matrices[0], 3))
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
    # Fused kernels want the batch first, and a batch-first layer's own swap cancels this one.
    batched = tuple(x.swapaxes(0, 1) if x.ndim == 3 else x[None] for x in inputs)
    batch, _, embed_dim = batched[0].shape
    head_dim = embed_dim // num_heads

    def split(array: jax.Array) -> jax.Array:
        return array.reshape(*array.shape[:2], num_heads, head_dim).swapaxes(1, 2)

    def extend(letter: str, heads: jax.Array, extra: Any, static: Any) -> jax.Array:
        if static is not None:
            length = static.shape[1] if static.ndim == 3 else heads.shape[2]
            _check_shape(f"static_{letter}", static, (batch * num_heads, length, head_dim))
            heads = static.reshape(batch, num_heads, length, head_dim)
        if extra is not None:
            if extra.shape not in ((embed_dim,), (1, embed_dim)):
                _check_shape(f"bias_{letter}", extra, (1, 1, embed_dim))
            last = jnp.broadcast_to(split(extra.reshape(1, 1, -1)), (batch, num_heads, 1, head_dim))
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
    """One mask for ``scaled_dot_product_attention``, of 4 axes. It hides no added key."""
    batch, heads, queries, _ = q.shape
    keys = k.shape[2] - added_keys
    masks = {}
    if attn_mask is not None:
        _check_shape("attn_mask", attn_mask, (queries, keys), (batch * heads, queries, keys))
        planes = (1, 1) if attn_mask.ndim == 2 else (batch, heads)
        masks["attn_mask"] = attn_mask.reshape(*planes, queries, keys)
    if padding_mask is not None:
        _check_shape("key_padding_mask", padding_mask, (batch, keys) if is_batched else (keys,))
        masks["key_padding_mask"] = padding_mask.reshape(batch, 1, 1, keys)
    if not masks:
        return None
    added = [(0, 0), (0, 0), (0, 0), (0, added_keys)]
    # cuDNN works out a gradient for every mask that is not boolean.
    if all(mask.dtype == bool for mask in masks.values()):
        return ~jnp.pad(reduce(jnp.logical_or, masks.values()), added)
    wide = ops.accumulation_dtype(q.dtype)
    biases: list[Any] = [additive_mask(_WHERE, name, mask, wide) for name, mask in masks.items()]
    return jnp.pad(reduce(jnp.add, [bias.astype(wide) for bias in biases]), added)


@jax.jit
def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    wide = ops.accumulation_dtype(right.dtype)
    with ops.torch_precision(right.dtype):
        return jnp.matmul(left.astype(right.dtype), right, preferred_element_type=wide)


@jax.jit
def _weights(q: jax.Array, k: jax.Array, mask: jax.Array | None) -> jax.Array:
    """In float32 at least. As in torch, those of a query that sees no key are NaN."""
    scores = _product(q, k.mT) * (1 / math.sqrt(q.shape[-1]))
    if mask is not None:
        scores += jnp.where(mask, 0, -jnp.inf) if mask.dtype == bool else mask
    return ops.softmax(scores, dim=-1)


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
    output = ops.linear(heads.swapaxes(1, 2).reshape(batch, length, count * head_dim), matrix, bias)
    output = output.swapaxes(0, 1) if is_batched else output[0]
    if weights is None:
        return output, None
    weights = weights.mean(1) if average else weights
    if autocast_dtype() is None:
        weights = weights.astype(output.dtype)
    return output, weights if is_batched else weights[0]
