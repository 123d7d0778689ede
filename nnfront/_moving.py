"""``Module.to``: casting and moving cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._arrays import Device, DType, is_inexact, resolve_device, resolve_dtype
from ._cell_base import CellBase
from ._cells import Cell
from ._state.interrupts import HeldInterrupts


def _is_dtype(value: object) -> bool:
    return isinstance(value, (type, np.dtype)) or str(value).startswith(("float", "bfloat"))


def move(
    cells: Sequence[Cell],
    device: Device = None,
    dtype: DType | None = None,
    non_blocking: bool = True,
) -> None:
    if "torch.dtype" in (str(type(device)) + str(type(dtype))):
        raise TypeError("Module.to takes JAX's dtypes, such as jnp.float16, and not torch's.")
    if isinstance(device, (jax.Array, CellBase)):
        device, dtype = device.sharding, device.dtype
    elif dtype is None and _is_dtype(device):
        device, dtype = None, device
    placement = resolve_device(device)
    if dtype is not None:
        dtype = resolve_dtype(dtype)
        if not jnp.issubdtype(dtype, jnp.inexact):
            raise TypeError(f"Module.to casts to floating-point dtypes only, but got {dtype}.")

    def convert(array: Any) -> Any:
        if dtype is not None and is_inexact(array):
            array = array.astype(dtype)
        return array if placement is None else jax.device_put(array, placement)

    # Converted first, so that a failure leaves the model as it was.
    arrays = [convert(cell.detach()) for cell in cells]
    grads = [None if cell.grad is None else convert(cell.grad) for cell in cells]
    if not non_blocking:
        jax.block_until_ready(arrays)
    with HeldInterrupts():
        for cell, array, grad in zip(cells, arrays, grads, strict=True):
            cell.set_data(array)
            if grad is not None:
                cell.grad = grad
