"""The objects that a trace has met, each with the guard that finds it again."""

from __future__ import annotations

import enum
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, Protocol

import jax

from .._arrays.convert import host_array
from .._arrays.views import View
from .._state import accessors
from .._state.accessors import Access, Journal
from .._state.containers import CONTAINERS, is_record, one_level, rebuild_tuple
from .._state.slot import Slot
from .._state.stateful import ObservedDict, Stateful, holds_array
from .._state.values import compares_by_value, is_constant, is_host_array
from . import guards
from .guards import Guard, Test

# These announce their own edits.
OBSERVED = (Stateful, ObservedDict, Slot)


class Mode(enum.IntEnum):
    """Which arrays become inputs of the compiled program. The others are constants of it."""

    FIXED = 0  # none
    NAMED = 1  # JAX arrays that were seen to change
    STATE = 2  # JAX arrays
    ARGUMENT = 3  # JAX and NumPy arrays


class Inputs(Protocol):
    """The compiled program's inputs, which the graph adds to."""

    # Whether a ShapeDtypeStruct in the arguments counts as the array that it describes.
    takes_shapes: bool

    def wants(self, label: str, array: jax.Array) -> bool:
        """Whether a named array should be an input."""

    def input(self, number: int, abstract: Any) -> jax.Array:
        """A tracer for the array that the guards find under ``number``."""


@dataclass(eq=False, slots=True)
class Node:
    """A value that a trace has met. The function gets ``shown``, which has tracers for inputs."""

    value: Any
    shown: Any
    label: str
    mode: Mode
    # None for a constant, which nothing can be looked up on.
    number: int | None = None
    children: dict[tuple[Access, Any], Node] = field(default_factory=dict)
    # In how many places it was met.
    ways: int = 0
    pinned: bool = False
    reach: float = -1
    # Whether code reaches it by a name, and not only as a part of something else.
    is_named: bool = False
    # A closure cell of a library's function, which nothing assigns to.
    is_constant_cell: bool = False


class Graph:
    """The values that a trace has met. Only with ``inputs`` has it guards, or swaps any array."""

    def __init__(self, inputs: Inputs | None) -> None:
        self.inputs = inputs
        self.journal = Journal()
        self.guards: list[Guard] = []
        self.found: guards.Found = {0: ()}
        self.root = Node((), (), "", Mode.FIXED, 0)
        self.by_id: dict[int, Node] = {}
        self.references: list[Callable[[], Any]] = []

    def guard(
        self,
        parent: Node,
        access: Access,
        key: Any,
        test: Test,
        label: str,
        found: Node | None = None,
    ) -> None:
        """Tests what ``access`` reads from ``parent``. ``found`` is the node of that value."""
        if self.inputs is None:
            return
        assert parent.number is not None
        is_immutable = parent.is_constant_cell or isinstance(parent.value, (tuple, FunctionType))
        volatile = parent is self.root or not (is_immutable or isinstance(parent.value, OBSERVED))
        if found and (holds_array(found.value) or found.shown is not found.value):
            volatile = True
        number = found.number if found else None
        self.guards.append(Guard(access.get, parent.number, key, test, label, volatile, number))

    def reference(self, value: Any) -> Callable[[], Any]:
        self.references.append(guards.reference(value))
        return self.references[-1]

    def pin(self, node: Node) -> None:
        """Requires this very object or, if it is immutable, an equal one."""
        if node.number is None or node.pinned or self.inputs is None:
            return
        node.pinned = True
        if compares_by_value(node.value) and not isinstance(node.value, Stateful):
            test = guards.equal_to(node.value)
        else:
            test = guards.identical_to(self.reference(node.value))
        self.guards.append(Guard(accessors.ITSELF.get, node.number, None, test, node.label, False))

    def node_of(self, value: Any, label: str) -> Node:
        """The node of an object. One that no guard leads to is held by identity."""
        if id(value) in self.by_id:
            return self.by_id[id(value)]
        node = self._meet(self.root, guards.FIXED, self.reference(value), value, label, Mode.FIXED)
        node.pinned = True
        return node

    def child(self, parent: Node, access: Access, key: Any, label: str, mode: Mode) -> Node:
        """The node of the value at a place. Where that has input arrays, tracers are put in."""
        node = parent.children.get((access, key))
        if node is None:
            value, reading = access.get(parent.value, key), access
            if type(value) in weakref.ProxyTypes:
                reading = accessors.through_proxy(access)
                value = reading.get(parent.value, key)
            node = parent.children[access, key] = self._meet(
                parent, reading, key, value, label, mode
            )
            if node.shown is not value and access.set is not None:
                entry = self.journal.note(parent.value, access, key, label)
                entry.shown = node.shown
                entry.put(node.shown)
        return node

    def parts(self, node: Node, *attributes: str) -> list[Node]:
        return [
            self.child(node, accessors.READ_ONLY, a, node.label, Mode.FIXED) for a in attributes
        ]

    def attributes(self, node: Node) -> Node:
        """The node of an object's ``__dict__``."""
        return self.child(node, accessors.READ_ONLY, "__dict__", node.label, node.mode)

    def _meet(
        self, parent: Node, access: Access, key: Any, value: Any, label: str, mode: Mode
    ) -> Node:
        node = self.by_id.get(id(value)) or Node(value, value, label, mode)
        if isinstance(value, jax.core.Tracer):
            return node
        is_new = node.number is None
        node.ways += 1
        self.guard(parent, access, key, self._test_for(node, mode), label, node)
        if not is_new or node.number is None:
            return node
        passed = mode is Mode.ARGUMENT and access is not accessors.READ_ONLY
        if passed and self.inputs is not None and type(value) in (list, dict):
            # Tracers go into a copy, as another thread may be using the same batch.
            node.value = node.shown = value.copy()
            self.by_id[id(node.value)] = node
        else:
            self._meet_parts(node)
        return node

    def _test_for(self, node: Node, mode: Mode) -> Test:
        value = node.value
        from_host = mode is Mode.ARGUMENT
        takes_shapes = from_host and self.inputs is not None and self.inputs.takes_shapes
        is_described = takes_shapes and isinstance(value, jax.ShapeDtypeStruct)
        if isinstance(value, jax.Array) or (from_host and is_host_array(value)) or is_described:
            if self.inputs is not None and (
                mode >= Mode.STATE or (mode is Mode.NAMED and self.inputs.wants(node.label, value))
            ):
                return self._make_input(node, self.inputs, from_host)
            return guards.identical_to(self.reference(value))
        if is_constant(value) and not (from_host and _has_host_array(value)):
            return guards.equal_to(value)
        if node.number is None:
            node.number = len(self.found)
            self.found[node.number] = value
            if not isinstance(value, (tuple, MethodType)):
                self.by_id[id(value)] = node
        if isinstance(value, FunctionType):
            return guards.function_of(value.__code__, value.__globals__, node.number)
        changed = self.journal.find(value, accessors.CLASS)
        return guards.object_of(changed.before if changed else type(value), node.number)

    def _make_input(self, node: Node, inputs: Inputs, from_host: bool) -> Test:
        array = host_array(node.value) if is_host_array(node.value) else node.value
        number, abstract = len(self.found), jax.typeof(array)
        self.found[number] = array
        node.shown = inputs.input(number, abstract)
        if type(array) is View:
            node.shown = array._traced_as(node.shown)
        return guards.array_of(abstract, number, from_host, type(array))

    def _meet_parts(self, node: Node) -> None:
        """An immutable value is taken apart at once, as a copy must take the place of it."""
        value, label = node.value, node.label
        if isinstance(value, tuple):
            self.guard(node, accessors.LENGTH, None, guards.equal_to(len(value)), f"len({label})")
            access, count = accessors.MEMBER, len(value)
            rebuild = functools.partial(rebuild_tuple, type(value))
        elif node.mode >= Mode.STATE and (parts := _pytree_parts(value)):
            self.guard(node, accessors.PYTREE, None, guards.type_equal_to(parts[1]), label)
            access, count, rebuild = accessors.PYTREE, len(parts[0]), parts[1].unflatten
            del self.by_id[id(value)]
            node.pinned = True
        else:
            return
        items = [self.child(node, access, i, f"{label}[{i}]", node.mode) for i in range(count)]
        if any(item.shown is not item.value for item in items):
            node.shown = rebuild([item.shown for item in items])


def _has_host_array(value: object) -> bool:
    return any(map(_has_host_array, value)) if isinstance(value, tuple) else is_host_array(value)


def _pytree_parts(value: object) -> tuple[list[Any], Any] | None:
    # Records can be assigned to, so they are followed in place like dicts.
    if isinstance(value, (*OBSERVED, *CONTAINERS)) or is_record(value):
        return None
    return one_level(value)
