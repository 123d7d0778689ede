"""Modules and cells as pytrees, whose leaves are their arrays, each once and never ``.grad``."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from .cell_kinds import HasGradient, HasSlot, slot_of
from .containers import CONTAINERS, is_record, one_level
from .frames import is_differentiating, is_eager, thread
from .slot import Slot
from .stateful import ObservedDict, Stateful, attributes, origin_of, set_origin
from .templates import Parts, Static, Template, TemplateMaker
from .values import buried_in, is_constant, is_host_array

_registered: set[type] = set()


class Wrapper:
    """Base of callables that are copied with the module that they wrap, as ``nn.jit``'s are."""


@dataclass(frozen=True)
class _Boxed:
    """A leaf of an attribute that is no array, such as an axis for ``jax.vmap``."""

    leaf: Any


@dataclass(frozen=True)
class Structure:
    """All of a module or a cell but its arrays."""

    template: Template
    attribute_leaves: tuple[int, ...]
    # Modules act differently under no_grad, so JAX must not reuse a trace from outside it.
    grad_enabled: bool
    paths: tuple[str, ...] = field(compare=False)

    def build(self, leaves: Iterable[Any]) -> tuple[Any, Parts]:
        filling = list(leaves)
        for position in self.attribute_leaves:
            leaf = filling[position]
            if not isinstance(leaf, (jax.Array, np.ndarray)):
                filling[position] = _Boxed(leaf)
        parts = Parts(filling)
        return self.template.build(parts), parts

    def __repr__(self) -> str:
        return f"Structure({', '.join(self.paths)})"


class Flattener(TemplateMaker):
    """A maker of the template of a module or a cell, with its arrays as leaves."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self.root = root
        self.attribute_leaves: list[int] = []
        self.cells: dict[Slot, Any] = {}

    @functools.cached_property
    def members(self) -> set[int]:
        root = self.root
        if not hasattr(type(root), "modules"):
            return {id(root)}
        return set(map(id, [*root.modules(), *root.parameters(), *root.buffers()]))

    def rebinds(self, value: Any) -> bool:
        if not isinstance(value, Stateful) and not _is_wiring(value):
            return False
        return any(id(found) in self.members for found in buried_in(value))

    def special(self, value: Any, path: str) -> Template | None:
        if isinstance(value, _InCell):
            return self.leaf(value.array, path)
        is_numeric = isinstance(value, np.ndarray) and is_host_array(value)
        if is_numeric or isinstance(value, (jax.Array, _Boxed)):
            self.attribute_leaves.append(len(self.leaves))
            return self.leaf(value.leaf if isinstance(value, _Boxed) else value, path)
        if isinstance(value, Stateful):
            return None if type(value) in _registered else Static(value)
        if isinstance(value, MethodType):
            return None if id(value.__self__) in self.members else Static(value)
        if isinstance(value, Slot) or _is_wiring(value) or one_level(value):
            return None
        settings = {} if isinstance(value, type) else getattr(value, "__dict__", {})
        return Static(value, tuple(item for item in settings.items() if is_constant(item)))

    def contents_of(self, owner: Stateful) -> dict[str, Any]:
        contents = dict(attributes(owner))
        if isinstance(owner, HasSlot):
            self.cells[slot_of(owner)] = owner
        # The copy's gradient flows on to the original, so its hooks would run twice.
        if isinstance(owner, HasGradient) and is_differentiating():
            contents["_hooks"] = ObservedDict()
        return contents

    def array_in(self, slot: Slot) -> Any:
        return _InCell(self.cells[slot].value) if slot in self.cells else None


def _is_wiring(value: object) -> bool:
    """A value that is copied with its module, so that what it refers to is the copy's."""
    kinds = (tuple, FunctionType, MethodType, functools.partial, Wrapper, *CONTAINERS)
    return isinstance(value, kinds) or is_record(value)


@dataclass(frozen=True)
class _InCell:
    """The array of a cell, as opposed to that of an attribute."""

    array: Any


def flatten(root: Stateful) -> tuple[list[Any], Structure]:
    flattener = Flattener(root)
    template = flattener.make(root, "")
    attribute_leaves, paths = tuple(flattener.attribute_leaves), tuple(flattener.paths)
    return flattener.leaves, Structure(template, attribute_leaves, thread.grad_enabled, paths)


def _flatten_with_keys(root: Stateful) -> tuple[list[tuple[Any, Any]], Structure]:
    leaves, structure = flatten(root)
    keys = [jax.tree_util.GetAttrKey(path or "value") for path in structure.paths]
    return list(zip(keys, leaves, strict=True)), structure


def _unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    root, parts = structure.build(leaves)
    if not is_eager():
        origin = origin_of(root)._replace(is_copy=True)
        for made in parts.made.values():
            if isinstance(made, (Stateful, Slot)):
                set_origin(made, origin)
    return root


def register(kind: type[Stateful]) -> None:
    _registered.add(kind)
    jax.tree_util.register_pytree_with_keys(kind, _flatten_with_keys, _unflatten, flatten)
