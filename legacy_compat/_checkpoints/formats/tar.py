"""The format of the first PyTorch releases: a tar of storages, tensors and a pickle."""

import tarfile
from typing import Any

from ..errors import damaged, not_a_checkpoint, truncated
from ..limits import MAX_DIMENSIONS
from ..reading import Checkpoint, Reading
from ..records import Global
from ..source import Source
from ..tensors import Tensor, sizes
from .torch_names import TENSOR_CLASSES, storage_dtype
from .unpickler import unpickle

_MEMBERS = {"storages", "tensors", "pickle"}
_MAX_MEMBERS = 16


def matches(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def read(source: Source, reading: Reading) -> Checkpoint:
    members = _find_members(source, reading)
    storages = _read_storages(members["storages"], reading)
    tensors = _read_tensors(members["tensors"], reading, storages)

    def resolve(persistent_id: Any) -> Tensor | Global:
        match persistent_id:
            case (Global() as cls, _, _):  # The rest is its source code.
                return cls
            case str(key) if key in tensors or key in storages:
                return tensors.get(key) or storages[key]
        raise damaged("its pickle refers to a tensor that is not there")

    return Checkpoint(unpickle(members["pickle"], reading, resolve), "PyTorch tar", "PyTorch 0.1")


def _find_members(source: Source, reading: Reading) -> dict[str, Source]:
    members = {}
    try:
        with tarfile.open(fileobj=source.as_file(reading.values), mode="r:") as archive:
            for _, member in zip(range(_MAX_MEMBERS), archive, strict=False):
                members[member.name] = source.part(member.offset_data, member.size)
    except (tarfile.TarError, MemoryError) as error:
        raise truncated(f"its tar archive is incomplete or damaged ({error})") from error
    if members.keys() >= _MEMBERS:
        return members
    if members.keys() <= _MEMBERS | {"sys_info"}:
        raise truncated(f"its tar archive lacks {' and '.join(sorted(_MEMBERS - set(members)))}")
    raise not_a_checkpoint("tar", list(members))


def _read_storages(source: Source, reading: Reading) -> dict[str, Tensor]:
    storages = {}
    for _ in range(unpickle(source, reading)):
        match unpickle(source, reading):
            case (int(key), _, Global() as cls):
                dtype = storage_dtype(cls)
                data = source.take(sizes(source.unpack("<q"))[0] * dtype.itemsize)
                storages[str(key)] = Tensor.stored_in(data, dtype)
                reading.storages.append(storages[str(key)].storage)
            case _:
                raise damaged("a storage is in no known form")
    for view in unpickle(source, reading):
        match view:
            case (int(key), int(root), offset, count):
                storages[str(key)] = storages[str(root)].view(offset, (count,), (1,))
            case _:
                raise damaged("a view of a storage is in no known form")
    return storages


def _read_tensors(
    source: Source, reading: Reading, storages: dict[str, Tensor]
) -> dict[str, Tensor]:
    tensors = {}
    for _ in range(unpickle(source, reading)):
        match unpickle(source, reading), source.unpack("<i4x"):
            case (int(key), None, Global(name)), (0,) if name in TENSOR_CLASSES:
                source.take(8)  # The offset into a storage that it does not have.
                tensors[str(key)] = Tensor.empty(TENSOR_CLASSES[name])
            case (int(key), int(storage), _), (rank,) if 0 <= rank <= MAX_DIMENSIONS:
                shape, strides = source.unpack(f"<{rank}q"), source.unpack(f"<{rank}q")
                (offset,) = source.unpack("<q")
                # A tensor of no dimensions was empty then, not a scalar.
                view = storages[str(storage)].view(offset, shape or (0,), strides or (1,))
                tensors[str(key)] = view
            case _:
                raise damaged("a tensor is in no known form")
    return tensors
