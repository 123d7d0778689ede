"""Makes functions from a declared signature, and writes to their output arguments."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._cells.cells import Cell, Data, Parameter

from .pair import SCRATCH_NAMES

Arguments = dict[str, Any]
# Takes the function's name and its arguments, and returns its results.
Body = Callable[[str, Arguments], list[Any]]


def declare(
    name: str, parameters: Iterable[inspect.Parameter], body: Body, doc: str
) -> Callable[..., Any]:
    """A function with this signature. It returns one result as it is, and several as a tuple."""
    signature = inspect.Signature(list(parameters))

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}{signature}: {error}") from None
        bound.apply_defaults()
        results = body(name, bound.arguments)
        return results[0] if len(results) == 1 else tuple(results)

    function.__name__ = function.__qualname__ = name
    function.__module__ = "legacy_compat"
    function.__doc__ = doc
    function.__annotations__ = {}
    vars(function)["__signature__"] = signature
    return function


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def write(where: str, arguments: Arguments, contents: Mapping[str, jax.Array | None]) -> None:
    """Put each of ``contents`` into the argument of its name: all of them, or on an error none."""
    cells, host_arrays = [], []
    for name, array in contents.items():
        if array is None:
            continue
        target = arguments[name]
        check_writable(where, name, target)
        if not isinstance(target, np.ndarray):
            _check_cell(where, name, target, array)
            cells.append((target, array))
        elif name not in SCRATCH_NAMES:
            host_arrays.append((target, _host_contents(where, name, target, array)))

    for cell, array in cells:
        cell.set_data(array)
    for host_array, values in host_arrays:
        host_array[...] = values


def check_writable(where: str, name: str, target: Any) -> None:
    """Refuse an argument that cannot be written to."""
    if not isinstance(target, Cell | Data | np.ndarray):
        given = "a jax.Array" if isinstance(target, jax.Array) else type(target).__name__
        raise TypeError(
            f"{where} writes into {name}, but {given} cannot be written to. Pass an nn.Buffer() "
            "or an nn.Parameter, which is resized as needed, or outside jit a NumPy array of the "
            "result's shape."
        )


def _check_cell(where: str, name: str, cell: Cell | Data, array: jax.Array) -> None:
    is_trained = isinstance(cell, Parameter) and cell.requires_grad
    if is_trained and not jnp.issubdtype(array.dtype, jnp.inexact):
        raise TypeError(
            f"{where}: {name} gets {array.dtype} values, which a trainable Parameter cannot hold. "
            "Pass an nn.Buffer()."
        )


def _host_contents(
    where: str, name: str, target: np.ndarray[Any, Any], array: jax.Array
) -> np.ndarray[Any, Any]:
    """``array`` in NumPy, if ``target`` can take it."""
    known = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
    if known is None:
        raise TypeError(
            f"{where}: {name} is a NumPy array, which cannot be filled under jit or vmap. "
            "Pass an nn.Buffer()."
        )
    if not target.flags.writeable:
        raise ValueError(f"{where}: {name} is a read-only NumPy array. Pass a copy of it.")
    # Old code made no difference between a scalar and a vector of one element.
    if target.shape != array.shape and {target.shape, array.shape} != {(), (1,)}:
        raise ValueError(
            f"{where}: {name} must have shape {array.shape}, got {target.shape}. A NumPy array "
            "cannot be resized; an nn.Buffer() can."
        )
    if jnp.issubdtype(array.dtype, jnp.floating):
        fits = jnp.issubdtype(target.dtype, jnp.floating)
    else:
        fits = target.dtype.kind == "i" and target.itemsize >= 4
    if not fits:
        raise TypeError(
            f"{where}: {name} gets {array.dtype} values, but is a NumPy array of {target.dtype}."
        )
    return np.asarray(known).reshape(target.shape)
