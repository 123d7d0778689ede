"""Tells a person who is waiting for a compile what it is for."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import TextIO

from .._state.interrupts import HeldInterrupts

SECONDS_UNANNOUNCED = 2.0


def as_text(text: str) -> str:
    """With its control characters escaped, since a name or a key may come from a file."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)


def _is_watched(stream: TextIO) -> bool:
    if os.environ.get("NNFRONT_QUIET", "0") not in ("", "0"):
        return False
    if any(kind.__module__.startswith("ipykernel.") for kind in type(stream).__mro__):
        return True
    try:
        return stream.isatty()
    except (AttributeError, OSError, ValueError):  # There is none, or it is closed.
        return False


class Notice:
    """Two lines in a terminal or a notebook: one once a compile has lasted, and one at its end."""

    def __init__(self, name: str, cause: str) -> None:
        self._name, self._cause, self._stream = name, cause, sys.stderr
        self._timer: threading.Timer | None = None
        self._is_shown = False

    def start(self) -> None:
        if not _is_watched(self._stream):
            return
        timer = threading.Timer(SECONDS_UNANNOUNCED, self._show)
        timer.daemon = True
        # A process that can have no more threads does without the notice.
        with HeldInterrupts(), contextlib.suppress(RuntimeError):
            timer.start()
            self._timer = timer

    def end(self, seconds: float, is_compiled: bool) -> None:
        if self._timer is None:
            return
        with HeldInterrupts():
            self._timer.cancel()
            self._timer.join()
            self._timer = None
        if self._is_shown:
            outcome = "compiled {} in" if is_compiled else "stopped compiling {} after"
            self._write(f"{outcome.format(self._name)} {seconds:.1f} s")

    def _show(self) -> None:
        self._is_shown = True
        self._write(f"compiling {self._name} ({self._cause}) ...")

    def _write(self, line: str) -> None:
        # A terminal that has gone must not cost the step.
        with contextlib.suppress(OSError, ValueError):
            self._stream.write(f"nnfront: {as_text(line)}\n")
            self._stream.flush()
