"""One run of a function under ``jax.vjp``, with gradients for the parameters that it reads.

Which parameters those are shows only as it runs, and it must run just once. So the vjp is taken
with respect to a dummy, and each parameter is *tapped* when it is read: an identity that also
depends on the dummy, and whose backward hands over the gradient that arrives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from .._arrays.grad_mode import grad_mode
from .._arrays.writable import unwrap
from .._cells.cells import Parameter
from .._cells.hooks import checked_replacement, conjugated
from .._jit.tracing import Tracing
from .._module.call_stack import inspector
from .._state import invalidation
from .._state.frames import Frame, explaining_slips, thread
from .._state.interrupts import handlers_outside
from .._state.jax_internals import set_current_trace
from .._state.stateful import is_stateful
from .._tracing.listening import library_only
from .._tracing.staging import RecordingFrame

Sink = Callable[[list[Any]], None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tap(sink: Sink, values: list[jax.Array], dummy: jax.Array) -> list[jax.Array]:
    return values


def _tap_forward(sink: Sink, values: list[Any], dummy: Any) -> Any:
    return [value.value for value in values], None


def _tap_backward(sink: Sink, _: None, grads: list[Any]) -> Any:
    reached = [None if isinstance(grad, SymbolicZero) else grad for grad in grads]
    if any(grad is not None for grad in reached):
        sink(conjugated(reached))
    return reached, None


_tap.defvjp(_tap_forward, _tap_backward, symbolic_zeros=True)


class Differentiation(RecordingFrame):
    """The frame of ``nn.backward`` and ``nn.grad``.

    ``wanted`` are the parameters to differentiate. None means all that are read.
    """

    def __init__(self, wanted: set[Parameter] | None) -> None:
        super().__init__()
        self.differentiating = True
        self.wanted = wanted
        self.gradients: dict[Parameter, jax.Array] = {}
        self.has_reported = False
        # Each is shown its parameter's gradient as it arrives.
        self.gradient_checks: dict[Parameter, Callable[[jax.Array], None]] = {}
        self._taps: dict[Parameter, tuple[jax.Array, jax.Array]] = {}
        self._latest_sinks: dict[object, Sink] = {}

    def differentiable(self, parameter: Parameter, value: jax.Array) -> jax.Array:
        slot = parameter._slot
        made_here = slot.origin.frame is self
        # The value of a copy leads back to the original by itself.
        is_copy = slot.origin.is_copy and parameter not in (self.wanted or ())
        if made_here and (slot.origin.jax_scope != self.jax_scope or is_copy):
            return value
        if parameter in self._taps and self._taps[parameter][0] is value:
            return self._taps[parameter][1]
        if made_here or slot in self.written:
            # The value was made in this trace, where outer transforms cannot see it. Tap for them.
            place, tapped = (self.jax_scope, self.body), value
            frames = [f for f in _differentiations(self) if (f.jax_scope, f.body) == place]
            if self.body is not None and not made_here:
                with set_current_trace(self.trace):
                    tapped = self.body.differentiable(parameter, value)
        else:
            frames, tapped = [self], super().differentiable(parameter, value)
        # Not in the current trace, which may be the body of a scan.
        with set_current_trace(self.trace):
            for frame in frames:
                if isinstance(tapped, jax.Array) and (
                    frame.wanted is None or parameter in frame.wanted
                ):
                    sink = functools.partial(frame._add_gradient, parameter)
                    (tapped,) = _tap(sink, [tapped], frame._dummy)
        self._taps[parameter] = value, tapped
        return tapped

    def parameters_read(self) -> list[Parameter]:
        return list(self._taps)

    def _add_gradient(self, parameter: Parameter, grads: list[Any]) -> None:
        if parameter in self.gradient_checks:
            self.gradient_checks[parameter](grads[0])
        earlier = self.gradients.get(parameter)
        self.gradients[parameter] = grads[0] if earlier is None else earlier + grads[0]

    def tap(self, key: object, values: list[jax.Array], sink: Sink) -> list[jax.Array]:
        """Passes the gradients of ``values`` to ``sink``, unless ``key`` is tapped again."""
        body = thread.frame.body if thread.frame else None
        if body is not None and body is not self.body:
            return body.report_gradients(values, lambda outside: self.tap(key, outside, sink))
        self._latest_sinks[key] = sink

        def deliver(grads: list[Any]) -> None:
            if self._latest_sinks[key] is sink:
                self.has_reported = True
                sink(grads)

        tapped: list[jax.Array] = _tap(deliver, values, self._dummy)
        return tapped

    def run(
        self,
        call: tuple[Any, ...],
        compute: Callable[[Any], tuple[Any, Any]],
        inputs: Any,
        cotangent_for: Callable[[Any], Any],
    ) -> tuple[Any, Any, Any]:
        """Differentiates ``compute(inputs)``, which calls the function and arguments in ``call``.

        Returns the two results of ``compute``, output and auxiliary, and the inputs' gradients.
        """
        output, (aux, cotangent), pullback = self.forward(call, compute, inputs, cotangent_for)
        input_gradients = self.backward(pullback, cotangent)
        self._run_parameter_hooks()
        return output, aux, input_gradients

    def forward(
        self,
        call: tuple[Any, ...],
        compute: Callable[[Any], tuple[Any, Any]],
        inputs: Any,
        cotangent_for: Callable[[Any], Any],
    ) -> tuple[Any, list[Any], Any]:
        """The output, then the auxiliary result with the cotangent, then JAX's pullback."""
        tracers: dict[int, Any] = {}
        kept: list[Any] = []

        def traced(dummy: jax.Array, inputs: Any) -> Any:
            self._dummy = dummy
            with (
                self.active(),
                invalidation.fresh_jax_caches(self.compiling is not None),
                grad_mode(True),
            ):
                invalidation.changed_gradient_mode(differentiating=True)
                self.recorder.start(call, [f"argument {i}" for i in range(len(call))])
                output, aux = compute(inputs)
                output = jax.tree.map(unwrap, output, is_leaf=is_stateful)
                kept.extend([aux, cotangent_for(output)])
                if inspector.value is not None:
                    inspector.value.see_loss(output)
                tracers.update(self.tracers_left(kept))
            return output, list(tracers.values())

        try:
            with handlers_outside():
                output, pullback, values = jax.vjp(traced, np.float32(0), inputs, has_aux=True)
        except BaseException:
            self.undo()
            raise
        finally:
            invalidation.changed_gradient_mode()
        self.commit(kept, dict(zip(tracers, values, strict=True)))
        return output, kept, pullback

    def backward(self, pullback: Any, cotangent: Any) -> Any:
        """Fills ``gradients``, and returns those of the inputs."""
        # The user's gradient rules were found by name. Only installed ones need the listener.
        jit = self.compiling
        is_listening = isinstance(jit, Tracing) and jit.recorder.names.has_waiting_functions
        with library_only(not is_listening), explaining_slips():
            _, input_gradients = conjugated(pullback(conjugated(cotangent)))
        if (current := inspector.value) is not None:
            current.see_gradients(
                [g for p, g in self.gradients.items() if p not in self.gradient_checks]
            )
        return input_gradients

    def _run_parameter_hooks(self) -> None:
        for parameter, grad in self.gradients.items():
            for hook in list(parameter._hooks.values()):
                replaced = hook.function(grad)
                if replaced is not None:
                    grad = checked_replacement(replaced, grad, "A Parameter's hook")
            self.gradients[parameter] = grad


def _differentiations(innermost: Frame | None) -> Sequence[Differentiation]:
    """The differentiations from the outermost down to ``innermost``."""
    if innermost is None:
        return []
    outer = _differentiations(innermost.parent)
    return [*outer, innermost] if isinstance(innermost, Differentiation) else outer


def running_differentiations() -> Sequence[Differentiation]:
    return _differentiations(thread.frame)
