"""The one idea of what a container is, with a walk over containers and a map.

Containers are tuples, lists, dicts, sets and deques with their subclasses, records such as
dataclasses, and custom pytree nodes. A caller may ask for other objects to be opened too.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import enum
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple

import jax

CONTAINERS = (list, dict, set, deque)

_RECORDS = (SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap)
_PLAIN_VALUES = frozenset((bool, int, float, str, bytes, type(None)))

Opens = Callable[[Any], bool]


class Closed:
    """Base of what is a pytree to JAX, but a leaf here: modules, cells and optimizers."""

    __slots__ = ()


_LEAVES = (Closed, jax.Array, enum.Enum, type, ModuleType, FunctionType)


class Part(NamedTuple):
    """One thing in a container. A child belongs to a pytree node, which cannot be edited."""

    kind: Literal["item", "attribute", "child"]
    key: Any
    value: Any


def is_record(value: object) -> bool:
    """An object that is nothing but its attributes."""
    if isinstance(value, _RECORDS):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def rebuild_tuple(kind: type[Any], items: Iterable[Any]) -> Any:
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)


def one_level(value: object) -> tuple[list[Any], Any] | None:
    """The children and structure of a custom pytree node, or None for any other value."""
    children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
    return None if len(children) == 1 and children[0] is value else (children, structure)


def slot_names(kind: type) -> list[str]:
    """The names in ``__slots__``, inherited ones included."""
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for items in members for name, x in items if isinstance(x, MemberDescriptorType)]


def _no_others(value: object) -> bool:
    return False


def parts_of(value: Any, opens: Opens = _no_others) -> list[Part] | None:
    """What a container holds, or None for a leaf. ``opens`` picks the other objects to open."""
    if type(value) in _PLAIN_VALUES or isinstance(value, _LEAVES):
        return None
    if isinstance(value, (tuple, *CONTAINERS)):
        pairs = dict.items(value) if isinstance(value, dict) else enumerate(value)
        items = [Part("item", key, item) for key, item in list(pairs)]
        return items if isinstance(value, tuple) else items + _attributes(value)
    if not is_record(value) and (flat := one_level(value)):
        return [Part("child", position, child) for position, child in enumerate(flat[0])]
    return _attributes(value) if is_record(value) or opens(value) else None


def _attributes(value: object) -> list[Part]:
    own = list(vars(value).items()) if type(value).__dictoffset__ else []
    slots = [(x, getattr(value, x)) for x in slot_names(type(value)) if hasattr(value, x)]
    return [Part("attribute", name, item) for name, item in own + slots]


def walk(
    value: Any, opens: Opens = _no_others, closed: tuple[type, ...] = ()
) -> Iterator[tuple[Any, list[Part] | None]]:
    """``value`` and all that it holds, in order, each with its parts. No container comes twice.

    Containers of the ``closed`` kinds count as leaves.
    """
    pending, opened = [value], {}
    while pending:
        current = pending.pop()
        if id(current) in opened:
            continue
        parts = None if isinstance(current, closed) else parts_of(current, opens)
        yield current, parts
        if parts is not None:
            opened[id(current)] = current
            pending += [x.value for x in reversed(parts) if type(x.value) not in _PLAIN_VALUES]


def leaves_in(
    value: Any, opens: Opens = _no_others, closed: tuple[type, ...] = ()
) -> Iterator[Any]:
    return (found for found, parts in walk(value, opens, closed) if parts is None)


def can_refill(container: object, parts: list[Part]) -> bool:
    """False for a tuple or a pytree node, which has to be built anew."""
    return not isinstance(container, tuple) and not any(x.kind == "child" for x in parts[:1])


def is_editable(container: object, parts: list[Part]) -> bool:
    """Whether ordinary code can change what a container holds."""
    frozen = getattr(getattr(type(container), "__dataclass_params__", None), "frozen", False)
    has_state = bool(parts) or isinstance(container, CONTAINERS)
    return has_state and not frozen and can_refill(container, parts)


def refill(container: Any, parts: list[Part]) -> None:
    """Makes a container hold exactly these parts."""
    items = {part.key: part.value for part in parts if part.kind == "item"}
    if isinstance(container, dict):
        for key in container.keys() - items.keys():
            del container[key]
        for key, item in items.items():
            if key not in container or dict.__getitem__(container, key) is not item:
                container[key] = item
    elif isinstance(container, (list, set, deque)):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items.values())
    attributes = {part.key: part.value for part in parts if part.kind == "attribute"}
    for name in {part.key for part in _attributes(container)} - attributes.keys():
        object.__delattr__(container, name)
    for name, item in attributes.items():
        object.__setattr__(container, name, item)  # which a frozen dataclass allows


class LeafMap:
    """A map of ``function`` over leaves, which keeps every container where no leaf changes.

    The others are copied or, with ``in_place``, edited if they can be.
    """

    def __init__(
        self, function: Callable[[Any], Any], in_place: bool, opens: Opens = _no_others
    ) -> None:
        self.function, self.in_place, self.opens = function, in_place, opens
        # Each container is held beside its result, so that its id stays its own.
        self._results: dict[int, tuple[Any, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._results:
            return self._results[id(value)][1]
        parts = parts_of(value, self.opens)
        if parts is None:
            return self.function(value)
        self._results[id(value)] = value, value
        mapped = [self(part.value) for part in parts]
        if any(new is not part.value for new, part in zip(mapped, parts, strict=True)):
            self._results[id(value)] = value, self._holding(value, parts, mapped)
        return self._results[id(value)][1]

    def _holding(self, value: Any, parts: list[Part], mapped: list[Any]) -> Any:
        if isinstance(value, tuple):
            return rebuild_tuple(type(value), mapped)
        if parts[0].kind == "child":
            _, structure = one_level(value) or ([], None)
            return jax.tree.unflatten(structure, mapped)
        container = value if self.in_place else copy.copy(value)
        refill(container, [x._replace(value=new) for x, new in zip(parts, mapped, strict=True)])
        return container
