"""The stack of nnfront transforms that the current thread is inside.

A *frame* is one running transform. A *realm* is a stretch of the stack with no plain JAX
transform in it: frames hand writes back to their caller, but nothing gets out of a realm.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
from jax.extend.core import get_opaque_trace_state, take_current_trace

if TYPE_CHECKING:
    from .._cells import Parameter
    from .._control.body import Body
    from .._random import Stream
    from .._transforms.tracing import Tracing
    from .slot import Slot
    from .stateful import Stateful
    from .watch import Watch

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


class _Thread(threading.local):
    frame: Frame | None = None
    grad_enabled: bool = True
    staging: tuple[object, bool] = (_EAGER, False)


thread = _Thread()


class Home(NamedTuple):
    """Where an object was made. ``realm`` is None outside every plain JAX transform."""

    frame: Frame | None
    realm: object
    # The stand-in for an argument of a plain JAX transform: the original would miss a write.
    stand_in: bool = False


_TOP_LEVEL = Home(None, None)


class Frame:
    """One running transform. Writes to slots stay in ``written`` until it has succeeded."""

    watch: Watch
    trace: Any
    trace_state: object

    def __init__(self) -> None:
        self.parent: Frame | None = thread.frame
        self.realm: object = current_realm()
        self.written: dict[Slot, jax.Array | None] = {}
        self.born: list[Slot | Stateful] = []
        self.stream: Stream | None = self.parent.stream if self.parent else None
        self.compiling: Tracing | None = self.parent.compiling if self.parent else None
        self.body: Body | None = self.parent.body if self.parent else None
        self.differentiating: bool = self.parent is not None and self.parent.differentiating

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the innermost frame. Call it from inside the frame's JAX transform."""
        self.trace_state = get_opaque_trace_state()
        with take_current_trace() as trace:
            self.trace = trace
        with running_in(self):
            yield

    def read(self, slot: Slot) -> Any:
        if slot in self.written:
            return self.written[slot]
        if slot.home.frame is self:
            return slot.array
        return self.read_outside(slot)

    def read_outside(self, slot: Slot) -> Any:
        return self.parent.read(slot) if self.parent else slot.lend()

    def differentiable(self, parameter: Parameter, value: jax.Array) -> jax.Array:
        """``value``, connected to each enclosing transform that wants ``parameter``'s gradient."""
        if self.parent is None or parameter._slot.home.frame is self:
            return value
        return self.parent.differentiable(parameter, value)


@contextmanager
def running_in(frame: Frame | None) -> Iterator[None]:
    previous = thread.frame
    try:
        thread.frame = frame
        yield
    finally:
        thread.frame = previous


def enclosing_frames() -> Iterator[Frame]:
    """The running frames, innermost first."""
    frame = thread.frame
    while frame is not None:
        yield frame
        frame = frame.parent


def is_eager() -> bool:
    """Whether no transform at all is running, ours or JAX's."""
    return thread.frame is None and get_opaque_trace_state() == _EAGER


def is_staging() -> bool:
    """Whether JAX is building a jaxpr, as under jit or scan but not under grad or vmap alone."""
    state = get_opaque_trace_state()
    if state != thread.staging[0]:
        # Only then does an op with no traced operand give a tracer.
        thread.staging = state, isinstance(jax.lax.iota("int32", 1), jax.core.Tracer)
    return thread.staging[1]


def is_differentiating() -> bool:
    """Whether ``nn.backward`` or ``nn.grad`` is running."""
    return thread.frame is not None and thread.frame.differentiating


def current_realm() -> object:
    state = get_opaque_trace_state()
    frame = thread.frame
    if frame is None:
        return None if state == _EAGER else state
    return frame.realm if state == frame.trace_state else state


def settle(newborn: Slot | Stateful) -> Home:
    """The home of an object that is being made now."""
    if is_eager():
        return _TOP_LEVEL
    home = Home(thread.frame, current_realm())
    if home.frame is not None and home.realm == home.frame.realm:
        home.frame.born.append(newborn)
    return home


def can_write(home: Home) -> bool:
    realm = current_realm()
    return realm is None or (realm == home.realm and not home.stand_in)


def lost_write(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} would be lost: it happens inside a plain JAX transform (jax.jit, jax.grad, "
        "jax.vmap, lax.scan, ...) or a pure function from nn.functionalize. Use nn.jit, nn.grad, "
        "nn.backward, nn.checkpoint, nn.scan, nn.cond or nn.vmap, which carry state. For "
        "inference, call model.eval() beforehand."
    )
