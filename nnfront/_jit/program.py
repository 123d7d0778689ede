"""A traced function, ready to run on whatever state its guards accept."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from .._arrays.find_ops import ops
from .._arrays.pieces import take_ownership
from .._arrays.placement import mesh_sharding
from .._arrays.random import global_stream
from .._checks.equations import calls_python
from .._checks.evaluation import Checks
from .._checks.skipping import undoable
from .._reuse.overwriting import require_not_read_again
from .._state import accessors, invalidation, pending
from .._state.cell_kinds import BufferName, HasGradient, gradient_slot_of, slot_of
from .._state.containers import CONTAINERS
from .._state.jax_internals import DIFFERENT_DEVICES, dce_jaxpr, says
from .._state.slot import Slot, followers, host_adapters
from .._state.templates import Parts
from .._tracing.graph import OBSERVED
from .._tracing.guards import Found, first_failure, still_needed
from .._tracing.staging import STREAM
from .auto_axes import AutoTracing
from .binding import Binding, Roles
from .history import History, Timed
from .memory import require_room
from .pure import evaluator, is_on_device, pure_function, settings_checked
from .scratch import WithScratch, sizes_to_keep
from .tracing import DiscardsCall, Reassigned, Tracing

_runs = itertools.count()


@jax.tree_util.register_static
class _Settings:
    """A token for all that JAX's own traces depend on: precision, x64, the mesh and so on."""


@jax.jit
def current_settings() -> _Settings:
    # JAX traces this again, and so makes a new object, exactly when a trace of ours is stale.
    return _Settings()


class Program:
    """One compiled variant of a function: its guards, its XLA program and its write-back."""

    def __init__(
        self, tracing: Tracing, donate: bool, jax_options: dict[str, Any], history: History
    ) -> None:
        recorder, found = tracing.recorder, tracing.recorder.graph.found
        self.name, self.guards = tracing.name, recorder.graph.guards
        # Weak, so that the program goes once jax.clear_caches() has made it unreachable.
        self.settings = weakref.ref(current_settings())
        self.references: list[Callable[[], object]] = [*recorder.graph.references, self.settings]
        self.result, self.edits = tracing.result, tracing.edits
        self.updated, self.updated_types = tracing.updated, list(tracing.updated_types)
        self.cleared, self.reassigned = tracing.cleared, tracing.reassigned
        self.host_errors = tracing.host_errors
        self.inplace_inputs = tracing.inplace_inputs
        self.sets_stream = tracing.stream.was_set
        self.draws = 0 if self.sets_stream else tracing.stream.draws
        self.reads_stream = STREAM in tracing.input_keys
        self.binding: Binding | None = None
        self.history, self.last_run = history, next(_runs)

        # Objects that are written to must be as distinct as they were in the trace.
        mutable = {n: value for n, value in found.items() if id(value) in recorder.graph.by_id}
        self.distinct = [n for n, x in mutable.items() if isinstance(x, (*OBSERVED, *CONTAINERS))]
        observed = {n for n in self.distinct if isinstance(found[n], OBSERVED)}
        self.containers = [n for n in self.distinct if n not in observed] if self.edits else []
        wanted = {edit.owner for edit in self.edits} | tracing.returned | set(self.containers)
        self.every_call = still_needed(self.guards, observed, wanted)
        met = {number for guard in self.every_call for number in (guard.owner, guard.finds)}
        self.observed = sorted(observed & (wanted | met))

        slots = {n for n in tracing.input_keys if isinstance(found.get(n), Slot)}
        # A callback may fail, or look at the module. The old state then has to stay until the end.
        self.waits = calls_python(tracing.jaxpr, set()) or not donate
        self.shardings = {n: mesh_sharding(found[n].array) for n in sorted(slots)}
        gradients = _parameters_by_gradient(found)
        pinned = self._pin_to_mesh(found, gradients)
        in_place = {*tracing.in_place, *pinned} & slots
        self.donated = [n for n in self.updated if n in in_place and not self.waits]

        self.checks = Checks(tracing.jaxpr) or None
        numbers = {slot: n for n, slot in found.items() if isinstance(slot, Slot)}
        read = {numbers[slot] for slot in recorder.slots_read if slot in numbers}
        parameters = {numbers[g]: numbers.get(p) for g, p in gradients.items() if g in numbers}
        self.kept = sorted(slots - set(self.donated))
        updated = dict(zip(self.updated, self.updated_types, strict=True))
        self.roles = Roles(
            self.donated,
            self.kept,
            self.observed,
            read,
            updated,
            self.cleared,
            in_place,
            parameters,
        )
        # An error can be put off only if a later use of the written state will raise it.
        self.defers = bool(self.updated) and not self.waits and not self.sets_stream
        self.replaces_values = bool(self.roles.replaced_state or self.edits)
        # The shardings that it has run with. A new one compiles, and needs a check of memory.
        self.placements: list[list[object]] = []

        if pinned:
            others = [None] * len(tracing.jaxpr.outvars[len(self.updated) :])
            report = [None] if self.checks else []
            shardings = [*map(pinned.get, self.updated), *others, *report]
            jax_options = {**jax_options, "out_shardings": shardings}
        is_lazy = any(edit.access is accessors.CLASS for edit in self.edits)
        if is_lazy or _ignores_any(tracing, in_place - pinned.keys()):
            # Only its old array, which nothing uses, says on which device such a cell is.
            jax_options = {**jax_options, "keep_unused": True}
        self.arrays = sorted(set(tracing.input_keys) - slots - {STREAM})
        # Closed-over arrays are passed in, as XLA is slow to compile large constants.
        self.constants = [x for x in tracing.constants if is_on_device(x)]
        order = [*self.donated, *self.kept, *self.arrays, *([STREAM] if self.reads_stream else [])]
        evaluate = evaluator(tracing, self.checks, in_place, self.defers)
        if isinstance(tracing, AutoTracing):
            evaluate = tracing.on_explicit_axes(evaluate, pinned, self.arrays, bool(self.checks))
        run = pure_function(tracing, order, evaluate)
        options = tracing.compile_options(jax_options)
        self.function = jax.jit(run, donate_argnums=0 if self.donated else (), **options)
        sizes = [] if self.waits or tracing.on_mesh else sizes_to_keep(tracing.jaxpr)
        self.with_scratch = WithScratch(run, sizes, options) if sizes else None

    def _pin_to_mesh(self, found: Found, parameters: dict[Slot, Slot]) -> dict[int, NamedSharding]:
        """The shardings that updated state keeps. Left to choose, XLA may pick new ones."""
        pinned = {}
        for position, number in enumerate(self.updated):
            slot, new = found[number], self.updated_types[position]
            old = (parameters.get(slot) or slot).array
            sharding = mesh_sharding(old)
            if sharding is not None and (old.shape, old.dtype) == (new.shape, new.dtype):
                pinned[number] = sharding
                if slot not in parameters:
                    self.shardings[number] = sharding
                self.updated_types[position] = jax.typeof(old)
        return pinned

    def _has_moved(self, found: Found) -> bool:
        """On automatic mesh axes an array's type, which the guards check, hides its sharding."""
        return any(
            expected is not None and not _is_split_as(found[number].array, expected)
            for number, expected in self.shardings.items()
        )

    def is_dead(self) -> bool:
        """Whether an object that a guard asks for no longer exists."""
        return any(reference() is None for reference in self.references)

    def release(self) -> None:
        self.binding = None
        if self.with_scratch:
            self.with_scratch.release()

    def match(self, call: tuple[Any, ...]) -> tuple[Binding, Found] | str:
        """The state to run on or, if the program does not fit, the name of what differs."""
        binding, version = self.binding, invalidation.version
        if binding is not None and binding.version is version:
            found = {number: reference() for number, reference in binding.observed.items()}
            found[0] = call
            if first_failure(self.every_call, found) is None and (
                not self.containers or _all_distinct(found, self.containers)
            ):
                return binding, found
        found = {0: call}
        failure = first_failure(self.guards, found)
        if failure is None and not _all_distinct(found, self.distinct):
            failure = "which objects are shared"
        if failure is None and self._has_moved(found):
            failure = "the sharding of its state"
        return (self.bind(found, version), found) if failure is None else failure

    def bind(self, found: Found, version: object) -> Binding:
        binding = self.binding = Binding(self.roles, found, version, self.release)
        for adapter in host_adapters:
            for slot in (*binding.donated, *binding.kept):
                adapter(slot)
        invalidation.start_relying()
        return binding

    def run_checked(self, binding: Binding, found: Found) -> Any:
        """``run``, for a caller that knows ``settings`` to be the current ones."""
        with settings_checked():
            return self.run(binding, found)

    def trace(self, found: Found) -> jax.stages.Traced:
        """What ``run_checked`` would compile, less kept scratch. Nothing runs or changes."""
        donated = [found[number].array for number in self.donated]
        others = [found[number].array for number in self.kept]
        others += [found[number] for number in self.arrays]
        if self.reads_stream:
            others.append(global_stream.take(0))
        with settings_checked():
            return self.function.trace(donated, others, self.constants)

    def run(self, binding: Binding, found: Found) -> Any:
        """Runs, and writes the new state back. The caller must hold interrupts."""
        self.last_run = next(_runs)
        if pending.steps:
            pending.before_call(binding.use)
        # Whoever else holds a buffer that is assigned keeps its array, so that is not donated.
        held = _held_buffers(self.reassigned, found) if self.reassigned else ()
        donated = [slot.array for slot in binding.donated if not slot.shared]
        if len(donated) < len(binding.donated):
            take_ownership(binding.donated)
            donated = [slot.array for slot in binding.donated]
        others = [slot.array for slot in binding.kept]
        inputs = [found[number] for number in self.arrays]
        placement = [getattr(x, "sharding", None) for x in donated[:1] + others[:1] + inputs]
        is_first = placement not in self.placements
        others += ops.with_private_copies(inputs) if None in placement else inputs
        stream = global_stream.take(self.draws) if self.reads_stream or self.draws else None
        if self.reads_stream:
            others.append(stream)
        try:
            if is_first and self.placements:
                with Timed(self.history, self.name, "the placement of an array changed", True):
                    outputs = self._launch(donated, others, is_first)
            else:
                outputs = self._launch(donated, others, is_first)
        except Exception as failure:
            global_stream.give_back(self.draws, stream)
            if says(failure, DIFFERENT_DEVICES):
                failure.add_note(
                    "The models and inputs of one call must be on the same devices. Move them "
                    "with model.to(...) and jax.device_put, or pass the inputs in NumPy."
                )
            raise
        if is_first:
            self.placements.append(placement)
        report = outputs.pop() if self.checks else None
        # A callback's program donates nothing, so its call can still be undone.
        if self.host_errors and isinstance(self.host_errors[0], DiscardsCall):
            global_stream.give_back(self.draws, stream)
            error = None if report is None else self._error_in(report)
        else:
            followed = binding.followed() if followers else ()
            # A first call has just waited for the compiler, so waiting costs it nothing.
            may_defer = self.defers and not is_first and not held and not followed
            result, error = self._write_back(binding, found, outputs, report, may_defer)
            if error is not None:
                global_stream.give_back(self.draws, stream)
            for name, array in held if error is None else ():
                name.leave_behind(array)
            for slot in followed:
                if slot in followers:
                    followers[slot](slot)
        if self.host_errors:
            error = error or self.host_errors[0]
            self.host_errors.clear()
        if error is not None:
            raise error
        # Checked last, as the call's edits may have replaced the caller's reference to the array.
        for number, where in self.inplace_inputs.items():
            if number in self.arrays:
                require_not_read_again(where, found[number])
        return result

    def _launch(self, donated: list[Any], others: list[Any], is_first: bool) -> list[Any]:
        outputs: list[Any]
        if self.with_scratch:
            outputs = self.with_scratch(donated, others, self.constants, is_first=is_first)
        else:
            if is_first and (self.updated or self.edits) and not self.waits:
                require_room(self.function, donated, others, self.constants)
            outputs = self.function(donated, others, self.constants)
        if self.waits:
            jax.block_until_ready(outputs)
        if self.host_errors is not None:
            jax.effects_barrier()
        return outputs

    def _error_in(self, report: jax.Array) -> BaseException | None:
        """Waits for the call's checks."""
        assert self.checks is not None
        words = np.asarray(report)
        return self.checks.explain(words) if words[0] else None

    def _write_back(
        self,
        binding: Binding,
        found: Found,
        outputs: list[jax.Array],
        report: jax.Array | None,
        may_defer: bool,
    ) -> tuple[Any, BaseException | None]:
        """The call's result, or the error of a bad value if that is known already."""
        # First, since their old arrays are gone.
        for slot, position in binding.overwritten:
            slot.array = outputs[position]
        parts = Parts(outputs[len(binding.updated) :], found)
        result = self.result.build(parts)
        arrays = [outputs[position] for _, position in binding.replaced]
        values = [edit.value.build(parts) for edit in self.edits]
        try:
            step = None
            if report is not None:
                # Deferring is cheaper than a look at the report, unless it has values to choose.
                if may_defer and not (self.replaces_values and _is_known(report)):
                    step = self._defer(binding, found, report, arrays, values)
                if step is None and (error := self._error_in(report)):
                    return None, error
            binding.write(arrays, step)
            if self.sets_stream:
                global_stream.set(np.asarray(outputs[-1]))
            for edit, value in zip(self.edits, values, strict=True):
                assert edit.access.set is not None
                edit.access.set(found[edit.owner], edit.key, value)
            return result, None
        finally:
            if invalidation.closed_over:
                invalidation.clear_if_closed_over(binding.updated + binding.cleared)

    def _defer(
        self,
        binding: Binding,
        found: Found,
        report: jax.Array,
        arrays: list[Any],
        values: list[Any],
    ) -> pending.PendingStep | None:
        """Makes ``arrays`` and ``values`` safe to write before ``report`` is in, if they can be."""
        assert self.checks is not None
        roles = self.roles
        if roles.clears_state:
            return None
        if self.replaces_values:
            # Each is a list, a position in it, and the value that the one there will replace.
            writes = [(arrays, i, binding.replaced[i][0].array) for i in roles.replaced_state]
            for i, (owner, access, key, _) in enumerate(self.edits):
                if access is not accessors.APPENDED:  # A log gains a NaN, and loses nothing.
                    writes.append((values, i, access.get(found[owner], key)))
            new, old = [items[i] for items, i, _ in writes], [before for _, _, before in writes]
            safe = undoable(report, new, old) if writes else []
            if safe is None:
                return None
            for (items, i, _), value in zip(writes, safe, strict=True):
                items[i] = value
        before = [slot.array if is_read else None for slot, is_read in binding.loose]
        step = pending.PendingStep(self.name, binding.use, report, self.checks.explain, before)
        pending.steps[step] = True
        return step


def _ignores_any(tracing: Tracing, numbers: set[int]) -> bool:
    """Whether no output depends on one of these inputs."""
    used = dce_jaxpr(tracing.jaxpr, True)[1] if numbers else []
    return any(n in numbers and not x for n, x in zip(tracing.input_keys, used, strict=False))


def _held_buffers(assigned: list[Reassigned], found: Found) -> list[tuple[BufferName, Any]]:
    """Those that an earlier reference leads to, each with its array."""
    names = [(BufferName(found[x.buffers], x.name), x.cell in found) for x in assigned]
    return [(name, name.slot.share()) for name, is_found in names if name.is_held(int(is_found))]


def _is_known(report: Any) -> bool:
    """Never across processes, which would not agree on it."""
    return bool(report.is_ready() and report.is_fully_addressable)


def _all_distinct(found: Found, numbers: list[int]) -> bool:
    return len({id(found[number]) for number in numbers}) == len(numbers)


def _parameters_by_gradient(found: Found) -> dict[Slot, Slot]:
    """Maps the slot of each parameter's ``grad`` to that of its value."""
    return {gradient_slot_of(x): slot_of(x) for x in found.values() if isinstance(x, HasGradient)}


def _is_split_as(array: Any, expected: NamedSharding) -> bool:
    actual = mesh_sharding(array)
    return actual is not None and (
        actual == expected
        or (len(expected.spec) <= array.ndim and actual.is_equivalent_to(expected, array.ndim))
    )
