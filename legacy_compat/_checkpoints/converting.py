"""Writes any checkpoint as ``nnfront.save`` would, a piece of a tensor at a time."""

import json
import struct
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from nnfront._io.drafts import replacing
from nnfront._io.saving import split_structure

from . import accounting
from .dtypes import SAFETENSORS_DTYPES
from .errors import CheckpointError, listed
from .formats import File, open_checkpoint
from .formats.safetensors_file import MAX_HEADER_BYTES, ties_in
from .limits import Allowance, byte_allowance, value_allowance
from .modules.saved import is_module
from .records import Global, Record
from .searching import QUANTIZED, is_tensor, key_text
from .sparse import SavedSparse
from .storage import Array
from .tensors import Tensor
from .walking import Walker

_PIECE_BYTES = 2**24
_MAX_DENSE_BYTES = 2**26
_MAX_DEPTH = 64
_DTYPE_CODES = {dtype: code for code, dtype in SAFETENSORS_DTYPES.items()}
_DROPPED = object()


class Conversion(NamedTuple):
    tensors: int
    notes: list[str]


def convert(file: File, out: Path) -> Conversion:
    """Write ``file`` to ``out``, all or not at all. The notes say what was not carried over."""
    with open_checkpoint(file) as checkpoint:
        if out.exists() and any(map(out.samefile, checkpoint.paths)):
            raise FileExistsError(
                f"{out} is a part of what is to be converted. Choose another name."
            )
        carrier = _Carrier(checkpoint.file_size)
        content = carrier.carry(checkpoint.content, "", 0)
        if content is _DROPPED:
            raise CheckpointError(f"nothing can be converted: {carrier.notes()[0]}")
        arrays, metadata = split_structure(content)
        metadata = ties_in(checkpoint.aliases, arrays) | metadata
        # With the widest elements first, every tensor is aligned.
        arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize))
        _write(out, _header(arrays, metadata), list(arrays.values()))
        return Conversion(len(arrays), carrier.notes() + accounting.notes(checkpoint))


class _Carrier:
    """Reduces a parsed checkpoint to the arrays, scalars, dicts and lists that can be saved."""

    def __init__(self, file_size: int) -> None:
        self._walker = Walker(value_allowance(file_size))
        self._data = byte_allowance(file_size)
        self._text = Allowance(MAX_HEADER_BYTES, "characters")
        self._ancestors: set[int] = set()
        self._losses: dict[str, list[str]] = {}

    def notes(self) -> list[str]:
        """A line for each kind of loss, with its places."""
        lines = []
        for what, places in self._losses.items():
            where = listed(places) + (f" ({len(places):,} in all)" if len(places) > 5 else "")
            lines.append(what if places == [""] else f"{where}: {what}")
        return lines

    def carry(self, node: Any, place: str, depth: int) -> Any:
        self._text.spend(len(place) + (len(node) if type(node) is str else 0), "its text")
        if isinstance(node, np.generic) and isinstance(node.item(), int | float | str):
            node = node.item()  # A logged loss is a number, not a weight.
        if node is None or isinstance(node, int | float | str | jax.Array):
            return node
        if is_tensor(node) or isinstance(node, np.generic):
            return self._tensor(node, place)
        if id(node) in self._ancestors:
            return self._lose(place, "a reference to something that contains it")
        if depth >= _MAX_DEPTH:
            return self._lose(place, f"values nested over {_MAX_DEPTH} deep")
        contents = self._walker.contents(node)
        if contents is None:
            kind = node.name if isinstance(node, Global) else f"a {type(node).__name__} object"
            return self._lose(place, kind)
        if is_module(node):
            self._lose(place, f"the layers and settings of a {node.name}; its weights are kept")
        elif type(node) is Record and node.name == QUANTIZED:
            self._lose(place, "a quantized type; int_repr, scale and zero_point are kept")
        elif type(node) is Record:
            self._lose(place, f"the class {node.name}; its data is kept")
        self._ancestors.add(id(node))
        carried = self._container(contents, f"{place}." if place else "", depth + 1)
        self._ancestors.remove(id(node))
        return carried

    def _container(self, contents: Any, prefix: str, depth: int) -> Any:
        if not isinstance(contents, dict):
            items = [self.carry(item, f"{prefix}{i}", depth) for i, item in enumerate(contents)]
            return type(contents)(None if item is _DROPPED else item for item in items)
        entries = OrderedDict() if isinstance(contents, OrderedDict) else {}
        for key, node in contents.items():
            place = prefix + key_text(key)
            if not _is_plain_key(key):
                self._lose(place, "an entry whose key is not a number or valid text")
            elif (value := self.carry(node, place, depth)) is not _DROPPED:
                entries[key] = value
        return entries

    def _tensor(self, node: Any, place: str) -> Any:
        if node.dtype not in _DTYPE_CODES:
            return self._lose(place, f"a {node.dtype} array, since safetensors lacks that dtype")
        if type(node) is SavedSparse:
            self._data.spend(node.stored_bytes, "a sparse tensor")
            if node.nbytes > _MAX_DENSE_BYTES:
                self._lose(place, "a sparse layout; its indices, values and shape are kept")
                return vars(node.read())
            self._lose(place, "a sparse layout; the tensor is kept as a dense one")
        self._data.spend(node.nbytes, f"a tensor of shape {node.shape}")
        return node

    def _lose(self, place: str, what: str) -> object:
        self._losses.setdefault(what, []).append(place)
        return _DROPPED


def _is_plain_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_plain_key, key))
    if isinstance(key, str):
        return key.encode("utf-8", "ignore").decode() == key
    return key is None or isinstance(key, int | float | np.integer)


def _header(arrays: dict[str, Any], metadata: dict[str, str]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        code = _DTYPE_CODES[array.dtype]
        entries[name] = {"dtype": code, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"its keys and plain values take {len(text):,} bytes, "
            f"and safetensors allows {MAX_HEADER_BYTES:,}"
        )
    return struct.pack("<Q", len(text)) + text


def _pieces(arrays: Iterable[Any]) -> Iterator[Array]:
    for array in arrays:
        for piece in array.pieces(_PIECE_BYTES) if type(array) is Tensor else [array]:
            yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8)


def _write(out: Path, header: bytes, arrays: list[Any]) -> None:
    total = sum(array.nbytes for array in arrays)
    progress = tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None)
    with progress, replacing(out) as draft, draft.open("wb") as stream:
        stream.write(header)
        for piece in _pieces(arrays):
            progress.update(stream.write(piece.data))
