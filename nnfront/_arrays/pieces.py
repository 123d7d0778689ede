"""Replacing the arrays of a model a few at a time, so that it is never held twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import jax

from .._state.ownership import SMALL, sole_holders
from .._state.slot import Slot

_Item = TypeVar("_Item")
_PIECES = 32


def piece_size(total: int) -> int:
    """The bytes of a state of ``total`` bytes that may exist twice."""
    return max(total // _PIECES, SMALL)


def in_pieces(
    items: Iterable[_Item], bytes_of: Callable[[_Item], int], most: int
) -> list[list[_Item]]:
    """Groups of one item, or of at most ``most`` bytes.

    The largest is first, so that a lack of memory shows before anything has been replaced.
    """
    pieces: list[list[_Item]] = []
    room = -1
    for item in sorted(items, key=bytes_of, reverse=True):
        if bytes_of(item) > room:
            pieces.append([])
            room = most
        pieces[-1].append(item)
        room -= bytes_of(item)
    return sorted(pieces, key=lambda piece: sum(map(bytes_of, piece)), reverse=True)


def take_ownership(slots: Sequence[Slot]) -> None:
    """Gives each slot an array to donate. An array that others may hold is copied, and survives."""
    shared = [slot for slot in slots if slot.shared]
    size = sum(map(_bytes_in, shared))
    # A program that reads a few numbers between its steps must not pay for the second sum.
    if size <= SMALL or size <= (most := piece_size(sum(map(_bytes_in, slots)))):
        _copy(shared, wait=False)
        return
    for slot in sole_holders(slot for slot in shared if _bytes_in(slot) > most):
        slot.shared = False
    for piece in in_pieces((slot for slot in shared if slot.shared), _bytes_in, most):
        _copy(piece, wait=True)


def _bytes_in(slot: Slot) -> int:
    return int(slot.array.nbytes)


def _copy(slots: list[Slot], wait: bool) -> None:
    arrays = [slot.array for slot in slots]
    # JAX copies an array that spans processes only if it is told where to.
    places = [None if array.is_fully_addressable else array.sharding for array in arrays]
    copies = jax.device_put(arrays, places, may_alias=False)
    if wait:  # The old arrays are free only once they have been read.
        jax.block_until_ready(copies)
    for slot, copy in zip(slots, copies, strict=True):
        slot.array = copy
        slot.shared = False
