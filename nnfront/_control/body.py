"""A function traced once into a pure jaxpr, whose inputs are the state that it read.

JAX's transform is then applied to the jaxpr, and never to the user's function. So that function
runs exactly when it is called for, and none of JAX's caches can hold an old trace of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from .._arrays.random import current_stream, innermost_stream
from .._cells.cells import Parameter
from .._state import invalidation
from .._state.frames import thread
from .._state.jax_internals import set_current_trace
from .._state.slot import Slot, type_of
from .._state.stateful import is_stateful
from .._state.stream import Stream
from .._tracing.recorder import Recorder
from .._tracing.staging import STREAM, StagingFrame


def require_callable(fn: object, what: str) -> None:
    if not callable(fn):
        raise TypeError(f"{what} needs a function or a module, but got {type(fn).__name__}.")


def name_of(fn: object) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


@jax.custom_jvp
def linked(value: jax.Array, source: jax.Array) -> jax.Array:
    """``value``, whose gradient also goes to ``source``."""
    return value


@linked.defjvp
def _linked_tangent(primals: Any, tangents: Any) -> Any:
    return linked(*primals), tangents[0] + tangents[1]


class Body(StagingFrame):
    """The frame of a function under ``what``, such as nn.scan. An input's key is often a slot."""

    def __init__(self, what: str, recorder: Recorder) -> None:
        super().__init__(recorder)
        self.what, self.body = what, self
        self.types_read: dict[Slot, Any] = {}
        self.trained: dict[Slot, Parameter] = {}
        self.stream = Stream(self._stream_state, innermost_stream().jax_scope)

    def _stream_state(self) -> jax.Array:
        # vmap can shard its axis only in a value whose type names the explicit mesh.
        meshes = [jax.typeof(array).sharding.mesh for array in self.inputs.values()]
        mesh = next((x for x in meshes if x.explicit_axes), jax.sharding.get_abstract_mesh())
        everywhere = jax.NamedSharding(mesh, jax.P())
        return self.input(STREAM, jax.core.ShapedArray((4,), np.uint32, sharding=everywhere))

    def type_outside(self, slot: Slot) -> Any:
        return type_of(super().read_outside(slot))

    def read_outside(self, slot: Slot) -> jax.Array | None:
        if slot not in self.types_read:
            self.types_read[slot] = self.type_outside(slot)
        abstract = self.types_read[slot]
        return None if abstract is None else self.input(slot, abstract)

    def differentiable(self, parameter: Parameter, value: jax.Array) -> jax.Array:
        slot = parameter._slot
        if slot.origin.frame is self:
            if self.differentiating and not slot.origin.is_copy:
                raise RuntimeError(
                    f"A Parameter that is made inside {self.what} cannot get a gradient outside "
                    "it. Make it beforehand."
                )
            return value
        self.trained[slot] = parameter
        original = self.read_outside(slot)
        if original is None or value is original or not self.differentiating:
            return value
        # The parameter was overwritten, which cut it off from the input.
        if value.shape != original.shape or value.dtype != original.dtype:
            raise RuntimeError(
                f"{self.name_of_slot(slot)} changes its shape or dtype inside {self.what}, so it "
                "cannot get a gradient. Change it beforehand."
            )
        with set_current_trace(self.trace) if value is self.written.get(slot) else nullcontext():
            return linked(value, original)

    def name_of_slot(self, slot: Slot) -> str:
        node = self.recorder.graph.by_id.get(id(slot))
        return node.label if node else "A Buffer"

    def trace_function(
        self,
        call: Sequence[Any],
        compute: Callable[[], list[Any]],
        axis_env: Sequence[tuple[Any, int]] = (),
    ) -> None:
        """Traces ``compute``. ``call`` is the user's function, then arguments it may edit."""
        labels = [name_of(call[0]), *_argument_labels(call[1:])]

        def traced() -> list[Any]:
            self.recorder.start(tuple(call), labels)
            return compute()

        invalidation.changed_every_array()
        try:
            self.stage(labels[0], traced, axis_env)
        except BaseException:
            self.undo()
            raise
        finally:
            invalidation.changed_every_array()

    def value_outside(self, slot: Slot) -> Any:
        """What the caller has in ``slot``, connected to its gradient if the function's was."""
        value = slot.read()
        if slot in self.trained and thread.frame is not None:
            return thread.frame.differentiable(self.trained[slot], value)
        return value

    def is_outer(self, key: object) -> bool:
        return isinstance(key, Slot)

    def state(self) -> dict[Any, Any]:
        """The caller's values for the slots that were read."""
        return {key: self.value_outside(key) for key in self.inputs if self.is_outer(key)}

    def evaluate(self, values: Mapping[Any, Any]) -> list[Any]:
        inputs = [values[key] for key in self.input_keys]
        return jax.core.eval_jaxpr(self.jaxpr, self.constants, *inputs)


def take_draws(bodies: Sequence[Body], repeats: int = 1) -> dict[Any, Any]:
    """The input for the stream, if any. The caller's moves on past what the bodies may draw."""
    if not any(STREAM in body.inputs for body in bodies):
        return {}
    draws = max(body.stream.draws for body in bodies)
    return {STREAM: current_stream("A random draw").take(draws * repeats)}


def _argument_labels(arguments: Sequence[Any]) -> Iterator[str]:
    for position, argument in enumerate(arguments):
        yield type(argument).__name__ if is_stateful(argument) else f"argument {position}"
