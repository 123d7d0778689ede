"""Compiled steps whose checks of values have not been looked at yet.

A step with a bad value leaves its state as it was, by itself, on the device. Its error is raised
here, once: by a later call on that state, or by a read of it.
"""

from __future__ import annotations

import atexit
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from . import invalidation

# Processes must all raise at the same call, so they look at a step when this many have followed.
_LAG_BETWEEN_PROCESSES = 4
# Looking at reports one by one costs a tiny step 5%, so a run of them is left for this long.
_SECONDS_UNSEEN = 0.02
_NOTE = (
    "This comes from an earlier call of {}, which was still running when it returned. That call "
    "changed no weights or statistics, and the present one has done nothing."
)


def _references(slots: Iterable[Any]) -> frozenset[weakref.ref[Any]]:
    return frozenset(map(weakref.ref, slots))


class SlotUse:
    """What a program does with slots. It keeps none of them alive.

    Args:
        read: Slots whose contents, if only None, it depends on.
        written: Slots that it updates or clears.
        loose: Gradients that it writes, and cannot keep on the device: only the host can undo that.
        offered: Gradients that it writes without updating their parameters.
        consumed: Gradients that it reads, and whose parameters it updates.
    """

    def __init__(
        self,
        read: list[Any],
        written: list[Any],
        loose: list[Any],
        offered: list[Any],
        consumed: list[Any],
    ) -> None:
        self.read, self.written = _references(read), _references(written)
        self.touched = self.read | self.written
        self.loose = list(map(weakref.ref, loose))
        self.offered, self.consumed = _references(offered), _references(consumed)
        self.reads_own_loose = not self.read.isdisjoint(self.loose)
        builds_on_itself = self.reads_own_loose or not self.consumed.isdisjoint(self.offered)
        self.may_run_ahead = not builds_on_itself and jax.process_count() == 1


class PendingStep:
    """One call. The first word of ``report`` is 0 unless ``explain(report)`` has an error.

    ``before`` has what each of the loose gradients then goes back to.
    """

    __slots__ = ("_is_bad", "before", "due", "explain", "mark", "name", "report", "use")

    def __init__(
        self,
        name: str,
        use: SlotUse,
        report: Any,
        explain: Callable[[Any], BaseException],
        before: list[Any],
    ) -> None:
        self.name, self.use, self.report = name, use, report
        self.explain, self.before = explain, before
        # Each gradient that the step wrote has this as its `writer`, until the next write.
        self.mark = object()
        self.due = time.monotonic() + _SECONDS_UNSEEN
        self._is_bad = False

    def must_precede(self, use: SlotUse) -> bool:
        """Whether a call must not run on the gradients that this left, should it have been bad."""
        if not use.consumed.isdisjoint(self.use.offered):
            return True
        if use is self.use and not use.reads_own_loose:
            return False
        slots = (reference() for reference in self.use.loose if reference in use.read)
        return any(slot is not None and slot.writer is self.mark for slot in slots)

    def forget_if_good(self) -> None:
        if not self._is_bad and self.report.is_fully_addressable and self.report.is_ready():
            try:
                self._is_bad = bool(np.asarray(self.report)[0])
            except jax.errors.JaxRuntimeError:
                self._is_bad = True
            if not self._is_bad:
                steps.pop(self, None)

    def finish(self) -> None:
        """Waits for the step, and raises its error unless another thread has."""
        try:
            report = np.asarray(self.report)
        except Exception:  # The device failed.
            steps.pop(self, None)
            raise
        if steps.pop(self, False) and report[0]:
            self._undo()
            error = self.explain(report)
            error.add_note(_NOTE.format(self.name))
            raise error

    def _undo(self) -> None:
        for reference, array in zip(self.use.loose, self.before, strict=True):
            slot = reference()
            if slot is not None and slot.writer is self.mark:
                slot.array, slot.shared = array, True
                invalidation.changed(slot)
                invalidation.changed_layout()


# Oldest first. A dict, as its `pop` lets just one thread have a step.
steps: dict[PendingStep, bool] = {}


def before_call(use: SlotUse) -> None:
    """Raises the error of an earlier step on the same state, if it is known or must be by now."""
    queued = list(steps)
    if _can_wait(queued, use):
        return
    related, due = [], 0
    for step in queued:
        if step.use is use or not step.use.written.isdisjoint(use.touched):
            related.append(step)
            if step.must_precede(use):
                due = len(related)
        else:
            step.forget_if_good()
    for position, step in enumerate(related):
        if position >= due:
            report, followers = step.report, len(related) - position - 1
            if report.is_fully_addressable:
                if not report.is_ready():
                    return
            elif followers < _LAG_BETWEEN_PROCESSES:
                return
        step.finish()


def _can_wait(queued: list[PendingStep], use: SlotUse) -> bool:
    """Whether these are all recent calls of the same program, on which the next does not build."""
    if not use.may_run_ahead or (queued and queued[0].due < time.monotonic()):
        return False
    return all(step.use is use for step in queued)


def before_read(slot: Any) -> None:
    """Waits for the steps that wrote to ``slot``, and raises the first one's error."""
    reference = weakref.ref(slot)
    for step in list(steps):
        if reference in step.use.written:
            step.finish()


@atexit.register
def _finish_all() -> None:
    errors = []
    for step in list(steps):
        try:
            step.finish()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else ExceptionGroup("bad compiled steps", errors)
