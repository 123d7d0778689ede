"""Casting and moving cells, and the optimizer state that goes with them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ._arrays import Device, DType, is_inexact, resolve_device, resolve_dtype
from ._cell_base import CellBase
from ._cells import Cell, Parameter
from ._placement import UNSHARDED, Layout, follower_sharding, place
from ._state.frames import is_eager
from ._state.interrupts import HeldInterrupts
from ._state.slot import Slot


class Follower(Protocol):
    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array of an optimizer's state, with the parameter that it is kept beside."""


# In the order of their making, which is the same in every process.
_followers: weakref.WeakKeyDictionary[Follower, None] = weakref.WeakKeyDictionary()
_followers_lock = threading.Lock()


class Move(NamedTuple):
    """What is to change about a cell. None leaves a thing as it is."""

    cell: Cell
    placement: Any
    dtype: DType | None = None
    layout: Layout | None = None

    def convert(self, array: Any) -> Any:
        if array is None:
            return None
        if self.dtype is not None and is_inexact(array):
            array = array.astype(self.dtype)
        return array if self.placement is None else place(array, self.placement)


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

    layout = None if placement is None else UNSHARDED
    relocate([Move(cell, placement, dtype, layout) for cell in cells], wait=not non_blocking)


def relocate(moves: Sequence[Move], wait: bool = False) -> None:
    """Moves cells, with their gradients and optimizer state. A failure leaves all as it was."""
    arrays = {move.cell: move.convert(move.cell.detach()) for move in moves}
    grads = {move.cell: move.convert(move.cell.grad) for move in moves}
    placed = {move.cell: arrays[move.cell] for move in moves if move.placement is not None}
    with _followers_lock:
        followers = list(_followers) if placed and is_eager() else []
    states = [write for follower in followers for write in _state_beside(follower, placed)]
    if wait:
        jax.block_until_ready(list(arrays.values()))
    with HeldInterrupts():
        for cell, _, _, layout in moves:
            cell.set_data(arrays[cell])
            if isinstance(cell, Parameter) and layout is not None:
                cell._layout = layout
            if isinstance(cell, Parameter) and grads[cell] is not None:
                cell.grad = grads[cell]
        for slot, array in states:
            slot.write(array)


def follow(follower: Follower, now: bool = True) -> None:
    """Puts an optimizer's state where its parameters are, ``now`` and whenever they move."""
    with _followers_lock:
        _followers[follower] = None
    if now and is_eager():
        leaders = {cell: cell._slot.peek() for _, cell in follower._state_slots()}
        committed = {cell: array for cell, array in leaders.items() if array.committed}
        for slot, array in _state_beside(follower, committed):
            slot.write(array)


def _state_beside(
    follower: Follower, leaders: Mapping[Any, jax.Array]
) -> Iterator[tuple[Slot, jax.Array]]:
    for slot, cell in follower._state_slots():
        if cell in leaders and (array := slot.read()) is not None:
            yield slot, place(array, follower_sharding(array.shape, leaders[cell]))
