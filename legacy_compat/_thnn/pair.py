"""A row of the table of THNN's ops, and what the functions in it share."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from nnfront._arrays.convert import as_array

Sizes = int | Sequence[int]
# Working memory that THNN asked its caller for. XLA manages its own, so this is never read.
Scratch = object

SCRATCH_NAMES = frozenset({"buffer", "columns", "ones", "finput", "fgrad_input"})


@dataclass(frozen=True)
class Pair:
    """An op's forward and backward, with the arguments and defaults that ATen declared.

    Attributes:
        results: The names of the forward's results. Those that are scratch, it leaves out.
        shown: How many of them the base name returns.
        gradients: The names of the backward's results.
        fills: Arguments that the forward writes to. It returns their contents last, or None.
        in_place: Whether there are variants that overwrite ``self``.
        native: Whether the base name and ``_backward`` are the only variants.
    """

    name: str
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    results: tuple[str, ...] = ("output",)
    shown: int = 1
    gradients: tuple[str, ...] = ("grad_input",)
    fills: tuple[str, ...] = ()
    in_place: bool = False
    native: bool = False

    def run_forward(self, where: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The results and the new contents of ``fills``, by name."""
        computed = [name for name in self.results + self.fills if name not in SCRATCH_NAMES]
        results = dict(zip(computed, _call(where, self.forward, arguments), strict=True))
        for name in SCRATCH_NAMES.intersection(self.results):
            results[name] = jax.device_put(np.zeros(0, results["output"].dtype))
        return results

    def run_backward(self, where: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The gradients by name."""
        return dict(zip(self.gradients, _call(where, self.backward, arguments), strict=True))


@functools.cache
def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _call(
    where: str, function: Callable[..., Any], arguments: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Pass ``function`` the arguments that it names, as arrays where it is so annotated."""
    values = []
    for name, parameter in parameters_of(function).items():
        value = arguments[name]
        is_optional = parameter.annotation == jax.Array | None
        if parameter.annotation is jax.Array or (is_optional and value is not None):
            value = read_array(where, name, value)
        values.append(value)
    returned = function(*values)
    return returned if isinstance(returned, tuple) else (returned,)


def read_array(where: str, name: str, value: Any) -> jax.Array:
    """``as_array``, with an error that names the argument."""
    try:
        return as_array(value)
    except TypeError as error:
        raise TypeError(f"{where}, argument {name}: {error}") from None


def check_shapes(where: str, shape: tuple[int, ...], **arrays: jax.Array | None) -> None:
    """Refuse any of the named arrays that has another shape. ``None`` passes."""
    for name, array in arrays.items():
        if array is not None and array.shape != shape:
            raise ValueError(f"{where}: {name} must have shape {shape}, got {array.shape}")
