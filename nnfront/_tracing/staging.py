"""The frames that record a function's run, and that stage it into a jaxpr."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from .._state.containers import LeafMap
from .._state.frames import Frame, register_new
from .._state.interrupts import HeldInterrupts
from .._state.jax_internals import Primitive, set_current_trace
from .._state.slot import Slot
from .._state.stateful import raw_attributes, set_origin
from .._state.stream import Stream
from .._state.values import holds_tracer
from .recorder import Recorder

# The key of the input that holds the random stream's state.
STREAM = -1

_placeholder = Primitive("nnfront_state")
_placeholder.def_abstract_eval(lambda *, number, abstract: abstract)


class RecordingFrame(Frame):
    """A frame whose function may edit Python objects, and leave tracers in them."""

    recorder: Recorder

    def __init__(self, recorder: Recorder | None = None) -> None:
        super().__init__()
        self.recorder = recorder or Recorder()

    def undo(self) -> None:
        with HeldInterrupts():
            self.recorder.undo()

    def tracers_left(self, kept: list[Any]) -> dict[int, Any]:
        """By id, the tracers in ``kept`` and in all else that outlives the transform."""
        found: dict[int, Any] = {}
        self._map_tracers(lambda tracer: found.setdefault(id(tracer), tracer), kept)
        return found

    def commit(self, kept: list[Any], arrays: dict[int, Any]) -> None:
        """Puts ``arrays`` in place of those tracers, and gives the caller what was written."""
        with HeldInterrupts():
            self._map_tracers(lambda tracer: arrays.get(id(tracer), tracer), kept)
            for made in self.created:
                set_origin(made, register_new(made))
            for slot, array in self.written.items():
                slot.write(array)

    def _map_tracers(self, function: Callable[[Any], Any], kept: list[Any]) -> None:
        def on_leaf(leaf: Any) -> Any:
            return function(leaf) if isinstance(leaf, jax.core.Tracer) else leaf

        mapped = LeafMap(on_leaf, in_place=True, opens=hides_tracer)
        mapped(kept)
        mapped(self.written)
        for made in self.created:
            if isinstance(made, Slot):
                made.array = mapped(made.array)
            else:
                mapped(raw_attributes(made))
        for entry in list(self.recorder.journal.changes()):
            entry.put(mapped(entry.now()))


class StagingFrame(RecordingFrame):
    """A frame whose function becomes a jaxpr, with the state that it read as inputs.

    That state is known only after the function has run. So each array gets a placeholder equation
    when it is first read, and those are turned into inputs at the end.
    """

    stream: Stream

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.inputs: dict[Any, jax.Array] = {}

    def input(self, key: Any, abstract: Any) -> jax.Array:
        if key not in self.inputs:
            with set_current_trace(self.trace):  # which need not be the innermost one
                self.inputs[key] = _placeholder.bind(number=len(self.inputs), abstract=abstract)
        return self.inputs[key]

    def stage(
        self, name: str, compute: Callable[[], list[Any]], axis_env: Sequence[tuple[Any, int]] = ()
    ) -> None:
        """Sets ``jaxpr``, its ``constants``, and the keys of its inputs in their order."""

        def traced() -> list[Any]:
            with self.active():
                return compute()

        traced.__name__ = traced.__qualname__ = name  # for JAX's error messages
        closed = jax.make_jaxpr(traced, axis_env=axis_env)()
        keys, equations = list(self.inputs), closed.jaxpr.eqns
        placeholders = [x for x in equations if x.primitive is _placeholder]
        self.input_keys = [keys[x.params["number"]] for x in placeholders]
        self.constants: list[Any] = list(closed.consts)
        self.jaxpr = closed.jaxpr.replace(
            invars=[x.outvars[0] for x in placeholders],
            eqns=[x for x in equations if x.primitive is not _placeholder],
        )


def hides_tracer(value: object) -> bool:
    return not isinstance(value, Slot) and holds_tracer(value)
