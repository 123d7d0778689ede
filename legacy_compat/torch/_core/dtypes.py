"""torch's dtypes and its rules of promotion."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class dtype:
    """The type of a tensor's elements. NumPy and JAX take it too."""

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.kind = name, kind
        self.dtype = np.dtype(getattr(jnp, name))
        self.itemsize = self.dtype.itemsize
        self.is_floating_point = bool(jnp.issubdtype(self.dtype, jnp.floating))
        self.is_complex = self.dtype.kind == "c"
        self.is_signed = self.dtype.kind not in "ub"

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> Any:
        return named, (self.name,)


# With the word in the name of each one's old tensor class.
_KINDS = {
    "float32": "Float",
    "float64": "Double",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "bool": "Bool",
    "complex64": "ComplexFloat",
    "complex128": "ComplexDouble",
    "uint16": "UInt16",
    "uint32": "UInt32",
    "uint64": "UInt64",
}
ALIASES = {"float": "float32", "double": "float64", "half": "float16", "short": "int16"}
ALIASES |= {"int": "int32", "long": "int64", "cfloat": "complex64", "cdouble": "complex128"}
BY_NAME = {name: dtype(name, kind) for name, kind in _KINDS.items()}
BY_NUMPY = {x.dtype: x for x in BY_NAME.values()}
_PYTHON = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}

# That of a Python float, and of a new tensor.
default: np.dtype[Any] = np.dtype(np.float32)


def named(name: str) -> dtype:
    return BY_NAME[name]


def to_numpy(value: Any) -> Any:
    """NumPy's dtype for torch's, or for one of Python's number types. None stays None."""
    if value is None or isinstance(value, np.dtype):
        return value
    if not isinstance(value, dtype) and value not in _PYTHON:
        raise TypeError(f"Expected a dtype such as torch.float32, but got {value!r}.")
    return (value if isinstance(value, dtype) else BY_NAME[_PYTHON[value]]).dtype


def category(kind: Any) -> int:
    """0 for bool, 1 for integers, 2 for floats and 3 for complex numbers."""
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(np.dtype(kind).kind, 2)


def is_inexact(kind: Any) -> bool:
    return kind.kind not in "biu"


def promote_types(first: Any, second: Any) -> Any:
    """Unlike in NumPy, an integer never widens a float."""
    low, high = sorted((first, second), key=category)
    if category(low) < 2 <= category(high):
        return high
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        return jnp.promote_types(low, high)


def of_number(kind: Any) -> Any:
    """The dtype that a Python number of this kind gets."""
    ladder = np.dtype(bool), np.dtype(np.int64), default, promote_types(default, np.dtype("c8"))
    return ladder[category(kind)]


def result_type(*operands: Any) -> Any:
    """Arrays count before those with no axes, and those before numbers, within a category."""
    ranks: dict[int, Any] = {}
    for operand in operands:
        is_number = not hasattr(operand, "dtype") or getattr(operand, "weak_type", False)
        kind = getattr(operand, "dtype", type(operand))
        rank, kind = (2, of_number(kind)) if is_number else (int(operand.ndim == 0), kind)
        ranks[rank] = promote_types(ranks.get(rank, kind), kind)
    result, *lesser = (ranks[rank] for rank in sorted(ranks))
    for kind in lesser:
        if category(kind) > category(result):
            keeps_width = category(result) == 2
            result = promote_types(result, np.dtype("c8")) if keeps_width else kind
    return result


def floating(kind: Any) -> Any:
    return kind if is_inexact(kind) else default


def accumulating(kind: Any) -> Any:
    return np.dtype(np.float32) if category(kind) == 2 and kind.itemsize < 4 else kind


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: Any = None) -> None:
        limits = jnp.finfo(default if type is None else to_numpy(type))  # type: ignore[no-untyped-call]
        self.bits, self.dtype = limits.bits, limits.dtype.name
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        limits = np.iinfo(to_numpy(type))
        self.bits, self.max, self.min = limits.bits, int(limits.max), int(limits.min)
