"""Finding and replacing the tracers that a transformed function left in Python objects."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import jax

from .._state import places
from .._state.frames import Frame, settle
from .._state.slot import Slot
from .._state.stateful import Stateful, set_home, unwatched_attributes
from .._state.values import CONTAINERS, buried_in, is_constant, one_level, rebuild_tuple


class Sweep:
    """Maps ``replace`` over tracers. Mutable objects are edited in place, the others rebuilt."""

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        self.replace = replace
        self.seen: dict[int, Any] = {}

    def survivors(self, frame: Frame, kept: list[Any]) -> None:
        """Goes over everything that outlives a transform."""
        self(kept)
        self(frame.written)
        for made in frame.born:
            self._newborn(made)
        for entry in list(frame.watch.journal.changes()):
            entry.put(self(entry.now()))

    def _newborn(self, made: Stateful | Slot) -> None:
        if isinstance(made, Slot):
            made.array = self(made.array)
        else:
            self(unwatched_attributes(made))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, jax.core.Tracer):
            return self.replace(value)
        if is_constant(value) or isinstance(
            value, (Stateful, Slot, type, ModuleType, FunctionType)
        ):
            return value
        if isinstance(value, tuple):
            items = self._changed(value)
            return value if items is None else rebuild_tuple(type(value), items)
        if id(value) in self.seen:
            return self.seen[id(value)]
        self.seen[id(value)] = value
        if isinstance(value, CONTAINERS):
            items = self._changed(places.CONTENTS.get(value, None))
            if items is not None:
                places.set_contents(value, None, items)
        elif flat := one_level(value):
            items = self._changed(flat[0])
            self.seen[id(value)] = value if items is None else flat[1].unflatten(items)
        elif any(isinstance(inner, jax.core.Tracer) for inner in buried_in(value)):
            self._attributes(value)
        return self.seen[id(value)]

    def _changed(self, items: Any) -> tuple[Any, ...] | None:
        swept = tuple(map(self, items))
        return None if all(new is old for new, old in zip(swept, items, strict=True)) else swept

    def _attributes(self, value: Any) -> None:
        self(getattr(value, "__dict__", None))
        for name in getattr(type(value), "__slots__", ()):
            old = getattr(value, name, None)
            if (new := self(old)) is not old:
                object.__setattr__(value, name, new)


def hand_over(frame: Frame) -> None:
    """Gives the caller what a finished transform has made and written."""
    for made in frame.born:
        set_home(made, settle(made))
    for slot, array in frame.written.items():
        slot.write(array)
