"""Uniform numbers for a dropout mask: those of ``jax.random.uniform``, several times faster.

On a CPU, JAX runs the Threefry hash as a loop with a pass over memory for each four rounds. Written
out, the rounds become one vectorised kernel, which also compiles sooner.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays.find_ops import ops


def _unrolled(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    words = jax.random.key_data(key)
    counters = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return ops.hashed_uniform((words[0], words[1]), np.uint32(0), counters)


def split_like(input: jax.Array, rank: int) -> jax.NamedSharding | None:
    """How explicit mesh axes split the first ``rank`` axes, if they do.

    Without it, each device would draw the mask of the whole batch.
    """
    typed = jax.typeof(input).sharding
    spec = typed.spec[:rank]
    return typed.update(spec=jax.P(*spec)) if any(spec) else None


def uniform_like(input: jax.Array, key: jax.Array, rank: int) -> jax.Array:
    """A float32 from 0 to 1 for each place along the first ``rank`` axes of ``input``."""
    shape = input.shape[:rank] + (1,) * (input.ndim - rank)
    split, size = split_like(input, rank), math.prod(shape)

    def in_jax(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, shape, jnp.float32, out_sharding=split)

    numbers_by_place = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    if split or not numbers_by_place or jax.export.is_symbolic_dim(size) or size >= 2**31:
        return in_jax(key)
    found: jax.Array = lax.platform_dependent(
        key, cpu=lambda key: _unrolled(key, shape), default=in_jax
    )
    return found
