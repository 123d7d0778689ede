"""Templates: a graph of Python objects with holes for its arrays, to be built again and again.

They carry a compiled function's results and edits, and a module's pytree structure. Templates
compare and hash by value, and keep ties and cycles.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from .containers import one_level, rebuild_tuple
from .slot import Slot
from .stateful import ObservedDict, Stateful, attributes, member_label, raw_attributes
from .values import is_constant, same


@dataclass(slots=True)
class Parts:
    """What one build draws on, and the mutable objects that it has made so far."""

    leaves: Sequence[Any]
    found: dict[int, Any] = field(default_factory=dict)
    made: dict[int, Any] = field(default_factory=dict)


class Template:
    """A recipe for a value."""

    __slots__ = ()

    def build(self, parts: Parts) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Leaf(Template):
    """One of the arrays that a build is given."""

    position: int

    def build(self, parts: Parts) -> Any:
        return parts.leaves[self.position]


@dataclass(frozen=True, slots=True)
class Existing(Template):
    """An object that the guards found."""

    number: int

    def build(self, parts: Parts) -> Any:
        return parts.found[self.number]


@dataclass(frozen=True, slots=True)
class Repeated(Template):
    """An object that was built earlier in this template."""

    number: int

    def build(self, parts: Parts) -> Any:
        return parts.made[self.number]


@dataclass(frozen=True, slots=True, eq=False)
class Static(Template):
    """A value that is handed on as it is. ``settings`` takes part in comparisons only."""

    value: Any
    settings: tuple[Any, ...] = ()

    def build(self, parts: Parts) -> Any:
        return self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and (
            same(self.value, other.value) and same(self.settings, other.settings)
        )

    def __hash__(self) -> int:
        return hash(self.value if isinstance(self.value, (str, int)) else type(self.value))


@dataclass(frozen=True, slots=True)
class Computed(Template):
    """An immutable value: ``function(*arguments)``."""

    function: Any
    arguments: tuple[Template, ...]

    def build(self, parts: Parts) -> Any:
        return self.function(*[argument.build(parts) for argument in self.arguments])


@dataclass(frozen=True, slots=True)
class Filled(Template):
    """A mutable object. It is made empty first, so that its contents can refer to it."""

    number: int
    empty: Computed
    fill: Any
    contents: tuple[Template, ...]

    def build(self, parts: Parts) -> Any:
        made = parts.made[self.number] = self.empty.build(parts)
        self.fill(made, [item.build(parts) for item in self.contents])
        return made


class TemplateMaker:
    """A maker of templates. A subclass decides what is a leaf, and which objects are copied."""

    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        # The objects are held so that their ids stay theirs.
        self._numbers: dict[int, tuple[int, Any]] = {}

    def special(self, value: Any, path: str) -> Template | None:
        """The template of a value that is not to be copied in the usual way."""
        raise NotImplementedError

    def rebinds(self, value: Any) -> bool:
        """Whether a function that closes over ``value`` needs a copy that closes over its copy."""
        raise NotImplementedError

    def contents_of(self, owner: Stateful) -> dict[str, Any]:
        return attributes(owner)

    def array_in(self, slot: Slot) -> Any:
        return slot.read()

    def leaf(self, value: Any, path: str) -> Leaf:
        self.leaves.append(value)
        self.paths.append(path)
        return Leaf(len(self.leaves) - 1)

    def make(self, value: Any, path: str) -> Template:
        if is_constant(value):
            return Static(value)
        if id(value) in self._numbers:
            return Repeated(self._numbers[id(value)][0])
        return self.special(value, path) or self._copy(value, path)

    def _copy(self, value: Any, path: str) -> Template:
        kind = type(value)
        if isinstance(value, tuple):
            return Computed(_tuple, (Static(kind), *self._items(value, path)))
        if kind is list:
            return self._filled(
                value, Computed(list, ()), list.extend, dict(enumerate(value)), path
            )
        if kind in (dict, ObservedDict):
            return self._filled(value, Computed(kind, ()), _fill_dict, value, path)
        if isinstance(value, Stateful):
            empty = Computed(Stateful.__new__, (Static(kind),))
            return self._filled(value, empty, _fill_attributes, self.contents_of(value), path)
        if isinstance(value, Slot):
            return self._filled(
                value, Computed(Slot, ()), _fill_slot, {"": self.array_in(value)}, path
            )
        if kind is MethodType:
            return Computed(MethodType, self._items((value.__func__, value.__self__), path))
        if kind is FunctionType:
            return self._function(value, path)
        if isinstance(value, np.ndarray):
            return Computed(np.array, (Static(value.copy()),))
        if not isinstance(value, dict) and (flat := one_level(value)):
            return Computed(_unflatten, (Static(flat[1]), *self._items(flat[0], path)))
        return self._reduced(value, path)

    def _items(self, items: Any, path: str) -> tuple[Template, ...]:
        return tuple(self.make(item, member_label(items, path, i)) for i, item in enumerate(items))

    def _filled(
        self, value: Any, empty: Computed, fill: Any, items: dict[Any, Any], path: str
    ) -> Filled:
        number = len(self._numbers)
        self._numbers[id(value)] = number, value
        keys = list(items) if fill in (_fill_dict, _fill_attributes) else []
        contents = [self.make(key, path) for key in keys]
        contents += [
            self.make(item, member_label(value, path, key)) for key, item in list(items.items())
        ]
        return Filled(number, empty, fill, tuple(contents))

    def _reduced(self, value: Any, path: str) -> Template:
        """Any other object is copied by the protocol that ``copy`` and ``pickle`` use."""
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return Static(value)
        function, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        empty = Computed(function, self._items(arguments, path))
        contents = {"": (state, list(items or ()), list(pairs or ()))}
        return self._filled(value, empty, _fill_reduced, contents, path)

    def _function(self, function: FunctionType, path: str) -> Template:
        cells = function.__closure__ or ()
        rebound = {i: cell.cell_contents for i, cell in enumerate(cells) if self._rebinds(cell)}
        if not rebound:
            return Static(function)
        kept = tuple(
            Computed(CellType, ()) if i in rebound else Static(c) for i, c in enumerate(cells)
        )
        source = (
            function.__code__,
            function.__globals__,
            function.__defaults__,
            function.__kwdefaults__,
        )
        empty = Computed(_function, (*map(Static, source), *kept))
        return self._filled(function, empty, _fill_cells, {"": tuple(rebound.items())}, path)

    def _rebinds(self, cell: CellType) -> bool:
        return cell != CellType() and self.rebinds(cell.cell_contents)


def _tuple(kind: type, *items: Any) -> Any:
    return rebuild_tuple(kind, items)


def _unflatten(structure: Any, *children: Any) -> Any:
    return structure.unflatten(children)


def _function(code: Any, namespace: Any, defaults: Any, keywords: Any, *cells: Any) -> Any:
    function = FunctionType(code, namespace, None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def _fill_cells(function: Any, contents: list[Any]) -> None:
    for position, value in contents[0]:
        function.__closure__[position].cell_contents = value


def _fill_dict(target: dict[Any, Any], contents: list[Any]) -> None:
    half = len(contents) // 2
    dict.update(target, zip(contents[:half], contents[half:], strict=True))


def _fill_attributes(target: Stateful, contents: list[Any]) -> None:
    _fill_dict(raw_attributes(target), contents)


def _fill_slot(slot: Slot, contents: list[Any]) -> None:
    (slot.array,) = contents


def _fill_reduced(target: Any, contents: list[Any]) -> None:
    state, items, pairs = contents[0]
    if state is not None and hasattr(target, "__setstate__"):
        target.__setstate__(state)
    elif state is not None:
        for group in state if isinstance(state, tuple) else (state,):
            for name, value in (group or {}).items():
                object.__setattr__(target, name, value)
    for item in items:
        target.append(item)
    for key, item in pairs:
        target[key] = item
