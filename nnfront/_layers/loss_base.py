"""What the loss layers have in common."""

from __future__ import annotations

from .._arrays.convert import ArrayLike
from .._cells.cells import Buffer
from .._module.module import Module
from ..functional._loss_support import legacy_reduction


class Loss(Module):
    """A loss with a ``reduction``. The older ``size_average`` and ``reduce`` win if given."""

    def __init__(
        self, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.reduction = legacy_reduction(size_average, reduce, reduction)


class WeightedLoss(Loss):
    """A loss that also has a ``weight``, as a buffer."""

    weight: Buffer | None

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)
