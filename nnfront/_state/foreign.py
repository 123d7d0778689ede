"""Reading other libraries' arrays, without importing those libraries."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

# NumPy has these only through JAX's ml_dtypes, which gives them torch's names and bit layouts.
_TORCH_ONLY = ("torch.bfloat16", "torch.float8_")


def imported_torch() -> Any:
    """torch, if the program has imported it, and no other module has taken its name."""
    module = sys.modules.get("torch")
    return module if getattr(module, "__name__", None) == "torch" else None


def as_numpy(value: Any) -> np.ndarray[Any, Any]:
    """``np.asarray``, also for torch's bfloat16 and float8 tensors. It shares their memory."""
    try:
        return np.asarray(value)
    except TypeError:
        torch = imported_torch()
        is_tensor = isinstance(value, getattr(torch, "Tensor", ()))
        if not (is_tensor and str(value.dtype).startswith(_TORCH_ONLY)):
            raise
        # torch's other refusals hold for every dtype.
        if value.device.type != "cpu" or value.layout != torch.strided:
            raise
    dtype = np.dtype(str(value.dtype).removeprefix("torch."))
    return np.asarray(value.view(getattr(torch, f"int{8 * dtype.itemsize}"))).view(dtype)
