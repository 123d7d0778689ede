"""Scaled dot-product attention, on arrays of shape ``(batch, heads, length, features)``."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from . import _attention_blocks as blocks
from ._attention_tiles import Budget
from ._checks import check_floating, check_same_dtype
from ._cuda import attention as cudnn
from ._docstrings import documented
from ._meshes import call_sharded_like
from ._registry import define, register, register_tuned
from ._texts import ATTENTION

# An accelerator needs large tiles to stay busy, and a CPU ones that stay in its cache.
_LARGE = Budget(untiled=2**25, in_a_tile=2**25)
_SMALL = Budget(untiled=2**21, in_a_tile=2**19)


def _check(
    where: str, query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array | None
) -> None:
    check_floating(where, query=query)
    check_same_dtype(where, query=query, key=key, value=value)
    if (
        not query.ndim == key.ndim == value.ndim == 4
        or (query.shape[0], query.shape[3]) != (key.shape[0], key.shape[3])
        or key.shape[:3] != value.shape[:3]
        or (query.shape[1] != key.shape[1] and (not key.shape[1] or query.shape[1] % key.shape[1]))
    ):
        raise ValueError(
            f"{where}: expected shapes (N, H, L, E), (N, K, S, E) and (N, K, S, Ev), where K "
            f"divides H, got query {query.shape}, key {key.shape} and value {value.shape}"
        )
    if mask is None:
        return
    if mask.dtype != bool:
        check_floating(where, mask=mask)
    scores = (*query.shape[:3], key.shape[2])
    if mask.ndim != 4 or any(
        n not in (1, full) for n, full in zip(mask.shape, scores, strict=True)
    ):
        raise ValueError(
            f"{where}: mask must have 4 axes that broadcast to {scores}, got shape {mask.shape}"
        )


@define("attention")
@documented(ATTENTION)
def attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None = None,
    *,
    scale: float = 1.0,
    is_causal: bool = False,
    is_transposed: bool = False,
) -> None:
    """Compute ``softmax(scale * query @ key.mT + mask) @ value`` for each head.

    Args:
        is_transposed: It changes no result. It tells a kernel that the arrays were just made from
            ones with the positions before the heads, so that swapping those axes back costs
            nothing.
    """
    _check("attention", query, key, value, mask)


@define("attention_with_dropout")
@documented(ATTENTION)
def attention_with_dropout(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    p: jax.Array,
    seeds: jax.Array,
    mask: jax.Array | None = None,
    *,
    scale: float = 1.0,
    is_causal: bool = False,
) -> None:
    """Compute ``attention``, with dropout on the weights that the softmax gives.

    Args:
        p: A floating-point scalar, the probability that a weight is dropped.
        seeds: uint32 of shape ``(N, H, 2)``, which fix the weights that are dropped.
    """
    _check("attention_with_dropout", query, key, value, mask)
    check_floating("attention_with_dropout", p=p)
    if p.ndim or seeds.shape != (*query.shape[:2], 2) or seeds.dtype != jnp.uint32:
        raise ValueError(
            f"attention_with_dropout: p must be a scalar, and seeds uint32 of shape "
            f"{(*query.shape[:2], 2)}, got shapes {p.shape} and {seeds.shape} of {seeds.dtype}"
        )


def _has_gradient(mask: jax.Array | None, wanted: tuple[str, ...]) -> bool:
    return mask is not None and mask.dtype != bool and "mask" in wanted


def _forward(budget: Budget, *inputs: Any, is_transposed: bool, **settings: Any) -> jax.Array:
    def run(*inputs: Any) -> jax.Array:
        output = blocks.forward(*inputs, budget=budget, **settings)
        return cudnn.Fused(is_transposed, **settings).forward_in_place_of(output, inputs)

    # On an explicit mesh, the output is split as the query is, but for its features.
    output: jax.Array = call_sharded_like(run, inputs, inputs[0].sum(-1, keepdims=True))
    return output


def _backward(
    budget: Budget,
    grad: jax.Array,
    *inputs: Any,
    wanted: tuple[str, ...],
    is_transposed: bool,
    **settings: Any,
) -> list[jax.Array]:
    of_mask = _has_gradient(inputs[3], wanted)

    def run(grad: jax.Array, *inputs: Any) -> list[jax.Array]:
        grads = blocks.backward(grad, *inputs, budget=budget, of_mask=of_mask, **settings)
        return cudnn.Fused(is_transposed, **settings).backward_in_place_of(grads, grad, inputs)

    return list(call_sharded_like(run, (grad, *inputs), list(inputs[: 3 + of_mask])))


def _dropout_forward(budget: Budget, *inputs: Any, **settings: Any) -> jax.Array:
    query, key, value, p, seeds, mask = inputs
    return blocks.forward(query, key, value, mask, p, seeds, budget=budget, **settings)


def _dropout_backward(
    budget: Budget, grad: jax.Array, *inputs: Any, wanted: tuple[str, ...], **settings: Any
) -> list[jax.Array | None]:
    query, key, value, p, seeds, mask = inputs
    of_mask = _has_gradient(mask, wanted)
    grads = blocks.backward(
        grad, query, key, value, mask, p, seeds, budget=budget, of_mask=of_mask, **settings
    )
    return [*grads[:3], None, None, *grads[3:]]


for _op, _is_backward, _kernel in (
    (attention, False, _forward),
    (attention, True, _backward),
    (attention_with_dropout, False, _dropout_forward),
    (attention_with_dropout, True, _dropout_backward),
):
    register(_op, partial(_kernel, _LARGE), backward=_is_backward)
    register_tuned(_op, backward=_is_backward)(partial(_kernel, _SMALL))
