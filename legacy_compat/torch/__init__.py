"""The stand-in for torch. ``legacy_compat.as_torch`` and ``nnfront run`` give it torch's name."""

import jax

from . import (
    _thnn as _thnn,
    amp,
    autograd,
    cuda,
    distributions,
    hub,
    legacy,
    nn,
    optim,
    serialization,
    sparse,
    utils,
)
from ._compile import compile, compiler, jit
from ._core import versions as _versions
from ._core.devices import device
from ._core.dtypes import dtype, finfo, iinfo
from ._core.missing import missing_from as _missing_from
from ._core.modes import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ._core.tensor import Size, Tensor
from ._names import NAMES as _NAMES
from ._tables.sampling import Generator, default_generator
from .amp import autocast
from .serialization import load, save

# int64 and float64 arrays stay so wherever they go. What JAX makes by default is unchanged.
jax.config.update("jax_explicit_x64_dtypes", "allow")
del jax


def __getattr__(name: str) -> object:
    return _versions.Version.of_caller() if name == "__version__" else _missing_from(__name__)(name)


__all__ = [
    "Generator",
    "Size",
    "Tensor",
    "amp",
    "autocast",
    "autograd",
    "compile",
    "compiler",
    "cuda",
    "default_generator",
    "device",
    "distributions",
    "dtype",
    "enable_grad",
    "finfo",
    "hub",
    "iinfo",
    "inference_mode",
    "is_grad_enabled",
    "jit",
    "legacy",
    "load",
    "nn",
    "no_grad",
    "optim",
    "save",
    "serialization",
    "set_grad_enabled",
    "sparse",
    "utils",
]
__all__ += [name for name in _NAMES if not name.startswith("_")]
globals().update(_NAMES)
