"""Memory that a tensor shares with the user's NumPy arrays.

Mostly the tensor's slot holds that very memory. But what is trained or compiled must be a JAX
array. NumPy's side is then read-only, and every write to the slot is copied into it.
"""

from __future__ import annotations

import gc
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from nnfront._state.slot import Slot, followers

from . import steps

# The owners of memory that was made read-only here, by id.
_locked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# For a slot, the others that took their JAX arrays from some of the same memory.
_overlapping: weakref.WeakKeyDictionary[Slot, weakref.WeakSet[Slot]] = weakref.WeakKeyDictionary()


class Shared(np.ndarray[Any, Any]):
    """Memory that the user has as a NumPy array too, and may change at any time."""

    # The user's arrays over it, by id.
    users: weakref.WeakValueDictionary[int, Any] | None = None

    def note_user(self, array: Any) -> None:
        if self.users is None:
            self.users = weakref.WeakValueDictionary()
        self.users[id(array)] = array


def _owner(array: Any) -> Any:
    """The array that every view of this memory keeps alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def view_along(array: Any, path: steps.Path) -> Any:
    """None if NumPy has no such view."""
    try:
        return steps.in_numpy(array, path)
    except ValueError:
        return None


class _Mirrors:
    """NumPy's copies of parts of one slot. Each is kept up for as long as the user holds it."""

    def __init__(self, like: Any) -> None:
        self._type = like.shape, like.dtype
        # By the part's layout: its path, the owner of its memory, and where in that it lies.
        self._parts: dict[Any, tuple[steps.Path, weakref.ref[Any], dict[str, Any]]] = {}

    def add(self, key: Any, path: steps.Path, memory: Any) -> None:
        parts = self._parts
        owner = weakref.ref(_owner(memory), lambda _: parts.pop(key, None))
        place = memory.__array_interface__
        parts[key] = path, owner, place | {"data": (place["data"][0], False)}

    def owner_of(self, key: Any) -> Any:
        return self._parts[key][1]() if key in self._parts else None

    def memory_of(self, key: Any) -> Any:
        """A part as an array that can be written, or None if the user has dropped it."""
        if (owner := self.owner_of(key)) is None:
            return None
        # The address is good while `owner` is held, and is not barred by its read-only flag.
        return np.asarray(SimpleNamespace(__array_interface__=self._parts[key][2], base=owner))

    def __call__(self, slot: Slot) -> None:
        array = slot.array
        if not self._parts or array is None or (array.shape, array.dtype) != self._type:
            del followers[slot]
            return
        values = np.asarray(slot.share())
        for key, (path, _, _) in list(self._parts.items()):
            if (memory := self.memory_of(key)) is not None:
                part = np.ascontiguousarray(steps.in_numpy(values, path)).reshape(memory.shape)
                memory[...] = part.view(memory.dtype)


def _mirrors_of(slot: Slot) -> Any:
    return followers.setdefault(slot, _Mirrors(slot.array))


def follow_from_now_on(slot: Slot) -> None:
    """For a slot that is about to give up its shared memory for a JAX array."""
    memory = slot.array
    if memory.users is None:
        return
    owner = _owner(memory)
    if memory.flags.writeable or id(owner) in _locked:
        _note_overlaps(slot, owner)
        _mirrors_of(slot).add("shared", (), memory)
        _locked[id(owner)] = owner
    for array in (owner, *memory.users.values()):
        array.flags.writeable = False


def _note_overlaps(slot: Slot, owner: Any) -> None:
    for other in list(followers) if id(owner) in _locked else ():
        mirrors = _mirrors_of(other)
        if mirrors.owner_of("shared") is owner and np.shares_memory(
            mirrors.memory_of("shared"), slot.array
        ):
            _overlapping.setdefault(slot, weakref.WeakSet()).add(other)
            _overlapping.setdefault(other, weakref.WeakSet()).add(slot)


def require_no_overlap(slot: Slot) -> None:
    """Before a write, which another slot from the same memory would miss."""
    if _overlapping and _overlapping.get(slot):
        gc.collect()  # The other may belong to a model that has been dropped.
        if _overlapping[slot]:
            raise RuntimeError(
                "Two tensors that a model or a compiled function has used were made from the same "
                "NumPy memory, and a write to one would not reach the other. To tie them, use one "
                "tensor for both. To keep them apart, give each torch.from_numpy(array.copy())."
            )


def mirror(slot: Slot, path: steps.Path) -> Any:
    """A read-only array that follows a view of the slot, or None if NumPy has no such view."""
    values = np.asarray(slot.share())
    if (part := view_along(values, path)) is None:
        return None
    offset = part.__array_interface__["data"][0] - values.__array_interface__["data"][0]
    key, mirrors = (offset, part.shape, part.strides, part.dtype), _mirrors_of(slot)
    if (memory := mirrors.owner_of(key)) is None:
        mirrors.add(key, path, memory := np.array(part))
        memory.flags.writeable = False
    return memory.view()
