"""``max`` and ``min`` that give NaN wherever they meet one.

Before JAX 0.12, a CPU's own pass over a NaN in a float32 array of 4,096 elements or more.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _extreme(
    pick: Callable[..., jax.Array],
    array: jax.Array,
    axis: Any = None,
    keepdims: bool = False,
    **options: Any,
) -> jax.Array:
    found = pick(array, axis, keepdims=keepdims, **options)
    if jax.__version_info__ >= (0, 12) or not jnp.issubdtype(array.dtype, jnp.floating):
        return found
    # A sum of sizes is NaN only if one of them is, and is quicker than a test of each.
    sizes = jnp.abs(jax.lax.stop_gradient(array)).sum(axis, keepdims=keepdims)
    return found * jnp.where(jnp.isnan(sizes), np.nan, 1).astype(found.dtype)


largest, smallest = partial(_extreme, jnp.max), partial(_extreme, jnp.min)
