"""Casting and moving cells, and the optimizer state that goes with them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from .._arrays.convert import Device, DType, is_dtype, resolve_device, resolve_dtype
from .._arrays.placement import UNSHARDED, Layout, sharding_of, state_sharding
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from .base import CellBase
from .cells import Cell, Parameter
from .conversions import Conversion, convert_all


class KeepsState(Protocol):
    """An optimizer, whose state moves with its parameters."""

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array of an optimizer's state, with the parameter that it is kept beside."""


class Follows(Protocol):
    """A loss scaler, whose few numbers go wherever they are next used."""

    def _leave(self, places: Collection[frozenset[Any]]) -> None:
        """Unties its arrays from these sets of devices, from which some model has moved."""


# In the order of their making, which is the same in every process.
_optimizers: weakref.WeakKeyDictionary[KeepsState, None] = weakref.WeakKeyDictionary()
_followers: weakref.WeakKeyDictionary[Follows, None] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class Move(NamedTuple):
    """What is to change about a cell. None leaves a thing as it is."""

    cell: Cell
    placement: Any
    dtype: DType | None = None
    layout: Layout | None = None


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
    elif dtype is None and is_dtype(device):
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
    placed = {move.cell: move.placement for move in moves if move.placement is not None}
    conversions = [x for move in moves for x in _conversions_of(move)]
    with _lock:
        is_followed = bool(placed) and is_eager()
        optimizers = list(_optimizers) if is_followed else []
        followers = list(_followers) if is_followed else []
    for optimizer in optimizers:
        for slot, owner in optimizer._state_slots():
            if owner in placed and slot.peek() is not None:
                target = sharding_of(placed[owner])
                sharding = state_sharding(slot.peek().shape, owner._peek().shape, target)
                conversions.append(Conversion(slot, sharding, None, slot.write))
    left = _places_left(placed) if followers else set()
    with HeldInterrupts():
        convert_all(conversions, wait)
        for cell, _, _, layout in moves:
            if isinstance(cell, Parameter) and layout is not None:
                cell._layout = layout
        for follower in followers:
            follower._leave(left)


def _conversions_of(move: Move) -> Iterator[Conversion]:
    cell = move.cell
    yield Conversion(cell._slot, move.placement, move.dtype, cell.set_data)
    if isinstance(cell, Parameter) and cell._grad.peek() is not None:
        yield Conversion(cell._grad, move.placement, move.dtype, cell._grad.write)


def _places_left(placed: dict[Cell, Any]) -> set[frozenset[Any]]:
    pairs = ((cell._peek().sharding, sharding_of(new)) for cell, new in placed.items())
    return {frozenset(old.device_set) for old, new in pairs if old != new}


def follow_moves(follower: Follows) -> None:
    with _lock:
        _followers[follower] = None


def keep_beside_parameters(optimizer: KeepsState, now: bool = True) -> None:
    """Puts an optimizer's state where its parameters are, ``now`` and whenever they move."""
    with _lock:
        _optimizers[optimizer] = None
    if now and is_eager():
        for slot, cell in optimizer._state_slots():
            parameter, array = cell._peek(), slot.read()
            if parameter.committed and array is not None:
                sharding = state_sharding(array.shape, parameter.shape, parameter.sharding)
                slot.write(Conversion(slot, sharding, None, slot.write).make())
