"""Moving a tensor between the CPU and the accelerator, or seeming to where there is none."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from nnfront._state.frames import is_eager, thread

from .._core import storage
from .._core.devices import UNKNOWN, cuda_index_for, cuda_index_of, has_accelerator, put_on
from .._core.modes import follows_jax
from .._core.tensor import wrap
from .views import clone


def moved(tensor: Any, wanted: Any) -> Any:
    """The tensor itself if it is there already, and else a copy."""
    index = cuda_index_for(wanted)
    if index == cuda_index_of(tensor):
        return tensor
    if has_accelerator():
        return put_on(index, clone(tensor) if index == UNKNOWN else _transferred(tensor, index))
    if tensor._requires_grad and not tensor._is_cell and thread.grad_enabled:
        return _moved_leaf(tensor, index)
    return put_on(index, clone(tensor))


def _moved_leaf(leaf: Any, index: int | None) -> Any:
    """Told that there is no GPU, a program may say "cpu" where it would have said "cuda".

    On a GPU this might then be no move at all, so the result has to get a ``grad`` of its own.
    """
    if index is not None:
        return put_on(index, leaf)
    copy = put_on(None, clone(leaf))
    if is_eager() and not follows_jax():
        copy.retain_grad()
    return copy


def _transferred(tensor: Any, index: int | None) -> Any:
    host = storage.on_host(tensor)
    array, edge = storage.read(tensor) if host is None else (np.array(host), None)
    if isinstance(array, jax.core.Tracer):
        return clone(tensor)
    # The default device is left open, so that the tensor can meet one on a mesh.
    place = jax.local_devices()[index] if index else None
    return wrap(np.array(array) if index is None else storage.to_device(array, place), edge)
