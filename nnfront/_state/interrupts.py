"""Keeps signal handlers from seeing half-written state, or tracers.

Python runs a handler in the main thread between any two steps, and cannot be told not to. So each
handler is replaced for a while by one that stands in for it.
"""

from __future__ import annotations

# The C module behind `signal`, whose wrapper costs a tenth of a small training step.
import _signal  # type: ignore[import-not-found]
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import jax

from .frames import running_in

Handler = Callable[[int, FrameType | None], Any]

_NUMBERS = sorted(_signal.valid_signals())
# Reads and writes what the system does on a signal. Python's `signal` overwrites that, and with it
# a handler that was installed from C, and the flag that `siginterrupt` sets.
_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *_: 0
# Room for any system's `struct sigaction`.
_Action = ctypes.c_char * 256


class _Main:
    """What is going on in the main thread."""

    is_holding = False
    is_tracing = False
    # The signals that are being held, in order of arrival.
    arrived: dict[int, tuple[Handler, FrameType | None]] = {}  # noqa: RUF012
    # The handlers of all signals when last seen, and a relay for each Python one.
    handlers: list[Any] = []  # noqa: RUF012
    relays: list[_Relay] = []  # noqa: RUF012


class _Relay:
    """A handler that holds a signal for the real one. Left installed, it passes it straight on."""

    __slots__ = ("action", "handler", "number")

    def __init__(self, number: int, handler: Handler) -> None:
        self.number, self.action = number, _Action()
        self.handler: Handler = handler.handler if isinstance(handler, _Relay) else handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _Main.is_holding:
            _Main.arrived[number] = self.handler, frame
        else:
            _run(self.handler, number, frame)


def _run(handler: Handler, number: int, frame: FrameType | None) -> None:
    if not _Main.is_tracing:
        handler(number, frame)
        return
    # A trace keeps its writes to itself, so outside it the state is that from before the call.
    with running_in(None), jax.core.eval_context():
        handler(number, frame)


def _replace_handlers() -> list[_Relay]:
    handlers = list(map(_signal.getsignal, _NUMBERS))
    if handlers != _Main.handlers:
        pairs = zip(_NUMBERS, handlers, strict=True)
        _Main.relays = [_Relay(*pair) for pair in pairs if callable(pair[1])]
        _Main.handlers = handlers
    relays = _Main.relays
    for relay in relays:
        number, action = relay.number, relay.action
        _sigaction(number, None, action)
        try:
            _signal.signal(number, relay)
        finally:
            _sigaction(number, action, None)
    return relays


def _restore_handlers(relays: list[_Relay]) -> None:
    for relay in relays:
        number = relay.number
        if _signal.getsignal(number) is relay:  # or else a new handler was installed meanwhile
            try:
                _signal.signal(number, relay.handler)
            finally:
                _sigaction(number, relay.action, None)


def _deliver() -> None:
    """Runs each held handler, even if an earlier one raises."""
    number = next(iter(_Main.arrived))
    handler, frame = _Main.arrived.pop(number)
    try:
        _run(handler, number, frame)
    finally:
        if _Main.arrived:
            _deliver()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class HeldInterrupts:
    """A context in which signals wait. Each reaches its Python handler at the end."""

    __slots__ = ("_relays",)

    def __enter__(self) -> None:
        self._relays: list[_Relay] | None = None
        if _is_main_thread() and not _Main.is_holding:
            self._relays = [] if _Main.is_tracing else _replace_handlers()
            _Main.is_holding = True

    def __exit__(self, *exception: object) -> None:
        if self._relays is None:
            return
        try:
            _restore_handlers(self._relays)
        finally:
            _Main.is_holding = False
            if _Main.arrived:
                _deliver()


@contextmanager
def handlers_outside() -> Iterator[None]:
    """Around a trace: a signal's handler runs at once, but as if no transform were running."""
    if not _is_main_thread() or _Main.is_tracing or _Main.is_holding:
        yield
        return
    relays = _replace_handlers()
    try:
        _Main.is_tracing = True
        yield
    finally:
        _Main.is_tracing = False
        _restore_handlers(relays)
