"""``torch.load`` and ``torch.save``, which are ``legacy_compat``'s with tensors."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

import nnfront as nn

from .._checkpoints import CheckpointError, ModulePlaceholder
from .._checkpoints.errors import printable
from .._checkpoints.records import Global, Record
from .._checkpoints.saving import Place, Saver, write
from ._building import read
from ._cells import Buffer, Parameter
from ._core import dtypes, steps, storage
from ._core.devices import UNKNOWN, cuda_index_for, cuda_index_of, device
from ._core.missing import PACKAGE, missing_from, public_name
from ._core.tensor import Size, Tensor
from ._core.ties import settle_all
from ._tables.conversion import TensorType, own_attributes
from ._tables.views import storage_offset
from ._thnn import Backend
from .nn import functional

__getattr__ = missing_from(__name__)

# Views that strides alone do not describe.
_OF_COMPLEX_NUMBERS = (steps.Conjugate, steps.Parts, steps.Joined)


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """No code in the file runs, whatever ``weights_only`` says."""
    content, modules = read(f, _destination(map_location))
    for module, name in modules.items():
        is_torchs = name.startswith(("torch.", "__torch__."))
        if isinstance(module, ModulePlaceholder) and not is_torchs:
            where, _, kind = printable(name).rpartition(".")
            remedy = (
                f"Define {kind} in the script" if where == "__main__" else f"Write `import {where}`"
            )
            raise CheckpointError(
                f"The file holds a {printable(name)}, and torch.load imports nothing. {remedy} "
                "before it. To read the weights alone, use legacy_compat.load."
            )
    return content


def _destination(map_location: Any) -> int | None:
    """The device of all a file's tensors, whichever each was saved from."""
    if callable(map_location):
        return cuda_index_of(map_location(Tensor(), "cpu"))
    return UNKNOWN if isinstance(map_location, dict | None) else cuda_index_for(map_location)


def default_restore_location(storage: Any, location: str) -> Any:
    return storage.to(location)


class _Saver(Saver):
    """As in torch, NumPy's arrays and numbers stay NumPy's."""

    def as_saved(self, value: Any) -> Any:
        if isinstance(value, dtypes.dtype):
            return Global(repr(value))
        if isinstance(value, FunctionType) and value.__module__ in (PACKAGE, functional.__name__):
            return Global(f"{public_name(value.__module__)}.{value.__name__}")
        if isinstance(value, TensorType):
            return Global(f"{value.__module__}.{value.__name__}")
        if isinstance(value, (device, Size)):
            argument = str(value) if isinstance(value, device) else tuple(value)
            return Record(f"torch.{type(value).__name__}", (argument,), is_call=True)
        return None if isinstance(value, Backend) else super().as_saved(value)

    def place_of(self, tensor: Any) -> Place:
        """As in torch, a view is saved with all of its base."""
        if not isinstance(tensor, Tensor) or tensor._view is None:
            return super().place_of(tensor)
        root, path = storage.root_of(tensor)
        is_complex = any(isinstance(step, _OF_COMPLEX_NUMBERS) for step, _ in path)
        if is_complex or (layout := storage.layout_of(tensor)) is None or not layout.size:
            return Place(object(), storage.values_of(tensor))
        whole = super().place_of(root)
        return whole._replace(offset=storage_offset(tensor), strides=layout.strides)

    def attributes_of(self, tensor: Any) -> dict[str, Any]:
        return own_attributes(tensor, Buffer) if isinstance(tensor, Tensor) else {}

    def is_tensor(self, value: Any) -> bool:
        return False

    def is_number(self, value: Any) -> bool:
        return isinstance(value, float) and not isinstance(value, np.generic)

    def is_parameter(self, value: Any) -> bool:
        return isinstance(value, Parameter if isinstance(value, Tensor) else nn.Parameter)


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """The pickle always has protocol 2, which every torch reads."""
    if pickle_module is not pickle:
        raise NotImplementedError("torch.save writes only with Python's own pickle.")
    settle_all()
    write(_Saver, obj, f, _use_new_zipfile_serialization)


def add_safe_globals(safe_globals: Any) -> None:
    """They are never needed: an object of another class loads as a placeholder with its data."""


@contextlib.contextmanager
def safe_globals(safe_globals: Any) -> Iterator[None]:
    yield


class SourceChangeWarning(Warning):
    """Old programs filter it. It is never given."""
