"""``torch.nn.init``: nnfront's own initialisers, run on a cell that has the tensor's values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from nnfront import init as _native
from nnfront._cells.cells import Data
from nnfront._state.slot import Slot

from .._cells import with_their_types
from .._core import modes
from .._core.missing import missing_from
from .._core.storage import array_of, write
from .._core.tensor import Tensor
from .._tables.sampling import key_from

__getattr__ = missing_from(__name__)
__all__ = list(_native.__all__)
calculate_gain = _native.calculate_gain
_calculate_correct_fan = _native._calculate_correct_fan
_calculate_fan_in_and_fan_out = _native._calculate_fan_in_and_fan_out


def _filling(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def fill(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return native(tensor, *args, **kwargs)
        if kwargs.get("generator") is not None:
            kwargs["generator"] = key_from(kwargs["generator"])
        numbers = [x.item() if isinstance(x, Tensor) else x for x in args]
        with modes.no_grad(), with_their_types([tensor]):
            cell = Data(tensor._slot if tensor._is_cell else Slot(array_of(tensor)))
            native(cell, *numbers, **kwargs)
            if not tensor._is_cell:
                write(tensor, (cell.value, None))
        return tensor

    fill.__module__ = __name__
    return fill


globals().update({x: _filling(getattr(_native, x)) for x in __all__ if x != "calculate_gain"})
