"""The schedulers that ask a function of the user's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..._arrays.find_ops import ops
from .._texts import SCHEDULER
from ._base import FromScratch, LRScheduler, function_state, load_function_state

Factors = Callable[[int], float] | Sequence[Callable[[int], float]]


class _WithFunctions(LRScheduler):
    _ALWAYS_SAVED = ("base_lrs", "lr_lambdas")

    def __init__(self, optimizer: Any, lr_lambda: Factors, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__} needs a function, but got {lr_lambda!r}.")
        super().__init__(optimizer, last_epoch)

    def _times_factors(self, rates: Sequence[float]) -> list[float]:
        pairs = zip(rates, self.lr_lambdas, strict=False)
        return [rate * float(function(self.last_epoch)) for rate, function in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Return a snapshot of the schedule.

        Of an ``lr_lambda`` that is a callable object, the attributes are saved. A function is not
        saved, so pass it to the new scheduler again.
        """
        return {**super().state_dict(), "lr_lambdas": list(map(function_state, self.lr_lambdas))}

    def _load(self, state: dict[str, Any]) -> None:
        for function, saved in zip(self.lr_lambdas, state.pop("lr_lambdas"), strict=True):
            load_function_state(function, saved)
        super()._load(state)


@ops.documented(SCHEDULER)
class LambdaLR(_WithFunctions, FromScratch):
    """Set the learning rate to its initial value times ``lr_lambda(epoch)``.

    Args:
        lr_lambda: A function from the epoch, which starts at 0, to a factor. Or a list with one
            function for each group.

    >>> import nnfront as nn
    >>> optimizer = nn.optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> nn.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 4)).get_last_lr()
    [0.25]
    """

    def get_lr(self) -> list[float]:
        return self._times_factors(self.base_lrs)


@ops.documented(SCHEDULER)
class MultiplicativeLR(_WithFunctions):
    """Multiply the present learning rate by ``lr_lambda(epoch)`` in every epoch.

    Args:
        lr_lambda: A function from the epoch, which starts at 1, to a factor. Or a list with one
            function for each group.
    """

    def get_lr(self) -> list[float]:
        self._warn_outside_step()
        return self._rates() if self._is_initial else self._times_factors(self._rates())
