"""Checks of shapes, settings, dtypes and values that many ops share."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather

Sizes = int | tuple[int, ...]


def format_size(sizes: tuple[int, ...]) -> str:
    """Write a size as in ``3x3``."""
    return "x".join(map(str, sizes))


def as_sizes(
    where: str, name: str, value: int | Iterable[int], count: int, *, minimum: int | None = None
) -> tuple[int, ...]:
    """Return ``count`` integers, given that many, or one that stands for all.

    ``where`` and ``name`` are the function and the argument that an error names.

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
    """Tell ``(N, C, *spatial)`` from ``(C, *spatial)``, and refuse any other rank."""
    if input.ndim not in (spatial_dims + 1, spatial_dims + 2):
        axes = {1: "L", 2: "H, W", 3: "D, H, W"}.get(spatial_dims, f"{spatial_dims} more axes")
        raise ValueError(
            f"{where}: expected input of shape (N, C, {axes}) or (C, {axes}), got {input.shape}"
        )
    return input.ndim == spatial_dims + 2


def check_floating(where: str, **arrays: jax.Array | None) -> None:
    """Refuse any of the named arrays that is not floating-point. ``None`` passes."""
    for name, array in arrays.items():
        if array is not None and not jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{where}: {name} must be floating-point, got {array.dtype}. "
                f"Convert it with {name}.astype('float32')."
            )


def check_same_dtype(where: str, **arrays: jax.Array | None) -> None:
    """Refuse named arrays that differ in dtype. ``None`` passes."""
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
    """Return float32 for a narrower floating-point dtype, and any other dtype as it is."""
    dtype = np.dtype(dtype)
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if is_narrow else dtype


def widen(array: jax.Array) -> jax.Array:
    """Return ``array`` in its :func:`accumulation_dtype`."""
    return array.astype(accumulation_dtype(array.dtype))


class _Spanning:
    """An array that spans processes. It is gathered only if a check reads its values."""

    def __init__(self, array: jax.Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        with jax.core.eval_context():
            return np.asarray(process_allgather(self._array, tiled=True), dtype)


def check_values(check: Callable[..., None], /, *arrays: Any, **settings: Any) -> None:
    """Call ``check(*arrays, **settings)`` if the values are known: eagerly, and in an eager grad.

    ``check`` should look at them through ``np.asarray``. Under ``jit`` and ``vmap`` it is not
    called, so the computation must also mark bad values, with :func:`nan_where`.
    """
    known = []
    for array in arrays:
        if isinstance(array, jax.core.Tracer):
            array = array.to_concrete_value()
            if array is None:
                return
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            array = _Spanning(array)
        known.append(array)
    check(*known, **settings)


def nan_where(bad: jax.Array, array: jax.Array) -> jax.Array:
    """Return ``array`` with NaN where ``bad`` holds, in its gradient too."""
    factor = jnp.where(bad, jnp.nan, 1).astype(array.dtype)
    # XLA turns a product with a mask into a select, which would drop the NaN.
    return array * factor - (1 - factor)
