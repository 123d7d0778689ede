"""Moving a tensor between the CPU and the accelerator, or seeming to where there is none."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from .._core import storage
from .._core.devices import CPU, accelerator_for, device, has_accelerator, pretence
from .._core.tensor import wrap
from .views import clone


def moved(tensor: Any, wanted: Any) -> Any:
    """The tensor itself, if it is there already."""
    target = accelerator_for(wanted)
    if has_accelerator():
        return _really_moved(tensor, target)
    return clone(tensor) if pretence.is_on and _would_be_copied(tensor, wanted) else tensor


def _would_be_copied(tensor: Any, wanted: Any) -> bool:
    """A program for a GPU may refill a batch's NumPy array, and keep ``weight.cpu()`` for later.

    What NumPy shares is surely meant for the CPU. Anything else is taken to be meant for the GPU.
    """
    # `CPU` itself came from a tensor's `.device`, which does not tell what the program meant.
    if wanted is CPU or (tensor._requires_grad and not tensor._is_cell):
        return False
    return storage.is_shared_with_numpy(tensor) == (device(wanted).type == "cuda")


def _really_moved(tensor: Any, target: Any) -> Any:
    array, edge = (
        storage.read(tensor) if storage.on_host(tensor) is None else (np.array(tensor), None)
    )
    if isinstance(array, jax.core.Tracer) or (target is None and isinstance(array, np.ndarray)):
        return tensor
    if target is not None and isinstance(array, jax.Array) and array.devices() == {target}:
        return tensor
    # The default device is left open, so that the tensor can meet one on a mesh.
    place = None if target == jax.local_devices()[0] else target
    return wrap(np.array(array) if target is None else storage.to_device(array, place), edge)
