"""Checkpoints as safetensors files.

Arrays are stored under their paths, so a state dict is an ordinary safetensors file. The metadata
holds the format version and, as JSON, the dicts, lists and scalars around the arrays.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from .._arrays.convert import as_array, is_key
from .._cells.base import CellBase
from .._state.foreign import as_numpy
from .drafts import replacing

FORMAT_VERSION = 1
_VERSION_KEY = "nnfront.version"
_STRUCTURE_KEY = "nnfront.structure"
_MAX_DEPTH = 100
_MAX_EQUAL_HASHES = 64
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# The codes in a file of the other types that NumPy has, and the names of all that can be stored.
_CODES = re.compile(r"BOOL|BF16|C64|F(16|32|64)|[IU](8|16|32|64)")
_DTYPES = re.compile(
    "|".join([r"bool|bfloat16|complex64|float(16|32|64)|u?int(8|16|32|64)", *_FLOAT8.values()])
)
_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict}


def fields_of(value: Any) -> dict[str, Any] | None:
    """The dict that a namespace or a dataclass is saved as. None for any other value."""
    if isinstance(value, (argparse.Namespace, SimpleNamespace)):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def split_structure(obj: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The arrays in ``obj`` by unique name, and the metadata from which to put it together."""
    arrays: dict[str, Any] = {}

    def store(array: Any, path: tuple[str, ...]) -> str:
        name = ".".join(path)
        if name in arrays or name in ("", "__metadata__"):
            name = f"{name}#{len(arrays)}"
            while name in arrays:
                name += "#"
        arrays[name] = array
        return name

    def encode(value: Any, path: tuple[str, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise ValueError(
                f"Cannot save {path[0]!r}: it is nested over {_MAX_DEPTH} deep, or contains itself."
            )
        if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
            value = value.state_dict()
        if isinstance(value, np.generic) and not isinstance(value, str):
            return {"scalar": store(value, path)}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if is_key(value):
            return {
                "key": [store(jax.random.key_data(value), path), str(jax.random.key_impl(value))]
            }
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise TypeError(
                f"Cannot save the masked array at {'.'.join(path)!r}: its mask would be lost. "
                "Save its .data and .mask, or .filled()."
            )
        if hasattr(value, "__array__"):
            return {"array": store(value.detach() if isinstance(value, CellBase) else value, path)}
        if isinstance(value, Mapping):
            kind = "ordered_dict" if isinstance(value, OrderedDict) else "dict"
            places = ((key, item, (*path, str(key))) for key, item in value.items())
            return {kind: [[encode(key, at), encode(item, at)] for key, item, at in places]}
        if isinstance(value, (list, tuple)):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: [encode(item, (*path, str(i))) for i, item in enumerate(value)]}
        if (fields := fields_of(value)) is not None:
            return encode(fields, path)
        raise TypeError(
            f"Cannot save the {type(value).__name__} at {'.'.join(path)!r}. A checkpoint holds "
            "arrays, numbers, strings, None, and dicts, lists, tuples, namespaces and dataclasses "
            "of them. Convert it, as with str() for a path or a device, or leave it out."
        )

    try:
        structure = json.dumps(encode(obj, ()), separators=(",", ":"))
    finally:
        # It refers to itself, and so would keep the arrays until the next garbage collection.
        encode = None  # type: ignore[assignment]
    # Other libraries look for "format" to tell the layout of the weights, which is torch's.
    return arrays, {"format": "pt", _VERSION_KEY: str(FORMAT_VERSION), _STRUCTURE_KEY: structure}


def join_structure(arrays: Mapping[str, Any], metadata: Mapping[str, str]) -> Any:
    """Undoes ``split_structure``. A file from another program gives its arrays by name."""
    if _VERSION_KEY not in metadata:
        return dict(arrays)
    if metadata[_VERSION_KEY] != str(FORMAT_VERSION):
        raise ValueError(
            f"it has format version {metadata[_VERSION_KEY]!r}, and this nnfront reads version "
            f"{FORMAT_VERSION}. Upgrade nnfront"
        )
    unused = set(arrays)

    def take(name: str) -> Any:
        unused.remove(name)
        return arrays[name]

    def decode(node: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested over {_MAX_DEPTH} deep")
        if not isinstance(node, (dict, list)):
            return node
        ((kind, body),) = dict.items(node)  # type: ignore[arg-type]
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](decode(item, depth + 1) for item in body)
        if kind in _MAPPINGS:
            entries = [(decode(k, depth + 1), decode(v, depth + 1)) for k, v in body]
            # Keys with one hash take quadratic time to put in a dict.
            hashes = Counter(hash(key) for key, _ in entries)
            if max(hashes.values(), default=0) > _MAX_EQUAL_HASHES:
                raise ValueError(f"over {_MAX_EQUAL_HASHES} keys of a dict have one hash")
            return _MAPPINGS[kind](entries)
        if kind == "key":
            return jax.random.wrap_key_data(as_array(take(body[0])), impl=body[1])
        if kind not in ("array", "scalar"):
            raise KeyError(kind)
        return take(body) if kind == "array" else np.asarray(take(body))[()]

    try:
        obj = decode(json.loads(metadata[_STRUCTURE_KEY]), 0)
        if unused:
            raise KeyError(min(unused))
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"its metadata does not match its arrays ({error!r})") from error
    finally:
        decode = None  # type: ignore[assignment]  # as in split_structure
    return obj


def _storable(name: str, array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        raise ValueError(
            f"Cannot save {name!r}: it is split across processes, and this one holds only a part. "
            "Call nn.distributed.save in every process."
        )
    stored = np.asarray(as_numpy(array), order="C")
    if not _DTYPES.fullmatch(stored.dtype.name):
        raise TypeError(
            f"Cannot save {name!r}: safetensors has no dtype {stored.dtype}. Convert it first."
        )
    return stored


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a state dict, or dicts, lists and tuples of arrays and scalars, as safetensors.

    A module or optimizer is saved as its ``state_dict()``, and an ``argparse.Namespace`` or a
    dataclass as a dict. If the save fails or is interrupted, an earlier file at ``path`` stays
    whole.

    Args:
        obj: What to save.
        path: The file to write. Its folder must exist, and a file there must not be read-only.

    >>> import pathlib, tempfile
    >>> import nnfront as nn
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "run.safetensors")
    ...     nn.save({"model": nn.Linear(3, 2), "epoch": 4}, path)
    ...     nn.load(path)["epoch"]
    4
    """
    if isinstance(obj, (str, os.PathLike)) and not isinstance(path, (str, os.PathLike)):
        raise TypeError("nn.save takes the object first and the path second.")
    arrays, metadata = split_structure(obj)
    stored = {name: _storable(name, array) for name, array in arrays.items()}
    with replacing(path) as draft:
        try:
            safetensors.numpy.save_file(stored, draft, metadata)
        except safetensors.SafetensorError as error:
            # It gives the system's error only as text.
            if (found := re.search(r"os error (\d+)", str(error))) is None:
                raise
            code = int(found[1])
            if sys.platform == "win32":
                raise OSError(None, str(error), draft, code) from None
            raise OSError(code, os.strerror(code), draft) from None


def _read_float8(path: str | os.PathLike[str]) -> dict[str, np.ndarray[Any, Any]]:
    """safetensors writes these types from NumPy, but gives them back only as bytes."""
    return {
        name: np.frombuffer(tensor["data"], _FLOAT8[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(Path(path).read_bytes())
        if tensor["dtype"] in _FLOAT8
    }


def load(path: str | os.PathLike[str]) -> Any:
    """Read what ``save`` wrote, or any safetensors file. Arrays come as NumPy arrays.

    Args:
        path: The file to read. For files from PyTorch or Lua Torch, use ``legacy_compat.load``.
    """
    if Path(path).is_dir():
        raise IsADirectoryError(f"Cannot load {os.fspath(path)!r}: it is a folder.")
    Path(path).open("rb").close()  # safetensors reports any failure here as a missing file.
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = file.offset_keys()
            codes = {file.get_slice(name).get_dtype(): name for name in names}
            for code, name in codes.items():
                if code not in _FLOAT8 and not _CODES.fullmatch(code):
                    raise ValueError(
                        f"{name!r} has the dtype {code}, which NumPy lacks. legacy_compat.load "
                        "gives the other tensors, and the bytes of this one"
                    )
            has_float8 = codes.keys() & _FLOAT8.keys()
            float8 = _read_float8(path) if has_float8 else {}
            arrays = {n: float8[n] if n in float8 else file.get_tensor(n) for n in names}
            return join_structure(arrays, file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"Cannot load {os.fspath(path)!r}: it is damaged, or not a safetensors file "
            f"({str(error)!r}). For files from PyTorch or Lua Torch, use legacy_compat.load."
        ) from None
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)!r}: {error}.") from None
