"""The body of a loop, a branch or a vectorised call, from which only arrays get out.

Its Python code runs once, however often the body does. So an edit to a Python object is refused.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from .._arrays import as_array
from .._capture import capture
from .._cell_base import CellBase
from .._precision.casting import autocast_dtype
from .._state.interrupts import HeldInterrupts
from .._state.places import Entry
from .._state.slot import Slot, type_of
from .._state.stateful import Stateful, home_of, is_stateful
from .._state.values import buried_in, is_host_array
from .._state.watch import Watch
from .body import Body, name_of

if TYPE_CHECKING:
    from .slicing import Column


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


class _EditWatch(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.follows_host_arrays = True

    def attribute_written(self, owner: Stateful, name: str) -> None:
        # A write is let through if it changes nothing, so nn.jit must guard the old value.
        getattr(owner, name, None)
        super().attribute_written(owner, name)


class Sealed(Body):
    """``assumed`` gives types for slots that are empty, to be read as if they held zeros."""

    def __init__(self, what: str, assumed: Mapping[Slot, Any] | None = None) -> None:
        super().__init__(what, _EditWatch())
        self.assumed = assumed or {}
        # The slots of the layers that stand in for a step's or a member's own.
        self.columns: dict[Slot, Column] = {}
        self.types_written: dict[Slot, Any] = {}

    def type_outside(self, slot: Slot) -> Any:
        if slot in self.columns:
            return self.columns[slot].type_of_one(super().type_outside)
        return self.assumed[slot] if slot in self.assumed else super().type_outside(slot)

    def is_outer(self, key: object) -> bool:
        return super().is_outer(key) and key not in self.columns

    def run(
        self,
        watched: Sequence[Any],
        compute: Callable[[], Sequence[Tree]],
        axis_env: Sequence[tuple[Any, int]] = (),
    ) -> Sequence[Tree]:
        """Traces ``compute``, and returns the trees that it gave."""

        def outputs() -> list[Any]:
            self._results = compute()
            self._refuse_lost_changes()
            self.types_written = {slot: type_of(array) for slot, array in self.written.items()}
            arrays = [array for tree in self._results for array in tree.arrays]
            return [*arrays, *(array for array in self.written.values() if array is not None)]

        self.watch.one_shot.add_global_generators()
        self.stage(watched, outputs, axis_env)
        if drawn := self.watch.one_time_draws():
            warnings.warn(
                f"{name_of(watched[0])} drew from {drawn[0]} inside {self.what}, which runs its "
                "Python code just once. Pass the values in, or draw with jax.random and "
                "nn.next_key().",
                stacklevel=3,
            )
        return self._results

    def call(self, values: Mapping[Any, Any]) -> tuple[list[list[Any]], dict[Slot, Any]]:
        """Evaluates the jaxpr. Returns the arrays of each result, and what slots are to hold."""
        outputs = iter(self.evaluate(values))
        results = [[next(outputs) for _ in tree.arrays] for tree in self._results]
        types = self.types_written.items()
        results = [tree.widened(x) for tree, x in zip(self._results, results, strict=True)]
        return results, {slot: None if kind is None else next(outputs) for slot, kind in types}

    def _refuse_lost_changes(self) -> None:
        if self.stream.was_set:
            raise RuntimeError(
                f"The random stream cannot be seeded or set inside {self.what}. Do it beforehand, "
                "or pass in keys for jax.random."
            )
        for entry in self.watch.journal.changes():
            if not entry.holds(entry.before) and not self._is_plain_log(entry):
                entry.put(entry.before)
                raise self._lost(entry)
        for tree in self._results:
            for found in tree.objects.values():
                if home_of(found).frame is self:
                    raise TypeError(
                        f"A {type(found).__name__} that is made inside {self.what} cannot be "
                        "returned. Make it beforehand; nn.stack makes one module from several."
                    )

    def _is_plain_log(self, entry: Entry) -> bool:
        """An outside list that gains no arrays. As under nn.jit, it grows only while tracing."""
        if not self.watch.is_outside_log(entry):
            return False
        before = set(map(id, entry.before))
        added = [item for item in entry.owner if id(item) not in before]
        return not any(isinstance(found, jax.core.Tracer) for found in buried_in(added))

    def _lost(self, entry: Entry) -> RuntimeError:
        if isinstance(entry.owner, capture):
            return RuntimeError(
                f"nn.capture cannot see a layer that runs inside {self.what}. Return the "
                "activation from the function, or use a hook with host=True."
            )
        return RuntimeError(
            f"{self.what} cannot carry the change to {entry.label}, because it runs the function's "
            "Python code just once. Keep the value in an nn.Buffer, or return it."
        )

    def write_back(self, written: Mapping[Slot, Any]) -> None:
        """Gives the caller's slots their arrays. One for a column has a leading axis."""
        writes: dict[Slot, Any] = {}
        for slot, array in written.items():
            writes |= self.columns[slot].scattered(array) if slot in self.columns else {slot: array}
        write_all(writes)


def write_all(writes: Mapping[Slot, Any]) -> None:
    with HeldInterrupts():
        for slot, array in writes.items():
            slot.write(array, "The update of a module's state")
