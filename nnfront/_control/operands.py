"""What goes into and out of a body: pytrees of arrays, and the slots of equal modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from .._arrays.autocast import autocast_dtype
from .._arrays.convert import as_array
from .._cells.base import CellBase
from .._state.cell_kinds import BufferName
from .._state.slot import Slot
from .._state.stateful import is_stateful
from .._state.values import is_host_array


def describe(abstract: Any) -> str:
    return "None" if abstract is None else f"{abstract.dtype} {tuple(abstract.shape)}"


def same_type(first: Any, second: Any) -> bool:
    return describe(first) == describe(second)


class Tree:
    """A pytree taken apart into arrays. Modules in it stay what they are."""

    def __init__(self, value: Any, what: str, name: str) -> None:
        self.structure: Any
        pairs, self.structure = jax.tree.flatten_with_path(value, is_stateful)
        self.what, self.name = what, name
        self.objects: dict[int, Any] = {}
        self.arrays: list[jax.Array] = []
        self.labels: list[str] = []
        for position, (path, leaf) in enumerate(pairs):
            label = name + jax.tree_util.keystr(path)
            if is_stateful(leaf) and not isinstance(leaf, CellBase):
                self.objects[position] = leaf
            else:
                self.arrays.append(array_from(leaf, what, label))
                self.labels.append(label)
        self.types = [jax.typeof(array) for array in self.arrays]

    def build(self, arrays: Sequence[Any]) -> Any:
        remaining, count = iter(arrays), len(arrays) + len(self.objects)
        leaves = [self.objects[i] if i in self.objects else next(remaining) for i in range(count)]
        return jax.tree.unflatten(self.structure, leaves)

    def widen_like(self, other: Tree) -> bool:
        """Under autocast, a half-precision type becomes float32 if the other's is. True if one did.

        Autocast chose these types, so the user cannot be asked to match them.
        """
        if autocast_dtype() is None or self.structure != other.structure:
            return False
        widened = False
        for i, (ours, theirs) in enumerate(zip(self.types, other.types, strict=False)):
            if ours.dtype in (jnp.bfloat16, jnp.float16) and theirs.dtype == jnp.float32:
                self.types[i], widened = ours.update(dtype=theirs.dtype), True
        return widened

    def widened(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays, in the types that ``widen_like`` gave them."""
        pairs = zip(arrays, self.types, strict=True)
        return [x if x.dtype == kind.dtype else x.astype(kind.dtype) for x, kind in pairs]

    def require_like(self, other: Tree) -> None:
        if self.structure != other.structure:
            raise TypeError(
                f"{self.what}: {self.name} and {other.name} must have the same structure, but "
                f"they are {self.structure} and {other.structure}."
            )
        if any(self.objects.get(i) is not x for i, x in other.objects.items()) or (
            len(self.objects) != len(other.objects)
        ):
            raise TypeError(
                f"{self.what}: {self.name} and {other.name} must hold the very same modules."
            )
        for i, (ours, theirs) in enumerate(zip(self.types, other.types, strict=True)):
            if not same_type(ours, theirs):
                raise TypeError(
                    f"{self.what}: {self.labels[i]} is {describe(ours)}, but {other.labels[i]} is "
                    f"{describe(theirs)}. They must have the same shape and dtype."
                )

    def refuse_objects(self) -> None:
        for found in self.objects.values():
            raise TypeError(
                f"{self.what} stacks {self.name}, which cannot hold a {type(found).__name__}. "
                "Return arrays. Changes to modules take effect by themselves, and nn.stack makes "
                "one module from several."
            )


def array_from(leaf: Any, what: str, label: str) -> jax.Array:
    if not (isinstance(leaf, (jax.Array, CellBase, int, float, complex)) or is_host_array(leaf)):
        raise TypeError(f"{what}: {label} must be an array, but it is a {type(leaf).__name__}.")
    return as_array(leaf)


def without_axis(abstract: Any, axis: int) -> Any:
    shape, spec = list(abstract.shape), list(abstract.sharding.spec)
    del shape[axis], spec[axis : axis + 1]
    sharding = abstract.sharding.update(spec=PartitionSpec(*spec))
    return abstract.update(shape=tuple(shape), sharding=sharding)


@dataclass(eq=False)
class Column:
    """A slot of each member of a list, or the one slot of a stack. A gradient has no cells."""

    slots: list[Slot]
    cells: list[Any]
    names: list[BufferName | None]
    of_stack: bool

    def type_of_one(self, type_in: Callable[[Slot], Any]) -> Any:
        types = [kind for kind in map(type_in, self.slots) if kind is not None]
        if not types:
            return None
        return without_axis(types[0], 0) if self.of_stack else types[0]

    def gathered(self, trained: bool) -> Any:
        arrays = [cell.value for cell in self.cells] if trained else [s.read() for s in self.slots]
        if self.of_stack:
            return arrays[0]
        like = next(array for array in arrays if array is not None)
        return jnp.stack([jnp.zeros_like(like) if array is None else array for array in arrays])

    def scattered(self, array: jax.Array | None) -> dict[Slot, Any]:
        if self.of_stack or array is None:
            return dict.fromkeys(self.slots, array)
        return dict(zip(self.slots, jnp.unstack(array), strict=True))
