"""``Module.type``: casting every cell, integers included."""

from __future__ import annotations

from collections.abc import Mapping

import jax.numpy as jnp

from .._arrays.convert import Device, DType, is_inexact, is_key, resolve_dtype
from .._state.interrupts import HeldInterrupts
from .cells import Cell, Parameter
from .moving import move

_TENSOR_TYPES = {
    "BFloat16Tensor": "bfloat16",
    "BoolTensor": "bool",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "DoubleTensor": "float64",
    "FloatTensor": "float32",
    "HalfTensor": "float16",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "ShortTensor": "int16",
}
_DEVICES = {"torch": "cpu", "torch.cuda": "cuda"}


def _device_and_dtype(dst_type: DType) -> tuple[Device, DType]:
    """Old code names both at once, as in ``"torch.cuda.FloatTensor"``."""
    package, _, name = str(dst_type).rpartition(".")
    if package in _DEVICES and name in _TENSOR_TYPES:
        return _DEVICES[package], _TENSOR_TYPES[name]
    if dst_type is None or "torch" in str(dst_type):
        raise TypeError(f"Module.type takes a dtype such as jnp.float16, but got {dst_type!r}.")
    return None, dst_type


def retype(cells: Mapping[str, Cell], dst_type: DType) -> None:
    device, named = _device_and_dtype(dst_type)
    dtype = resolve_dtype(named)
    to_floats = jnp.issubdtype(dtype, jnp.inexact)
    for name, cell in cells.items():
        if isinstance(cell, Parameter) and cell.requires_grad and not to_floats:
            raise TypeError(
                f"Module.type: {name} is trained, so it cannot become {dtype}. Use a "
                "floating-point dtype, or call requires_grad_(False) first."
            )
    # `move` casts from one floating-point dtype to another, and leaves the rest to us.
    left = [x for x in cells.values() if not ((to_floats and is_inexact(x)) or is_key(x._peek()))]
    with HeldInterrupts():
        move(list(cells.values()), device, dtype if to_floats else None)
        for cell in left:
            cell.set_data(cell._slot.read().astype(dtype))
