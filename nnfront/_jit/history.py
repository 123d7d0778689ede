"""The compiles of one function, each with its cause and its time."""

from __future__ import annotations

import reprlib
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from .._state.compile_clock import clock
from .._state.values import is_host_array
from .._tracing.guards import Found, Guard
from .notice import Notice, as_text

_MOST_REMEMBERED = 1000


class Compile(NamedTuple):
    """One compile. Its ``seconds`` include the tracing."""

    cause: str
    seconds: float


class Compiles(list[Compile]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        return "\n".join(f"{x.seconds:7.2f} s  {x.cause}" for x in self) or "no compiles"


class History:
    """A function's latest compiles, oldest first."""

    def __init__(self) -> None:
        self.compiles: deque[Compile] = deque(maxlen=_MOST_REMEMBERED)
        # What messages call the function, if not by its own name.
        self.title: str | None = None


class Timed:
    """A context that may compile the function ``name``. If it does, the history gets an entry."""

    def __init__(self, history: History, name: str, cause: str, is_traced: bool) -> None:
        self._history, self._name, self._cause = history, name, as_text(cause)
        self._notice = Notice(history.title or name, cause)
        self.is_traced, self._has_ended = is_traced, False

    def __enter__(self) -> Timed:
        self._outer, self._start = clock.on_compiled, time.perf_counter()
        self._notice.start()
        clock.on_compiled = self._on_compiled
        return self

    def __exit__(self, *exception: object) -> None:
        clock.on_compiled = self._outer
        self._notice.end(time.perf_counter() - self._start, is_compiled=False)

    def _on_compiled(self, name: str) -> None:
        # It ends here, and not with the context, as the first run may be long too.
        if self.is_traced and not self._has_ended and name == f"jit({self._name})":
            self._has_ended, seconds = True, time.perf_counter() - self._start
            self._history.compiles.append(Compile(self._cause, seconds))
            self._notice.end(seconds, is_compiled=True)


def what_changed(guards: Iterable[Guard], call: tuple[Any, ...]) -> str | None:
    """The first value of this call that a guard does not accept, in words."""
    found: Found = {0: call}
    for guard in guards:
        value = guard.get(found[guard.owner], guard.key)
        if not guard.test(value, found):
            now = _described(value)
            return f"{guard.label} changed" if now is None else f"{guard.label} is now {now}"
    return None


def _described(value: Any) -> str | None:
    if isinstance(value, (jax.Array, jax.core.ShapedArray)) or is_host_array(value):
        weak = "weakly typed " if getattr(value, "weak_type", False) else ""
        return f"{weak}{value.dtype}{list(value.shape)}"
    # No strings: one from os.environ may be a secret.
    is_plain = value is None or type(value) in (bool, float)
    return reprlib.repr(value) if is_plain or (type(value) is int and abs(value) < 2**64) else None
