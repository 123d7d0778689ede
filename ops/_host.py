"""Handing host memory to JAX, which may go on reading it after a call has returned."""

from typing import Any

import jax
import numpy as np

# On a CPU, JAX uses memory that starts at such a multiple as it is, and copies any other.
_ALIGNMENT = 64
_FEWEST_BYTES_TO_ALIGN = 2**16


def private_copy(array: np.ndarray[Any, Any], dtype: Any = None) -> np.ndarray[Any, Any]:
    """A copy that nobody else can write to, in the dtype and layout that JAX takes as they are."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if dtype is None else dtype)
    if array.nbytes < _FEWEST_BYTES_TO_ALIGN or dtype.hasobject:
        return np.array(array, dtype, order="C")
    memory = np.empty(array.size * dtype.itemsize + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    np.copyto(copy, array, casting="unsafe")
    return copy


def with_private_copies(value: Any) -> Any:
    """``value``, with a copy for each NumPy array that it is, or holds in lists and tuples."""
    # JAX has a subclass for its own constants, whose weak type a copy would lose.
    if isinstance(value, np.ndarray) and not isinstance(value, jax.Array):
        return private_copy(value)
    if type(value) in (list, tuple):
        return type(value)(map(with_private_copies, value))
    return value
