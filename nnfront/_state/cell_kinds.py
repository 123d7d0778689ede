"""What the lower floors know of parameters and buffers: which slots they have."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from .slot import Slot, aliased_slots, followers
from .stateful import ObservedDict, Stateful, attributes, raw_attributes


class HasSlot(Stateful):
    """A cell: a parameter, a buffer, or the ``.data`` of one."""

    _slot: Slot
    _labels: ClassVar[Mapping[str, str]] = {"_slot": "", "_grad": "grad"}


class HasGradient(HasSlot):
    """A ``Parameter``."""

    _grad: Slot
    _hooks: ObservedDict
    _trainable = True


class Reassignable(HasSlot):
    """A cell that an assignment replaces: a ``Buffer``."""


# By the slot of its gradient, the signs that a parameter never trains; see `_tracing/untrained.py`.
untrained_marks: weakref.WeakKeyDictionary[Slot, list[Any]] = weakref.WeakKeyDictionary()


def slot_of(cell: HasSlot) -> Slot:
    """``cell._slot``, read without telling the frames."""
    slot: Slot = raw_attributes(cell)["_slot"]
    return slot


def gradient_slot_of(parameter: HasGradient) -> Slot:
    slot: Slot = raw_attributes(parameter)["_grad"]
    return slot


class BufferName(NamedTuple):
    """Where a module keeps a buffer."""

    buffers: ObservedDict
    name: str

    def assign(self, array: Any) -> None:
        """Puts a new cell here, which is like the old one but for its array."""
        old = self.buffers[self.name]
        new = Stateful.__new__(type(old))
        raw_attributes(new).update(attributes(old), _slot=Slot(array))
        self.buffers[self.name] = new

    @property
    def slot(self) -> Slot:
        slot: Slot = self.buffers[self.name]._slot
        return slot

    def leave_behind(self, earlier: Any) -> None:
        """Makes an assignment of a write: the cell gets its ``earlier`` array back, and goes."""
        slot = self.slot
        self.assign(slot.array)
        slot.write(earlier)

    def is_held(self, known: int) -> bool:
        """Whether more than the module, and ``known`` references, lead to the cell or its slot."""
        if self.slot in aliased_slots or self.slot in followers:
            return True
        return sys.getrefcount(self.buffers[self.name]) - _UNSHARED > known


_probe = {"": object()}
_UNSHARED = sys.getrefcount(_probe[""])
