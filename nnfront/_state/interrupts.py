"""Holds Ctrl-C back while state is half written."""

import signal
import threading
from types import FrameType
from typing import Any


class HeldInterrupts:
    """A SIGINT that arrives inside this context is delivered on leaving it."""

    __slots__ = ("_handler", "_pending")

    def __enter__(self) -> None:
        self._pending = False
        self._handler: Any = None
        # Python runs signal handlers on the main thread alone.
        if threading.current_thread() is threading.main_thread():
            self._handler = signal.signal(signal.SIGINT, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self._pending = True

    def __exit__(self, *exception: object) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)
            if self._pending:
                signal.raise_signal(signal.SIGINT)
