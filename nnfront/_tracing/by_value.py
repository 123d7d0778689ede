"""Following a value that a function uses whole, and so may read or change in any way."""

from __future__ import annotations

import abc
import array
import functools
import inspect
import math
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, Protocol

import numpy as np

from .._state import accessors
from .._state.authors import Author, author_of, author_of_class
from .._state.containers import CONTAINERS, is_record, slot_names
from .._state.slot import Slot
from .._state.stateful import MISSING, ObservedDict, Stateful, is_users_object, member_label
from .._state.values import compares_by_value, is_constant, is_host_array
from . import guards
from .bytecode import Step
from .graph import Graph, Mode, Node
from .host_inputs import HostSources
from .logs import LOGS, Log, is_appending

# The stated limits of what nn.jit follows below one name.
MOST_VALUES = 50_000
MOST_LEVELS = 50
# A longer container of constants gets one guard, not one for each item.
_FEW_ITEMS = 8
# With no program to guard, only the places where a tracer may be left matter. The items of a
# longer container, and whatever lies deeper, are taken to be data and left alone.
_MANY_ITEMS = 256
_LEVELS_WITHOUT_PROGRAM = 4

_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_CALLABLES = (FunctionType, MethodType, functools.partial)


class TooLarge(RuntimeError):
    """A value is past the limits of what ``nn.jit`` follows."""

    def __init__(self, label: str, limit: str) -> None:
        shown = label if len(label) < 100 else f"{label[:100]}..."
        super().__init__(
            f"nn.jit cannot follow {shown}: the function uses a value with {limit}, and each would "
            "have to be checked on every call. Pass only the parts that it needs as arguments, "
            "and keep data in arrays."
        )


class CodeFollower(Protocol):
    """What is told of the code that a value holds."""

    def follow(self, function: Node, instance: Node | None = None) -> None:
        """Follows what a function names, and what a method names on its instance."""

    def follow_members(self, node: Node) -> None:
        """Follows the members of an object, a class or a module that code may reach."""


class ValueFollower:
    """The walk through all that a value holds. ``code`` takes over at functions and classes."""

    def __init__(self, graph: Graph, code: CodeFollower) -> None:
        self.graph, self.code, inputs = graph, code, graph.inputs
        # How many levels of lists, dicts and plain objects are followed below a name.
        self.named_reach = _LEVELS_WITHOUT_PROGRAM if inputs is None else math.inf
        self.follows_host_arrays = inputs is not None
        self.opaque: list[Any] = []
        self.sources = HostSources()
        self.logs: dict[Node, Log] = {}
        self._level = 0
        self._values_left = MOST_VALUES

    def use(self, node: Node, reach: float | None = None, mode: Mode = Mode.NAMED) -> None:
        """Follows ``reach`` levels into a value."""
        reach, value = self.named_reach if reach is None else reach, node.value
        if node.number is None or isinstance(value, Slot):
            return
        node.mode = max(node.mode, mode)
        if reach <= node.reach:
            return
        first, node.reach = node.reach < 0, reach
        if isinstance(value, (Stateful, type, ModuleType)):
            if not isinstance(value, Stateful):
                self.graph.pin(node)
            self.sources.add(value, node.label)
            self.code.follow_members(node)
        elif isinstance(value, tuple) or (accessors.PYTREE, 0) in node.children:
            self._use_children(node, reach, node.mode)
            self.code.follow_members(node)
        elif isinstance(value, _CALLABLES):
            self._open_callable(node)
        elif _is_host_memory(value):
            if first:
                self._guard_host_array(node)
        elif reach > 0:
            self._open_object(node, reach, first)
        elif first:
            self._leave_closed(node)

    def _open_object(self, node: Node, reach: float, first: bool) -> None:
        value = node.value
        if value is sys.modules or value is os.environ:
            self.graph.pin(node)  # the listener sees what is imported, and which variables are read
        elif isinstance(value, CONTAINERS):
            self.open_container(node, node.mode, reach - 1)
            if type(value) not in (*CONTAINERS, ObservedDict):
                self.open_attributes(node, reach - 1)
        elif is_record(value) or isinstance(value, threading.local) or _is_tools_container(value):
            if not is_only_attributes(value):
                self.graph.pin(node)
            self.open_attributes(node, min(reach - 1, self.named_reach))
        elif is_plain(value):
            if not is_only_attributes(value):
                self._leave_closed(node)
            if self.graph.inputs is None:
                self.open_attributes(node, min(reach - 1, self.named_reach))
            else:
                self.code.follow_members(node)
        elif first and (access := _access_behind(value)):
            self._use_what_is_behind(node, access)
        elif first:
            self._leave_closed(node)
            self._open_library_object(node)

    def _open_callable(self, node: Node) -> None:
        if isinstance(node.value, FunctionType):
            self.code.follow(node)
        elif isinstance(node.value, MethodType):
            function, instance = self.graph.parts(node, "__func__", "__self__")
            if isinstance(function.value, FunctionType):
                self.code.follow(function, instance)
            else:
                self.use(function)
                self.use(instance)
        else:
            for part in self.graph.parts(node, "func", "args", "keywords"):
                self.use(part, self.named_reach + 1)

    def _use_what_is_behind(self, node: Node, access: accessors.Access) -> None:
        inner = self.graph.child(node, access, None, node.label, Mode.NAMED)
        if access.set is not None:
            self.graph.journal.note(node.value, access, None, node.label)
        if access is accessors.RECEIVER:
            (name,) = self.graph.parts(node, "__name__")
            if is_appending(Step("attribute", name.value)) and self.append_to(inner):
                return
        inner.is_named |= node.is_named
        self.use(inner)

    def _guard_host_array(self, node: Node) -> None:
        if not self.follows_host_arrays:
            return
        contents = accessors.HOST_BYTES.get(node.value, None)
        if contents is MISSING:
            self._leave_closed(node)
            return
        self.graph.journal.note(node.value, accessors.HOST_BYTES, None, node.label, contents)
        self.graph.guard(node, accessors.HOST_BYTES, None, guards.equal_to(contents), node.label)

    def _leave_closed(self, node: Node) -> None:
        value = node.value
        self.graph.pin(node)
        self.sources.add(value, node.label)
        if callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None:
            self.use(self.graph.parts(node, "__wrapped__")[0])
            if not hasattr(value, "cache_clear"):
                return
        self.opaque.append(value)

    def _open_library_object(self, node: Node) -> None:
        """Follows the user's functions in it, such as a gradient rule, and a tool's settings."""
        value, author = node.value, author_of_class(type(node.value))
        if author is Author.OUTPUT or not type(value).__dictoffset__ or compares_by_value(value):
            return
        for name, item in list(vars(value).items()):
            if _is_users_callable(item) or (author is Author.TOOLS and is_constant(item)):
                label = f"{node.label}.{name}"
                self.use(self.graph.child(node, accessors.READ_ONLY, name, label, Mode.FIXED))

    def append_to(self, node: Node) -> bool:
        """Takes a list for a log, until it is read. False if it cannot be one."""
        is_read = node.reach >= 0 or (accessors.LENGTH, None) in node.children
        if type(node.value) not in LOGS or self.graph.inputs is None or is_read:
            return False
        if node not in self.logs:
            self.logs[node] = Log(node.value)
        return True

    def open_container(self, node: Node, mode: Mode, reach: float) -> None:
        self.guard_container(node, mode)
        self._use_children(node, reach, mode)

    def _use_children(self, node: Node, reach: float, mode: Mode) -> None:
        with self.below(node):
            for child in list(node.children.values()):
                self.use(child, reach, mode)

    @contextmanager
    def below(self, node: Node) -> Iterator[None]:
        """Counts the levels, so that the limit comes before Python's own."""
        self._level += 1
        try:
            if self._level > MOST_LEVELS and self.graph.inputs is not None:
                raise TooLarge(node.label, f"more than {MOST_LEVELS} levels")
            yield
        finally:
            self._level -= 1

    def guard_container(self, node: Node, mode: Mode) -> None:
        """Guards what a container held before the trace, and journals any edit to it."""
        if self.graph.journal.find(node.value, accessors.CONTENTS) is not None:
            return
        added: tuple[Any, ...] = ()
        if log := self.logs.pop(node, None):
            added = log.added()
            log.undo()
        self._guard_contents(node, mode)
        self.graph.journal.note(node.value, accessors.CONTENTS, None, node.label)
        if added:
            node.value.extend(added)

    def _guard_contents(self, node: Node, mode: Mode) -> None:
        value, label = node.value, node.label
        contents = accessors.CONTENTS.get(value, None)
        if self.graph.inputs is None and len(contents) > _MANY_ITEMS:
            return
        is_written = any(self.graph.journal.find(value, *way) for way in node.children)
        if isinstance(value, set) or (
            len(contents) > _FEW_ITEMS and not is_written and is_constant(contents)
        ):
            self.graph.guard(node, accessors.CONTENTS, None, guards.equal_to(contents), label)
            return
        if not isinstance(value, (Stateful, ObservedDict)) and self.graph.inputs is not None:
            self._values_left -= len(value)
            if self._values_left < 0:
                raise TooLarge(label, f"more than {MOST_VALUES:,} parts")
        if isinstance(value, (list, deque)):
            self.graph.child(node, accessors.LENGTH, None, f"len({label})", mode)
            for position in range(len(value)):
                self.graph.child(node, accessors.POSITION, position, f"{label}[{position}]", mode)
        else:
            access = accessors.OWN if isinstance(value, Stateful) else accessors.ITEM
            for key in self.guard_keys(node):
                if self.graph.journal.find(value, access, key) is None:
                    self.graph.child(node, access, key, _item_label(node, key), mode)

    def guard_keys(self, node: Node) -> tuple[Any, ...]:
        """Guards and returns a dict's keys, less those that the function has added already."""
        value = node.value
        access = accessors.OWN if isinstance(value, Stateful) else accessors.ITEM
        noted = {
            k: self.graph.journal.find(value, access, k) for k in accessors.KEYS.get(value, None)
        }
        keys = tuple(k for k, entry in noted.items() if not entry or entry.before is not MISSING)
        self.graph.guard(node, accessors.KEYS, None, guards.equal_to(keys), node.label)
        return keys

    def open_attributes(self, node: Node, reach: float) -> None:
        value = node.value
        if hasattr(value, "__dict__"):
            self.open_container(self.graph.attributes(node), node.mode, reach)
        for name in slot_names(type(value)):
            label = f"{node.label}.{name}"
            self.use(
                self.graph.child(node, accessors.ATTRIBUTE, name, label, node.mode),
                reach,
                node.mode,
            )
            self.graph.journal.note(value, accessors.ATTRIBUTE, name, label)
        self.code.follow_members(node)


def is_plain(value: object) -> bool:
    """An instance of the user's own class that has no special meaning here."""
    special = isinstance(value, (Stateful, tuple, type, *CONTAINERS)) or is_record(value)
    return not special and is_users_object(value)


def is_only_attributes(value: object) -> bool:
    """False if a base class from a library, or written in C, may keep state out of sight."""
    bases = [base for base in type(value).__mro__[:-1] if base is not abc.ABC]
    return is_record(value) or (is_plain(value) and all(map(_is_transparent, bases)))


def _is_transparent(kind: type) -> bool:
    """Whether a class is the user's, and written in Python."""
    in_python = "__module__" in vars(kind) and not isinstance(
        vars(kind).get("__new__"), BuiltinMethodType
    )
    return in_python and not author_of_class(kind).is_library


def _is_host_memory(value: object) -> bool:
    """A NumPy array, a torch tensor or the like, which can be edited in place."""
    if isinstance(value, (np.ndarray, bytearray, memoryview, array.array)):
        return True
    is_a_tools = author_of_class(type(value)) is Author.TOOLS
    return hasattr(type(value), "__dlpack__") or (is_a_tools and is_host_array(value))


def _is_tools_container(value: object) -> bool:
    """One that is written in Python, such as a ConfigParser or a WeakValueDictionary."""
    is_container = isinstance(value, Collection) and hasattr(value, "__dict__")
    return is_container and author_of_class(type(value)) is Author.TOOLS


def _access_behind(value: object) -> accessors.Access | None:
    """How to reach the one value that this object stands for, if it does."""
    if isinstance(value, weakref.ref):
        return accessors.REFERENT
    if isinstance(value, ContextVar):
        return accessors.CONTEXT_VALUE
    if isinstance(value, _VIEWS):
        return accessors.VIEWED
    is_method = isinstance(value, (BuiltinMethodType, MethodWrapperType))
    if is_method and not isinstance(getattr(value, "__self__", None), (ModuleType, type)):
        return accessors.RECEIVER
    return None


def _is_users_callable(value: object) -> bool:
    if isinstance(value, FunctionType):
        return not author_of(value.__globals__).is_library or hasattr(value, "__wrapped__")
    return isinstance(value, _CALLABLES) or (callable(value) and is_users_object(value))


def _item_label(node: Node, key: Any) -> str:
    if isinstance(node.value, (Stateful, ObservedDict)) and isinstance(key, str):
        return member_label(node.value, node.label, key)
    return f"{node.label}[{key!r}]"
