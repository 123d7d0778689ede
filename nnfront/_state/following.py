"""Following the names in the user's functions, step by step, to the values behind them."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from . import names, places
from .graph import Inputs, Mode, Node
from .names import Step
from .opening import Opener
from .stateful import MISSING, Stateful
from .values import CONTAINERS, is_library

# Methods that nnfront calls, so that the user's code need not name them.
_CALLED_BY_US = ("forward", "backward", "setup_context")
_NOT_OPERATORS = {"__init__", "__post_init__", "__new__", "__del__", "__repr__", "__str__"}


class Follower(Opener):
    def __init__(self, inputs: Inputs | None) -> None:
        super().__init__(inputs)
        self.mentioned = set(_CALLED_BY_US)
        self._done: set[tuple[Any, ...]] = set()
        self._used_whole: list[Node] = []

    def once(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def follow(self, function: Node, instance: Node | None = None) -> None:
        code = function.value.__code__
        if instance is not None and code.co_argcount and self.is_users(function.value.__globals__):
            self.follow_code(function, {code.co_varnames[0]: instance})
            return
        self.follow_code(function, {})
        if instance is not None:
            self.use(instance)

    def follow_code(self, node: Node, receivers: dict[str, Node]) -> None:
        """Of the arguments in ``receivers``, only what the function names on them is followed."""
        function = node.value
        if not self.once("follow", node, *receivers.items()):
            return
        code, users = function.__code__, self.is_users(function.__globals__)
        if not users and function.__closure__ and _is_library_api(function):
            self.pin(node)
            return
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                label = f"a default of {function.__name__}"
                self.use(self.child(node, places.READ_ONLY, defaults, label, Mode.FIXED))
        for use in names.uses(code):
            stores = use.stores and not use.steps
            if use.is_global:
                builtin = use.name not in function.__globals__ and hasattr(builtins, use.name)
                if not users or (builtin and not use.stores):
                    continue
                namespace = self.node_of(function.__globals__, "")
                start = self._enter(namespace, places.ITEM, use.name, use.name, stores)
            elif use.name in code.co_freevars:
                position = code.co_freevars.index(use.name)
                cell = self.child(node, places.CLOSURE, position, use.name, Mode.FIXED)
                cell.sealed = not users and not cell.children and not _assigns(code)
                start = self._enter(cell, places.ATTRIBUTE, "cell_contents", use.name, stores)
                if entry := self.journal.find(cell.value, places.ATTRIBUTE, "cell_contents"):
                    entry.in_library = is_library(function.__globals__)
            elif use.name in receivers:
                start = receivers[use.name]
            else:
                continue
            self._walk(start, use.steps, use.stores)
        if users:
            attribute_names = names.attribute_names(code)
            self._mention(attribute_names)
            for instance in receivers.values() if "super" in attribute_names else ():
                self._follow_class(type(instance.value), attribute_names, instance)

    def _enter(
        self, parent: Node, access: places.Access, key: Any, label: str, stores: bool
    ) -> Node:
        mode = max(parent.mode, Mode.NAMED) if access.set else Mode.FIXED
        node = self.child(parent, access, key, label, mode)
        if stores:
            self.journal.note(parent.value, access, key, label)
        return node

    def _walk(self, node: Node, steps: tuple[Step, ...], stores: bool) -> None:
        for position, step in enumerate(steps):
            if node.number is None or isinstance(node.value, Stateful):
                return
            following = self._step(node, step, stores and position == len(steps) - 1)
            if following is None:
                return
            node = following
        if not stores:
            self.use(node)

    def _step(self, node: Node, step: Step, stores: bool) -> Node | None:
        """The node one step on, or None if the chain ends here and has been dealt with."""
        value, label = node.value, f"{node.label}[{step.key!r}]"
        if step.kind == "attribute":
            return self._step_to_attribute(node, step.key, stores)
        if step.kind == "length" and isinstance(value, (*CONTAINERS, np.ndarray)):
            node.is_read = True
            self.child(node, places.LENGTH, None, f"len({node.label})", Mode.FIXED)
            return None
        if step.kind == "item" and isinstance(value, dict):
            # A subclass may do more than a dict does on a write, or for a missing key.
            as_a_dict = type(value).__getitem__ is dict.__getitem__ and step.key in value
            if type(value) is dict or (as_a_dict and not stores):
                return self._enter(node, places.ITEM, step.key, label, stores)
        self.use(node)
        return None

    def _step_to_attribute(self, node: Node, name: str, stores: bool) -> Node | None:
        value, label = node.value, f"{node.label}.{name}"
        kind: Any = type(value)
        inherited = inspect.getattr_static(kind, name, MISSING)
        if isinstance(value, type):
            return self._step_into_class(node, name, stores)
        if isinstance(value, np.ndarray) and name in ("shape", "ndim", "size", "dtype"):
            return self._enter(node, places.READ_ONLY, name, label, False)
        if isinstance(value, CONTAINERS) and name in ("append", "extend", "add"):
            self.open(node, self.named_reach, Mode.NAMED)  # which is not reading it
            return None
        if isinstance(value, dict) and inherited is MISSING and not stores and name in value:
            return self._enter(node, places.ITEM, name, label, False)
        is_library_module = isinstance(value, ModuleType) and not self.is_users(vars(value))
        if is_library_module or isinstance(value, (tuple, np.ndarray, *CONTAINERS)):
            self.use(node)
            return None
        if isinstance(inherited, MemberDescriptorType) and "__slots__" in vars(
            inherited.__objclass__
        ):
            return self._enter(node, places.ATTRIBUTE, name, label, stores)
        if kind.__dictoffset__ and not hasattr(inherited, "__set__"):
            own = self._enter(self.attributes(node), places.ITEM, name, label, stores)
            if own.value is not MISSING or (stores and kind.__setattr__ is object.__setattr__):
                return own
        if inherited is MISSING and not stores:  # served by __getattr__, as in config libraries
            return self._enter(node, places.READ_ONLY, name, label, False)
        if not self._follow_class(kind, [name], node):
            self.use(node)
        return None

    def _step_into_class(self, node: Node, name: str, stores: bool) -> Node | None:
        self.pin(node)
        if stores:
            return self._enter(node, places.CLASS_ATTRIBUTE, name, f"{node.label}.{name}", True)
        self._follow_class(node.value, [name], None)
        if isinstance(getattr(node.value, name, None), MethodType):
            self.use(node)
        return None

    # Members of classes

    def class_used(self, kind: type, name: str) -> None:
        """A module, cell or optimizer of this class has been asked for an attribute."""
        if self.once(kind, name):
            operators = self._operators(kind) if self.once(kind) else []
            self._follow_class(kind, [name, *operators], None)

    def follow_members(self, node: Node) -> None:
        value = node.value
        if isinstance(value, Stateful):
            self.class_used(type(value), "__call__")
            return
        kind = value if isinstance(value, type) else type(value)
        users = self.is_users(vars(value)) if kind is ModuleType else self.is_users_class(kind)
        if not users or not self.once("members", node):
            return
        if value is kind:
            self._follow_class(kind, ["__init__", "__post_init__"], None)
            if issubclass(kind, Stateful):
                return  # its instances report what is used
        self._used_whole.append(node)
        self._follow_named_members(node, {*self.mentioned, *self._operators(kind)})

    def _operators(self, kind: type) -> list[str]:
        """The user's methods that syntax calls, such as ``__call__`` and ``__mul__``."""
        return [
            name
            for base in filter(self.is_users_class, kind.__mro__)
            for name, member in vars(base).items()
            if name.startswith("__") and name not in _NOT_OPERATORS and _functions_of(member)
        ]

    def _mention(self, attribute_names: set[str]) -> None:
        new = attribute_names - self.mentioned
        self.mentioned |= new
        for node in list(self._used_whole):
            self._follow_named_members(node, new)

    def _follow_named_members(self, node: Node, wanted: set[str]) -> None:
        value = node.value
        if "getattr" in wanted:  # the name may be put together as the function runs
            wanted = wanted | {name for name in dir(value) if not name.startswith("__")}
        if isinstance(value, ModuleType):
            for name in sorted(wanted & vars(value).keys()):
                self._walk(node, (Step("attribute", name),), False)
        elif isinstance(value, type):
            self._follow_class(value, wanted, None)
        else:
            self._follow_class(type(value), wanted, node)

    def _follow_class(self, kind: type, wanted: Iterable[str], instance: Node | None) -> bool:
        """Follows each of the user's definitions, as one may call the next. False if none."""
        users_classes = list(filter(self.is_users_class, kind.__mro__))
        found = False
        for name in sorted(wanted):
            if not any(name in vars(base) for base in kind.__mro__):
                continue
            # Also those that lack it, since it may be set on one of them later.
            for base in users_classes:
                label = f"{base.__name__}.{name}"
                member = self._enter(
                    self.node_of(base, label), places.CLASS_ATTRIBUTE, name, label, False
                )
                found |= member.value is not MISSING
                self._follow_member(member, instance)
        return found

    def _is_users_function(self, value: object) -> bool:
        return isinstance(value, FunctionType) and self.is_users(value.__globals__)

    def _follow_member(self, member: Node, instance: Node | None) -> None:
        functions = _functions_of(member.value)
        if not functions:
            self.use(member)
            return
        if not self._is_users_function(member.value):
            self.pin(member)
        static = isinstance(member.value, (staticmethod, classmethod))
        for wrapper in functions:
            # A library's decorator passes its arguments on.
            function = inspect.unwrap(wrapper, stop=self._is_users_function)
            if not isinstance(function, FunctionType):
                continue
            self.follow(self.node_of(function, member.label), None if static else instance)


def _functions_of(member: object) -> list[FunctionType]:
    """The Python functions behind a method, a property or the like."""
    candidates: list[object]
    if isinstance(member, property):
        candidates = [member.fget, member.fset]
    elif isinstance(member, functools.cached_property):
        candidates = [member.func]
    elif isinstance(member, (staticmethod, classmethod)):
        candidates = [inspect.unwrap(member.__func__)]
    elif isinstance(member, FunctionType):
        candidates = [member]
    else:
        candidates = [inspect.getattr_static(member, "__wrapped__", None)]
    return [function for function in candidates if isinstance(function, FunctionType)]


def _assigns(code: Any) -> bool:
    return any(use.stores and not use.steps for use in names.uses(code))


def _is_library_api(function: FunctionType) -> bool:
    """A library's own function, as opposed to a closure that it made around the user's values."""
    module = sys.modules.get(function.__module__)
    top_level = "<locals>" not in function.__qualname__
    return top_level and module is not None and is_library(vars(module))
