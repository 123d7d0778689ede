"""Tracing a function once, into a pure computation and the guards and edits that go with it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import subjaxprs

from .._random import Stream
from .._state import edits, guards, places
from .._state.frames import Frame
from .._state.graph import Mode, Node
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot, type_of
from .._state.stateful import Stateful, home_of
from .._state.templates import Existing, Maker, Static, Template
from .._state.values import CONTAINERS, buried_in
from .._state.watch import Watch
from .placeholders import placeholder, with_inputs

# The number of the input that holds the random stream's state.
STREAM = -1


class Edit(NamedTuple):
    """A write to a Python object, which each call repeats."""

    owner: int
    access: places.Access
    key: Any
    value: Template


@dataclass
class NamedArrays:
    """A named array is a constant, which Python can branch on, until it is seen to change."""

    last_seen: dict[str, Callable[[], Any]] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)
    needed_by_python: bool = False

    def is_changing(self, label: str, array: jax.Array) -> bool:
        if self.last_seen.setdefault(label, guards.reference(array))() is not array:
            self.changing.add(label)
        return label in self.changing and not self.needed_by_python


class _ShapeWatch(Watch):
    """Takes a ``ShapeDtypeStruct`` in the arguments for the array that it describes."""

    def _test_for(self, node: Node, mode: Mode) -> guards.Test:
        if mode is not Mode.ARGUMENT or not isinstance(node.value, jax.ShapeDtypeStruct):
            return super()._test_for(node, mode)
        assert self.inputs is not None
        number, abstract = len(self.found), jax.typeof(node.value)
        self.found[number] = node.value
        node.shown = self.inputs.add(number, abstract)
        return guards.array_of(abstract, number, from_host=True)

    def undo(self) -> None:
        # No call takes place, so not even a list outside the model grows.
        self.journal.undo(keep=lambda _: False)


class Tracing(Frame):
    """The frame of ``nn.jit``. After ``run`` it holds everything that a program is made from."""

    stream: Stream

    def __init__(self, name: str, named_arrays: NamedArrays, takes_shapes: bool = False) -> None:
        super().__init__()
        self.name = name
        self.returned: set[int] = set()
        self.compiling = self
        self.watch = _ShapeWatch(self) if takes_shapes else Watch(self)
        self.stream = Stream(lambda: self.add(STREAM, jax.core.ShapedArray((4,), np.uint32)))
        self.named_arrays = named_arrays
        self.traced_a_named_array = False
        self.tracers: dict[int, jax.Array] = {}
        self.baked = False
        self.rematerialises = False
        self.on_mesh = not jax.sharding.get_abstract_mesh().empty
        self.host_errors: list[BaseException] | None = None
        self.updated: list[int] = []
        self.in_place: list[int] = []
        self.cleared: list[int] = []

    def wants(self, label: str, array: jax.Array) -> bool:
        changing = self.named_arrays.is_changing(label, array)
        self.traced_a_named_array |= changing
        return changing

    def add(self, number: int, abstract: Any) -> jax.Array:
        if number not in self.tracers:
            self.on_mesh |= not abstract.sharding.mesh.empty
            self.tracers[number] = placeholder(self.trace, number, abstract)
        return self.tracers[number]

    def read_outside(self, slot: Slot) -> jax.Array | None:
        number = self.watch.slot_read(slot).number
        assert number is not None
        return None if slot.array is None else self.add(number, jax.typeof(slot.array))

    def compile_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options for ``jax.jit``, with what the program needs added to the user's.

        Before JAX 0.12, XLA's CPU compiler drops the barriers around a recomputation too early.
        It then merges that with the forward pass, and ``nn.checkpoint`` saves nothing.
        """
        affected = jax.__version_info__ < (0, 12) and jax.default_backend() == "cpu"
        if not (self.rematerialises and affected):
            return given
        # The second makes a small loop one kernel, and aborts the process if it holds a barrier.
        passes = "cse_barrier_expander,small-while-loop-hoisting"
        keep_barriers = {"xla_disable_hlo_passes": passes}
        return given | {"compiler_options": keep_barriers | (given.get("compiler_options") or {})}

    def add_host_hook(self, arguments: list[Any]) -> list[BaseException]:
        """The callback keeps the modules that it was traced with, so no others may fit."""
        self.watch.pin_all(arguments)
        if self.host_errors is None:
            self.host_errors = []
        return self.host_errors

    def run(
        self, call: tuple[Any, ...], labels: list[str], keywords: list[str], static: Collection[int]
    ) -> None:
        def traced() -> list[Any]:
            with self.active(), edits.fresh_jax_caches(True):
                function, *values = self.watch.start(call, labels, static)
                count = len(values) - len(keywords)
                result = function(
                    *values[:count], **dict(zip(keywords, values[count:], strict=True))
                )
                return self._collect(result)

        traced.__name__ = traced.__qualname__ = self.name  # for JAX's error messages
        self.watch.one_shot.add_global_generators()
        try:
            closed = jax.make_jaxpr(traced)()
        finally:
            with HeldInterrupts():
                self.watch.undo()
        self._warn_of_frozen_draws()
        self._make_inputs(closed)

    def _warn_of_frozen_draws(self) -> None:
        if drawn := self.watch.one_time_draws():
            warnings.warn(
                f"{self.name} drew from {drawn[0]} while nn.jit traced it, so every call will get "
                "those same values. Pass them as an argument, or draw with jax.random and "
                "nn.next_key().",
                stacklevel=6,
            )

    def _collect(self, result: Any) -> list[Any]:
        """The outputs: updated slots, the templates' leaves, and the stream if it was set."""
        maker = _OutputMaker(self)
        self.result = maker.make(result, "the result")
        changes = [e for e in self.watch.journal.changes() if not self.watch.is_outside_log(e)]
        self.edits = [self._edit(entry, maker) for entry in changes]
        arrays = []
        # JAX pairs donated inputs with outputs in order, and a mismatch costs a copy.
        for slot, array in sorted(self.written.items(), key=lambda item: not self._fits(*item)):
            number = self.watch.node_of(slot, "an array").number
            assert number is not None
            if array is not None:
                if array is not self.tracers.get(number):
                    self.updated.append(number)
                    arrays.append(array)
                    self.in_place += [number] * self._fits(slot, array)
            elif slot.array is not None or slot not in self.watch.slots_read:
                self.cleared.append(number)
        self.updated_types = [jax.typeof(array) for array in arrays]
        stream = [self.stream.take(0)] if self.stream.was_set else []
        self.watch.finish()
        return [*arrays, *maker.leaves, *stream]

    def _fits(self, slot: Slot, array: jax.Array | None) -> bool:
        """Whether the new array can take the memory of one that the program reads."""
        return slot in self.watch.slots_read and type_of(array) == type_of(slot.array)

    def _edit(self, entry: places.Entry, maker: Maker) -> Edit:
        if entry.access is places.HOST_BYTES:
            raise RuntimeError(
                f"nn.jit cannot repeat the write to the NumPy array {entry.label}. "
                "Keep the values in an nn.Buffer, or make the write outside the compiled function."
            )
        owner = self.watch.by_id[id(entry.owner)].number
        assert owner is not None
        if isinstance(entry.now(), jax.Array):
            self.named_arrays.changing.add(entry.label)
        return Edit(owner, entry.access, entry.key, maker.make(entry.now(), entry.label))

    def _make_inputs(self, closed: Any) -> None:
        self.jaxpr, self.inputs = with_inputs(closed.jaxpr)
        self.constants: list[Any] = list(closed.consts)
        self.calls_python = _calls_python(closed.jaxpr, set())


def _calls_python(jaxpr: Any, seen: set[int]) -> bool:
    """Whether the program has a callback. A pure one declares no effect."""
    if id(jaxpr) in seen:
        return False
    seen.add(id(jaxpr))
    here = jaxpr.effects or any("callback" in eqn.primitive.name for eqn in jaxpr.eqns)
    return bool(here) or any(_calls_python(inner, seen) for inner in subjaxprs(jaxpr))


class _OutputMaker(Maker):
    """Objects that the function made are made again by each call. Others keep their identity."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__()
        self.tracing, self.watch = tracing, tracing.watch

    def _is_new(self, value: Stateful | Slot) -> bool:
        return (value.home if isinstance(value, Slot) else home_of(value)).frame is self.tracing

    def _is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer) or self._is_new(value)

    def rebinds(self, value: Any) -> bool:
        return any(map(self._is_traced, buried_in(value)))

    def special(self, value: Any, path: str) -> Template | None:
        if isinstance(value, jax.core.Tracer):
            return self.leaf(value, path)
        node = self.watch.by_id.get(id(value))
        if node is None and isinstance(value, (Stateful, Slot)):
            if self._is_new(value):
                return None
            node = self.watch.node_of(value, path)
        if node is not None and node.number is not None:
            self.tracing.returned.add(node.number)
            return Existing(node.number)
        if isinstance(value, (tuple, np.ndarray, *CONTAINERS)) or self.watch.is_only_attributes(
            value
        ):
            return None
        # Whatever is not rebuilt goes on referring to the objects that this trace saw.
        self.watch.opaque.append(value)
        return None if self.rebinds(value) else Static(value)

    def _reduced(self, value: Any, path: str) -> Template:
        try:
            return super()._reduced(value, path)
        except TypeError as error:
            raise RuntimeError(
                f"nn.jit cannot hand back {path}: it is a {type(value).__name__} with traced "
                "arrays inside. Use arrays, lists, tuples, dicts or dataclasses."
            ) from error
