"""The persistent ids through which a torch pickle refers to its storages."""

from typing import Any

from ..errors import damaged
from ..records import Global
from ..storage import Storage
from ..tensors import Tensor, sizes
from .torch_names import storage_dtype


class StorageTable:
    """Collects the storages that a pickle names, for its reader to find in the file."""

    def __init__(self) -> None:
        self.vectors: dict[str, Tensor] = {}

    def resolve(self, persistent_id: Any) -> Tensor | Global:
        match persistent_id:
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
        dtype = storage_dtype(cls)
        nbytes = sizes([count])[0] * dtype.itemsize
        if key not in self.vectors:
            self.vectors[key] = Tensor.over(Storage(nbytes), dtype)
        storage = self.vectors[key].storage
        if storage.nbytes != nbytes:
            raise damaged(f"storage {key} is given two sizes")
        return Tensor.over(storage, dtype)
