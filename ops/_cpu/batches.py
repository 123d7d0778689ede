"""Works through a batch a few samples at a time, so that what is unfolded stays in the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from .._pool_windows import pad_axis

Result = TypeVar("Result")

# About what the caches of two cores hold.
ELEMENTS_AT_ONCE = 2**19


def _parts(array: jax.Array, most: int) -> jax.Array:
    """Equal parts of at most ``most`` samples. Zeros fill the last, if no good size divides."""
    size = next((n for n in range(most, most // 2, -1) if len(array) % n == 0), None)
    if size is None:
        count = -(-len(array) // most)
        size = -(-len(array) // count)
        array = pad_axis(array, 0, (0, count * size - len(array)))
    return array.reshape(-1, size, *array.shape[1:])


def map_parts(function: Callable[[jax.Array], Result], batch: jax.Array, most: int) -> Result:
    """``function(batch)``, for a function that treats each sample alone."""
    if len(batch) <= max(most, 1):
        return function(batch)
    parts = _parts(batch, max(most, 1))

    def filler(like: jax.ShapeDtypeStruct) -> jax.Array:
        # XLA would make every loop's zeros at the program's start. This has to wait for `batch`.
        anything = lax.stop_gradient(batch[(0,) * batch.ndim]).astype(like.dtype)
        return jnp.broadcast_to(anything, (len(parts), *like.shape))

    def fill(index: jax.Array, results: Any) -> Any:
        found = function(lax.dynamic_index_in_dim(parts, index, keepdims=False))
        put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, results, found)

    start = jax.tree.map(filler, jax.eval_shape(function, parts[0]))
    results = lax.fori_loop(0, len(parts), fill, start)
    joined: Result = jax.tree.map(lambda x: lax.collapse(x, 0, 2)[: len(batch)], results)
    return joined


def sum_parts(
    function: Callable[[jax.Array, jax.Array], jax.Array],
    left: jax.Array,
    right: jax.Array,
    most: int,
) -> jax.Array:
    """``function(left, right)``, for a function that sums a product over the samples."""
    if len(left) <= max(most, 1):
        return function(left, right)
    parts = [_parts(batch, max(most, 1)) for batch in (left, right)]
    like = jax.eval_shape(function, *(part[0] for part in parts))
    start = jnp.zeros_like(left, shape=like.shape)
    total: jax.Array = lax.scan(lambda so_far, x: (so_far + function(*x), None), start, parts)[0]
    return total
