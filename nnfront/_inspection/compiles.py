"""``nn.compiles``: what a function has compiled, and why."""

from __future__ import annotations

from typing import Any

from .._jit.history import Compiles
from .._jit.jit import Compiled
from .._module.compiling import compiled_calls


def compiles(compiled: Any) -> Compiles:
    """List the compiles of a function so far, oldest first. The list prints as a table.

    Each entry has a ``cause``, such as ``"x is now float32[8, 3]"``, and the ``seconds`` that
    tracing and compiling took. The cause is the first difference from the function's latest
    program. The last 1,000 entries are kept.

    Args:
        compiled: A result of ``nn.jit`` or of the stand-in's ``torch.compile``, or a module on
            which ``compile()`` was called.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> double = nn.jit(lambda x: 2 * x)
    >>> _ = double(jnp.ones(2)), double(jnp.ones(3)), double(jnp.ones(2))
    >>> [entry.cause for entry in nn.compiles(double)]
    ['first call', 'x is now float32[3]']
    """
    found = compiled_calls.get(id(compiled)) or getattr(compiled, "__func__", compiled)
    # The stand-in keeps its function, and that its nn.jit, under this name.
    while not isinstance(found, Compiled):
        found = getattr(found, "__dict__", {}).get("_compiled")
        if found is None:
            raise TypeError(
                "nn.compiles needs a result of nn.jit, or a module on which compile() was called, "
                f"but this {type(compiled).__name__} is not compiled."
            )
    return Compiles(found._history.compiles)
