"""Cosine annealing (Loshchilov and Hutter, 2017)."""

from __future__ import annotations

import math
from typing import Any

from ..._arrays.find_ops import ops
from .._texts import SCHEDULER
from ._base import FromScratch, LRScheduler, require


def falling(progress: float) -> float:
    """Half a cosine wave, from 1 at 0 to 0 at 1."""
    return (1 + math.cos(math.pi * progress)) / 2


@ops.documented(SCHEDULER)
class CosineAnnealingLR(LRScheduler):
    """Lower the learning rate along half a cosine wave (Loshchilov and Hutter, 2017).

    Unless something else changes it too, the rate follows this formula:

        lr = eta_min + (initial_lr - eta_min) * (1 + cos(pi * epoch / T_max)) / 2

    Args:
        T_max: The epoch at which the rate reaches ``eta_min``. After that it rises again.
        eta_min: The lowest rate.

    >>> import nnfront as nn
    >>> optimizer = nn.optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> scheduler = nn.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=3)
    >>> for epoch in range(3):
    ...     print(round(optimizer.param_groups[0]["lr"], 2))  # Train here.
    ...     scheduler.step()
    1.0
    0.75
    0.25
    """

    _ALWAYS_SAVED = ("base_lrs", "T_max", "eta_min")

    def __init__(
        self, optimizer: Any, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self._warn_outside_step()
        epoch, least = self.last_epoch, self.eta_min
        if self._is_initial or epoch == 0:
            return self._rates()
        now, before = falling(epoch / self.T_max), falling((epoch - 1) / self.T_max)
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # From the bottom, no factor leads up.
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - least) * now for rate, base in pairs]
        return [least + (rate - least) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        height = falling(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


@ops.documented(SCHEDULER)
class CosineAnnealingWarmRestarts(FromScratch):
    """Lower the rate along half a cosine wave, again and again (Loshchilov and Hutter, 2017).

    Args:
        T_0: How many epochs pass before the rate first jumps back to its initial value.
        T_mult: Each run is this many times as long as the one before. It must be an int.
        eta_min: The rate towards which each run falls.
    """

    _ALWAYS_SAVED = ("base_lrs", "T_0", "T_i", "T_mult", "eta_min")

    def __init__(
        self, optimizer: Any, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in ("T_0", T_0), ("T_mult", T_mult):
            require(isinstance(value, int) and value >= 1, self, name, value, "an int, 1 or more")
        require(isinstance(eta_min, (int, float)), self, "eta_min", eta_min, "a number")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = falling(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Set the rates for the next epoch. Call it after the optimizer's step, outside ``nn.jit``.

        Args:
            epoch: The epoch to jump to. It may be a fraction, to change the rate after each batch.
        """
        self._begin_step(epoch)
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        else:
            self._go_to(epoch or 0)
        self._apply(self.get_lr)

    def _go_to(self, epoch: float) -> None:
        require(epoch >= 0, self, "epoch", epoch, "0 or more")
        self.last_epoch, self.T_i = math.floor(epoch), self.T_0
        self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
