"""Finding the arrays in what a layer takes or returns."""

from __future__ import annotations

from typing import Any

import jax

from .._arrays.convert import as_array
from .._cells.base import CellBase
from .._state.cell_kinds import HasSlot
from .._state.containers import leaves_in
from .._state.values import is_host_array


def arrays_in(value: Any) -> list[Any]:
    """The arrays and cells in containers, in order. Modules are not opened."""
    found = [x for x in leaves_in(value) if isinstance(x, (jax.Array, HasSlot)) or is_host_array(x)]
    is_foreign = [isinstance(x, HasSlot) and not isinstance(x, CellBase) for x in found]
    return [
        as_array(x.detach()) if foreign else x for x, foreign in zip(found, is_foreign, strict=True)
    ]
