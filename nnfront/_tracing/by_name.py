"""Following the names in the user's functions, step by step, to the values behind them."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import inspect
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._state import accessors
from .._state.authors import Author, author_of, author_of_class, globals_of, package_of
from .._state.containers import CONTAINERS, slot_names
from .._state.stateful import MISSING, Stateful
from .._state.values import is_constant
from . import bytecode
from .by_value import ValueFollower, is_plain
from .bytecode import ANY, Chain, Step
from .graph import Graph, Mode, Node
from .logs import is_appending

# Attributes that nnfront, JAX and optax look up, which the user's own code may never name.
_USED_BY_US = ("forward", "backward", "setup_context", "init", "update", "shape", "dtype")
_NOT_OPERATORS = {"__init__", "__post_init__", "__new__", "__del__", "__repr__", "__str__"}


class NameFollower:
    """The walk along what functions name. ``values`` takes over at the end of each chain."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.values = graph, ValueFollower(graph, self)
        # By attribute name, what the code that was followed does with an attribute of that name.
        self.mentioned: dict[str, set[Chain]] = defaultdict(set)
        for name in _USED_BY_US:
            self.mentioned[name].add(Chain((Step("attribute", name),)))
        # Installed packages that are followed ahead of time, like a script.
        self.own_packages: set[str] = set()
        # By the id of their code. Other installed functions are followed only if they run.
        self.functions: dict[int, dict[Node, None]] = defaultdict(dict)
        self.has_waiting_functions = False
        self._done: set[tuple[Any, ...]] = set()
        self._used_whole: list[Node] = []
        self._imports: list[str] = []

    def once(self, *key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def is_followed_ahead(self, namespace: Mapping[str, Any]) -> bool:
        author = author_of(namespace)
        is_own = author is Author.INSTALLED and package_of(namespace) in self.own_packages
        return author is Author.USER or is_own

    # Functions

    def follow(self, function: Node, instance: Node | None = None) -> None:
        code, namespace = function.value.__code__, function.value.__globals__
        if instance is not None and code.co_argcount and self.is_followed_ahead(namespace):
            self.follow_function(function, {code.co_varnames[0]: instance})
            return
        self.follow_function(function, {})
        if instance is not None:
            self.values.use(instance)

    def follow_function(self, node: Node, receivers: dict[str, Node], runs: bool = False) -> None:
        """Of the arguments in ``receivers``, only what the function names on them is followed."""
        function = node.value
        code, author = function.__code__, author_of(function.__globals__)
        wholly = runs or self.is_followed_ahead(function.__globals__)
        if not self.once("follow", node, wholly, *receivers.items()):
            return
        self.functions[id(code)][node] = None
        self.has_waiting_functions |= author is Author.INSTALLED and not wholly
        if not wholly and function.__closure__ and _is_library_api(function):
            self.graph.pin(node)
            return
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                label = f"a default of {function.__name__}"
                self.values.use(
                    self.graph.child(node, accessors.READ_ONLY, defaults, label, Mode.FIXED)
                )
        for use in bytecode.uses(code):
            if not use.is_global and use.name in code.co_freevars:
                self.walk(self._enter_cell(node, use, author.is_library), use.chain)
            elif not use.is_global and use.name in receivers:
                self.walk(receivers[use.name], use.chain)
        if wholly:
            self.follow_code(code, function.__globals__)
            attribute_names = bytecode.attribute_names(code)
            for instance in receivers.values() if "super" in attribute_names else ():
                self._follow_class(type(instance.value), attribute_names, instance)

    def _enter_cell(self, function: Node, use: bytecode.Use, in_library: bool) -> Node:
        code = function.value.__code__
        position = code.co_freevars.index(use.name)
        cell = self.graph.child(function, accessors.CLOSURE, position, use.name, Mode.FIXED)
        cell.is_constant_cell = in_library and not cell.children and not _assigns(code)
        start = self._enter(
            cell, accessors.ATTRIBUTE, "cell_contents", use.name, _is_assignment(use)
        )
        if entry := self.graph.journal.find(cell.value, accessors.ATTRIBUTE, "cell_contents"):
            entry.in_library = in_library
        return start

    def follow_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Follows what needs no function: globals, imports, and the names of attributes."""
        if not self.once("code", id(code), id(namespace)):
            return
        for use in bytecode.uses(code):
            builtin = use.name not in namespace and hasattr(builtins, use.name)
            if use.is_global and (use.chain.stores or not builtin):
                variables = self.graph.node_of(namespace, "")
                start = self._enter(
                    variables, accessors.ITEM, use.name, use.name, _is_assignment(use)
                )
                self.walk(start, use.chain)
        self._mention(bytecode.attribute_chains(code))
        # For getattr(argument, name) the listener finds the object, but it runs only under jit.
        by_any_name = bytecode.read_by_any_name(code)
        if ANY in by_any_name or (by_any_name and self.graph.inputs is None):
            self._mention([Chain((Step("attribute", ANY),))])
        for name in bytecode.imports(code):
            package = namespace.get("__package__")
            if package or not name.startswith("."):
                absolute = importlib.util.resolve_name(name, package)
                self._imports += [absolute, absolute.partition(".")[0]]
        self.follow_imports()

    def follow_imports(self, imported: object = None) -> None:
        """Follows the modules that functions import, as far as those are loaded by now."""
        loaded = [sys.modules[name] for name in self._imports if name in sys.modules]
        self._imports = [name for name in self._imports if name not in sys.modules]
        for module in [*loaded, imported]:
            if isinstance(module, ModuleType) and author_of(vars(module)) is not Author.JAX:
                self.values.use(self.graph.node_of(module, module.__name__))

    # Chains

    def _enter(
        self, parent: Node, access: accessors.Access, key: Any, label: str, stores: bool
    ) -> Node:
        mode = max(parent.mode, Mode.NAMED) if access.set else Mode.FIXED
        node = self.graph.child(parent, access, key, label, mode)
        if stores:
            self.graph.journal.note(parent.value, access, key, label)
        return node

    def walk(self, node: Node, chain: Chain) -> None:
        """Guards each step of a chain, and the whole of the value that it reads."""
        steps, stores = chain
        for position, step in enumerate(steps):
            if node.number is None:
                return
            # A module reports its own reads, and a value rebuilt around tracers is only a copy.
            if isinstance(node.value, Stateful) or node.shown is not node.value:
                self.values.use(node)
                return
            node.is_named = True
            if step.kind == "any item":
                self._walk_each_item(node, Chain(steps[position + 1 :], stores))
                return
            following = self._step(node, step, stores and position == len(steps) - 1)
            if following is None:
                return
            node = following
        if not stores:
            node.is_named = True
            self.values.use(node)

    def _walk_each_item(self, node: Node, rest: Chain) -> None:
        """Lets ``history[name].append(x)`` take each list for a log. Anything else is read."""
        is_plain = type(node.value) in (dict, defaultdict, list)
        if (
            not (is_plain and rest.steps and is_appending(rest.steps[-1]))
            or self.graph.inputs is None
        ):
            self.values.use(node)
            return
        self.values.guard_container(node, max(node.mode, Mode.NAMED))
        if isinstance(node.value, defaultdict):
            self.values.use(self.graph.parts(node, "default_factory")[0])
        for (access, _), child in list(node.children.items()):
            if access in (accessors.ITEM, accessors.POSITION):
                self.walk(child, rest)

    def _step(self, node: Node, step: Step, stores: bool) -> Node | None:
        """The node one step on, or None if the chain ends here and has been dealt with."""
        value, label = node.value, f"{node.label}[{step.key!r}]"
        if step.kind == "is None" or (is_appending(step) and self.values.append_to(node)):
            return None
        if step.kind == "attribute":
            return self._step_to_attribute(node, step.key, stores)
        is_sized = isinstance(value, (*CONTAINERS, np.ndarray)) and node not in self.values.logs
        if step.kind == "length" and is_sized:
            self.graph.child(node, accessors.LENGTH, None, f"len({node.label})", Mode.FIXED)
            return None
        if step.kind == "item" and isinstance(value, dict):
            # A subclass may do more than a dict does on a write, or for a missing key.
            as_a_dict = type(value).__getitem__ is dict.__getitem__ and step.key in value
            if type(value) is dict or (as_a_dict and not stores):
                return self._enter(node, accessors.ITEM, step.key, label, stores)
        self.values.use(node)
        return None

    def _step_to_attribute(self, node: Node, name: str, stores: bool) -> Node | None:
        value, label = node.value, f"{node.label}.{name}"
        kind: Any = type(value)
        inherited = inspect.getattr_static(kind, name, MISSING)
        if isinstance(value, type):
            return self._step_into_class(node, name, stores)
        if isinstance(value, ModuleType) and author_of(vars(value)).is_library:
            return self._step_into_library(node, name)
        if isinstance(value, np.ndarray) and name in ("shape", "ndim", "size", "dtype"):
            return self._enter(node, accessors.READ_ONLY, name, label, False)
        if isinstance(value, dict) and inherited is MISSING and not stores and name in value:
            return self._enter(node, accessors.ITEM, name, label, False)
        if isinstance(value, (tuple, np.ndarray, *CONTAINERS)):
            self.values.use(node)
            return None
        if name in slot_names(kind):
            return self._enter(node, accessors.ATTRIBUTE, name, label, stores)
        if kind.__dictoffset__ and not hasattr(inherited, "__set__"):
            caches = isinstance(inherited, functools.cached_property)
            own = self._enter(
                self.graph.attributes(node), accessors.ITEM, name, label, stores or caches
            )
            if own.value is not MISSING or (stores and kind.__setattr__ is object.__setattr__):
                return own
        if inherited is MISSING and not stores:
            return self._step_to_served(node, name)
        if not self._follow_class(kind, [name], node) or inspect.isgetsetdescriptor(inherited):
            self.values.use(node)
            if inspect.isdatadescriptor(inherited) and not name.startswith("__"):
                return self._step_to_served(node, name)
        return None

    def _step_to_served(self, node: Node, name: str) -> Node | None:
        """For what ``__getattr__`` or a library's property gives, as in config libraries."""
        first, second = (accessors.READ_ONLY.get(node.value, name) for _ in range(2))
        if first is second or is_constant(first) or isinstance(first, MethodType):
            return self._enter(node, accessors.READ_ONLY, name, f"{node.label}.{name}", False)
        self.values.use(node)  # it is made anew on each read, from the object's other attributes
        return None

    def _step_into_library(self, node: Node, name: str) -> Node | None:
        """A library's functions are trusted. It may still hold a generator, or ``sys.argv``."""
        self.graph.pin(node)
        member = vars(node.value).get(name)
        if author_of(vars(node.value)) is not Author.TOOLS:
            return None
        self.values.sources.add(node.value, node.label)
        self.values.sources.add(member, f"{node.label}.{name}")
        is_data = node.value is sys and name in ("argv", "modules")
        return self.graph.node_of(member, f"sys.{name}") if is_data else None

    def _step_into_class(self, node: Node, name: str, stores: bool) -> Node | None:
        self.graph.pin(node)
        label = f"{node.label}.{name}"
        if stores:
            return self._enter(node, accessors.CLASS_ATTRIBUTE, name, label, True)
        owner = next((base for base in node.value.__mro__ if name in vars(base)), None)
        if owner is node.value and _is_data(vars(owner)[name]) and not _is_library_class(owner):
            return self._enter(node, accessors.CLASS_ATTRIBUTE, name, label, True)
        self._follow_class(node.value, [name], None)
        if isinstance(getattr(node.value, name, None), MethodType):
            self.values.use(node)
        return None

    # Members of objects that are used whole

    def class_used(self, kind: type, name: str) -> None:
        """A module, cell or optimizer of this class has been asked for an attribute."""
        if not self.once(kind, name):
            return
        if self.once(kind) and (bases := _users_bases(kind)):
            self.own_packages.update(package_of(globals_of(base)) for base in bases)
            self._follow_class(kind, self._operators(kind), None)
            self._follow_mentions_of(self.graph.node_of(kind, kind.__name__))
        self._follow_class(kind, [name], None)

    def follow_members(self, node: Node) -> None:
        value = node.value
        if isinstance(value, Stateful):
            self.class_used(type(value), "__call__")
        elif isinstance(value, ModuleType):
            if author_of(vars(value)) not in (Author.JAX, Author.OUTPUT):
                self._follow_mentions_of(node)
        elif isinstance(value, type):
            if _users_bases(value):
                self._follow_class(value, ["__init__", "__post_init__", "__new__"], None)
                if not issubclass(value, Stateful):  # whose instances report what is used
                    self._follow_class(value, self._operators(value), None)
                self._follow_mentions_of(node)
        elif _users_bases(type(value)) and self.once("members", node):
            if is_plain(value) and self.graph.inputs is not None and hasattr(value, "__dict__"):
                self.values.guard_keys(self.graph.attributes(node))
            self._follow_class(type(value), self._operators(type(value)), node)
            self._follow_mentions_of(node)

    def follow_every_member(self, node: Node) -> None:
        """For an object whose attributes are looked up by names that are not in the code."""
        value = node.value
        if not self.once("every member", node) or isinstance(value, Stateful):
            return
        if isinstance(value, ModuleType):
            members = {} if author_of(vars(value)).is_library else dict(vars(value))
            for name, member in members.items():
                if not name.startswith("__") and not isinstance(member, ModuleType):
                    self.walk(node, Chain((Step("attribute", name),)))
            return
        kind = value if isinstance(value, type) else type(value)
        wanted = {name for base in _users_bases(kind) for name in vars(base) if name[:2] != "__"}
        wanted = {name for name in wanted if not _is_reported_member(value, name)}
        self._follow_class(kind, wanted, None if value is kind else node)
        if is_plain(value) and self.graph.inputs is not None:
            self.values.open_attributes(node, math.inf)

    def _operators(self, kind: type) -> list[str]:
        """The user's methods that syntax calls, such as ``__call__`` and ``__mul__``."""
        return [
            name
            for base in _users_bases(kind)
            for name, member in vars(base).items()
            if name.startswith("__") and name not in _NOT_OPERATORS and _functions_of(member)
        ]

    def _mention(self, chains: Iterable[Chain]) -> None:
        new = [chain for chain in chains if chain not in self.mentioned[chain.steps[0].key]]
        for chain in new:
            self.mentioned[chain.steps[0].key].add(chain)
        for node in list(self._used_whole) if new else ():
            self._follow_chains(node, new)

    def _follow_mentions_of(self, node: Node) -> None:
        """From now on, whatever any function does with an attribute may be done to this object."""
        if self.once("mentions", node):
            self._used_whole.append(node)
            self._follow_chains(node, [x for each in self.mentioned.values() for x in each])

    def _follow_chains(self, node: Node, chains: list[Chain]) -> None:
        present = _member_names(node.value)
        wanted = (x for x in chains if x.stores or x.steps[0].key in present)
        with self.values.below(node):
            for chain in sorted(wanted, key=repr):
                self._follow_chain(node, chain, chain.steps[0].key in present)

    def _follow_chain(self, node: Node, chain: Chain, present: bool) -> None:
        value, name = node.value, chain.steps[0].key
        label = f"{node.label}.{name}"
        kind = value if isinstance(value, type) else type(value)
        if name == ANY:
            self.follow_every_member(node)
        elif value is not kind and not isinstance(value, ModuleType) and not is_plain(value):
            self._follow_class(kind, [name], node)  # its own attributes are all followed
        elif not present:
            # No guard, as this write is most likely to another object. The journal catches it.
            if len(chain.steps) == 1 and value is kind:
                self.graph.journal.note(value, accessors.CLASS_ATTRIBUTE, name, label)
            elif len(chain.steps) == 1 and kind.__dictoffset__:
                self.graph.journal.note(
                    self.graph.attributes(node).value, accessors.ITEM, name, label
                )
        elif not _is_reported_member(value, name):
            self.walk(node, chain)

    # Members of classes

    def _follow_class(self, kind: type, wanted: Iterable[str], instance: Node | None) -> bool:
        """Follows each of the user's definitions, as one may call the next. False if none."""
        users_bases = _users_bases(kind)
        found = False
        for name in sorted(wanted) if users_bases else ():
            if not any(name in vars(base) for base in kind.__mro__):
                continue
            # Guard the bases that lack the name too, since it may be set on one of them later.
            for base in users_bases:
                label = f"{base.__name__}.{name}"
                owner = self.graph.node_of(base, base.__name__)
                member = self._enter(owner, accessors.CLASS_ATTRIBUTE, name, label, True)
                found |= member.value is not MISSING
                self._follow_member(member, instance)
        return found

    def _follow_member(self, member: Node, instance: Node | None) -> None:
        functions = _functions_of(member.value)
        if not functions:
            self.values.use(member)
            return
        if not _is_users_function(member.value):
            self.graph.pin(member)
            if hasattr(member.value, "cache_clear"):
                self.values.opaque.append(member.value)
        static = isinstance(member.value, (staticmethod, classmethod))
        for wrapper in functions:
            # A library's decorator passes its arguments on.
            function = inspect.unwrap(wrapper, stop=_is_users_function)
            if not isinstance(function, FunctionType):
                continue
            self.follow(self.graph.node_of(function, member.label), None if static else instance)


def _is_library_class(kind: type) -> bool:
    return author_of_class(kind).is_library


def _users_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if not _is_library_class(base)]


def _member_names(value: Any) -> set[str]:
    """The names under which an object, a class or a module has something of the user's."""
    kind = value if isinstance(value, type) else type(value)
    own = () if value is kind or not kind.__dictoffset__ else vars(value)
    inherited = (name for base in _users_bases(kind) for name in vars(base))
    return {ANY, *own, *(name for name in inherited if not name.startswith("__"))}


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and not author_of(value.__globals__).is_library


def _is_data(member: object) -> bool:
    """A class attribute that is read as it is, unlike a method or a property."""
    return not hasattr(type(member), "__get__")


def _is_reported_member(owner: object, name: str) -> bool:
    """A method or property of a module's class. It is followed when an instance is asked for it."""
    is_module_class = isinstance(owner, type) and issubclass(owner, Stateful)
    return is_module_class and not _is_data(inspect.getattr_static(owner, name))


def _functions_of(member: object) -> list[FunctionType]:
    """The Python functions behind a method, a property or the like."""
    candidates: list[object]
    if isinstance(member, property):
        candidates = [member.fget, member.fset]
    elif isinstance(member, (functools.cached_property, functools.partialmethod)):
        candidates = [member.func]
    elif isinstance(member, (staticmethod, classmethod)):
        candidates = [inspect.unwrap(member.__func__)]
    elif isinstance(member, FunctionType):
        candidates = [member]
    else:
        candidates = [inspect.getattr_static(member, "__wrapped__", None)]
    return [function for function in candidates if isinstance(function, FunctionType)]


def _is_assignment(use: bytecode.Use) -> bool:
    return use.chain.stores and not use.chain.steps


def _assigns(code: CodeType) -> bool:
    return any(map(_is_assignment, bytecode.uses(code)))


def _is_library_api(function: FunctionType) -> bool:
    """A library's own function, as opposed to a closure that it made around the user's values."""
    module = sys.modules.get(function.__module__)
    top_level = "<locals>" not in function.__qualname__
    return top_level and module is not None and author_of(vars(module)).is_library
