"""The persistent ids through which a torch pickle refers to its storages."""

from typing import Any

from ..dtypes import DTYPES
from ..errors import damaged
from ..records import Global, Record
from ..storage import Storage
from ..tensors import Tensor, sizes
from .torch_names import STORAGE_CLASSES

# These count bytes, each of which holds several values.
_PACKED = ("torch.QUInt4x2Storage", "torch.QUInt2x4Storage")


class StorageTable:
    """Collects the storages that a pickle names, for its reader to find in the file."""

    def __init__(self) -> None:
        self.vectors: dict[str, Tensor] = {}
        # By key, the class of each storage whose element size is not known.
        self.of_unknown_kind: dict[str, str] = {}

    def resolve(self, persistent_id: Any) -> Tensor | Global | Record:
        match persistent_id:
            case ("storage", Global(name), str(key), _, count, *_) if name not in STORAGE_CLASSES:
                if name not in _PACKED:
                    self.of_unknown_kind[key] = name
                self._vector(Global(name), key, count)
                return Record(name, state={"bytes": self.vectors[key]})
            case ("storage", Global() as cls, str(key), _, count):
                return self._vector(cls, key, count)
            case ("storage", Global() as cls, str(key), _, count, None):
                return self._vector(cls, key, count)
            case ("storage", Global() as cls, str(key), _, count, (_, offset, length)):
                return self._vector(cls, key, count).view(offset, (length,), (1,))
            case ("module", Global() as cls, _, _):  # The rest is its source code.
                return cls
        raise damaged("a reference to a storage is in no known form")

    def _vector(self, cls: Global, key: str, count: Any) -> Tensor:
        dtype = STORAGE_CLASSES.get(cls.name, DTYPES["uint8"])
        nbytes = sizes([count])[0] * dtype.itemsize
        if key not in self.vectors:
            self.vectors[key] = Tensor.over(Storage(nbytes), dtype)
        storage = self.vectors[key].storage
        if storage.nbytes != nbytes:
            raise damaged(f"storage {key} is given two sizes")
        return Tensor.over(storage, dtype)
