"""Catching a layer that feeds the loss from outside ``nn.backward``, and so never trains.

Where torch would have given a parameter a gradient and we could not, the parameter gets a mark.
Assigning ``.grad`` clears it, as ``zero_grad`` would clear that gradient, and an optimizer's step
refuses it. A compiled function's jaxpr shows what fed a loss. Eager arrays keep no history, so
there the calling code is read.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import jax
import jax.numpy as jnp

from .._state.authors import Author, author_of
from .._state.cell_kinds import gradient_slot_of, untrained_marks
from .._state.containers import leaves_in
from .._state.frames import running_in
from .._state.jax_internals import Var
from .._state.slot import Slot
from . import bytecode
from .recorder import Recorder

_CALLS_REMEMBERED = 32
_CALLERS_REMEMBERED = 6


@dataclass(eq=False)
class _Mark:
    """A sign that the gradient slots in ``fed`` missed a gradient. None until a trace ends."""

    fed: weakref.WeakSet[Slot] | None
    # Eagerly a whole layer is marked, unused parts too. Any gradient shows that it does train.
    whole_layer: bool = False
    # What a step found idle while the trace was unfinished, each with its description.
    idle: dict[Slot, str] = field(default_factory=dict)

    def may_hold(self, slot: Slot) -> bool:
        return self.fed is None or slot in self.fed


def refuse_marked(parameters: Mapping[Any, Any], with_gradient: Mapping[Any, Any]) -> None:
    """For an optimizer's step. Both are keyed as the optimizer keys its parameters."""
    if not untrained_marks or len(with_gradient) == len(parameters):
        return
    trained = {gradient_slot_of(parameters[key]) for key in with_gradient}
    for key, parameter in parameters.items():
        slot = gradient_slot_of(parameter)
        for mark in untrained_marks.get(slot, ()) if key not in with_gradient else ():
            described = f"{key!r} of shape {parameter.shape}"
            if mark.fed is None:
                mark.idle[slot] = described
            elif slot in mark.fed and not (mark.whole_layer and trained & set(mark.fed)):
                raise _never_trains(described)


def _never_trains(parameter: str) -> RuntimeError:
    untrained_marks.clear()
    return RuntimeError(
        f"The optimizer's parameter {parameter} fed the loss from outside nn.backward, so it got "
        "no gradient and would never train. Call its layer inside the function that you give to "
        "nn.backward. If it is meant to stay as it is, call it under `with nn.no_grad():`."
    )


class TracedReads:
    """The parameters that a compiled function reads outside any differentiation."""

    def __init__(self) -> None:
        self.outside: dict[Slot, jax.Array] = {}
        self._losses: list[tuple[_Mark, list[Any], dict[Slot, jax.Array]]] = []

    def note_read(self, parameter: Any, value: jax.Array) -> None:
        self.outside[gradient_slot_of(parameter)] = value

    def note_arguments(self, tracers: Mapping[int, jax.Array]) -> None:
        """Takes an argument that a layer gave eagerly for a read. ``tracers`` go by its id."""
        with running_in(None), jax.core.eval_context():  # so that no guard is left on the layer
            for result, parameters in _eager_results(_thread.calls):
                for parameter in parameters if id(result) in tracers else ():
                    self.note_read(parameter, tracers[id(result)])

    def note_loss(self, loss: Any, read_inside: Any) -> None:
        inside = set(map(gradient_slot_of, read_inside))
        candidates = {slot: x for slot, x in self.outside.items() if slot not in inside}
        if candidates:
            mark = _Mark(None)
            self._losses.append((mark, jax.tree.leaves(loss), candidates))
            for slot in candidates:
                untrained_marks[slot] = [
                    *(x for x in untrained_marks.get(slot, ()) if x.may_hold(slot)),
                    mark,
                ]

    def probes(self) -> list[Any]:
        """Extra outputs for the trace, by which ``judge`` finds these values in the jaxpr."""
        return [x for _, loss, candidates in self._losses for x in (*loss, *candidates.values())]

    def judge(self, jaxpr: Any) -> Any:
        """Raises for the steps in the trace, and returns the jaxpr without the probes."""
        count = len(jaxpr.outvars) - len(self.probes())
        probed = iter(jaxpr.outvars[count:])
        for mark, loss, candidates in self._losses:
            sources = _differentiable_sources(jaxpr, [next(probed) for _ in loss])
            values = {slot: next(probed) for slot in candidates}
            mark.fed = weakref.WeakSet(
                slot for slot, x in values.items() if isinstance(x, Var) and x in sources
            )
            for slot, described in mark.idle.items():
                if slot in mark.fed:
                    raise _never_trains(described)
        return jaxpr.replace(outvars=jaxpr.outvars[:count]) if self._losses else jaxpr


def _differentiable_sources(jaxpr: Any, results: list[Any]) -> set[Var]:
    """The variables through which a gradient of ``results`` would flow."""
    found = {x for x in results if isinstance(x, Var)}
    for equation in reversed(jaxpr.eqns):
        if equation.primitive.name != "stop_gradient" and not found.isdisjoint(equation.outvars):
            found.update(x for x in equation.invars if isinstance(x, Var) and _is_inexact(x.aval))
    return found


def _is_inexact(abstract: Any) -> bool:
    return hasattr(abstract, "dtype") and jnp.issubdtype(abstract.dtype, jnp.inexact)


@dataclass(slots=True)
class _EagerCall:
    """A call of a layer outside any transform."""

    layer: weakref.ref[Any]
    outputs: list[weakref.ref[jax.Array]]
    # For the nearest callers: the id of the frame, its code, and the offset of the call.
    callers: list[tuple[int, CodeType, int]]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: deque[_EagerCall] = deque(maxlen=_CALLS_REMEMBERED)


_thread = _Thread()


def note_eager_call(layer: Any, output: Any, caller: FrameType | None) -> None:
    """A layer has run with gradients enabled, outside any transform."""
    callers: list[tuple[int, CodeType, int]] = []
    while caller is not None and len(callers) < _CALLERS_REMEMBERED:
        callers.append((id(caller), caller.f_code, caller.f_lasti))
        caller = caller.f_back
    leaves = output if type(output) is tuple else (output,)
    outputs = [weakref.ref(leaf) for leaf in leaves if isinstance(leaf, jax.Array)]
    _thread.calls.append(_EagerCall(weakref.ref(layer), outputs, callers))


def mark_eager_layers(recorder: Recorder) -> None:
    """Marks the layers whose results the loss function that ``recorder`` followed can reach."""
    calls, _thread.calls = _thread.calls, deque(maxlen=_CALLS_REMEMBERED)
    if not calls or not {"stop_gradient", "no_grad"}.isdisjoint(recorder.names.mentioned):
        return
    reached = {
        id(value) for reference in recorder.graph.references if (value := reference()) is not None
    }
    for result, parameters in _eager_results(calls):
        if id(result) in reached:
            slots = [gradient_slot_of(parameter) for parameter in parameters]
            mark = _Mark(weakref.WeakSet(slots), whole_layer=True)
            untrained_marks.update({slot: [mark] for slot in slots})


def _eager_results(calls: Iterable[_EagerCall]) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The arrays that come from these calls, each with the parameters that train behind it."""
    running = {id(frame): frame for frame in _users_frames()}
    for call in calls:
        layer = call.layer()
        for result in () if layer is None else _results(call, running):
            yield result, _trainable_in(layer)


def _trainable_in(layer: Any) -> Iterator[Any]:
    yield from (parameter for parameter in layer.parameters() if parameter.requires_grad)


def _users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if author_of(frame.f_globals) is not Author.JAX:
            yield frame
        frame = frame.f_back


def _results(call: _EagerCall, running: Mapping[int, FrameType]) -> list[Any]:
    """The call's outputs, or else what the code since has computed from them."""
    for frame_id, code, offset in call.callers:
        frame = running.get(frame_id)
        if frame is not None and frame.f_code is code and offset < frame.f_lasti:
            named = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
            if "stop_gradient" in code.co_names or any(x is jax.lax.stop_gradient for x in named):
                return []  # Eagerly, that hands back the very array.
            variables = bytecode.computed_from(code, offset, frame.f_lasti)
            visible = frame.f_locals
            derived = leaves_in([visible.get(name) for name in variables])
            arrays = [x for x in derived if isinstance(x, jax.Array) and _is_inexact(x)]
            return [*arrays, *(output() for output in call.outputs)]
    return [output() for output in call.outputs]
