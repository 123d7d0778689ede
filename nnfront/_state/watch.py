"""Follows what a function can see, so that none of it is baked in or changed unnoticed.

Modules, cells and optimizers report each attribute as it is used. Everything else is found ahead
of time, from the names in the user's functions.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import random
import sys
from collections import deque
from collections.abc import Collection, Mapping
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from . import guards, names, places
from .graph import Graph, Inputs, Mode, Node
from .names import Step
from .places import Entry
from .slot import Slot
from .stateful import MISSING, Registry, Stateful
from .values import CONTAINERS, buried_in, is_constant, is_library, is_ours, is_record

# How many levels of lists, dicts and plain objects are followed below a name.
_NAMED_REACH = 2
# A longer container of constants gets one guard, not one for each item.
_FEW_ITEMS = 8
# Methods that run without the user's code naming them.
_IMPLICIT = ("__call__", "__getitem__", "__iter__", "__len__", "__enter__", "__exit__")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Watch(Graph):
    def __init__(self, inputs: Inputs | None = None) -> None:
        super().__init__(inputs)
        self.opaque: list[Any] = []
        self.generators: list[tuple[Any, object]] = []
        self._own_globals: object = None
        self._done: set[tuple[Any, ...]] = set()
        self._mentioned = {"forward", "backward", "setup_context", *_IMPLICIT}
        self._used_whole: list[Node] = []

    def start(
        self, call: tuple[Any, ...], labels: list[str], static: Collection[int] = ()
    ) -> list[Any]:
        """Takes in a function and its arguments, and returns them as the trace is to see them."""
        self.root.value = self.found[0] = call
        innermost = inspect.unwrap(getattr(call[0], "func", call[0]))
        namespace = getattr(innermost, "__globals__", None)
        self._own_globals = None if namespace is None or is_ours(namespace) else namespace
        nodes = [
            self.child(self.root, places.MEMBER, i, label, Mode.ARGUMENT if traced else Mode.FIXED)
            for i, label in enumerate(labels)
            for traced in [i > 0 and i not in static]
        ]
        # Of a method's `self`, only what it names is followed.
        receivers = {}
        if isinstance(call[0], FunctionType) and self._is_users(call[0].__globals__):
            code = call[0].__code__
            for name, node in zip(labels[1:], nodes[1:], strict=True):
                if name in code.co_varnames[: code.co_argcount] and self._is_plain(node.value):
                    receivers[name] = node
            self._follow(nodes[0], receivers)
        for node in nodes:
            if node not in receivers.values():
                self._use(node, math.inf)
        return [node.shown for node in nodes]

    def finish(self) -> None:
        """Completes the guards, once the function has run and before its edits are undone."""
        for entry in list(self.journal.entries.values()):
            if self.is_outside_log(entry):
                self.forget_contents(self.by_id[id(entry.owner)])
        for value in self.opaque:
            self.pin_all(buried_in(value))

    def pin_all(self, values: Any) -> None:
        """For objects that the trace may also have reached by a way that no guard walks."""
        for value in values:
            if isinstance(value, Stateful) and id(value) in self.by_id:
                self.pin(self.by_id[id(value)])

    def is_outside_log(self, entry: Entry) -> bool:
        """A list outside any module, which the function appends to only while it is traced."""
        return entry.grew() and self.by_id[id(entry.owner)].mode < Mode.STATE

    def undo(self) -> None:
        self.journal.undo(keep=self.is_outside_log)

    # What modules, cells and optimizers report

    def attribute_read(self, owner: Stateful, name: str) -> None:
        node = self.node_of(owner, type(owner).__name__)
        if name == "__dict__":
            if self._once("open", node):
                self._open(node, Mode.STATE, math.inf)
        elif (places.OWN, name) not in node.children and name != "_home":
            described = hasattr(getattr(type(owner), name, None), "__set__")
            if not described and self.journal.find(owner, places.OWN, name) is None:
                child = self.child(node, places.OWN, name, f"{node.label}.{name}", Mode.STATE)
                self._use(child, math.inf, Mode.STATE)

    def attribute_written(self, owner: Stateful, name: str) -> None:
        node = self.node_of(owner, type(owner).__name__)
        entry = self.journal.note(owner, places.OWN, name, f"{node.label}.{name}")
        # With no guard on the old value, the write counts even if it changes nothing this time.
        entry.assigned = (places.OWN, name) not in node.children

    def class_used(self, kind: type, name: str) -> None:
        if self._once(kind, name):
            for method in (name, *_IMPLICIT) if self._once(kind) else (name,):
                self._use_class_attribute(kind, method, None)

    def slot_read(self, slot: Slot) -> Node:
        node = self.node_of(slot, "an array")
        if self._once("read", node):
            expected = guards.type_equal_to(places.SLOT_TYPE.get(slot, None))
            self.guard(node, places.SLOT_TYPE, None, expected, node.label.removesuffix("._slot"))
        return node

    def was_read(self, slot: Slot) -> bool:
        return ("read", self.by_id.get(id(slot))) in self._done

    def carried_over(self) -> list[Entry]:
        """The changes to attributes that were read first, and so pass from call to call."""
        return [
            entry
            for entry in self.journal.changes()
            if not entry.assigned
            and (
                isinstance(entry.owner, Stateful) or self.by_id[id(entry.owner)].mode is Mode.STATE
            )
        ]

    # Following names

    def _once(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def _is_users(self, namespace: Mapping[str, Any]) -> bool:
        return namespace is self._own_globals or not is_library(namespace)

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or self._is_users(vars(module))

    def _is_plain(self, value: object) -> bool:
        """An instance of the user's own class that has no special meaning here."""
        special = isinstance(value, (Stateful, tuple, type, *CONTAINERS)) or is_record(value)
        return not special and self._is_users_class(type(value))

    def _follow(self, node: Node, receivers: dict[str, Node]) -> None:
        function = node.value
        if not self._once("follow", node, *receivers.items()):
            return
        code, users = function.__code__, self._is_users(function.__globals__)
        if not users:
            for receiver in receivers.values():
                self._use(receiver, _NAMED_REACH)
            receivers = {}
            if function.__closure__ and _is_library_api(function):
                self.pin(node)
                return
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                label = f"a default of {function.__name__}"
                self._use(self.child(node, places.READ_ONLY, defaults, label, Mode.FIXED), 3)
        for use in names.uses(code):
            if use.is_global:
                builtin = use.name not in function.__globals__ and hasattr(builtins, use.name)
                if users and (use.stores or not builtin):
                    namespace = self.node_of(function.__globals__, "")
                    self._walk((namespace, places.ITEM, use.name, use.name), use)
            elif use.name in code.co_freevars:
                position = code.co_freevars.index(use.name)
                cell = self.child(node, places.CLOSURE, position, use.name, Mode.FIXED)
                self._walk((cell, places.ATTRIBUTE, "cell_contents", use.name), use)
            elif use.name in receivers and (use.steps or not use.stores):
                self._walk_from(receivers[use.name], use.steps, use.stores)
        if users:
            self._mention(names.attribute_names(code))

    def _walk(self, place: tuple[Node, places.Access, Any, str], use: names.Use) -> None:
        self._walk_from(self._enter(place, use.stores and not use.steps), use.steps, use.stores)

    def _enter(self, place: tuple[Node, places.Access, Any, str], stores: bool) -> Node:
        parent, access, key, label = place
        node = self.child(parent, access, key, label, Mode.NAMED if access.set else Mode.FIXED)
        if stores:
            self.journal.note(parent.value, access, key, label)
        return node

    def _walk_from(self, node: Node, steps: tuple[Step, ...], stores: bool) -> None:
        for position, step in enumerate(steps):
            if node.number is None or isinstance(node.value, Stateful):
                return
            following = self._step(node, step, stores and position == len(steps) - 1)
            if following is None:
                return
            node = following
        if not stores:
            self._use(node, _NAMED_REACH)

    def _step(self, node: Node, step: Step, stores: bool) -> Node | None:
        """The node one step on, or None if the chain ends here and has been dealt with."""
        value, label = node.value, f"{node.label}[{step.key!r}]"
        if step.kind == "attribute":
            return self._step_to_attribute(node, step.key, stores)
        if step.kind == "length" and isinstance(value, (*CONTAINERS, np.ndarray)):
            self.child(node, places.LENGTH, None, f"len({node.label})", Mode.FIXED)
        elif step.kind == "item" and type(value) is dict:
            return self._enter((node, places.ITEM, step.key, label), stores)
        else:
            self._use(node, _NAMED_REACH)
        return None

    def _step_to_attribute(self, node: Node, name: str, stores: bool) -> Node | None:
        value, label = node.value, f"{node.label}.{name}"
        kind: Any = type(value)
        if isinstance(value, np.ndarray) and name in ("shape", "ndim", "size", "dtype"):
            return self._enter((node, places.READ_ONLY, name, label), False)
        if isinstance(value, type):
            self.pin(node)
            if stores:
                return self._enter((node, places.CLASS_ATTRIBUTE, name, label), True)
            self._use_class_attribute(value, name, None)
            if isinstance(getattr(value, name, None), MethodType):
                self._use(node, _NAMED_REACH)
            return None
        is_library_module = isinstance(value, ModuleType) and not self._is_users(vars(value))
        if is_library_module or isinstance(value, (tuple, np.ndarray, FunctionType, *CONTAINERS)):
            self._use(node, _NAMED_REACH)
            return None
        inherited = inspect.getattr_static(kind, name, MISSING)
        if isinstance(inherited, MemberDescriptorType):
            return self._enter((node, places.ATTRIBUTE, name, label), stores)
        if hasattr(value, "__dict__") and not hasattr(inherited, "__set__"):
            own = self._enter((self._attributes(node), places.ITEM, name, label), stores)
            if own.value is not MISSING or (stores and kind.__setattr__ is object.__setattr__):
                return own
        if inherited is MISSING and not stores:  # served by __getattr__, as in config libraries
            return self._enter((node, places.READ_ONLY, name, label), False)
        if not self._use_class_attribute(kind, name, node):
            self._use(node, _NAMED_REACH)
        return None

    def _attributes(self, node: Node) -> Node:
        return self.child(node, places.READ_ONLY, "__dict__", node.label, Mode.FIXED)

    def _use_class_attribute(self, kind: type, name: str, instance: Node | None) -> bool:
        """Follows each of the user's definitions, as one may call the next. False if none."""
        owners = [base for base in kind.__mro__ if name in vars(base)]
        users = [base for base in owners if self._is_users_class(base)]
        for base in users:
            label = f"{base.__name__}.{name}"
            node = self.child(
                self.node_of(base, label), places.CLASS_ATTRIBUTE, name, label, Mode.NAMED
            )
            functions = _functions_of(node.value)
            if not functions:
                self._use(node, _NAMED_REACH)
            self.pin(node)
            for function in functions:
                static = isinstance(node.value, (staticmethod, classmethod))
                self._follow_method(self.node_of(function, label), None if static else instance)
        return bool(users)

    def _follow_method(self, function: Node, instance: Node | None) -> None:
        code = function.value.__code__
        if instance is not None and code.co_argcount:
            self._follow(function, {code.co_varnames[0]: instance})
            return
        self._follow(function, {})
        if instance is not None:
            self._use(instance, _NAMED_REACH)

    def _mention(self, attribute_names: set[str]) -> None:
        new = attribute_names - self._mentioned
        self._mentioned |= new
        for node in list(self._used_whole):
            self._use_methods(node, new)

    def _use_methods(self, node: Node, methods: Collection[str]) -> None:
        is_class = isinstance(node.value, type)
        for name in sorted(methods):
            kind = node.value if is_class else type(node.value)
            self._use_class_attribute(kind, name, None if is_class else node)

    # Values that are used whole

    def _use(self, node: Node, reach: float, mode: Mode = Mode.NAMED) -> None:
        """The function may do anything with this value. Follows ``reach`` levels into it."""
        value = node.value
        if isinstance(value, Stateful):
            self.class_used(type(value), "__call__")
        if node.number is None or isinstance(value, (Stateful, Slot)) or reach <= node.reach:
            return
        first, node.reach, node.mode = node.reach < 0, reach, max(node.mode, mode)
        if isinstance(value, tuple) or (places.PYTREE, 0) in node.children:
            for item in list(node.children.values()):
                self._use(item, reach, node.mode)
        elif isinstance(value, FunctionType):
            self._follow(node, {})
        elif isinstance(value, MethodType):
            function, instance = self._parts(node, "__func__", "__self__")
            if isinstance(function.value, FunctionType):
                self._follow_method(function, instance)
            else:
                self._use(function, _NAMED_REACH)
                self._use(instance, _NAMED_REACH)
        elif isinstance(value, functools.partial):
            for part in self._parts(node, "func", "args", "keywords"):
                self._use(part, _NAMED_REACH + 1)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if first and self.inputs is not None:
                entry = self.journal.note(value, places.NUMPY_BYTES, None, node.label)
                self.guard(node, places.ITSELF, None, guards.bytes_of(entry.before), node.label)
        elif isinstance(value, type):
            self.pin(node)
            if first and self._is_users_class(value) and not issubclass(value, Stateful):
                self._used_whole.append(node)
                self._use_methods(node, {"__init__", *self._mentioned})
        elif reach > 0 and isinstance(value, CONTAINERS):
            self._open(node, node.mode, reach - 1)
        elif reach > 0 and (is_record(value) or self._is_plain(value)):
            self._open_object(node, min(reach - 1, _NAMED_REACH), first)
        elif first:
            self._leave_closed(node)

    def _parts(self, node: Node, *attributes: str) -> list[Node]:
        return [self.child(node, places.READ_ONLY, a, node.label, Mode.FIXED) for a in attributes]

    def _leave_closed(self, node: Node) -> None:
        value = node.value
        self.pin(node)
        if isinstance(value, _GENERATORS):
            self.generators.append((value, generator_state(value)))
        elif callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None:
            self._use(self._parts(node, "__wrapped__")[0], _NAMED_REACH)
        else:
            self.opaque.append(value)

    def _open(self, node: Node, mode: Mode, reach: float) -> None:
        value, label = node.value, node.label
        if self.journal.find(value, places.CONTENTS) is None:
            self._guard_contents(node, mode)
        for child in list(node.children.values()):
            self._use(child, reach, mode)
        if not isinstance(value, (Stateful, Registry)) and type(value) not in CONTAINERS:
            self._use_methods(Node(type(value), None, label, mode), _IMPLICIT)

    def _guard_contents(self, node: Node, mode: Mode) -> None:
        value, label = node.value, node.label
        contents = places.CONTENTS.get(value, None)
        if isinstance(value, set) or (
            len(contents) > _FEW_ITEMS and not node.children and is_constant(contents)
        ):
            self.guard(node, places.CONTENTS, None, guards.equal_to(contents), label)
        elif isinstance(value, (list, deque)):
            self.child(node, places.LENGTH, None, f"len({label})", mode)
            for position in range(len(value)):
                self.child(node, places.POSITION, position, f"{label}[{position}]", mode)
        else:
            access = places.OWN if isinstance(value, Stateful) else places.ITEM
            entries = {k: self.journal.find(value, access, k) for k in places.KEYS.get(value, None)}
            keys = tuple(
                k for k, entry in entries.items() if not entry or entry.before is not MISSING
            )
            self.guard(node, places.KEYS, None, guards.equal_to(keys), label)
            for key in keys:
                if entries[key] is None:
                    self.child(node, access, key, _item_label(node, key), mode)
        self.journal.note(value, places.CONTENTS, None, label)

    def _open_object(self, node: Node, reach: float, first: bool) -> None:
        value = node.value
        mode = node.mode if is_record(value) else Mode.NAMED
        bases = type(value).__mro__[:-1]
        if not is_record(value) and not all(map(self._is_users_class, bases)):
            self.pin(node)  # a library's base class may keep state out of sight
        if hasattr(value, "__dict__"):
            attributes = self._attributes(node)
            attributes.mode = mode
            self._open(attributes, mode, reach)
        for name, member in [item for base in bases for item in vars(base).items()]:
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                label = f"{node.label}.{name}"
                self._use(self.child(node, places.ATTRIBUTE, name, label, mode), reach, mode)
                self.journal.note(value, places.ATTRIBUTE, name, label)
        if first:
            self._used_whole.append(node)
            self._use_methods(node, self._mentioned)


def generator_state(generator: Any) -> object:
    """Something that changes with each draw from a Python or NumPy generator."""
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if hasattr(generator, "get_state"):
        return repr(generator.get_state(legacy=False))
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def _item_label(node: Node, key: Any) -> str:
    if isinstance(node.value, Stateful):
        return f"{node.label}.{key}"
    for members in ("._modules", "._parameters", "._buffers"):
        if node.label.endswith(members):
            return f"{node.label.removesuffix(members)}.{key}"
    return f"{node.label}[{key!r}]"


def _functions_of(member: object) -> list[FunctionType]:
    """The Python functions behind a method, a property or the like."""
    if isinstance(member, property):
        candidates = [member.fget, member.fset]
    elif isinstance(member, functools.cached_property):
        candidates = [member.func]
    elif isinstance(member, FunctionType):
        candidates = [member]
    else:
        candidates = [
            inspect.getattr_static(member, "__wrapped__", None),
            getattr(member, "__func__", None),
        ]
    return [function for function in candidates if isinstance(function, FunctionType)]


def _is_library_api(function: FunctionType) -> bool:
    """A library's own function, as opposed to a closure that it made around the user's values."""
    module = sys.modules.get(function.__module__)
    top_level = "<locals>" not in function.__qualname__
    return top_level and module is not None and is_library(vars(module))
