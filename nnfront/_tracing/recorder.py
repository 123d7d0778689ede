"""Records what a function can see, so that none of it goes stale or is changed unnoticed.

Modules, cells and optimizers report each attribute as it is used. Everything else is found from
the names in the user's functions: ahead of time or, at the latest, when a function starts to run.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Collection, Iterable
from types import FrameType, FunctionType, MethodType
from typing import Any

from .._state import accessors
from .._state.accessors import Entry
from .._state.authors import Author, author_of_class, package_of
from .._state.containers import CONTAINERS, is_record
from .._state.frames import NullRecorder
from .._state.slot import Slot
from .._state.stateful import ObservedDict, Stateful, member_label
from .._state.values import buried_in, holds_tracer
from . import bytecode, guards
from .by_name import NameFollower
from .by_value import is_plain
from .graph import Graph, Inputs, Mode, Node


class Recorder(NullRecorder):
    """The record of one run of a function: what it could see, and the edits that it made.

    With ``inputs``, as under ``nn.jit``, it also swaps arrays for tracers and leaves guards.
    """

    def __init__(self, inputs: Inputs | None = None, follows_host_arrays: bool = False) -> None:
        self.graph = Graph(inputs)
        self.names = NameFollower(self.graph)
        self.values, self.journal = self.names.values, self.graph.journal
        self.values.follows_host_arrays |= follows_host_arrays
        self.slots_read: set[Slot] = set()

    def start(
        self, call: tuple[Any, ...], labels: list[str], static: Collection[int] = ()
    ) -> list[Any]:
        """Takes in a function and its arguments, and returns them as the trace is to see them."""
        self.graph.root.value = self.graph.found[0] = call
        innermost = inspect.unwrap(getattr(call[0], "func", call[0]))
        self.names.own_packages.add(package_of(getattr(innermost, "__globals__", {})))
        nodes = []
        for position, label in enumerate(labels):
            mode = Mode.FIXED if position == 0 or position in static else Mode.ARGUMENT
            nodes.append(self.graph.child(self.graph.root, accessors.MEMBER, position, label, mode))
        receivers = self._follow_receivers(nodes[0], dict(zip(labels[1:], nodes[1:], strict=True)))
        for node in nodes:
            if node not in receivers:
                node.is_named = True
                self.values.use(node, math.inf)
        return [node.shown for node in nodes]

    def _follow_receivers(self, function: Node, arguments: dict[str, Node]) -> list[Node]:
        """Of an argument such as ``self`` or a log, follows only what the function names on it."""
        if isinstance(function.value, MethodType):
            (function,) = self.graph.parts(function, "__func__")
        # A library's decorator passes objects on, but may take containers apart, as nn.grad does.
        is_decorated = False
        while isinstance(function.value, FunctionType) and not self.names.is_followed_ahead(
            function.value.__globals__
        ):
            if not hasattr(function.value, "__wrapped__"):
                return []
            (function,), is_decorated = self.graph.parts(function, "__wrapped__"), True
        if not isinstance(function.value, FunctionType):
            return []
        code = function.value.__code__
        receivers = {
            name: node
            for name, node in arguments.items()
            if name in code.co_varnames[: code.co_argcount]
            if is_plain(node.value) or (not is_decorated and self._may_hold_log(node.value))
        }
        if "self" in receivers and is_plain(receivers["self"].value):
            receivers["self"].mode = Mode.NAMED
        self.names.follow_function(function, receivers)
        return list(receivers.values())

    def _may_hold_log(self, value: object) -> bool:
        return self.graph.inputs is not None and (isinstance(value, CONTAINERS) or is_record(value))

    def finish(self) -> None:
        """Completes the guards, once the function has run and before its edits are undone."""
        for value in self.values.opaque:
            self.pin_all(buried_in(value))

    def pin_all(self, values: Iterable[Any]) -> None:
        """For objects that the trace may also have reached by a way that no guard walks."""
        for value in values:
            if isinstance(value, Stateful) and id(value) in self.graph.by_id:
                self.graph.pin(self.graph.by_id[id(value)])

    def undo(self) -> None:
        self.journal.undo()
        for log in self.values.logs.values():
            log.undo()

    def objects_keeping_tracers(self) -> list[Node]:
        """The caches and queues that hold a tracer. Call it once all edits are undone."""
        tools = (x for x in self.values.opaque if author_of_class(type(x)) is Author.TOOLS)
        return [
            self.graph.by_id[id(x)] for x in tools if id(x) in self.graph.by_id and holds_tracer(x)
        ]

    def carried_over(self) -> list[Entry]:
        """The changes to attributes that were read first, and so pass from call to call."""
        return [
            entry
            for entry in self.journal.changes()
            if not entry.assigned
            if isinstance(entry.owner, Stateful)
            or self.graph.by_id[id(entry.owner)].mode is Mode.STATE
        ]

    # What modules, cells and optimizers report

    def class_used(self, kind: type, name: str) -> None:
        self.names.class_used(kind, name)

    def attribute_read(self, owner: Stateful, name: str, reader: FrameType | None) -> None:
        """``reader`` is the Python frame that reads it, whose code tells what it does next."""
        node = self.graph.node_of(owner, type(owner).__name__)
        if name == "__dict__":
            if self.names.once("open", node):
                self.values.open_container(node, Mode.STATE, math.inf)
            return
        child = node.children.get((accessors.OWN, name))
        if child is None:
            described = name == "_origin" or hasattr(getattr(type(owner), name, None), "__set__")
            if described or self.journal.find(owner, accessors.OWN, name) is not None:
                return
            label = member_label(owner, node.label, name)
            child = self.graph.child(node, accessors.OWN, name, label, Mode.STATE)
        if child.number is None or child.reach == math.inf:
            return
        child.mode = max(child.mode, Mode.STATE)
        if self.graph.inputs is None or reader is None or isinstance(child.value, ObservedDict):
            child.is_named = True
            self.values.use(child, math.inf, Mode.STATE)
            return
        for chain in bytecode.chains_after(reader.f_code, reader.f_lasti, name):
            self.names.walk(child, chain)

    def attribute_written(self, owner: Stateful, name: str) -> None:
        node = self.graph.node_of(owner, type(owner).__name__)
        if name == "__class__":  # as a lazy layer does in its first call
            self.journal.note(owner, accessors.CLASS, None, f"the class of {node.label}")
            return
        entry = self.journal.note(owner, accessors.OWN, name, member_label(owner, node.label, name))
        # With no guard on the old value, the write counts even if it changes nothing this time.
        entry.assigned = (accessors.OWN, name) not in node.children

    def slot_read(self, slot: Slot) -> Node:
        node = self.graph.node_of(slot, "an array")
        if slot not in self.slots_read:
            self.slots_read.add(slot)
            expected = guards.type_equal_to(accessors.SLOT_TYPE.get(slot, None))
            self.graph.guard(node, accessors.SLOT_TYPE, None, expected, node.label)
        return node
