"""Gives each parameter its row of a table, so that parameters of one shape share a kernel.

XLA's CPU compiler compiles equal kernels once. With ``table[i]`` each parameter's kernel would have
its own ``i`` in it, and be compiled alone. So ``i`` comes in an array, which stays an operand.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def rows_of(table: jax.Array) -> list[jax.Array]:
    """The same as ``list(table)``."""
    if jax.default_backend() != "cpu" or not table.size:
        return list(table)
    # Each position is at both ends of its array. XLA cannot know which end is read, and so cannot
    # fold the read away. The middle item keeps it from seeing the array as one scalar.
    end, count = jnp.where(table[0, 0] > 0, np.uint32(0), np.uint32(2)), len(table)
    return [_row(table, np.array([i, count, i], np.uint32), end) for i in range(count)]


@jax.jit
def _row(table: jax.Array, positions: jax.Array, end: jax.Array) -> jax.Array:
    position = lax.dynamic_index_in_dim(positions, end, keepdims=False)
    row: jax.Array = lax.dynamic_index_in_dim(table, position, keepdims=False)
    return row
