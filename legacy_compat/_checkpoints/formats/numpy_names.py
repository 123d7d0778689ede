"""The allow-list's names from NumPy, rebuilt without NumPy's own ``__setstate__``.

That method trusts a dtype's flags, so a file could have its bytes taken for pointers.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import damaged
from ..reading import Reading, encode_text
from ..records import Global, Record
from ..storage import Array
from ..tensors import sizes
from .python_names import Args, Call

_TYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|O[48]|[SU][1-9][0-9]{0,7}")
_ARRAY_CLASSES = ("numpy.ndarray", "numpy.matrix")


def _dtype(reading: Reading, record: Record) -> Any:
    """A structured or other unusual dtype stays a record, and so do its arrays."""
    match record.args, record.state:
        case (str(code), *_), (_, "<" | ">" | "|" | "=" as order, None, None, None, *_):
            if _TYPE_CODE.fullmatch(code):
                return np.dtype(object if code.startswith("O") else order + code)
    return NotImplemented


def _from_bytes(
    reading: Reading, data: Any, dtype: np.dtype[Any], shape: Any, is_fortran: bool = False
) -> Array:
    shape = sizes(shape)
    if isinstance(data, str):
        data = encode_text(data)
    if dtype.hasobject or not isinstance(data, bytes | bytearray):
        raise damaged("the data of a NumPy array is of the wrong kind")
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise damaged(f"a NumPy {dtype} array of shape {shape} has {len(data):,} bytes")
    reading.bytes.spend(len(data), "a NumPy array")
    array = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
    if dtype.kind == "U" and array.view(np.uint32).max(initial=0) > 0x10FFFF:
        raise damaged("a NumPy array of text holds an invalid character")
    return array.reshape(shape, order="F" if is_fortran else "C")


def _from_objects(reading: Reading, items: Any, shape: Any) -> Array:
    if type(items) is not list:
        raise damaged("the data of a NumPy array is of the wrong kind")
    reading.values.spend(len(items), "a NumPy array")
    return np.fromiter(items, object, len(items)).reshape(sizes(shape))


def _array(reading: Reading, record: Record) -> Any:
    match record.args, record.state:
        case (Global(name), *_), (*_, shape, np.dtype() as dtype, int(is_fortran), data):
            if name not in _ARRAY_CLASSES:
                return NotImplemented
            if dtype.hasobject:
                return _from_objects(reading, data, shape)
            return _from_bytes(reading, data, dtype, shape, bool(is_fortran))
    return NotImplemented


def _scalar(reading: Reading, args: Args) -> Any:
    match args:
        case (np.dtype() as dtype, data):
            return _from_bytes(reading, data, dtype, ())[()]
    return NotImplemented


def _buffer(reading: Reading, args: Args) -> Any:
    match args:
        case (data, np.dtype() as dtype, shape, "C" | "F" as order):
            return _from_bytes(reading, data, dtype, shape, order == "F")
    return NotImplemented


_CORES = ("numpy.core", "numpy._core")

CALLS: dict[str, Call] = {
    **{f"{core}.multiarray.scalar": _scalar for core in _CORES},
    **{f"{core}.numeric._frombuffer": _buffer for core in _CORES},
}

FINISHERS: dict[str, Callable[[Reading, Record], Any]] = {
    "numpy.dtype": _dtype,
    **{f"{core}.multiarray._reconstruct": _array for core in _CORES},
}
