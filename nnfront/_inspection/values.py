"""Finding the arrays in what a layer takes or returns."""

from __future__ import annotations

from typing import Any

import jax

from .._cell_base import CellBase
from .._state.stateful import is_stateful
from .._state.values import is_host_array, is_record, one_level


def arrays_in(value: Any) -> list[Any]:
    """The arrays and cells in pytrees and dataclasses, in order. Modules are not opened."""
    arrays, pending, opened = [], [value], {}
    while pending:
        item = pending.pop()
        if isinstance(item, (jax.Array, CellBase)) or is_host_array(item):
            arrays.append(item)
        elif not is_stateful(item) and id(item) not in opened:
            opened[id(item)] = item
            pending += reversed(_parts(item))
    return arrays


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if is_record(value):
        names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
        return [getattr(value, name, None) for name in names]
    return (one_level(value) or ([], None))[0]
