"""The kinds of place where a value is kept, and a journal that can undo writes to them."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .slot import type_of
from .stateful import MISSING, Stateful, announce_edit, unwatched_attributes
from .values import one_level


class Access(NamedTuple):
    """How to read ``(owner, key)`` and, if that is possible, write it. MISSING deletes."""

    get: Callable[[Any, Any], Any]
    set: Callable[[Any, Any, Any], None] | None = None


def _mapping(owner: Any) -> Any:
    return unwatched_attributes(owner) if isinstance(owner, Stateful) else owner


def _set_item(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, Stateful):
        announce_edit(owner, key, value)
    if value is MISSING:
        _mapping(owner).pop(key, None)
    else:
        _mapping(owner)[key] = value


def _get_attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # an empty cell raises ValueError, and a config object what it likes
        return MISSING


def _set_attribute(owner: Any, name: str, value: Any) -> None:
    if value is MISSING:
        delattr(owner, name)
    else:
        # Not setattr, which a frozen dataclass refuses.
        (type if isinstance(owner, type) else object).__setattr__(owner, name, value)


def _get_contents(owner: Any, _: None) -> tuple[Any, ...]:
    """The items of a container. Those of a dict are its keys, then its values."""
    items = _mapping(owner)
    return (*items, *items.values()) if isinstance(items, dict) else tuple(items)


def set_contents(owner: Any, _: None, contents: tuple[Any, ...]) -> None:
    items = vars(owner) if isinstance(owner, Stateful) else owner
    items.clear()
    if isinstance(items, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:], strict=True):
            items[key] = value
    else:
        (items.update if isinstance(items, set) else items.extend)(contents)


def _get_host_bytes(owner: Any, _: None) -> Any:
    """The contents of a NumPy array or a torch tensor, which can be edited in place."""
    try:
        array = np.asarray(owner)
    except (RuntimeError, TypeError):  # on a GPU, say
        return MISSING
    return MISSING if array.dtype.hasobject else (array.dtype, array.shape, array.tobytes())


def _set_host_bytes(owner: Any, _: None, contents: tuple[Any, ...]) -> None:
    dtype, shape, data = contents
    np.copyto(np.asarray(owner), np.frombuffer(data, dtype).reshape(shape))


def _get_position(owner: Any, position: int) -> Any:
    return owner[position] if -len(owner) <= position < len(owner) else MISSING


def _get_pytree_part(owner: Any, position: int | None) -> Any:
    """A child of a custom pytree node, or for None its structure."""
    children, structure = one_level(owner) or ([], MISSING)
    return structure if position is None else children[position]


ITEM = Access(lambda owner, key: dict.get(owner, key, MISSING), _set_item)
OWN = Access(lambda owner, name: unwatched_attributes(owner).get(name, MISSING), _set_item)
ATTRIBUTE = Access(_get_attribute, _set_attribute)
CLASS_ATTRIBUTE = Access(lambda owner, name: vars(owner).get(name, MISSING), _set_attribute)
POSITION = Access(_get_position, operator.setitem)
CONTENTS = Access(_get_contents, set_contents)
HOST_BYTES = Access(_get_host_bytes, _set_host_bytes)
READ_ONLY = Access(_get_attribute)
MEMBER = Access(operator.getitem)
CLOSURE = Access(lambda function, position: function.__closure__[position])
KEYS = Access(lambda owner, _: tuple(_mapping(owner)))
LENGTH = Access(lambda owner, _: len(owner))
ITSELF = Access(lambda owner, _: owner)
SLOT_TYPE = Access(lambda slot, _: type_of(slot.array))
PYTREE = Access(_get_pytree_part)


@dataclass(slots=True)
class Entry:
    """A place, what it held before the trace, and what the traced function was shown there."""

    owner: Any
    access: Access
    key: Any
    label: str
    before: Any
    shown: Any
    assigned: bool = False
    # A library may convert a number in its closure on each call, as optax's schedules do.
    in_library: bool = False

    def now(self) -> Any:
        return self.access.get(self.owner, self.key)

    def holds(self, value: Any) -> bool:
        now = self.now()
        if self.access is CONTENTS:
            return len(now) == len(value) and all(map(operator.is_, now, value))
        return bool(now == value) if self.access is HOST_BYTES else now is value

    def is_changed(self) -> bool:
        if self.in_library and type(self.now()) is float and type(self.shown) in (int, float):
            return bool(self.now() != self.shown)
        return self.assigned or not self.holds(self.shown)

    def put(self, value: Any) -> None:
        if self.access.set is not None and not self.holds(value):
            self.access.set(self.owner, self.key, value)

    def grew(self) -> bool:
        growable = self.access is CONTENTS and isinstance(self.owner, (list, set, deque))
        return growable and len(self.owner) > len(self.before)


class Journal:
    """A traced function edits Python objects in place. This finds its edits and undoes them."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, Access, Any], Entry] = {}

    def find(self, owner: Any, access: Access, key: Any = None) -> Entry | None:
        return self.entries.get((id(owner), access, key))

    def note(self, owner: Any, access: Access, key: Any, label: str, value: Any = None) -> Entry:
        entry = self.find(owner, access, key)
        if entry is None:
            value = access.get(owner, key) if value is None else value
            entry = Entry(owner, access, key, label, value, value)
            self.entries[id(owner), access, key] = entry
        return entry

    def changes(self) -> Iterator[Entry]:
        return (entry for entry in self.entries.values() if entry.is_changed())

    def undo(self, keep: Callable[[Entry], bool]) -> None:
        for entry in reversed(self.entries.values()):
            if not keep(entry):
                entry.put(entry.before)
