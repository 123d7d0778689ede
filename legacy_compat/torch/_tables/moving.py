"""Moving a tensor between the CPU and the accelerator, or seeming to where there is none."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from .._core import storage
from .._core.devices import cuda_index_for, cuda_index_of, has_accelerator, put_on
from .._core.tensor import wrap
from .views import clone


def moved(tensor: Any, wanted: Any) -> Any:
    """The tensor itself if it is there already, and else a copy."""
    index = cuda_index_for(wanted)
    if index == cuda_index_of(tensor):
        return tensor
    return put_on(index, _transferred(tensor, index) if has_accelerator() else clone(tensor))


def _transferred(tensor: Any, index: int | None) -> Any:
    host = storage.on_host(tensor)
    array, edge = storage.read(tensor) if host is None else (np.array(host), None)
    if isinstance(array, jax.core.Tracer):
        return clone(tensor)
    # The default device is left open, so that the tensor can meet one on a mesh.
    place = jax.local_devices()[index] if index else None
    return wrap(np.array(array) if index is None else storage.to_device(array, place), edge)
