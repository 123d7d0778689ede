"""The slots that a program runs on."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._state import invalidation, pending
from .._state.slot import Slot, followers, type_of
from .._tracing.guards import Found


class Binding:
    """The slots that a program found. It holds while ``invalidation.version`` is the same."""

    def __init__(
        self, roles: Roles, found: Found, version: object, release: Callable[[], None]
    ) -> None:
        self.version = version
        self.donated: list[Slot] = [found[number] for number in roles.donated]
        self.kept: list[Slot] = [found[number] for number in roles.kept]
        self.updated: list[Slot] = [found[number] for number in roles.updated]
        self.cleared: list[Slot] = [found[number] for number in roles.cleared]
        self.changes_types = any(slot.array is not None for slot in self.cleared) or any(
            type_of(found[number].array) != abstract for number, abstract in roles.updated.items()
        )
        # When the model goes, its arrays must be free to go too.
        method = weakref.WeakMethod(release)

        def on_collected(_: object) -> None:
            if bound := method():
                bound()

        self.observed = {n: weakref.ref(found[n], on_collected) for n in roles.observed}
        self._roles = roles
        self._slots = {number: found[number] for number in roles.numbers}
        self.overwritten = [(found[number], position) for number, position in roles.overwritten]
        self.replaced = [(found[number], position) for number, position in roles.replaced]
        self.loose = [(found[number], number in roles.read) for number in roles.loose]

    @functools.cached_property
    def use(self) -> pending.SlotUse:
        roles = self._roles
        groups = roles.read, roles.written, roles.loose, roles.offered, roles.consumed
        return pending.SlotUse(*([self._slots[number] for number in group] for group in groups))

    def followed(self) -> list[Slot]:
        """The slots that it writes and that have a follower. A new gradient loses its own."""
        for number in self._roles.parameters.keys() & self._roles.written:
            followers.pop(self._slots[number], None)
        return [slot for slot in (*self.updated, *self.cleared) if slot in followers]

    def write(self, arrays: list[Any], step: pending.PendingStep | None) -> None:
        """Gives the replaced slots their ``arrays``, and empties the cleared ones."""
        for (slot, _), array in zip(self.replaced, arrays, strict=True):
            slot.array = array
        if self.changes_types:
            for slot in self.cleared:
                slot.array = None
            invalidation.changed_layout()
        if pending.steps:
            mark = step.mark if step else None
            for slot, _ in self.loose:
                slot.writer = mark


@dataclass
class Roles:
    """What a program does with each slot, by number, and so what a bad value means for it."""

    donated: list[int]
    kept: list[int]
    # The modules and the like that a call needs, which announce their own edits.
    observed: list[int]
    read: set[int]
    # With the type of each one's new array.
    updated: dict[int, Any]
    cleared: list[int]
    in_place: set[int]
    # From the slot of each gradient to that of its parameter.
    parameters: dict[int, int | None]

    def __post_init__(self) -> None:
        read, updated, in_place, parameters = (
            self.read,
            self.updated,
            self.in_place,
            self.parameters,
        )
        self.written = [*updated, *self.cleared]
        self.numbers = read.union(self.written)
        # With their positions among the outputs. After a bad value, the program itself gives the
        # overwritten slots their old contents. It cannot do that for the replaced ones.
        self.overwritten = [(n, i) for i, n in enumerate(updated) if n in in_place]
        self.replaced = [(n, i) for i, n in enumerate(updated) if n not in in_place]
        self.replaced_state = [i for i, (n, _) in enumerate(self.replaced) if n not in parameters]
        self.clears_state = any(n not in parameters for n in self.cleared)
        # See pending.SlotUse for these.
        self.loose = [n for n in self.written if n in parameters and n not in in_place]
        stepped = {n for n, parameter in parameters.items() if parameter in updated}
        self.offered = [n for n in updated if n in parameters and n not in stepped]
        self.consumed = stepped & read
