"""The stack of nnfront transforms that the current thread is inside.

A *frame* is one running transform. A *JAX scope* is a stretch of the stack with no plain JAX
transform in it. A frame hands its writes back to its caller, but nothing gets out of a JAX scope.

Slots, modules and parameters are defined on top of this file, so here their type is ``Any``.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, Protocol

import jax

from .jax_internals import get_opaque_trace_state, take_current_trace
from .slips import note_slip
from .stream import Stream

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


class _Thread(threading.local):
    frame: Frame | None = None
    grad_enabled: bool = True
    in_module: bool = False
    # The random stream of a thread that does not draw from the shared one.
    stream: Stream | None = None
    staging: tuple[object, bool] = (_EAGER, False)
    # The state of each trace that only passes operations on, and of the real trace behind it.
    see_through: tuple[tuple[object, object], ...] = ()


thread = _Thread()


class Origin(NamedTuple):
    """Where an object was made. ``jax_scope`` is None outside every plain JAX transform."""

    frame: Frame | None
    jax_scope: object
    # Whether JAX made it for an argument of a plain transform. The original would miss a write.
    is_copy: bool = False


_TOP_LEVEL = Origin(None, None)


class NullRecorder:
    """What a frame is told of each use of a module, a cell or an optimizer. This one ignores it."""

    def class_used(self, kind: type, name: str) -> None: ...
    def attribute_read(self, owner: Any, name: str, reader: FrameType | None) -> None: ...
    def attribute_written(self, owner: Any, name: str) -> None: ...


class Compilation(Protocol):
    """The frame of ``nn.jit``, as the floors below it see it."""

    trace_state: object
    on_mesh: bool
    # Whether a function under a plain JAX transform has closed over some state.
    has_closure: bool
    rematerialises: bool

    def new_cache_key(self) -> object: ...
    def note_users_code_under_jax(self) -> None: ...
    def has_read_parameters(self) -> bool: ...
    def note_inplace(self, where: str, array: object) -> None: ...
    def add_host_hook(self, arguments: list[Any]) -> list[BaseException]: ...


class Frame:
    """One running transform. Writes to slots stay in ``written`` until it has succeeded."""

    what = "a transform"
    recorder = NullRecorder()
    trace: Any
    trace_state: object

    def __init__(self) -> None:
        self.parent: Frame | None = thread.frame
        self.jax_scope: object = current_jax_scope()
        self.written: dict[Any, jax.Array | None] = {}
        self.created: list[Any] = []
        self.stream: Stream | None = self.parent.stream if self.parent else None
        self.compiling: Compilation | None = self.parent.compiling if self.parent else None
        # The innermost frame of nn.checkpoint, nn.scan, nn.cond or nn.vmap.
        self.body: Frame | None = self.parent.body if self.parent else None
        self.differentiating: bool = self.parent is not None and self.parent.differentiating

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the innermost frame. Call it from inside the frame's JAX transform."""
        self.trace_state = trace_state()
        with take_current_trace() as trace:
            self.trace = trace
        with running_in(self), explaining_slips():
            yield

    def read(self, slot: Any) -> Any:
        if slot in self.written:
            return self.written[slot]
        if slot.origin.frame is self:
            return slot.array
        return self.read_outside(slot)

    def read_outside(self, slot: Any) -> Any:
        return self.parent.read(slot) if self.parent else slot.share()

    def differentiable(self, parameter: Any, value: jax.Array) -> jax.Array:
        """``value``, connected to each enclosing transform that wants ``parameter``'s gradient."""
        if self.parent is None or parameter._slot.origin.frame is self:
            return value
        return self.parent.differentiable(parameter, value)

    def report_gradients(
        self, values: list[jax.Array], report_outside: Callable[[list[jax.Array]], Any]
    ) -> list[jax.Array]:
        """Lets a differentiation outside this frame see the gradients of ``values``."""
        raise RuntimeError(
            f"The gradients of activations cannot be collected from inside {self.what}. Capture "
            "a layer outside it, or use plain Python in its place while you inspect the model."
        )


@contextmanager
def explaining_slips() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note_slip(error, is_staging)
        raise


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


def trace_state() -> object:
    """Stands for JAX's innermost transform. The trace that ``no_grad`` sets is none."""
    state = get_opaque_trace_state()
    for passing, behind in thread.see_through:
        if state == passing:
            return behind
    return state


def is_eager() -> bool:
    """Whether no transform at all is running, ours or JAX's."""
    return thread.frame is None and get_opaque_trace_state() == _EAGER


def is_staging() -> bool:
    """Whether JAX is building a jaxpr, as under jit or scan but not under grad or vmap alone."""
    state = trace_state()
    if state != thread.staging[0]:
        # An op with no traced operand gives a tracer only while a jaxpr is being built.
        thread.staging = state, isinstance(jax.lax.iota("int32", 1), jax.core.Tracer)
    return thread.staging[1]


def is_differentiating() -> bool:
    """Whether ``nn.backward`` or ``nn.grad`` is running."""
    return thread.frame is not None and thread.frame.differentiating


def current_jax_scope() -> object:
    state = trace_state()
    frame = thread.frame
    if frame is None:
        return None if state == _EAGER else state
    return frame.jax_scope if state == frame.trace_state else state


def register_new(made: Any) -> Origin:
    """The origin of an object that is being made now. The running frame takes note of it."""
    if is_eager():
        return _TOP_LEVEL
    origin = Origin(thread.frame, current_jax_scope())
    if origin.frame is not None and origin.jax_scope == origin.frame.jax_scope:
        origin.frame.created.append(made)
    return origin


def can_write(origin: Origin) -> bool:
    jax_scope = current_jax_scope()
    return jax_scope is None or (jax_scope == origin.jax_scope and not origin.is_copy)


class LostWrite(RuntimeError):
    """A write or a draw that could not get out of a plain JAX transform."""

    # The slot that was written to, by which a module names the attribute.
    slot: object = None


def lost_write(what: str) -> LostWrite:
    return LostWrite(
        f"{what} would be lost: it happens inside a plain JAX transform (jax.jit, jax.grad, "
        "jax.vmap, lax.scan, ...) or a pure function from nn.functionalize. Use nn.jit, nn.grad, "
        "nn.backward, nn.checkpoint, nn.scan, nn.cond or nn.vmap, which carry state. For "
        "inference, call model.eval() beforehand."
    )
