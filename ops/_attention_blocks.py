"""Attention in plain XLA. The backward works the weights out again, so nothing large is kept."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ._attention_tiles import Budget, plan, sum_over_tiles
from ._checks import accumulation_dtype
from ._cpu.fences import written_out
from ._threefry import hashed_uniform

# Here the heads are split into those of the keys, and the group of query heads that share each.
_QUERIES, _KEYS, _SCORES, _SEEDS = "bh.l.", "bhs.", "bh.ls", "bh..."


def _product(formula: str, left: jax.Array, right: jax.Array) -> jax.Array:
    """In the dtype of ``right``: accelerators multiply half types faster, and add in float32."""
    wide = accumulation_dtype(right.dtype)
    return jnp.einsum(formula, left.astype(right.dtype), right, preferred_element_type=wide)


def _places(first: Any, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The number of each query and of each key."""
    shape = (1, 1, 1, *scores.shape[-2:])
    rows, columns = (lax.broadcasted_iota(jnp.int32, shape, axis) for axis in (3, 4))
    return rows + first, columns


def _weights(
    first: Any, query: jax.Array, key: jax.Array, mask: Any, scale: float, is_causal: bool
) -> jax.Array:
    scores = _product("bhgle,bhse->bhgls", query, key) * scale
    if mask is not None:
        scores += (jnp.where(mask, 0, -jnp.inf) if mask.dtype == bool else mask).astype(
            scores.dtype
        )
    if is_causal:
        rows, columns = _places(first, scores)
        scores = jnp.where(columns <= rows, scores, -jnp.inf)
    largest = lax.stop_gradient(scores).max(-1, keepdims=True, initial=-jnp.inf)
    # A query that sees no key gets weights of 0.
    is_blind = largest == -jnp.inf
    powers = jnp.exp(scores - jnp.where(is_blind, 0, largest))
    return powers * (1 / jnp.where(is_blind, 1, powers.sum(-1, keepdims=True)))


def _dropout(first: Any, weights: jax.Array, rate: Any, seeds: Any) -> Callable[..., jax.Array]:
    """Whether a weight is dropped depends on its place alone, so every tiling agrees."""
    if rate is None:
        return lambda array: array
    rows, columns = (x.astype(jnp.uint32) for x in _places(first, weights))
    kept = written_out(hashed_uniform((seeds[..., :1], seeds[..., 1:]), rows, columns) >= rate)
    rate = rate.astype(weights.dtype)
    factor = jnp.where((rate >= 0) & (rate <= 1), 1 / jnp.where(rate == 1, 1, 1 - rate), jnp.nan)
    return lambda array: jnp.where(kept, array, 0) * factor


def _forward_tile(
    first: Any, *arrays: Any, rate: Any, scale: float, is_causal: bool
) -> list[jax.Array]:
    query, key, value, mask, seeds = arrays
    weights = _weights(first, query, key, mask, scale, is_causal)
    drop = _dropout(first, weights, rate, seeds)
    return [_product("bhgls,bhse->bhgle", drop(weights), value)]


def _backward_tile(
    first: Any, *arrays: Any, rate: Any, scale: float, is_causal: bool, of_mask: bool
) -> list[jax.Array]:
    query, key, value, mask, seeds, grad = arrays
    weights = _weights(first, query, key, mask, scale, is_causal)
    drop = _dropout(first, weights, rate, seeds)
    grad_weights = drop(_product("bhgle,bhse->bhgls", grad, value))
    grad_scores = weights * (grad_weights - (weights * grad_weights).sum(-1, keepdims=True))
    grads = [
        _product("bhgls,bhse->bhgle", grad_scores, key) * scale,
        _product("bhgls,bhgle->bhse", grad_scores, query) * scale,
        _product("bhgls,bhgle->bhse", drop(weights), grad),
    ]
    if of_mask:
        shared = [axis for axis, size in enumerate(mask.shape) if size == 1]
        grads.append(grad_scores.sum(shared, keepdims=True))
    return grads


def _grouped(array: Any, heads: int) -> Any:
    """Split the second axis into the keys' ``heads`` and their groups, unless it is broadcast."""
    if array is None:
        return None
    batch, count, *rest = array.shape
    return array.reshape(batch, *((1, 1) if count == 1 else (heads, count // max(heads, 1))), *rest)


def _operands(query: Any, key: Any, value: Any, mask: Any, seeds: Any) -> list[tuple[Any, str]]:
    heads = key.shape[1]
    return [
        (_grouped(query, heads), _QUERIES),
        (key, _KEYS),
        (value, _KEYS),
        (_grouped(mask, heads), _SCORES),
        (None if seeds is None else _grouped(seeds[:, :, None], heads), _SEEDS),
    ]


def _run(
    tile: "partial[list[jax.Array]]",
    operands: list[tuple[Any, str]],
    layouts: Sequence[str],
    budget: Budget,
) -> list[jax.Array]:
    """``tile`` on all of ``operands``. ``layouts`` are those of its results."""
    arrays = [array for array, _ in operands]
    regions = plan(arrays[0], arrays[1].shape[2], tile.keywords["is_causal"], budget)
    if not regions:
        return tile(0, *arrays)
    zeros = [jnp.zeros(x.shape, x.dtype) for x in jax.eval_shape(tile, 0, *arrays)]
    return sum_over_tiles(tile, regions, operands, list(zip(zeros, layouts, strict=False)))


def forward(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    rate: jax.Array | None = None,
    seeds: jax.Array | None = None,
    *,
    budget: Budget,
    scale: float,
    is_causal: bool,
) -> jax.Array:
    tile = partial(_forward_tile, rate=rate, scale=scale, is_causal=is_causal)
    (output,) = _run(tile, _operands(query, key, value, mask, seeds), [_QUERIES], budget)
    return output.reshape(*query.shape[:3], value.shape[3]).astype(query.dtype)


def backward(
    grad: jax.Array,
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    rate: jax.Array | None = None,
    seeds: jax.Array | None = None,
    *,
    budget: Budget,
    scale: float,
    is_causal: bool,
    of_mask: bool,
) -> list[jax.Array]:
    """The gradients of the query, the key, the value and, with ``of_mask``, the mask."""
    tile = partial(_backward_tile, rate=rate, scale=scale, is_causal=is_causal, of_mask=of_mask)
    operands = [
        *_operands(query, key, value, mask, seeds),
        (_grouped(grad, key.shape[1]), _QUERIES),
    ]
    grads = _run(tile, operands, [_QUERIES, _KEYS, _KEYS, _SCORES], budget)
    inputs: list[Any] = [query, key, value, mask]
    return [g.reshape(x.shape).astype(x.dtype) for g, x in zip(grads, inputs, strict=False)]
