"""Tracing a function once, into a pure computation and the guards and edits that go with it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from .._state import accessors, invalidation
from .._state.containers import CONTAINERS
from .._state.frames import is_differentiating
from .._state.slot import Slot, type_of
from .._state.stateful import ObservedDict, Stateful, origin_of
from .._state.stream import Stream
from .._state.templates import Existing, Static, Template, TemplateMaker
from .._state.values import buried_in
from .._tracing import guards
from .._tracing.by_value import is_only_attributes
from .._tracing.cache_keys import CacheKeys
from .._tracing.listening import running_once
from .._tracing.reassignment import as_writes
from .._tracing.recorder import Recorder
from .._tracing.staging import STREAM, StagingFrame
from .._tracing.untrained import TracedReads


class DiscardsCall(Exception):
    """Base of a host hook's errors after which the state from before the call is kept."""


class Edit(NamedTuple):
    """A write to a Python object, which each call repeats."""

    owner: int
    access: accessors.Access
    key: Any
    value: Template


class Reassigned(NamedTuple):
    """A buffer that each call assigns, by the numbers of the module's buffers and of the cell."""

    buffers: int
    name: str
    cell: int


@dataclass
class NamedArrays:
    """The arrays that a function names. Each is a constant until it is seen to change."""

    last_seen: dict[str, Callable[[], Any]] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)
    needed_by_python: bool = False

    def is_changing(self, label: str, array: jax.Array) -> bool:
        if self.last_seen.setdefault(label, guards.reference(array))() is not array:
            self.changing.add(label)
        return label in self.changing and not self.needed_by_python


class Tracing(StagingFrame):
    """The frame of ``nn.jit``. After ``run`` it holds everything that a program is made from."""

    # Whether the program will run, and so must do all that the function did.
    is_repeated = True

    def __init__(self, name: str, named_arrays: NamedArrays, takes_shapes: bool = False) -> None:
        super().__init__(Recorder(self))
        self.name, self.takes_shapes = name, takes_shapes
        self.returned: set[int] = set()
        self.compiling = self
        self.stream = Stream(lambda: self.input(STREAM, jax.core.ShapedArray((4,), np.uint32)))
        self.named_arrays = named_arrays
        self.traced_a_named_array = False
        # The inputs that went to a function with inplace=True, and its name.
        self.inplace_inputs: dict[int, str] = {}
        self.has_closure = False
        self._cache_keys = CacheKeys()
        self.rematerialises = False
        self.on_mesh = not jax.sharding.get_abstract_mesh().empty
        self.host_errors: list[BaseException] | None = None
        self.updated: list[int] = []
        self.in_place: list[int] = []
        self.cleared: list[int] = []
        self.reassigned: list[Reassigned] = []
        self.reads = TracedReads()

    def wants(self, label: str, array: jax.Array) -> bool:
        changing = self.named_arrays.is_changing(label, array)
        self.traced_a_named_array |= changing
        return changing

    def input(self, key: int, abstract: Any) -> jax.Array:
        self.on_mesh |= not abstract.sharding.mesh.empty
        return super().input(key, abstract)

    def new_cache_key(self) -> object:
        return self._cache_keys.new()

    def note_users_code_under_jax(self) -> None:
        self._cache_keys.has_users_code = True

    def has_read_parameters(self) -> bool:
        return bool(self.reads.outside)

    def note_inplace(self, where: str, array: object) -> None:
        # Its callers hold the array that this tracer stands for, and differ from call to call.
        self.inplace_inputs |= {key: where for key, x in self.inputs.items() if x is array}

    def read_outside(self, slot: Slot) -> jax.Array | None:
        number = self.recorder.slot_read(slot).number
        assert number is not None
        return None if slot.array is None else self.input(number, jax.typeof(slot.array))

    def differentiable(self, parameter: Any, value: jax.Array) -> jax.Array:
        if not is_differentiating():
            self.reads.note_read(parameter, value)
        return value

    def compile_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options for ``jax.jit``, with what the program needs added to the user's.

        Before JAX 0.12, XLA's CPU compiler drops the barriers around a recomputation too early.
        It then merges that with the forward pass, and ``nn.checkpoint`` saves nothing.
        """
        affected = jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu"
        if not (self.rematerialises and affected):
            return given
        # The second pass makes a small loop one kernel, and aborts if the loop holds a barrier.
        passes = "cse_barrier_expander,small-while-loop-hoisting"
        keep_barriers = {"xla_disable_hlo_passes": passes}
        return given | {"compiler_options": keep_barriers | (given.get("compiler_options") or {})}

    def add_host_hook(self, arguments: list[Any]) -> list[BaseException]:
        """The callback keeps the modules that it was traced with, so no others may fit."""
        self.recorder.pin_all(arguments)
        if self.host_errors is None:
            self.host_errors = []
        return self.host_errors

    def run(
        self, call: tuple[Any, ...], labels: list[str], keywords: list[str], static: Collection[int]
    ) -> None:
        def traced() -> list[Any]:
            with invalidation.fresh_jax_caches(True):
                function, *values = self.recorder.start(call, labels, static)
                found = self.recorder.graph.found
                self.reads.note_arguments({id(found.get(n)): x for n, x in self.inputs.items()})
                count = len(values) - len(keywords)
                named = dict(zip(keywords, values[count:], strict=True))
                once = running_once(self.recorder, self.name, "nn.jit")
                with once if self.is_repeated else nullcontext():
                    result = function(*values[:count], **named)
                return [*self._collect(result), *self.reads.probes()]

        if self.is_repeated:
            self._cache_keys.take_spare()
        try:
            self.stage(self.name, traced)
        finally:
            self.undo()
        self._refuse_kept_tracers()
        # A cached trace that closes over state, or calls a hook, is good for this program alone.
        if self.is_repeated and not self.has_closure and self.host_errors is None:
            self._cache_keys.hand_on()
        self.jaxpr = self.reads.judge(self.jaxpr)

    def _refuse_kept_tracers(self) -> None:
        keepers = self.recorder.objects_keeping_tracers()
        for node in keepers:
            getattr(node.value, "cache_clear", lambda: None)()
        if keepers and self.is_repeated:
            raise RuntimeError(
                f"nn.jit cannot repeat how {self.name} stores an array in {keepers[0].label}. "
                "Return the array, or append it to a list. A cached function can compute with "
                "NumPy, or under jax.ensure_compile_time_eval(), or do without its cache."
            )

    def _collect(self, result: Any) -> list[Any]:
        """The outputs: updated slots, the templates' leaves, and the stream if it was set."""
        self._assign_buffers_in_place(result)
        maker = _OutputMaker(self)
        self.result = maker.make(result, "the result")
        self.edits = [self._edit(entry, maker) for entry in list(self.recorder.journal.changes())]
        for node, log in self.recorder.values.logs.items():
            if added := log.added():
                assert node.number is not None
                self.edits.append(
                    Edit(node.number, accessors.APPENDED, None, maker.make(added, node.label))
                )
        arrays = []
        # JAX pairs donated inputs with outputs in order, and a mismatch costs a copy.
        for slot, array in sorted(self.written.items(), key=lambda item: not self._fits(*item)):
            number = self.recorder.graph.node_of(slot, "an array").number
            assert number is not None
            if array is not None:
                if array is not self.inputs.get(number):
                    self.updated.append(number)
                    arrays.append(array)
                    if self._fits(slot, array):
                        self.in_place.append(number)
            elif slot.array is not None or slot not in self.recorder.slots_read:
                self.cleared.append(number)
        self.updated_types = [jax.typeof(array) for array in arrays]
        stream = [self.stream.take(0)] if self.stream.was_set else []
        self.recorder.finish()
        return [*arrays, *maker.leaves, *stream]

    def _assign_buffers_in_place(self, result: Any) -> None:
        changes = [
            x.now() for x in self.recorder.journal.changes() if type(x.owner) is not ObservedDict
        ]
        handed_out = [result, changes, [log.added() for log in self.recorder.values.logs.values()]]
        needed = set(map(id, buried_in(handed_out)))

        def is_needed(cell: Any) -> bool:
            return id(cell) in needed or cell._slot in self.written

        for buffers, name in as_writes(self, is_needed).values():
            numbers = [self.recorder.graph.by_id[id(x)].number for x in (buffers, buffers[name])]
            assert numbers[0] is not None and numbers[1] is not None
            self.reassigned.append(Reassigned(numbers[0], name, numbers[1]))
            self.returned.add(numbers[0])

    def _fits(self, slot: Slot, array: jax.Array | None) -> bool:
        """Whether the new array can take the memory of one that the program reads."""
        return slot in self.recorder.slots_read and type_of(array) == type_of(slot.array)

    def _edit(self, entry: accessors.Entry, maker: TemplateMaker) -> Edit:
        if entry.access is accessors.HOST_BYTES:
            raise RuntimeError(
                f"nn.jit cannot repeat the write to the NumPy array {entry.label}. "
                "Keep the values in an nn.Buffer, or make the write outside the compiled function."
            )
        owner = self.recorder.graph.by_id[id(entry.owner)].number
        assert owner is not None
        if isinstance(entry.now(), jax.Array):
            self.named_arrays.changing.add(entry.label)
        return Edit(owner, entry.access, entry.key, maker.make(entry.now(), entry.label))


class _OutputMaker(TemplateMaker):
    """A maker of results. Each call makes anew what the function made, and finds the rest."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__()
        self.tracing, self.recorder = tracing, tracing.recorder

    def _is_new(self, value: Stateful | Slot) -> bool:
        return (value.origin if isinstance(value, Slot) else origin_of(value)).frame is self.tracing

    def _is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer) or self._is_new(value)

    def rebinds(self, value: Any) -> bool:
        return any(map(self._is_traced, buried_in(value)))

    def special(self, value: Any, path: str) -> Template | None:
        if isinstance(value, jax.core.Tracer):
            return self.leaf(value, path)
        node = self.recorder.graph.by_id.get(id(value))
        if node is None and isinstance(value, (Stateful, Slot)):
            if self._is_new(value):
                return None
            node = self.recorder.graph.node_of(value, path)
        if node is not None and node.number is not None:
            self.tracing.returned.add(node.number)
            return Existing(node.number)
        if isinstance(value, (tuple, np.ndarray, *CONTAINERS)) or is_only_attributes(value):
            return None
        # Whatever is not rebuilt goes on referring to the objects that this trace saw.
        self.recorder.values.opaque.append(value)
        return None if self.rebinds(value) else Static(value)

    def _reduced(self, value: Any, path: str) -> Template:
        try:
            return super()._reduced(value, path)
        except TypeError as error:
            raise RuntimeError(
                f"nn.jit cannot hand back {path}: it is a {type(value).__name__} with traced "
                "arrays inside. Use arrays, lists, tuples, dicts or dataclasses."
            ) from error
