"""Arguments that ``nn.scan`` and ``nn.vmap`` take apart along an axis: arrays, stacks and lists.

For a stack or a list of modules, the function gets one copy. Each of its slots stands for a
*column*: that array in all the members.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._cells.base import CellBase
from .._module.containers import ModuleList, Sequential
from .._module.module import Module
from .._state.frames import Origin, enclosing_frames
from .._state.slot import Slot
from .._state.stateful import is_stateful, set_origin
from .blueprint import Blueprint, equal_blueprints
from .operands import Column, array_from, without_axis
from .pure_body import PureBody
from .stack import is_stack


@dataclass(eq=False)
class _Sliced:
    """An array, and the axis along which it is taken apart."""

    array: jax.Array
    axis: int


def _column(blueprints: Sequence[Blueprint], slots: list[Slot], of_stack: bool) -> Column:
    pairs = list(zip(blueprints, slots, strict=True))
    cells = [blueprint.cells.get(slot) for blueprint, slot in pairs]
    names = [blueprint.buffer_names.get(slot) for blueprint, slot in pairs]
    return Column(slots, cells, names, of_stack)


class _MemberSlot(Slot):
    """A slot that is each member's in turn, and has no array outside the body."""

    __slots__ = ("body",)

    def __init__(self, body: PureBody) -> None:
        super().__init__()
        self.body = body

    def read(self) -> Any:
        if self.body not in enclosing_frames():
            raise RuntimeError(
                f"This layer stood for each member in turn inside {self.body.what}, and has no "
                "arrays outside it, as in a backward hook or a host hook. Read the real module."
            )
        return super().read()

    peek = read


@dataclass(eq=False)
class _Members:
    """Equal modules. ``leaves`` are columns, sliced attributes, and attributes common to all."""

    blueprint: Blueprint
    leaves: list[Any]


def _is_whole(value: Any) -> bool:
    is_list = type(value) is list and bool(value) and all(isinstance(x, Module) for x in value)
    return is_list or is_stateful(value)


class Slicing:
    """The sliced arguments of one call, from which each step or member gets its part."""

    def __init__(self, what: str) -> None:
        self.what = what
        self._sizes: dict[str, int] = {}
        self._sliced: list[_Sliced] = []

    def add(self, tree: Any, axis: int, name: str) -> Callable[[PureBody], Any]:
        """Returns a function that gives a slice of ``tree``, to be called inside the body."""
        pairs, structure = jax.tree.flatten_with_path(tree, _is_whole)
        parts = [self._part(x, axis, name + jax.tree_util.keystr(path)) for path, x in pairs]
        return lambda body: jax.tree.unflatten(structure, [_slice_of(x, body) for x in parts])

    def size(self, given: int | None, option: str) -> int:
        """The length of the axis, on which all arguments and the option must agree."""
        sizes = self._sizes if given is None else {option: operator.index(given), **self._sizes}
        if not sizes:
            raise ValueError(f"{self.what} has nothing to go over. Pass an array, or {option}=.")
        (first, size), *others = sizes.items()
        if size < 0:
            raise ValueError(f"{self.what}: {option} cannot be negative, but got {size}.")
        for label, other in others:
            if other != size:
                raise ValueError(
                    f"{self.what} needs one length for all, but {first} gives {size} and {label} "
                    f"gives {other}."
                )
        return size

    def inputs(self, body: PureBody) -> tuple[list[Any], list[Any], list[int]]:
        """The keys, the whole arrays and the axes of the inputs that are sliced."""
        self._refuse_shared_writes(body)
        read = {slot: column for slot, column in body.columns.items() if slot in body.inputs}
        arrays = [column.gathered(slot in body.trained) for slot, column in read.items()]
        return (
            [*self._sliced, *read],
            [*(sliced.array for sliced in self._sliced), *arrays],
            [*(sliced.axis for sliced in self._sliced), *[0] * len(read)],
        )

    def _refuse_shared_writes(self, body: PureBody) -> None:
        """An array that is reached in two ways would not see the write made through the other."""
        used = {*body.types_read, *body.written}
        sources = {x: body.columns[x].slots if x in body.columns else [x] for x in used}
        ways = Counter(source for slots in sources.values() for source in slots)
        for slot in body.written:
            if any(ways[source] > 1 for source in sources[slot]):
                raise RuntimeError(
                    f"{self.what} cannot update {body.name_of_slot(slot)}: it belongs to several "
                    "of the members, or the function also reaches it directly. Give each member "
                    "its own, and use it only through the function's argument."
                )

    def _part(self, value: Any, axis: int, label: str) -> _Sliced | _Members:
        if not _is_whole(value) or (isinstance(value, CellBase) and axis != 0):
            return self._array(value, axis, label)
        if axis != 0:
            raise ValueError(f"{self.what}: the modules in {label} lie along axis 0, not {axis}.")
        if isinstance(value, CellBase) or (isinstance(value, Module) and is_stack(value)):
            return self._stack(value, label)
        if isinstance(value, (list, ModuleList, Sequential)):
            return self._list(list(value), label)
        remedy = "use in_axes=None for it" if self.what == "nn.vmap" else "close over it"
        raise TypeError(
            f"{self.what} cannot go over {label}, a single {type(value).__name__}. Pass a list of "
            f"equal modules or nn.stack(modules). To share one module, {remedy}."
        )

    def _note_size(self, shape: tuple[int, ...], axis: int, label: str) -> None:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"{self.what}: {label} has shape {shape}, with no axis {axis}.")
        self._sizes[label] = shape[axis]

    def _array(self, value: Any, axis: int, label: str) -> _Sliced:
        array = array_from(value, self.what, label)
        self._note_size(array.shape, axis, label)
        self._sliced.append(_Sliced(array, axis % array.ndim))
        return self._sliced[-1]

    def _stack(self, root: Any, name: str) -> _Members:
        blueprint = Blueprint(root)
        leaves: list[Any] = []
        for leaf, path in zip(blueprint.leaves, blueprint.paths, strict=True):
            label = f"{name}.{path}" if path else name
            if not isinstance(leaf, Slot):
                leaves.append(self._array(leaf, 0, label))
                continue
            if leaf in blueprint.cells:
                self._note_size(leaf.peek().shape, 0, label)
            leaves.append(_column([blueprint], [leaf], of_stack=True))
        return _Members(blueprint, leaves)

    def _list(self, modules: list[Any], name: str) -> _Members:
        if not modules or not all(isinstance(module, Module) for module in modules):
            raise ValueError(f"{self.what}: {name} needs one or more modules, and no None.")
        self._sizes[name] = len(modules)
        blueprints = equal_blueprints(modules, self.what, name, _shared_by_all(modules))
        leaves: list[Any] = []
        for position, path in enumerate(blueprints[0].paths):
            row = [blueprint.leaves[position] for blueprint in blueprints]
            label = f"{name}[:].{path}"
            if isinstance(row[0], Slot):
                leaves.append(_column(blueprints, row, of_stack=False))
            elif all(_same_array(row[0], other) for other in row):
                leaves.append(row[0])
            else:
                leaves.append(self._array(jnp.stack(row), 0, label))
        return _Members(blueprints[0], leaves)


def _shared_by_all(modules: Sequence[Module]) -> set[int]:
    if len(modules) == 1:
        return set()
    owned = [{*map(id, [*x.modules(), *x.parameters(), *x.buffers()])} for x in modules]
    return set.intersection(*owned)


def _same_array(first: Any, second: Any) -> bool:
    on_host = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return first is second or (on_host and np.array_equal(first, second))


def _slice_of(part: Any, body: PureBody) -> Any:
    if isinstance(part, _Sliced):
        return body.input(part, without_axis(jax.typeof(part.array), part.axis))
    if isinstance(part, Column):
        slot = _MemberSlot(body)
        body.columns[slot] = part
        return slot
    if not isinstance(part, _Members):
        return part
    member, made = part.blueprint.build([_slice_of(leaf, body) for leaf in part.leaves])
    # Date them from before the body, which notes reads and writes only of older objects.
    for each in made:
        set_origin(each, Origin(body.parent, body.jax_scope))
    return member
