"""The Threefry hash, written out so that XLA makes one vectorised kernel of it."""

from typing import Any

import jax
import numpy as np

# From Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3", 2011.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
_MANTISSA_BITS = 23


def hashed_uniform(key: tuple[jax.Array, jax.Array], high: Any, low: jax.Array) -> jax.Array:
    """A float32 from 0 to 1 for each counter ``(high, low)``. All four are uint32 and broadcast."""
    schedule = [key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY]
    left, right = high + schedule[0], low + schedule[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            left += right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left += schedule[block % 3]
        right += schedule[(block + 1) % 3] + np.uint32(block)
    fractions: jax.Array = ((left ^ right) >> 32 - _MANTISSA_BITS).astype(np.int32)
    return fractions.astype(np.float32) * 2.0**-_MANTISSA_BITS
