"""The one place where a mutable array is kept."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import jax

from . import invalidation, pending
from .frames import can_write, current_jax_scope, is_eager, lost_write, register_new, thread
from .ownership import allocated

# For a library that keeps NumPy arrays in slots: what puts one on a device, for a compiled call.
host_adapters: list[Callable[[Slot], None]] = []
# For a library with tensors of its own: the slots that those share with cells or optimizers.
aliased_slots: weakref.WeakSet[Slot] = weakref.WeakSet()
# For a library that keeps a copy of a slot's values: what is called after each write to that slot.
followers: weakref.WeakKeyDictionary[Slot, Callable[[Slot], None]] = weakref.WeakKeyDictionary()


def type_of(array: Any) -> object:
    """What a compiled program assumes about a slot's contents."""
    return None if array is None else jax.typeof(array)


class Slot:
    """A box for an array or None. ``shared`` says that others may hold it, which bars donation.

    ``writer`` marks the compiled step that may yet take its write back; see ``pending``.
    """

    __slots__ = ("__weakref__", "array", "origin", "shared", "writer")

    def __init__(self, array: Any = None) -> None:
        self.array = array
        self.shared = True
        self.writer: object = None
        self.origin = register_new(self)
        invalidation.not_relied_on.add(id(self))

    def share(self) -> Any:
        if pending.steps:
            pending.before_read(self)
        if not self.shared:
            allocated(self.array)
        self.shared = True
        return self.array

    def read(self) -> Any:
        if is_eager():
            return self.share()
        if current_jax_scope() != self.origin.jax_scope:
            invalidation.read_under_plain_jax(self)
        return self.share() if thread.frame is None else thread.frame.read(self)

    def peek(self) -> Any:
        """The array, for a caller that only looks at its shape, dtype or placement."""
        return self.array if is_eager() else self.read()

    def write(self, array: Any, what: str = "a write") -> None:
        if not can_write(self.origin):
            error = lost_write(what)
            error.slot = self
            raise error
        invalidation.changed(self)
        frame = thread.frame
        if frame is not None and frame is not self.origin.frame:
            frame.written[self] = array
            return
        comparable = isinstance(array, jax.Array) and isinstance(self.array, jax.Array)
        if array is not self.array and not (comparable and type_of(array) == type_of(self.array)):
            invalidation.changed_layout(self)
        self.shared = True
        self.array, self.writer = array, None
        if followers and self in followers:
            followers[self](self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, (self.read(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Slot:
        return Slot(self.read())
