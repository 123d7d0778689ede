"""Lists that a compiled function only appends to. What they hold is no part of the program."""

from __future__ import annotations

from collections import deque
from typing import Any

from .bytecode import Step

LOGS = (list, deque)


def is_appending(step: Step) -> bool:
    return step.kind == "add to" or (step.kind == "attribute" and step.key in ("append", "extend"))


class Log:
    """A list that a function only appends to, and what it had before the trace."""

    def __init__(self, items: Any) -> None:
        self.items = items
        # A full deque would not show how many it gained, so it starts the trace empty.
        self._set_aside = list(items) if getattr(items, "maxlen", None) is not None else []
        if self._set_aside:
            items.clear()
        self._start = len(items)

    def added(self) -> tuple[Any, ...]:
        return tuple(self.items[i] for i in range(self._start, len(self.items)))

    def undo(self) -> None:
        while len(self.items) > self._start:
            self.items.pop()
        self.items.extend(self._set_aside)
        self._start, self._set_aside = len(self.items), []
