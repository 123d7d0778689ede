"""Following a value that a function uses whole, and so may read or change in any way."""

from __future__ import annotations

import abc
import functools
import inspect
import sys
from collections import deque
from collections.abc import Mapping
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from . import guards, places
from .graph import Graph, Inputs, Mode, Node
from .one_shot import OneShotSources
from .slot import Slot
from .stateful import MISSING, Registry, Stateful
from .values import CONTAINERS, is_constant, is_library, is_record

# A longer container of constants gets one guard, not one for each item.
_FEW_ITEMS = 8
# With no program to guard, the items of a longer container are taken to be data, and left alone.
_MANY_ITEMS = 256


class Opener(Graph, abc.ABC):
    def __init__(self, inputs: Inputs | None) -> None:
        super().__init__(inputs)
        # How many levels of lists, dicts and plain objects are followed below a name. Each level
        # costs a compiled function time on every call.
        self.named_reach = 4 if inputs is None else 2
        self.follows_host_arrays = inputs is not None
        self.own_globals: object = None
        self.opaque: list[Any] = []
        self.one_shot = OneShotSources()

    @abc.abstractmethod
    def follow(self, function: Node, instance: Node | None = None) -> None:
        """Follows what a function names, and what a method names on its instance."""

    @abc.abstractmethod
    def follow_members(self, node: Node) -> None:
        """Follows the members of an object's class, a class or a module that code may reach."""

    def is_users(self, namespace: Mapping[str, Any]) -> bool:
        return namespace is self.own_globals or not is_library(namespace)

    def is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self.is_users(vars(module))

    def is_plain(self, value: object) -> bool:
        """An instance of the user's own class that has no special meaning here."""
        special = isinstance(value, (Stateful, tuple, type, *CONTAINERS)) or is_record(value)
        return not special and self.is_users_class(type(value))

    def is_only_attributes(self, value: object) -> bool:
        """False if a library's base class may keep state out of sight."""
        bases = type(value).__mro__[:-1]
        return is_record(value) or (
            self.is_plain(value) and bool(bases) and all(map(self.is_users_class, bases))
        )

    def use(self, node: Node, reach: float | None = None, mode: Mode = Mode.NAMED) -> None:
        """Follows ``reach`` levels into a value."""
        node.is_read = True
        self.open(node, self.named_reach if reach is None else reach, mode)

    def open(self, node: Node, reach: float, mode: Mode) -> None:
        value = node.value
        if node.number is None or isinstance(value, Slot) or reach <= node.reach:
            return
        first, node.reach, node.mode = node.reach < 0, reach, max(node.mode, mode)
        if isinstance(value, (Stateful, type, ModuleType)):
            if not isinstance(value, Stateful):
                self.pin(node)
            self.follow_members(node)
        elif isinstance(value, tuple) or (places.PYTREE, 0) in node.children:
            for item in list(node.children.values()):
                self.use(item, reach, node.mode)
            self.follow_members(node)
        elif isinstance(value, (FunctionType, MethodType, functools.partial)):
            self._open_callable(node)
        elif isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__"):
            if first:
                self._guard_host_array(node)
        elif reach > 0 and isinstance(value, CONTAINERS):
            self.open_container(node, node.mode, reach - 1)
            if type(value) not in (*CONTAINERS, Registry):
                self._open_attributes(node, reach - 1)
        elif reach > 0 and (is_record(value) or self.is_plain(value)):
            if not self.is_only_attributes(value):
                self.pin(node)
            self._open_attributes(node, min(reach - 1, self.named_reach))
        elif first:
            self._leave_closed(node)

    def parts(self, node: Node, *attributes: str) -> list[Node]:
        return [self.child(node, places.READ_ONLY, a, node.label, Mode.FIXED) for a in attributes]

    def attributes(self, node: Node) -> Node:
        """The node of an object's ``__dict__``."""
        return self.child(node, places.READ_ONLY, "__dict__", node.label, node.mode)

    def _open_callable(self, node: Node) -> None:
        if isinstance(node.value, FunctionType):
            self.follow(node)
        elif isinstance(node.value, MethodType):
            function, instance = self.parts(node, "__func__", "__self__")
            if isinstance(function.value, FunctionType):
                self.follow(function, instance)
            else:
                self.use(function)
                self.use(instance)
        else:
            for part in self.parts(node, "func", "args", "keywords"):
                self.use(part, self.named_reach + 1)

    def _guard_host_array(self, node: Node) -> None:
        if not self.follows_host_arrays:
            return
        contents = places.HOST_BYTES.get(node.value, None)
        if contents is MISSING:
            self._leave_closed(node)
            return
        self.journal.note(node.value, places.HOST_BYTES, None, node.label, contents)
        self.guard(node, places.HOST_BYTES, None, guards.equal_to(contents), node.label)

    def _leave_closed(self, node: Node) -> None:
        value = node.value
        self.pin(node)
        self.one_shot.add(value, node.label)
        if callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None:
            self.use(self.parts(node, "__wrapped__")[0])
        else:
            self.opaque.append(value)

    def open_container(self, node: Node, mode: Mode, reach: float) -> None:
        if self.journal.find(node.value, places.CONTENTS) is None:
            self._guard_contents(node, mode)
            self.journal.note(node.value, places.CONTENTS, None, node.label)
        for child in list(node.children.values()):
            self.use(child, reach, mode)

    def _guard_contents(self, node: Node, mode: Mode) -> None:
        value, label = node.value, node.label
        contents = places.CONTENTS.get(value, None)
        if self.inputs is None and len(contents) > _MANY_ITEMS:
            return
        if isinstance(value, set) or (
            len(contents) > _FEW_ITEMS and not node.children and is_constant(contents)
        ):
            self.guard(node, places.CONTENTS, None, guards.equal_to(contents), label)
        elif isinstance(value, (list, deque)):
            self.child(node, places.LENGTH, None, f"len({label})", mode)
            for position in range(len(value)):
                self.child(node, places.POSITION, position, f"{label}[{position}]", mode)
        else:
            # The function may have written some keys already. Guards go by what was there before.
            access = places.OWN if isinstance(value, Stateful) else places.ITEM
            noted = {k: self.journal.find(value, access, k) for k in places.KEYS.get(value, None)}
            keys = tuple(
                k for k, entry in noted.items() if not entry or entry.before is not MISSING
            )
            self.guard(node, places.KEYS, None, guards.equal_to(keys), label)
            for key in keys:
                if noted[key] is None:
                    self.child(node, access, key, _item_label(node, key), mode)

    def _open_attributes(self, node: Node, reach: float) -> None:
        value = node.value
        if type(value).__dictoffset__:
            self.open_container(self.attributes(node), node.mode, reach)
        for base in type(value).__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, MemberDescriptorType):
                    label = f"{node.label}.{name}"
                    self.use(
                        self.child(node, places.ATTRIBUTE, name, label, node.mode), reach, node.mode
                    )
                    self.journal.note(value, places.ATTRIBUTE, name, label)
        self.follow_members(node)


def _item_label(node: Node, key: Any) -> str:
    if isinstance(node.value, Stateful):
        return f"{node.label}.{key}"
    for members in ("._modules", "._parameters", "._buffers"):
        if node.label.endswith(members):
            return f"{node.label.removesuffix(members)}.{key}"
    return f"{node.label}[{key!r}]"
