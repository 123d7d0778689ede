"""The schedulers that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arrays.find_ops import ops
from .._resuming import Resume
from .._texts import SCHEDULER
from ._base import LRScheduler, plain, require
from ._plateau import ReduceLROnPlateau


class _Composite(LRScheduler):
    def _take(self, optimizer: Any, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        require(len(schedulers) > 0, self, "schedulers", schedulers, "a list of one or more")
        for index, scheduler in enumerate(schedulers):
            if not isinstance(scheduler, LRScheduler):
                raise TypeError(f"{name} takes schedulers, but number {index} is {scheduler!r}.")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(
                    f"{name} has no metric for ReduceLROnPlateau. Step that by itself."
                )
            optimizer = scheduler.optimizer if optimizer is None else optimizer
            if scheduler.optimizer is not optimizer:
                raise ValueError(f"{name}: scheduler {index} belongs to another optimizer.")
        self._attach(optimizer)
        self._schedulers = list(schedulers)

    def _update_lr(self, epoch: int | None = None) -> None:
        """Its turn in a ``SequentialLR`` has come."""
        self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
        self._start_over()
        self._last_lr = self._rates()

    def _rates_from_scratch(self) -> list[float]:
        return self._schedulers[-1].get_last_lr()


@ops.documented(SCHEDULER)
class SequentialLR(_Composite):
    """Run several schedulers one after another, such as a warm-up and then a decay.

    Args:
        schedulers: The schedulers in order, all made for ``optimizer``. Step only this one.
            ``ReduceLROnPlateau`` is refused.
        milestones: The epochs at which the next scheduler takes over. There is one fewer than there
            are schedulers.
        last_epoch: The last epoch that is already done, or -1 to start. As in torch, it does not
            restore the rates, so resume with ``load_state_dict``.

    >>> import nnfront as nn
    >>> from nnfront.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR
    >>> optimizer = nn.optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> parts = [LinearLR(optimizer, 0.1, total_iters=10), CosineAnnealingLR(optimizer, 90)]
    >>> SequentialLR(optimizer, parts, milestones=[10]).get_last_lr()
    [0.1]
    """

    _ALWAYS_SAVED = ("_schedulers", "_milestones")

    def __init__(
        self,
        optimizer: Any,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._take(optimizer, schedulers)
        wanted = f"a list of {len(schedulers) - 1}, one fewer than the schedulers"
        require(len(milestones) == len(schedulers) - 1, self, "milestones", milestones, wanted)
        self._milestones, self.last_epoch = list(map(plain, milestones)), last_epoch + 1
        # Each scheduler took its first step as it was made, but only the first is due.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        self.recursive_undo()
        self._due_at(0)._initial_step()
        self._last_lr = self._due_at(0).get_last_lr()

    def recursive_undo(self, sched: LRScheduler | None = None) -> None:
        """Take one off the epoch count of ``sched``, or by default of every scheduler inside."""
        scheduler = sched or self
        if isinstance(scheduler, _Composite):
            for inner in scheduler._schedulers:
                self.recursive_undo(inner)
        else:
            scheduler.last_epoch -= 1

    def _due_at(self, epoch: int) -> LRScheduler:
        return self._schedulers[sum(milestone <= epoch for milestone in self._milestones)]

    def _start_over(self) -> None:
        self.last_epoch = 0
        self._due_at(0)._start_over()

    def _has_restarted(self, resume: Resume) -> bool:
        # Making it resets the rates and the first scheduler, whatever last_epoch is.
        is_reset = resume.loaded and [x["lr"] for x in resume.loaded] != self._rates()
        return is_reset or super()._has_restarted(resume)

    def step(self) -> None:  # type: ignore[override]
        """Go on by one epoch, and step the scheduler whose turn it is."""
        self._begin_step()
        self.last_epoch += 1
        scheduler = self._due_at(self.last_epoch)
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()

    def _rates_from_scratch(self) -> list[float]:
        return self._due_at(self.last_epoch).get_last_lr()


@ops.documented(SCHEDULER)
class ChainedScheduler(_Composite):
    """Step several schedulers in every epoch, so that their factors on the rate multiply.

    Args:
        schedulers: The schedulers, all made for one optimizer. Step only this one.
            ``ReduceLROnPlateau`` is refused.
        optimizer: Their optimizer. By default it is taken from the first scheduler.
    """

    _ALWAYS_SAVED = ("_schedulers",)

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        self._take(optimizer, schedulers)
        self._last_lr = self._rates()

    def _start_over(self) -> None:
        for scheduler in self._schedulers:
            scheduler._start_over()

    def step(self) -> None:  # type: ignore[override]
        """Step each scheduler."""
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()
