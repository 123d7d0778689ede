"""The one place where a mutable array is kept."""

from __future__ import annotations

from typing import Any

import jax

from . import edits
from .frames import can_write, current_realm, is_eager, lost_write, settle, thread


def type_of(array: Any) -> object:
    """What a compiled program assumes about a slot's contents."""
    return None if array is None else jax.typeof(array)


class Slot:
    """Holds an array or None. ``lent`` says that others may hold it too, which bars donation."""

    __slots__ = ("__weakref__", "array", "home", "lent")

    def __init__(self, array: Any = None) -> None:
        self.array = array
        self.lent = True
        self.home = settle(self)
        edits.unseen.add(id(self))

    def lend(self) -> Any:
        self.lent = True
        return self.array

    def read(self) -> Any:
        if is_eager():
            return self.lend()
        if current_realm() != self.home.realm:
            edits.read_from_other_realm(self)
        return self.lend() if thread.frame is None else thread.frame.read(self)

    def peek(self) -> Any:
        """The array, for a caller that only looks at its shape, dtype or placement."""
        return self.array if is_eager() else self.read()

    def write(self, array: Any, what: str = "a write") -> None:
        if not can_write(self.home):
            error = lost_write(what)
            error.slot = self  # type: ignore[attr-defined]  # lets a module name the attribute
            raise error
        edits.changed(self)
        frame = thread.frame
        if frame is not None and frame is not self.home.frame:
            frame.written[self] = array
            return
        comparable = isinstance(array, jax.Array) and isinstance(self.array, jax.Array)
        if array is not self.array and not (comparable and type_of(array) == type_of(self.array)):
            edits.changed_layout(self)
        self.lent = True
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, (self.read(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Slot:
        return Slot(self.read())
