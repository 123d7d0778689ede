"""Uniform numbers for a dropout mask: those of ``jax.random.uniform``, several times faster.

On a CPU, JAX runs the Threefry hash as a loop with a pass over memory for each four rounds. Written
out, the rounds become one vectorised kernel, which also compiles sooner.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# From Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3", 2011.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
_MANTISSA_BITS = 23


def _threefry(key: jax.Array, counters: jax.Array) -> jax.Array:
    words = jax.random.key_data(key)
    schedule = [words[0], words[1], words[0] ^ words[1] ^ _KEY_PARITY]
    left, right = schedule[0], counters + schedule[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            left += right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left += schedule[block % 3]
        right += schedule[(block + 1) % 3] + np.uint32(block)
    return left ^ right


def _unrolled(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    bits = _threefry(key, lax.iota(np.uint32, math.prod(shape)).reshape(shape))
    fractions = (bits >> 32 - _MANTISSA_BITS).astype(np.int32)
    return fractions.astype(np.float32) * 2.0**-_MANTISSA_BITS


def uniform_like(input: jax.Array, key: jax.Array, rank: int) -> jax.Array:
    """A float32 from 0 to 1 for each place along the first ``rank`` axes of ``input``."""
    shape = input.shape[:rank] + (1,) * (input.ndim - rank)
    typed = jax.typeof(input).sharding
    spec, size = typed.spec[:rank], math.prod(shape)
    # On explicit mesh axes, each device would otherwise draw the mask of the whole batch.
    split = typed.update(spec=jax.P(*spec)) if any(spec) else None

    def in_jax(key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, shape, jnp.float32, out_sharding=split)

    numbers_by_place = jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]
    if split or not numbers_by_place or jax.export.is_symbolic_dim(size) or size >= 2**31:
        return in_jax(key)
    found: jax.Array = lax.platform_dependent(
        key, cpu=lambda key: _unrolled(key, shape), default=in_jax
    )
    return found
