"""``inplace=True``. A cell or a view is written to. A plain array cannot be, so it is an error
for the caller to read that array again.
"""

from typing import Any, cast

import jax

from .._arrays.convert import ArrayLike
from .._arrays.writable import Writable
from .._cells.base import CellBase
from .._reuse.overwriting import require_unobserved

ELEMENTWISE = """
Args:
    input: An array of any shape. The result has the same shape.
    inplace: Whether the result replaces the input. A ``Buffer``, a ``Parameter`` that needs no
        gradient, or a view of one is written to. A plain JAX array cannot be, so use the
        result: code that drops it, or reads the input again, raises an error. This saves no
        memory.
"""


def overwrite(where: str, input: ArrayLike, result: jax.Array) -> jax.Array:
    """Write ``result`` into ``input`` if that is writable. Returns what the caller should."""
    if not isinstance(input, Writable):
        require_unobserved(where, input)
        return result
    if input._takes_gradients():
        raise RuntimeError(
            f"{where}: inplace=True cannot change a Parameter that requires grad, or a view of "
            "one, as in torch. Pass inplace=False or, to change the parameter, pass its .data."
        )
    input.copy_(result)
    written: Any = input._view() if isinstance(input, CellBase) else input
    return cast(jax.Array, written)
