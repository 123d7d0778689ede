"""The precision of products: the user's ``jax.default_matmul_precision``, or else torch's."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp

from ._checks import accumulation_dtype


def users_matmul_precision() -> str | None:
    """None unless the user has set one."""
    precision: str | None = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return precision


def torch_precision(dtype: Any, float32: str = "highest") -> AbstractContextManager[Any]:
    """A block for products of ``dtype``. JAX's default rounds float32 to TF32 or to bfloat16.

    It never sets None: a product with no precision gets the one in force as it is transposed.
    """
    is_half = accumulation_dtype(dtype) != jnp.dtype(dtype)
    ours = "default" if is_half else float32
    block: AbstractContextManager[Any] = jax.default_matmul_precision(
        users_matmul_precision() or ours
    )
    return block
