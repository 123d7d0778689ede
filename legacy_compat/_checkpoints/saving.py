"""Writing torch's zip format."""

from __future__ import annotations

import io
import os
import pickle
import struct
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import jax
import numpy as np

import nnfront as nn
from nnfront._arrays.views import View
from nnfront._arrays.writable import unwrap
from nnfront._io.drafts import replacing
from nnfront._state.cell_kinds import HasSlot
from nnfront._state.foreign import as_numpy

from .dtypes import CLASS_DTYPES, DTYPES
from .formats import File
from .formats.legacy_stream import _MAGIC_NUMBER, _VERSION
from .modules.recording import recorded
from .records import Global, Record

_ALIGNMENT = 64
_STORAGES = {dtype: kind for kind, dtype in CLASS_DTYPES.items() if not kind.startswith("Q")}


class Place(NamedTuple):
    """Where a tensor's elements are. Those with the same owner and array share a storage.

    The array alone does not tell: it never changes, so a copy may well hold the very same one.
    """

    owner: object
    array: Any
    offset: int = 0
    # In elements. None for the whole array, in order.
    strides: tuple[int, ...] | None = None


class _Storage:
    def __init__(self, key: str, place: Place) -> None:
        # Holding the owner keeps its id from being used again.
        self.key, self.owner, self.array = key, place.owner, place.array
        self.dtype = np.dtype(self.array.dtype).newbyteorder("=")
        if self.dtype not in DTYPES.values():
            raise TypeError(
                f"torch has no tensors of {self.array.dtype}. Convert that array first."
            )


class Saver(pickle._Pickler):
    """The pickler that is written in Python, as the other names only what it can import."""

    write: Any

    def __init__(self, file: IO[bytes], is_zip: bool) -> None:
        super().__init__(file, 2)
        self._is_zip = is_zip
        self.storages: dict[tuple[int, int], _Storage] = {}

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not _Storage:
            return None
        count = int(np.prod(obj.array.shape))
        if obj.dtype not in _STORAGES:
            return (
                "storage",
                Global("torch.storage.UntypedStorage"),
                obj.key,
                "cpu",
                count * obj.dtype.itemsize,
            )
        return (
            "storage",
            Global(f"torch.{_STORAGES[obj.dtype]}Storage"),
            obj.key,
            "cpu",
            count,
            *([] if self._is_zip else [None]),
        )

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        found = obj if id(obj) in self.memo else self.as_saved(obj)  # type: ignore[attr-defined]
        if type(found) is Global:
            module, _, name = found.name.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        elif type(found) is Record:
            self.save(Global(found.name))
            self.save(found.args)
            self.write(pickle.REDUCE if found.is_call else pickle.NEWOBJ)
            # One array in two places would come back as one tensor, which torch writes to.
            if isinstance(obj, HasSlot) or not isinstance(obj, jax.Array):
                self.memoize(obj)  # type: ignore[attr-defined]
            if found.state is not None:
                self.save(found.state)
                self.write(pickle.BUILD)
        else:
            super().save(found, save_persistent_id)  # type: ignore[misc]

    def as_saved(self, value: Any) -> Any:
        """What the file is to hold in the place of ``value``."""
        if isinstance(value, (HasSlot, jax.Array)) or self.is_tensor(value):
            return self._tensor(value)
        if self.is_number(value):
            return value.item() if isinstance(value, np.generic) else float(value)
        if type(value) is dict and value.keys() >= {"state", "param_groups"}:
            return {**value, "state": {k: _with_float_step(x) for k, x in value["state"].items()}}
        return recorded(value)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUMm"

    def is_number(self, value: Any) -> bool:
        return isinstance(value, (np.number, np.bool_, float))

    def place_of(self, tensor: Any) -> Place:
        if isinstance(tensor, HasSlot):
            return Place(tensor._slot, tensor._slot.read())
        if isinstance(tensor, View):
            return Place(tensor._source.slot() or tensor._source.slot, unwrap(tensor))
        return Place(tensor if isinstance(tensor, np.ndarray) else object(), tensor)

    def _tensor(self, value: Any) -> Record:
        place = self.place_of(value)
        storage = self.storages.setdefault(
            (id(place.owner), id(place.array)), _Storage(str(len(self.storages)), place)
        )
        shape, trained = tuple(value.shape), bool(getattr(value, "requires_grad", False))
        in_order = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
        is_parameter = self.is_parameter(value)
        layout = place.offset, shape, place.strides or in_order
        args: Any = (storage, *layout, trained and not is_parameter, OrderedDict())
        if storage.dtype in _STORAGES:
            tensor = Record("torch._utils._rebuild_tensor_v2", args, is_call=True)
        else:
            args = (*args, Global(f"torch.{storage.dtype.name}"))
            tensor = Record("torch._utils._rebuild_tensor_v3", args, is_call=True)
        attributes = self.attributes_of(value)
        if is_parameter:
            name = "_rebuild_parameter_with_state" if attributes else "_rebuild_parameter"
            args = tensor, trained, OrderedDict(), *([attributes] if attributes else [])
            return Record(f"torch._utils.{name}", args, is_call=True)
        if attributes:
            args = Global(tensor.name), Global("torch.Tensor"), args, attributes
            return Record("torch._tensor._rebuild_from_type_v2", args, is_call=True)
        return tensor

    def attributes_of(self, tensor: Any) -> dict[str, Any]:
        return {}

    def is_parameter(self, value: Any) -> bool:
        return isinstance(value, nn.Parameter)


def _with_float_step(state: Any) -> Any:
    """torch's optimizers count in a float32 tensor."""
    is_counted = isinstance(state, Mapping) and isinstance(state.get("step"), jax.Array)
    return {**state, "step": jax.numpy.asarray(state["step"], np.float32)} if is_counted else state


def _add(archive: zipfile.ZipFile, name: str, data: Any) -> None:
    """The data starts at a multiple of 64 bytes, so that torch can map it."""
    entry = zipfile.ZipInfo(f"archive/{name}")
    entry.file_size = len(data)
    is_large = len(data) * 1.05 > zipfile.ZIP64_LIMIT
    entry.CRC = entry.compress_size = 0
    padding = -(archive.start_dir + len(entry.FileHeader(is_large)) + 4) % _ALIGNMENT
    entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=is_large) as stream:
        stream.write(data)


def _bytes_of(storage: _Storage) -> Any:
    return np.ascontiguousarray(as_numpy(storage.array), storage.dtype).reshape(-1).view(np.uint8)


def _write_zip(file: IO[bytes], pickled: bytes, storages: list[_Storage]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _add(archive, "data.pkl", pickled)
        _add(archive, "byteorder", sys.byteorder.encode())
        for storage in storages:
            _add(archive, f"data/{storage.key}", _bytes_of(storage))
        _add(archive, "version", b"3\n")


def _write_stream(file: IO[bytes], pickled: bytes, storages: list[_Storage]) -> None:
    """The format of torch before 1.6."""
    if odd := [x.dtype for x in storages if x.dtype not in _STORAGES]:
        raise TypeError(f"torch's old format has no tensors of {odd[0]}. Use the zip format.")
    sizes = {"short": 2, "int": 4, "long": 4}
    machine = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": sizes}
    for header in (_MAGIC_NUMBER, _VERSION, machine):
        pickle.dump(header, file, 2)
    file.write(pickled)
    pickle.dump([storage.key for storage in storages], file, 2)
    for storage in storages:
        file.write(struct.pack("<q", storage.array.size))
        file.write(_bytes_of(storage))


def write(kind: type[Saver], obj: Any, file: File, is_zip: bool = True) -> None:
    pickled = io.BytesIO()
    saver = kind(pickled, is_zip)
    saver.dump(obj)
    with ExitStack() as stack:
        if isinstance(file, (str, os.PathLike)):
            file = stack.enter_context(open(stack.enter_context(replacing(file)), "wb"))
        (_write_zip if is_zip else _write_stream)(
            file, pickled.getvalue(), [*saver.storages.values()]
        )


def save(obj: Any, file: File) -> None:
    """Write a state dict, a training checkpoint or a model in torch's own format.

    Arrays become tensors, so ``torch.load(file, weights_only=True)`` reads anything that is made
    of them, numbers, strings, lists and dicts. A save that fails leaves the old file as it was.

    Args:
        obj: What to save, such as ``model.state_dict()``.
        file: A path, or a file that is open for writing bytes.

    >>> import io, legacy_compat
    >>> file = io.BytesIO()
    >>> legacy_compat.save({"epoch": 3, "model": nn.Linear(3, 2).state_dict()}, file)
    >>> _ = file.seek(0)
    >>> legacy_compat.load(file)["model"]["weight"].shape
    (2, 3)
    """
    write(Saver, obj, file)
