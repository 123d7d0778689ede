"""Modules and cells as pytrees, whose leaves are their arrays, each once and never ``.grad``."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from ._state.frames import is_differentiating, is_eager, thread
from ._state.slot import Slot
from ._state.stateful import Registry, Stateful, attributes, home_of, set_home
from ._state.templates import Maker, Parts, Static, Template
from ._state.values import CONTAINERS, buried_in, is_constant, is_host_array, is_record, one_level
from ._transforms.jit import Compiled

_registered: set[type] = set()


@dataclass(frozen=True)
class _Boxed:
    """Keeps a leaf that is no array, such as an axis for ``jax.vmap``, a leaf in an attribute."""

    leaf: Any


@dataclass(frozen=True)
class Structure:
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


class Flattener(Maker):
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
        if isinstance(contents.get("_slot"), Slot):
            self.cells[contents["_slot"]] = owner
        # The leaf already leads back to the original, whose hooks nn.backward runs.
        if "_grad" in contents and is_differentiating():
            contents["_hooks"] = Registry()
        return contents

    def array_in(self, slot: Slot) -> Any:
        return _InCell(self.cells[slot].value) if slot in self.cells else None


def _is_wiring(value: object) -> bool:
    """A value that is copied with its module, so that what it refers to is the copy's."""
    kinds = (tuple, FunctionType, MethodType, functools.partial, Compiled, *CONTAINERS)
    return isinstance(value, kinds) or is_record(value)


@dataclass(frozen=True)
class _InCell:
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
        home = home_of(root)._replace(stand_in=True)
        for made in parts.made.values():
            if isinstance(made, (Stateful, Slot)):
                set_home(made, home)
    return root


def register(kind: type[Stateful]) -> None:
    _registered.add(kind)
    jax.tree_util.register_pytree_with_keys(kind, _flatten_with_keys, _unflatten, flatten)
