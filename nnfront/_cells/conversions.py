"""Casting and moving the arrays of many slots, a few at a time, and back again after a failure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import DType, is_inexact
from .._arrays.pieces import in_pieces, piece_size
from .._arrays.placement import place, sharding_of
from .._state import invalidation
from .._state.frames import is_eager
from .._state.ownership import allocated, is_concrete, is_held_elsewhere, was_allocated
from .._state.slot import Slot


class Conversion:
    """A new dtype or placement for the array in ``slot``, which this does not keep alive."""

    def __init__(
        self, slot: Slot, placement: Any, dtype: DType | None, store: Callable[[Any], None]
    ) -> None:
        old = slot.read()
        self.slot, self.placement, self.store = slot, placement, store
        self.old_dtype = old.dtype
        self.dtype = np.dtype(dtype) if dtype is not None and is_inexact(old) else old.dtype
        self.nbytes: int = old.size * self.dtype.itemsize
        self.is_concrete = is_eager() and is_concrete(old)
        if self.is_concrete:
            self.source, self.was_committed = old.sharding, old.committed
            self.target = old.sharding if placement is None else sharding_of(placement)

    def make(self) -> Any:
        array = self.slot.read()
        is_cast = self.dtype != self.old_dtype
        if is_cast:
            array = array.astype(self.dtype)
        if self.placement is not None:
            array = place(array, self.placement)
        if self.is_concrete:
            is_sent = self.source.device_set.isdisjoint(self.target.device_set)
            if is_cast or is_sent or was_allocated(self.slot.array):
                allocated(array)
        return array

    def is_reversible(self) -> bool:
        if self.dtype == self.old_dtype:
            return True
        old, new = map(jnp.finfo, (self.old_dtype, self.dtype))
        return bool(new.bits > old.bits and new.nmant >= old.nmant and new.maxexp >= old.maxexp)

    def can_let_go_early(self) -> bool:
        """Whether dropping the old array before all are made frees memory, and is safe."""
        if not self.is_concrete or is_held_elsewhere(self.slot):
            return False
        if jax.process_count() > 1:  # They must go in one order, and could not agree to go back.
            return False
        are_real = all(jnp.issubdtype(x, jnp.floating) for x in (self.dtype, self.old_dtype))
        if self.dtype != self.old_dtype and not are_real:
            return False
        # Other devices may fill up midway, when rounded values could not be had back.
        stays = self.source.is_equivalent_to(self.target, self.slot.array.ndim)
        return stays or self.is_reversible()

    def undo(self) -> None:
        array = self.slot.array.astype(self.old_dtype)
        with jax.set_mesh(None):
            if self.was_committed:
                array = place(array, self.source)
            elif array.committed:
                with jax.default_device(next(iter(self.source.device_set))):
                    array = jax.device_put(np.asarray(array))
        self.slot.write(array.block_until_ready())
        invalidation.changed_layout()


def convert_all(conversions: Sequence[Conversion], wait: bool) -> None:
    """Does them all, or after a failure none. The caller must hold interrupts.

    Rounding cannot be undone. So it comes last and starts with the largest piece, after which
    only a failing device can stop it.
    """
    total = sum(x.nbytes for x in conversions)
    most = piece_size(total)
    early = dict.fromkeys(x for x in conversions if total > most and x.can_let_go_early())
    at_end = [x for x in conversions if x not in early]
    arrays = _make(at_end, wait or bool(early))
    exact = in_pieces((x for x in early if x.is_reversible()), _bytes_of, most)
    rounding = in_pieces((x for x in early if not x.is_reversible()), _bytes_of, most)
    done: list[Conversion] = []
    try:
        for piece in exact + rounding:
            _store(piece, _make(piece, wait=True))
            done += piece
    except Exception as error:
        arrays.clear()
        if all(x.is_reversible() for x in done):
            for conversion in reversed(done):
                conversion.undo()
        else:
            error.add_note("Only a part of the model has been cast. Cast it again before use.")
        raise
    _store(at_end, arrays)


def _bytes_of(conversion: Conversion) -> int:
    return conversion.nbytes


def _make(conversions: list[Conversion], wait: bool) -> list[Any]:
    arrays = [conversion.make() for conversion in conversions]
    if wait:
        jax.block_until_ready(arrays)
    return arrays


def _store(conversions: list[Conversion], arrays: list[Any]) -> None:
    for conversion, array in zip(conversions, arrays, strict=True):
        conversion.store(array)
