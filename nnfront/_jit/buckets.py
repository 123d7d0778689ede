"""``nn.pad_to_bucket``: a few shapes in place of many."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._arrays.convert import as_array

_SMALLEST = 16


def pad_to_bucket(
    input: Any, sizes: Iterable[int] | None = None, dim: int = -1, value: float = 0
) -> Any:
    """Pad the end of one axis to the next of a few sizes, so that few shapes need a compile.

    Call it before a compiled function, and pass the true length in as an array. The model must
    ignore the padding: a causal one does, and others need a mask or ``ignore_index``. The padding
    is done on the host, where a new length compiles nothing. A JAX array gives a JAX array, and
    anything else a NumPy array.

    Args:
        input: An array, or a list of numbers or of equally long lists.
        sizes: The lengths to choose from. By default they are 16, 32, 64 and so on. An input that
            is longer than all of them raises.
        dim: The axis to pad.
        value: What to pad with. An input of integers needs one that its dtype can hold.

    >>> import nnfront as nn
    >>> nn.pad_to_bucket([5, 6, 7], sizes=(2, 4, 8))
    array([5, 6, 7, 0])
    >>> nn.pad_to_bucket([[1.0] * 20]).shape
    (1, 32)
    """
    is_on_host = isinstance(input, (list, tuple, np.ndarray))
    array = np.asarray(input) if is_on_host else as_array(input)
    axis = normalize_axis_index(dim, array.ndim, "nn.pad_to_bucket")
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, _bucket(array.shape[axis], sizes) - array.shape[axis]
    with np.errstate(invalid="ignore"):
        fill = np.asarray(value).astype(array.dtype)
    if not jnp.issubdtype(array.dtype, jnp.inexact) and fill.item() != value:
        raise ValueError(f"nn.pad_to_bucket cannot pad an array of {array.dtype} with {value!r}.")
    if isinstance(array, np.ndarray):
        return np.pad(array, widths, constant_values=fill)
    if isinstance(array, jax.core.Tracer) or len(array.sharding.device_set) > 1:
        return jnp.pad(array, widths, constant_values=fill)
    padded = np.pad(np.asarray(array), widths, constant_values=fill)
    return jax.device_put(padded, array.sharding if array.committed else None)


def _bucket(length: int, sizes: Iterable[int] | None) -> int:
    if sizes is None:
        return max(_SMALLEST, 1 << (length - 1).bit_length())
    if not isinstance(sizes, Iterable):
        raise TypeError(f"nn.pad_to_bucket needs sizes such as (64, 256), but got {sizes!r}.")
    given = sorted(map(operator.index, sizes))
    if not given or given[-1] < length:
        raise ValueError(
            f"nn.pad_to_bucket: a length of {length} fits none of the sizes {given}. Add a larger "
            "size, or shorten the input."
        )
    return next(size for size in given if size >= length)
