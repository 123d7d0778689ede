"""The body of a loop, a branch or a vectorised call, from which only arrays get out.

Its Python code runs once, however often the body does. So an edit to a Python object is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._state.accessors import Entry
from .._state.cell_kinds import BufferName
from .._state.frames import can_write
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot, type_of
from .._state.stateful import Stateful, origin_of
from .._tracing.listening import running_once
from .._tracing.reassignment import as_writes
from .._tracing.recorder import Recorder
from .body import Body, name_of
from .operands import Column, Tree


class _EditRecorder(Recorder):
    """A recorder for a body that refuses edits."""

    def attribute_written(self, owner: Stateful, name: str) -> None:
        # A write is let through if it changes nothing, so nn.jit must guard the old value.
        getattr(owner, name, None)
        super().attribute_written(owner, name)


class PureBody(Body):
    """The body of ``nn.scan``, ``nn.cond`` or ``nn.vmap``, from which only arrays get out.

    ``assumed`` gives types for slots that are empty, to be read as if they held zeros.
    """

    def __init__(self, what: str, assumed: Mapping[Slot, Any] | None = None) -> None:
        super().__init__(what, _EditRecorder(follows_host_arrays=True))
        self.assumed = assumed or {}
        # The column behind each slot of the copied layer that the function gets.
        self.columns: dict[Slot, Column] = {}
        self.types_written: dict[Slot, Any] = {}
        self.reassigned: dict[Slot, BufferName] = {}

    def type_outside(self, slot: Slot) -> Any:
        if slot in self.columns:
            return self.columns[slot].type_of_one(super().type_outside)
        return self.assumed[slot] if slot in self.assumed else super().type_outside(slot)

    def is_outer(self, key: object) -> bool:
        return super().is_outer(key) and key not in self.columns

    def run(
        self,
        call: Sequence[Any],
        compute: Callable[[], Sequence[Tree]],
        axis_env: Sequence[tuple[Any, int]] = (),
    ) -> Sequence[Tree]:
        """Traces ``compute``, and returns the trees that it gave."""

        def outputs() -> list[Any]:
            with running_once(self.recorder, name_of(call[0]), self.what):
                self._results = compute()
            self.reassigned = as_writes(self)
            self._refuse_lost_changes()
            self.types_written = {slot: type_of(array) for slot, array in self.written.items()}
            arrays = [array for tree in self._results for array in tree.arrays]
            return [*arrays, *(array for array in self.written.values() if array is not None)]

        self.trace_function(call, outputs, axis_env)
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
        for entry in self.recorder.journal.changes():
            if not entry.holds(entry.before):
                entry.put(entry.before)
                raise self._lost(entry)
        for tree in self._results:
            for found in tree.objects.values():
                if origin_of(found).frame is self:
                    raise TypeError(
                        f"A {type(found).__name__} that is made inside {self.what} cannot be "
                        "returned. Make it beforehand; nn.stack makes one module from several."
                    )

    def _lost(self, entry: Entry) -> RuntimeError:
        if isinstance(entry.owner, Stateful) and (message := type(entry.owner)._lost_change):
            return RuntimeError(message.format(what=self.what))
        return RuntimeError(
            f"{self.what} cannot carry the change to {entry.label}, because it runs the function's "
            "Python code just once. Keep the value in an nn.Buffer, or return it."
        )

    def write_back(self, written: Mapping[Slot, Any]) -> None:
        """Gives the caller's slots their arrays. One for a column has a leading axis."""
        writes: dict[Slot, Any] = {}
        reassigned = dict(self.reassigned)
        for slot, array in written.items():
            column = self.columns.get(slot)
            writes |= column.scattered(array) if column else {slot: array}
            if column and slot in reassigned:
                reassigned |= {
                    x: name for x, name in zip(column.slots, column.names, strict=True) if name
                }
        write_all(writes, reassigned)


def write_all(writes: Mapping[Slot, Any], reassigned: Mapping[Slot, BufferName]) -> None:
    with HeldInterrupts():
        for slot, array in writes.items():
            if slot in reassigned and can_write(slot.origin):
                reassigned[slot].assign(array)
            else:
                slot.write(array, "The update of a module's state")
