"""The kinds of place where a value is kept, and a journal that can undo writes to them."""

from __future__ import annotations

import gc
import operator
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .containers import one_level
from .foreign import as_numpy
from .slot import type_of
from .stateful import MISSING, Stateful, announce_edit, raw_attributes


class Access(NamedTuple):
    """A way to read ``(owner, key)`` and, if possible, to write it. MISSING deletes."""

    get: Callable[[Any, Any], Any]
    set: Callable[[Any, Any, Any], None] | None = None


def _mapping(owner: Any) -> Any:
    return raw_attributes(owner) if isinstance(owner, Stateful) else owner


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


def _set_class(owner: Any, _: None, kind: type) -> None:
    announce_edit(owner, "__class__", kind)
    object.__setattr__(owner, "__class__", kind)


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
        array = as_numpy(owner)
    except (RuntimeError, TypeError):  # on a GPU, say
        return MISSING
    return MISSING if array.dtype.hasobject else (array.dtype, array.shape, array.tobytes())


def _set_host_bytes(owner: Any, _: None, contents: tuple[Any, ...]) -> None:
    dtype, shape, data = contents
    np.copyto(as_numpy(owner), np.frombuffer(data, dtype).reshape(shape))


def _get_position(owner: Any, position: int) -> Any:
    return owner[position] if -len(owner) <= position < len(owner) else MISSING


def _get_pytree_part(owner: Any, position: int | None) -> Any:
    """A child of a custom pytree node, or for None its structure."""
    children, structure = one_level(owner) or ([], MISSING)
    return structure if position is None else children[position]


def _set_context_value(variable: Any, _: None, value: Any) -> None:
    if value is not MISSING:  # only a token can unset a variable
        variable.set(value)


def _get_context_value(variable: Any, _: None) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def through_proxy(access: Access) -> Access:
    """Reads the object that a weak proxy stands for."""

    def get(owner: Any, key: Any) -> Any:
        value = access.get(owner, key)
        if type(value) not in weakref.ProxyTypes:
            return value
        # A method that is read through the proxy is bound to the object itself.
        return getattr(_get_attribute(value, "__sizeof__"), "__self__", MISSING)

    return Access(get)


ITEM = Access(lambda owner, key: dict.get(owner, key, MISSING), _set_item)
OWN = Access(lambda owner, name: raw_attributes(owner).get(name, MISSING), _set_item)
ATTRIBUTE = Access(_get_attribute, _set_attribute)
CLASS_ATTRIBUTE = Access(lambda owner, name: vars(owner).get(name, MISSING), _set_attribute)
CLASS = Access(lambda owner, _: type(owner), _set_class)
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
APPENDED = Access(lambda *_: (), lambda log, _, items: log.extend(items))
REFERENT = Access(lambda reference, _: reference())
RECEIVER = Access(lambda method, _: method.__self__)
VIEWED = Access(lambda view, _: gc.get_referents(view)[0])
CONTEXT_VALUE = Access(_get_context_value, _set_context_value)
ENVIRONMENT = Access(lambda _, name: os.environ.get(name))


@dataclass(slots=True)
class Entry:
    """A note of one variable or item: its value before the trace, and what the function saw."""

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


class Journal:
    """The edits that a traced function makes to Python objects, which it can undo."""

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

    def undo(self) -> None:
        for entry in reversed(self.entries.values()):
            entry.put(entry.before)
