"""``torch.optim.lr_scheduler``: nnfront's own, with the ways of torch's older versions."""

from __future__ import annotations

import inspect
from abc import ABCMeta
from typing import Any

import nnfront as nn

from ._core import versions
from ._core.missing import PACKAGE


class _Scheduler:
    """The first base of each of torch's schedulers."""

    last_epoch: Any
    optimizer: Any
    verbose = False

    def __init__(self, *args: Any, verbose: Any = False, **kwargs: Any) -> None:
        initialise = super().__init__
        is_plateau = isinstance(self, nn.optim.lr_scheduler.ReduceLROnPlateau)
        place = 4 if is_plateau else len(inspect.signature(initialise).parameters)
        if len(args) > place and isinstance(args[place], bool):
            verbose, args = args[place], args[:place] + args[place + 1 :]
        initialise(*args, **kwargs)
        if verbose is True:
            self.verbose = True

    def _initial_step(self) -> None:
        is_new = self.last_epoch == -1
        super()._initial_step()  # type: ignore[misc]
        if is_new and versions.has("a scheduler's first step is epoch 0"):
            self.last_epoch = -1

    def _set_rates(self, rates: Any) -> None:
        rates = list(rates)
        for index, group in enumerate(self.optimizer.param_groups if self.verbose else ()):
            if group["lr"] != rates[index]:
                print(f"The learning rate of group {index} is now {rates[index]:.4e}.")
        super()._set_rates(rates)  # type: ignore[misc]


def _scheduler(native: Any) -> Any:
    return ABCMeta(
        native.__name__, (_Scheduler, native), {"__module__": f"{PACKAGE}.optim.lr_scheduler"}
    )


SCHEDULERS = {
    x: _scheduler(getattr(nn.optim.lr_scheduler, x)) for x in nn.optim.lr_scheduler.__all__
}
for _kind in SCHEDULERS.values():
    SCHEDULERS["LRScheduler"].register(_kind)
