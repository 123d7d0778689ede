"""The scheduler that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from ..._arrays.find_ops import ops
from ..._state.foreign import as_numpy
from .._texts import SCHEDULER
from ._base import LRScheduler, require


@ops.documented(SCHEDULER)
class ReduceLROnPlateau(LRScheduler):
    """Cut the learning rate when a metric, such as the validation loss, has stopped improving.

    Unlike the other schedulers, it needs that metric as the argument of ``step``.

    Args:
        mode: ``"min"`` if a lower metric is better, or ``"max"`` if a higher one is.
        factor: What a cut multiplies the rate by. It must be below 1.
        patience: How many epochs in a row may pass without improvement. The next such epoch brings
            a cut.
        threshold: By how much the metric must beat the best so far to count as an improvement.
        threshold_mode: With ``"rel"`` the threshold is a share of the best value, and with
            ``"abs"`` it is a difference.
        cooldown: How many epochs after a cut do not count against the patience.
        min_lr: The lowest rate: one for all groups, or a list with one for each.
        eps: A cut that would change the rate by no more than this is not made.

    >>> import nnfront as nn
    >>> optimizer = nn.optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> scheduler = nn.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
    >>> for loss in [3.0, 2.0, 2.0, 2.0]:
    ...     scheduler.step(loss)
    >>> scheduler.get_last_lr()
    [0.1]
    """

    _ALWAYS_SAVED = ("best", "num_bad_epochs", "patience", "min_lrs")

    def __init__(
        self,
        optimizer: Any,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        require(factor < 1, self, "factor", factor, "below 1")
        require(mode in ("min", "max"), self, "mode", mode, "'min' or 'max'")
        is_known = threshold_mode in ("rel", "abs")
        require(is_known, self, "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.cooldown, self.eps = cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the last cut is too recent for an epoch to count."""
        return self.cooldown_counter > 0

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take in one epoch's metric, and cut the rates if the patience has run out.

        Args:
            metrics: A number, or an array with one element. Reading an array waits for the device.
            epoch: The number to record as ``last_epoch``, in place of the next one.
        """
        self._begin_step(epoch)
        metric = float(as_numpy(metrics).item())
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._cut()
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _cut(self) -> None:
        rates = self._rates()
        if len(rates) != len(self.min_lrs) and self.default_min_lr is not None:
            self.min_lrs = self._per_group("min_lr", self.default_min_lr)
        pairs = zip(rates, self._per_group("min_lr", self.min_lrs), strict=True)
        cuts = [(rate, max(rate * self.factor, least)) for rate, least in pairs]
        self._set_rates([lower if rate - lower > self.eps else rate for rate, lower in cuts])
