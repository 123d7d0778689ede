"""The past: THNN under its old names, old checkpoints, and a stand-in for torch.

>>> import jax.numpy as jnp
>>> from legacy_compat import _thnn_mse_loss_forward
>>> float(_thnn_mse_loss_forward(jnp.ones(3), jnp.zeros(3), 2))
3.0
"""

import dis
import sys
from typing import Any

from . import _pickles, c10
from ._checkpoints import (
    CheckpointError,
    LoadReport,
    ModulePlaceholder,
    Placeholder,
    SparseTensor,
    load,
    load_into,
)
from ._checkpoints.saving import save
from ._running.importing import as_torch
from ._thnn import FUNCTIONS as _THNN_FUNCTIONS, type2backend
from ._thnn.calling import suggestion as _suggestion

__all__ = [
    "CheckpointError",
    "LoadReport",
    "ModulePlaceholder",
    "Placeholder",
    "SparseTensor",
    "as_torch",
    "c10",
    "load",
    "load_into",
    "save",
    "type2backend",
]
__all__ += list(_THNN_FUNCTIONS)
globals().update(_THNN_FUNCTIONS)
_pickles.install()


def __getattr__(name: str) -> Any:
    hint = _suggestion(name, __all__)
    # `from legacy_compat import x` would replace an AttributeError, hint and all, with its own.
    caller = sys._getframe(1)
    is_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
    if is_import and f"{__name__}.{name}" not in sys.modules:
        raise ImportError(f"cannot import name {name!r} from {__name__!r}.{hint}", name=__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}.{hint}")
