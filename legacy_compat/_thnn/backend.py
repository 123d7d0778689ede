"""``type2backend``, through which custom layers reached THNN's C functions."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._cells.base import CellBase

from .c_methods import methods_of
from .c_modules import C_MODULES, SUBSTITUTES
from .calling import suggestion

_TORCH_TYPE = re.compile(
    r"torch\.((cuda\.)?(Float|Double|Half|BFloat16)?Tensor|float(16|32|64)|bfloat16)"
)
_ARRAY_TYPES = (jax.Array, jax.core.Tracer, np.ndarray, CellBase)


def _refusal(name: str, substitute: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"THNN's {name} is not provided. Use {substitute}.")

    return refuse


class Backend:
    """THNN's C functions as attributes. Each takes ``library_state`` first."""

    library_state = 0

    def __init__(self) -> None:
        for name, module in C_MODULES.items():
            for method in methods_of(name, module):
                setattr(self, method.__name__, method)
        for name, (methods, substitute) in SUBSTITUTES.items():
            for missing in methods.split():
                setattr(self, f"{name}_{missing}", _refusal(f"{name}_{missing}", substitute))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"THNN has no method {name!r}.{suggestion(name, vars(self))}")

    def __reduce__(self) -> str:
        """Modules keep it as ``self._backend``, and their copies share it."""
        return "BACKEND"

    def __repr__(self) -> str:
        return "<THNN backend>"


BACKEND = Backend()


class Backends:
    """Gives the THNN backend for a tensor type's name, an array's type, or a dtype.

    One backend serves them all, since each call follows its arrays' dtype and device.

    >>> from nnfront import Buffer
    >>> backend, output = type2backend["torch.FloatTensor"], Buffer()
    >>> _ = backend.Tanh_updateOutput(backend.library_state, jnp.zeros(2), output)
    >>> output.value
    Array([0., 0.], dtype=float32)
    """

    def __contains__(self, key: Any) -> bool:
        if isinstance(key, type) and issubclass(key, _ARRAY_TYPES):
            return True
        name = f"{key.__module__}.{key.__name__}" if isinstance(key, type) else str(key)
        if _TORCH_TYPE.fullmatch(name):
            return True
        try:
            return isinstance(key, str | type | np.dtype) and jnp.issubdtype(key, jnp.floating)
        except TypeError:
            return False

    def __getitem__(self, key: Any) -> Backend:
        if key not in self:
            raise KeyError(
                f"THNN has no backend for {key!r}. Use a name such as 'torch.FloatTensor', "
                "type(input), or a floating-point dtype."
            )
        return BACKEND


type2backend = Backends()
