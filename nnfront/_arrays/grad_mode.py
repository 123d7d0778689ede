"""Switching gradients off: the mode, and a JAX trace that stops the gradient of every operand."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

from .._state import invalidation
from .._state.containers import LeafMap
from .._state.frames import is_eager, thread, trace_state
from .._state.jax_internals import get_opaque_trace_state, set_current_trace, take_current_trace
from .convert import detach, is_inexact


class _Detaching(jax.core.Trace):
    """The trace that ``no_grad`` sets. It stops gradients, and leaves the rest to its parent."""

    def __init__(self, parent: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.parent_trace, self.requires_low = parent, parent.requires_low
        # By id, the results so far. They have no gradient to stop, which keeps the program short.
        self.results: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def _stopped(self, operands: Sequence[Any]) -> list[Any]:
        with set_current_trace(self.parent_trace):
            return [
                x if id(x) in self.results or not _can_have_gradient(x) else detach(x)
                for x in operands
            ]

    def _noted(self, results: Any) -> Any:
        for result in jax.tree.leaves(results):
            if isinstance(result, jax.core.Tracer):
                self.results[id(result)] = result
        return results

    def stage_value(self, value: Any) -> Any:
        return self.parent_trace.stage_value(value)

    def process_primitive(self, primitive: Any, operands: Any, params: Any, /) -> Any:
        stopped = self._stopped(operands)
        types = [jax.typeof(x) for x in stopped]
        return self._noted(primitive.bind_with_trace(self.parent_trace, stopped, types, params))

    # The functions in these calls may close over other arrays, so their results are stopped too.

    def process_custom_jvp_call(
        self, primitive: Any, function: Any, rule: Any, operands: Any, /, **params: Any
    ) -> Any:
        call = self.parent_trace.process_custom_jvp_call
        return self._stopped(call(primitive, function, rule, self._stopped(operands), **params))

    def process_custom_vjp_call(
        self,
        primitive: Any,
        function: Any,
        forward: Any,
        rule: Any,
        operands: Any,
        /,
        **params: Any,
    ) -> Any:
        call, stopped = self.parent_trace.process_custom_vjp_call, self._stopped(operands)
        return self._stopped(call(primitive, function, forward, rule, stopped, **params))

    def process_call(self, primitive: Any, function: Any, operands: Any, params: Any, /) -> Any:
        call = self.parent_trace.process_call
        return self._stopped(call(primitive, function, self._stopped(operands), params))

    def process_shard_map(self, primitive: Any, function: Any, operands: Any, **params: Any) -> Any:
        call = self.parent_trace.process_shard_map
        results = call(primitive, function, self._stopped(operands), **params)
        return results.map(lambda result: self._stopped([result])[0])


def _can_have_gradient(value: Any) -> bool:
    if not isinstance(value, jax.core.Tracer):
        return False
    abstract = jax.typeof(value)
    is_array = isinstance(abstract, jax.core.ShapedArray)
    return is_array and is_inexact(abstract)


def _may_be_differentiated() -> bool:
    """False eagerly, and directly inside ``nn.jit``, which is always the outermost transform."""
    tracing = thread.frame.compiling if thread.frame else None
    if tracing and thread.frame and thread.frame.parent is None:
        # A layer that ran outside nn.backward is judged by where the jaxpr stops its gradient.
        return trace_state() != tracing.trace_state or tracing.has_read_parameters()
    return not is_eager()


@contextmanager
def detaching() -> Iterator[None]:
    """Whatever JAX computes inside has no gradient."""
    if not _may_be_differentiated():
        yield
        return
    behind, earlier = trace_state(), thread.see_through
    with take_current_trace() as parent, set_current_trace(_Detaching(parent)):
        try:
            thread.see_through = (*earlier, (get_opaque_trace_state(), behind))
            yield
        finally:
            thread.see_through = earlier


def cut_off(value: Any) -> Any:
    """``stop_gradient``, but the very same value where it is known to have no gradient."""
    if not _can_have_gradient(value) or not _may_be_differentiated():
        return value
    with take_current_trace() as trace:
        is_stopped = isinstance(trace, _Detaching) and id(value) in trace.results
    return value if is_stopped else detach(value)


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    previous = thread.grad_enabled
    if enabled == previous:
        yield
        return
    try:
        thread.grad_enabled = enabled
        invalidation.changed_gradient_mode()
        yield
    finally:
        thread.grad_enabled = previous
        invalidation.changed_gradient_mode()


def detached(value: Any) -> Any:
    """``value`` with the arrays in it cut off from gradients."""
    return value if is_eager() else LeafMap(cut_off, in_place=False)(value)
