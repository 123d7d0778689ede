"""Tests of the stand-in. They import it from here, so that real torch keeps its name."""

import jax

_before = jax.config.jax_explicit_x64_dtypes
from legacy_compat import torch  # noqa: E402

jax.config.update("jax_explicit_x64_dtypes", _before)
__all__ = ["torch"]
