"""The format of ``torch.save`` up to 1.5: five pickles, then the data of each storage."""

from ..errors import CheckpointError, damaged
from ..reading import Checkpoint, Reading
from ..source import Source
from .storages import StorageTable
from .unpickler import unpickle

FORMAT = "PyTorch legacy stream"
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_VERSION = 1001


def matches(head: bytes) -> bool:
    as_text = b"L%d" % _MAGIC_NUMBER
    as_binary = b"\x8a\x0a" + _MAGIC_NUMBER.to_bytes(10, "little")
    return head.startswith(as_text) or (head.startswith(b"\x80") and as_binary in head[:23])


def read(source: Source, reading: Reading) -> Checkpoint:
    unpickle(source, reading)
    version = unpickle(source, reading)
    if type(version) is not int or version != _VERSION:
        raise CheckpointError(f"its format version is not {_VERSION}, the only one known")
    unpickle(source, reading)  # The writer's byte order; the data is little-endian regardless.
    table = StorageTable()
    content = unpickle(source, reading, table.resolve)
    if table.of_unknown_kind:  # Nothing says where such a storage ends.
        kind = next(iter(table.of_unknown_kind.values()))
        raise CheckpointError(f"it holds a {kind}, which is not a known kind of storage")
    keys = unpickle(source, reading)
    is_list = type(keys) is list and all(type(key) is str for key in keys)
    if not is_list or len(keys) != len(table.vectors) or set(keys) != set(table.vectors):
        raise damaged("its list of storages differs from those that its tensors use")
    for key in keys:
        vector = table.vectors[key]
        (count,) = source.unpack("<q")
        if count != vector.size:
            raise damaged(f"storage {key} has {count:,} elements, not {vector.size:,}")
        vector.storage.data = source.take(vector.nbytes)
        reading.storages.append(vector.storage)
    return Checkpoint(content, FORMAT, _era(reading.names))


def _era(names: set[str]) -> str:
    if "torch._utils._rebuild_tensor_v2" not in names:
        has_tensors = any(name.endswith("Storage") for name in names)
        return "PyTorch 0.1 to 0.3" if has_tensors else "PyTorch 0.1 or later"
    if "torch.nn.backends.thnn._get_thnn_function_backend" in names:
        return "PyTorch 0.4 to 1.3"
    return "PyTorch 0.4 or later"
