"""Checks of shapes, settings and dtypes that many ops share."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Sizes = int | tuple[int, ...]


def format_size(sizes: tuple[int, ...]) -> str:
    """Write a size as in ``3x3``."""
    return "x".join(map(str, sizes))


def as_sizes(
    where: str, name: str, value: int | Iterable[int], count: int, *, minimum: int | None = None
) -> tuple[int, ...]:
    """Turn an argument such as ``stride`` into a tuple of integers, or raise if it is not valid.

    Args:
        where: The name of the function, with which an error starts.
        name: The name of the argument, for an error.
        value: ``count`` integers, or one that stands for all.
        count: How many integers to return.
        minimum: The least value that is allowed, if there is one.

    >>> as_sizes("conv2d", "stride", 2, 2, minimum=1)
    (2, 2)
    """
    expected = "{}: {} must be an int or a sequence of {}, got {!r}"
    is_sequence = hasattr(value, "__iter__") and getattr(value, "ndim", None) != 0
    items: Any = value if is_sequence else [value]
    try:
        sizes = tuple(map(operator.index, items))
    except TypeError:
        raise TypeError(expected.format(where, name, count, value)) from None
    if len(sizes) not in (1, count):
        raise ValueError(expected.format(where, name, count, value))
    if minimum is not None and any(size < minimum for size in sizes):
        raise ValueError(f"{where}: {name} must be at least {minimum}, got {value!r}")
    return sizes * count if len(sizes) == 1 else sizes


def is_batched(where: str, input: jax.Array, spatial_dims: int) -> bool:
    """Return True for ``(N, C, *spatial)`` and False for ``(C, *spatial)``. Other ranks raise.

    Args:
        where: The name of the function, with which an error starts.
        input: The array to look at.
        spatial_dims: How many spatial axes it must have.
    """
    if input.ndim not in (spatial_dims + 1, spatial_dims + 2):
        axes = {1: "L", 2: "H, W", 3: "D, H, W"}.get(spatial_dims, f"{spatial_dims} more axes")
        raise ValueError(
            f"{where}: expected input of shape (N, C, {axes}) or (C, {axes}), got {input.shape}"
        )
    return input.ndim == spatial_dims + 2


def check_floating(where: str, **arrays: jax.Array | None) -> None:
    """Raise ``TypeError`` if an array is not floating-point.

    Args:
        where: The name of the function, with which the error starts.
        arrays: The arrays, under the names that the error is to use. None passes.
    """
    for name, array in arrays.items():
        if array is not None and not jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{where}: {name} must be floating-point, got {array.dtype}. "
                f"Convert it with {name}.astype('float32')."
            )


def check_same_dtype(where: str, **arrays: jax.Array | None) -> None:
    """Raise ``TypeError`` if some arrays differ in dtype.

    Args:
        where: The name of the function, with which the error starts.
        arrays: The arrays, under the names that the error is to use. None passes.
    """
    dtypes = {name: array.dtype for name, array in arrays.items() if array is not None}
    if len(set(dtypes.values())) > 1:
        found = ", ".join(f"{name} is {dtype}" for name, dtype in dtypes.items())
        raise TypeError(
            f"{where}: the dtypes must be the same, but {found}. "
            "Convert an array with .astype(dtype), or a model with .to(dtype)."
        )


def check_factors(where: str, **arrays: jax.Array | None) -> None:
    """Refuse named arrays that cannot be multiplied together: of several dtypes, or boolean."""
    check_same_dtype(where, **arrays)
    if any(array is not None and array.dtype == bool for array in arrays.values()):
        raise TypeError(f"{where}: expected numbers, got bool. Convert with .astype('float32').")


def accumulation_dtype(dtype: jax.typing.DTypeLike) -> np.dtype[Any]:
    """Return the dtype to sum in: float32 for a narrower float, and otherwise ``dtype`` itself."""
    dtype = np.dtype(dtype)
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if is_narrow else dtype


def widen(array: jax.Array) -> jax.Array:
    """Return ``array`` in its ``accumulation_dtype``."""
    return array.astype(accumulation_dtype(array.dtype))


def nan_where(bad: jax.Array, array: jax.Array) -> jax.Array:
    """Mark values as bad where an error cannot be raised, as under plain ``jax.jit``.

    Args:
        bad: Booleans that broadcast to the array's shape.
        array: A floating-point array. It is returned with NaN where ``bad`` is true, and so is its
            gradient.
    """
    factor = jnp.where(bad, jnp.nan, 1).astype(array.dtype)
    # XLA turns a product with a mask into a select, which would drop the NaN.
    return array * factor - (1 - factor)
