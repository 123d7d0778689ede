"""Follows what a function can see, so that none of it is baked in or changed unnoticed.

Modules, cells and optimizers report each attribute as it is used. Everything else is found ahead
of time, from the names in the user's functions.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Iterable
from types import FunctionType
from typing import Any

import jax

from . import guards, places
from .following import Follower
from .graph import Inputs, Mode, Node
from .places import Entry
from .slot import Slot
from .stateful import Stateful
from .values import buried_in, is_ours


class Watch(Follower):
    def __init__(self, inputs: Inputs | None = None) -> None:
        super().__init__(inputs)
        self.slots_read: set[Slot] = set()

    def start(
        self, call: tuple[Any, ...], labels: list[str], static: Collection[int] = ()
    ) -> list[Any]:
        """Takes in a function and its arguments, and returns them as the trace is to see them."""
        self.root.value = self.found[0] = call
        innermost = inspect.unwrap(getattr(call[0], "func", call[0]))
        namespace = getattr(innermost, "__globals__", None)
        self.own_globals = None if namespace is None or is_ours(namespace) else namespace
        nodes = []
        for position, label in enumerate(labels):
            mode = Mode.FIXED if position == 0 or position in static else Mode.ARGUMENT
            nodes.append(self.child(self.root, places.MEMBER, position, label, mode))
        receivers = self._follow_receivers(nodes[0], dict(zip(labels[1:], nodes[1:], strict=True)))
        for node in nodes:
            if node not in receivers:
                self.use(node, math.inf)
        return [node.shown for node in nodes]

    def _follow_receivers(self, function: Node, arguments: dict[str, Node]) -> list[Node]:
        """Of an argument of the user's own class, such as ``self``, follows only what is named."""
        # A library's decorator passes its arguments on.
        while isinstance(function.value, FunctionType) and not self.is_users(
            function.value.__globals__
        ):
            if not hasattr(function.value, "__wrapped__"):
                return []
            (function,) = self.parts(function, "__wrapped__")
        if not isinstance(function.value, FunctionType):
            return []
        code = function.value.__code__
        names = code.co_varnames[: code.co_argcount]
        receivers = {n: x for n, x in arguments.items() if n in names and self.is_plain(x.value)}
        if "self" in receivers:
            receivers["self"].mode = Mode.NAMED
        self.follow_code(function, receivers)
        return list(receivers.values())

    def finish(self) -> None:
        """Completes the guards, once the function has run and before its edits are undone."""
        for entry in list(self.journal.entries.values()):
            if self.is_outside_log(entry):
                self.forget_contents(self.by_id[id(entry.owner)])
        for value in self.opaque:
            self.pin_all(buried_in(value))

    def pin_all(self, values: Iterable[Any]) -> None:
        """For objects that the trace may also have reached by a way that no guard walks."""
        for value in values:
            if isinstance(value, Stateful) and id(value) in self.by_id:
                self.pin(self.by_id[id(value)])

    def is_outside_log(self, entry: Entry) -> bool:
        """A list outside any module or argument, which grows only while the function is traced.

        One that gains traced arrays and is also read, such as a cache, is state like any other.
        """
        if not entry.grew():
            return False
        node, before = self.by_id[id(entry.owner)], set(map(id, entry.before))
        added = [item for item in entry.owner if id(item) not in before]
        traced = any(isinstance(found, jax.core.Tracer) for found in buried_in(added))
        return node.mode < Mode.STATE and not (node.is_read and traced)

    def one_time_draws(self) -> list[str]:
        """The generators and iterators that the function drew from, which it will not do again."""
        return self.one_shot.drawn_from() + self.one_shot.iterators * ("next" in self.mentioned)

    def undo(self) -> None:
        self.journal.undo(keep=self.is_outside_log)

    def carried_over(self) -> list[Entry]:
        """The changes to attributes that were read first, and so pass from call to call."""
        return [
            entry
            for entry in self.journal.changes()
            if not entry.assigned
            if isinstance(entry.owner, Stateful) or self.by_id[id(entry.owner)].mode is Mode.STATE
        ]

    def attribute_read(self, owner: Stateful, name: str) -> None:
        node = self.node_of(owner, type(owner).__name__)
        if name == "__dict__":
            if self.once("open", node):
                self.open_container(node, Mode.STATE, math.inf)
        elif (places.OWN, name) not in node.children and name != "_home":
            described = hasattr(getattr(type(owner), name, None), "__set__")
            if not described and self.journal.find(owner, places.OWN, name) is None:
                child = self.child(node, places.OWN, name, f"{node.label}.{name}", Mode.STATE)
                self.use(child, math.inf, Mode.STATE)

    def attribute_written(self, owner: Stateful, name: str) -> None:
        node = self.node_of(owner, type(owner).__name__)
        entry = self.journal.note(owner, places.OWN, name, f"{node.label}.{name}")
        # With no guard on the old value, the write counts even if it changes nothing this time.
        entry.assigned = (places.OWN, name) not in node.children

    def slot_read(self, slot: Slot) -> Node:
        node = self.node_of(slot, "an array")
        if slot not in self.slots_read:
            self.slots_read.add(slot)
            expected = guards.type_equal_to(places.SLOT_TYPE.get(slot, None))
            self.guard(node, places.SLOT_TYPE, None, expected, node.label.removesuffix("._slot"))
        return node
