"""What equal modules have in common: everything but the contents of their arrays."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Sequence
from types import FunctionType
from typing import Any

import jax

from .._state import accessors
from .._state.cell_kinds import BufferName
from .._state.containers import CONTAINERS, one_level
from .._state.pytree import Flattener
from .._state.slot import Slot
from .._state.stateful import Stateful
from .._state.templates import Leaf, Parts, Repeated, Static, Template
from .._state.values import same
from .operands import describe


class Blueprint(Flattener):
    """A module's template. Its leaves are slots and array attributes, none of them read.

    Objects whose ids are in ``shared``, and those outside the module, are not copied.
    """

    def __init__(self, root: Stateful, shared: Collection[int] = ()) -> None:
        super().__init__(root)
        self.shared = shared
        # The path of each value, and what must be the same in an equal module.
        self.traits: list[tuple[str, Any]] = []
        self.buffer_names: dict[Slot, BufferName] = {}
        self.template = self.make(root, "")

    def build(self, leaves: Sequence[Any]) -> tuple[Any, list[Stateful | Slot]]:
        """A copy with other leaves, and the modules, cells and slots in it."""
        parts = Parts(leaves)
        copy = self.template.build(parts)
        candidates = [*parts.made.values(), *leaves]
        return copy, [made for made in candidates if isinstance(made, (Stateful, Slot))]

    def contents_of(self, owner: Stateful) -> dict[str, Any]:
        contents = dict(sorted(super().contents_of(owner).items()))
        for name, buffer in contents.get("_buffers", {}).items():
            if buffer is not None:
                self.buffer_names[buffer._slot] = BufferName(contents["_buffers"], name)
        return contents

    def special(self, value: Any, path: str) -> Template | None:
        if isinstance(value, Slot):
            return self.leaf(value, path)
        if isinstance(value, Stateful) and (
            id(value) in self.shared or id(value) not in self.members
        ):
            return Static(value)
        return super().special(value, path)

    def make(self, value: Any, path: str) -> Template:
        position = len(self.traits)
        self.traits.append((path, None))
        template = super().make(value, path)
        self.traits[position] = path, self._trait(value, template)
        return template

    def _trait(self, value: Any, template: Template) -> Any:
        if isinstance(template, Repeated):
            return "tied to", template.number
        if isinstance(value, FunctionType):
            cells = [cell for cell in value.__closure__ or () if not self._rebinds(cell)]
            closure = tuple(accessors.ATTRIBUTE.get(cell, "cell_contents") for cell in cells)
            keywords = tuple((value.__kwdefaults__ or {}).items())
            return value.__qualname__, closure, value.__defaults__, keywords, value.__code__
        if isinstance(template, Static):
            return value
        if isinstance(value, Slot):
            return describe(value.peek()) if value in self.cells else "a gradient"
        if isinstance(template, Leaf):
            return describe(value)
        if isinstance(value, (tuple, *CONTAINERS)):
            return type(value), tuple(value) if isinstance(value, dict) else len(value)
        flat = None if isinstance(value, Stateful) else one_level(value)
        return (type(value), flat[1]) if flat else type(value)


def equal_blueprints(
    modules: Sequence[Any], what: str, name: str, shared: Collection[int] = ()
) -> list[Blueprint]:
    """The blueprint of each module. The first difference between them is an error."""
    blueprints = [Blueprint(module, shared) for module in modules]
    for position, other in enumerate(blueprints[1:], 1):
        for (path, ours), (_, theirs) in zip(blueprints[0].traits, other.traits, strict=False):
            if not same(ours, theirs):
                place = f".{path}" if path else ""
                raise ValueError(
                    f"{what} needs equal modules, but {name}[0]{place} is {_shown(ours)} and "
                    f"{name}[{position}]{place} is {_shown(theirs)}. {_remedy(path)}"
                )
    return blueprints


def _shown(trait: Any) -> str:
    if isinstance(trait, type):
        return f"a {trait.__name__}"
    if isinstance(trait, tuple) and len(trait) == 2 and isinstance(trait[0], type):
        kind, contents = trait
        if issubclass(kind, dict):
            return f"a dict of {list(contents)}"
        return f"a {kind.__name__} of {contents}"
    if isinstance(trait, (jax.Array, Stateful)):
        return f"a separate {type(trait).__name__}"
    return trait if isinstance(trait, str) else reprlib.repr(trait)


def _remedy(path: str) -> str:
    if "_hooks" in path:
        return (
            "One layer's code runs for all, so they need the same hooks, and nn.capture cannot "
            "tell them apart. Use a Python loop while you inspect them."
        )
    return "Only the contents of arrays may differ: keep such a setting in an nn.Buffer."
