"""The schedulers that multiply the current rate, so that several can act on one optimizer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..._arrays.find_ops import ops
from .._texts import SCHEDULER
from ._base import LRScheduler, require


class _Scaling(LRScheduler):
    def _scale(self, epoch: int) -> float:
        """The rate at ``epoch``, as a multiple of the initial one."""
        raise NotImplementedError

    def _ratio(self, epoch: int) -> float:
        """The same as a multiple of the rate before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        self._warn_outside_step()
        return [rate * self._ratio(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [rate * self._scale(self.last_epoch) for rate in self.base_lrs]


@ops.documented(SCHEDULER)
class StepLR(_Scaling):
    """Multiply the learning rate by ``gamma`` every ``step_size`` epochs.

    Unless something else changes it too, the rate is
    ``initial_lr * gamma ** (epoch // step_size)``.

    Args:
        step_size: The number of epochs from one change to the next.
        gamma: What each change multiplies the rate by.

    >>> import nnfront as nn
    >>> optimizer = nn.optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> scheduler = nn.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for epoch in range(4):
    ...     scheduler.step()  # after the epoch's training
    >>> optimizer.param_groups[0]["lr"]
    0.25
    """

    _ALWAYS_SAVED = ("base_lrs", "step_size", "gamma")

    def __init__(
        self, optimizer: Any, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        require(step_size > 0, self, "step_size", step_size, "above 0")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ratio(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


@ops.documented(SCHEDULER)
class MultiStepLR(_Scaling):
    """Multiply the learning rate by ``gamma`` at each of the given epochs.

    Args:
        milestones: The epochs at which the rate changes. One that is listed twice counts twice.
        gamma: What each change multiplies the rate by.
    """

    _ALWAYS_SAVED = ("base_lrs", "milestones", "gamma")

    def __init__(
        self, optimizer: Any, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        epochs = milestones.tolist() if hasattr(milestones, "tolist") else milestones
        self.milestones, self.gamma = Counter(epochs), gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.gamma ** sum(times for at, times in self.milestones.items() if at <= epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones[epoch]

    def _load(self, state: dict[str, Any]) -> None:
        # A list before torch 1.1, and a plain dict from some files.
        super()._load({**state, "milestones": Counter(state["milestones"])})


@ops.documented(SCHEDULER)
class ExponentialLR(_Scaling):
    """Multiply the learning rate by ``gamma`` in every epoch.

    Args:
        gamma: The factor from one epoch's rate to the next.
    """

    _ALWAYS_SAVED = ("base_lrs", "gamma")

    def __init__(self, optimizer: Any, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.gamma**epoch

    def _ratio(self, epoch: int) -> float:
        return 1 if self._is_initial or epoch == 0 else self.gamma


@ops.documented(SCHEDULER)
class ConstantLR(_Scaling):
    """Hold the learning rate at a share of its full value for the first epochs.

    Args:
        factor: That share, from 0 to 1.
        total_iters: The epoch at which the rate returns to its full value.
    """

    _ALWAYS_SAVED = ("base_lrs", "factor", "total_iters")

    def __init__(
        self, optimizer: Any, factor: float = 1.0 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        require(0 <= factor <= 1, self, "factor", factor, "from 0 to 1")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1


@ops.documented(SCHEDULER)
class LinearLR(_Scaling):
    """Scale the learning rate by a factor that changes along a straight line, as for a warm-up.

    Args:
        start_factor: The factor in epoch 0, which must be above 0 and at most 1.
        end_factor: The final factor, from 0 to 1.
        total_iters: The epoch at which the factor reaches ``end_factor``, where it then stays.
    """

    _ALWAYS_SAVED = ("base_lrs", "start_factor", "end_factor", "total_iters")

    def __init__(
        self,
        optimizer: Any,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 < start_factor <= 1, self, "start_factor", start_factor, "above 0 and at most 1")
        require(0 <= end_factor <= 1, self, "end_factor", end_factor, "from 0 to 1")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        progress = min(epoch / self.total_iters, 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        if self._is_initial or epoch > self.total_iters:
            return 1
        return self._scale(epoch) / self._scale(epoch - 1)


@ops.documented(SCHEDULER)
class PolynomialLR(_Scaling):
    """Lower the learning rate to 0, as ``initial_lr * (1 - epoch / total_iters) ** power``.

    Args:
        total_iters: The epoch at which the rate reaches 0, where it then stays.
        power: The exponent. With 1, the rate falls along a straight line.
    """

    _ALWAYS_SAVED = ("base_lrs", "power", "total_iters")

    def __init__(
        self, optimizer: Any, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return float(max(1 - epoch / self.total_iters, 0) ** self.power)

    def _ratio(self, epoch: int) -> float:
        if self._is_initial or not 0 < epoch <= self.total_iters:
            return 1
        left = self.total_iters - epoch
        return float((left / (left + 1)) ** self.power)
