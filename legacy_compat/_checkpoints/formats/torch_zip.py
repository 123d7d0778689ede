"""The format of ``torch.save`` from 1.6 on, which TorchScript archives share."""

from typing import Any

from ..errors import CheckpointError, damaged, not_a_checkpoint
from ..reading import Checkpoint, Reading
from ..source import Source
from . import torchscript
from .storages import StorageTable
from .unpickler import unpickle
from .zip_archive import Archive, ZipArchive

_WITH_TORCH = "Load it with {} where torch is installed, and torch.save its state_dict()."
# Other zip files that hold weights, by how a member's name ends.
_OTHER_KINDS = {
    ("archive_format", "serialized_exported_program.json", "serialized_state_dict.json"): (
        f"this is a program saved by torch.export. {_WITH_TORCH.format('torch.export.load')}"
    ),
    ("extern_modules",): (
        f"this is a torch.package. {_WITH_TORCH.format('torch.package.PackageImporter')}"
    ),
    (".npy",): "this is NumPy's .npz format. Use model.load_state_dict(dict(numpy.load(path))).",
}
# All that torch writes if it cannot pickle the object.
_BOOKKEEPING = ("/version", "/byteorder", "/.data/serialization_id")


def matches(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def read(source: Source, reading: Reading) -> Checkpoint:
    archive = ZipArchive(source, reading)
    if "model.json" not in archive and "data.pkl" not in archive:
        for endings, message in _OTHER_KINDS.items():
            if any(name.endswith(endings) for name in archive.full_names):
                raise CheckpointError(message)
        if archive.full_names and all(x.endswith(_BOOKKEEPING) for x in archive.full_names):
            raise CheckpointError(
                "torch.save failed while it wrote this file, which holds no data. Save it again."
            )
        raise not_a_checkpoint("zip", archive.full_names)
    return read_archive(archive, reading)


def read_archive(archive: Archive, reading: Reading) -> Checkpoint:
    if "model.json" in archive:
        module = torchscript.from_json(archive, reading)
        return Checkpoint(module, "TorchScript", "PyTorch 1.0 to 1.2")
    content = _read_pickle(archive, "data", reading)
    if "constants.pkl" in archive:
        constants = _read_pickle(archive, "constants", reading)
        module = torchscript.from_pickle(content, constants, archive, reading)
        return Checkpoint(module, "TorchScript", "PyTorch 1.3 or later")
    era = "PyTorch 2.1 or later" if "byteorder" in archive else "PyTorch 1.6 to 2.0"
    return Checkpoint(content, "PyTorch zip", era)


def _read_pickle(archive: Archive, name: str, reading: Reading) -> Any:
    """The pickle ``name.pkl``, whose storages are in the folder ``name``."""
    table = StorageTable()
    content = unpickle(Source.of_bytes(archive.read(f"{name}.pkl")), reading, table.resolve)
    for key, vector in table.vectors.items():
        claimed, found = vector.storage, archive.storage(f"{name}/{key}")
        if found.nbytes < claimed.nbytes:
            raise damaged(f"storage {key} has {found.nbytes:,} bytes, not {claimed.nbytes:,}")
        vars(claimed).update(vars(found))
        if key in table.of_unknown_kind:
            vector.shape = (found.nbytes // vector.dtype.itemsize,)
        reading.storages.append(claimed)
    for member in archive.names:
        folder, _, key = member.partition("/")
        if folder == name and key[:1].isdigit() and key not in table.vectors:
            reading.storages.append(archive.storage(member))
    return content
