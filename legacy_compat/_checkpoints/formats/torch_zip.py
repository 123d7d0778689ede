"""The format of ``torch.save`` from 1.6 on, which TorchScript archives share."""

from typing import Any

from ..errors import damaged, not_a_checkpoint
from ..reading import Checkpoint, Reading
from ..source import Source
from . import torchscript
from .storages import StorageTable
from .unpickler import unpickle
from .zip_archive import ZipArchive


def matches(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(source: Source, reading: Reading) -> Checkpoint:
    archive = ZipArchive(source, reading)
    if "model.json" in archive:
        module = torchscript.from_json(archive, reading)
        return Checkpoint(module, "TorchScript", "PyTorch 1.0 to 1.2")
    if "data.pkl" not in archive:
        raise not_a_checkpoint("zip", archive.full_names)
    content = _read_pickle(archive, reading)
    if "constants.pkl" in archive:
        module = torchscript.from_pickle(content, archive, reading)
        return Checkpoint(module, "TorchScript", "PyTorch 1.3 or later")
    era = "PyTorch 2.1 or later" if "byteorder" in archive else "PyTorch 1.6 to 2.0"
    return Checkpoint(content, "PyTorch zip", era)


def _read_pickle(archive: ZipArchive, reading: Reading) -> Any:
    table = StorageTable()
    content = unpickle(Source.of_bytes(archive.read("data.pkl")), reading, table.resolve)
    for key, vector in table.vectors.items():
        claimed, found = vector.storage, archive.storage(f"data/{key}")
        if found.nbytes < claimed.nbytes:
            raise damaged(f"storage {key} has {found.nbytes:,} bytes, not {claimed.nbytes:,}")
        vars(claimed).update(vars(found))
    return content
