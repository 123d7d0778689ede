"""The schedule of stochastic weight averaging."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .._arrays.find_ops import ops
from ._texts import SCHEDULER
from .lr_scheduler._base import LRScheduler, require
from .lr_scheduler._cosine import falling


@ops.documented(SCHEDULER)
class SWALR(LRScheduler):
    """Take the learning rate to ``swa_lr`` and keep it there, for stochastic weight averaging.

    Args:
        swa_lr: The final rate: one for all groups, or a list with one for each.
        anneal_epochs: How many epochs it takes to get there.
        anneal_strategy: ``"cos"`` to follow half a cosine, or ``"linear"`` for a straight line.
    """

    _ALWAYS_SAVED = ("anneal_epochs",)

    def __init__(
        self,
        optimizer: Any,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        is_known = anneal_strategy in ("cos", "linear")
        require(is_known, self, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        require(is_count, self, "anneal_epochs", anneal_epochs, "an int, 0 or more")
        rates = self._per_group("swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        progress = min(max(step / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return falling(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        self._warn_outside_step()
        now, before = self._way_left(self._step_count - 1), self._way_left(self._step_count - 2)
        kept = now / before if before else 0
        return [x["swa_lr"] + (x["lr"] - x["swa_lr"]) * kept for x in self.optimizer.param_groups]
