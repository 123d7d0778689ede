"""Python's operators, from the functions of the same meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from nnfront._cells.base import CellBase

from .._core.calling import NUMBERS
from .._core.tensor import Tensor
from .elementwise import bitwise_not
from .products import matmul
from .registry import METHODS

_OPERANDS = (Tensor, *NUMBERS, np.generic, np.ndarray, jax.Array, CellBase)
_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}


def _binary(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return function(other, self) if is_reflected else function(self, other)

    return apply


def install() -> None:
    for symbol, name in _ARITHMETIC.items():
        METHODS[f"__{symbol}__"] = _binary(METHODS[name])
        METHODS[f"__r{symbol}__"] = _binary(METHODS[name], is_reflected=True)
        METHODS[f"__i{symbol}__"] = _binary(METHODS[f"{name}_"])
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        METHODS[f"__{name}__"] = _binary(METHODS[name])
    METHODS.update(__matmul__=_binary(matmul), __rmatmul__=_binary(matmul, True))
    METHODS.update(__neg__=METHODS["neg"], __abs__=METHODS["abs"], __pos__=lambda self: self)
    METHODS.update(__invert__=bitwise_not)
