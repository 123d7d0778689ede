"""Writes a model out for use without nnfront."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from .._arrays.convert import is_key
from .._module.call_stack import inspector
from .._module.module import Module
from .._state.foreign import as_numpy
from .._state.frames import LostWrite
from .._state.jax_internals import EXPORTED_CALLBACK, says
from .._state.stateful import is_stateful
from .functionalize import NotPure, functionalize

__all__ = ["export"]


def export(
    model: Module, *example_inputs: Any, platforms: Sequence[str] | None = None
) -> jax.export.Exported:
    """Turn a model, with its present weights, into a program that needs only JAX to run.

    The result is a ``jax.export.Exported``. Its ``call`` runs the model, and its ``serialize``
    gives bytes for a file.

    Args:
        model: The model. It must not write state or draw random numbers, so call ``eval()`` first.
        example_inputs: The model's positional arguments, as arrays, of which only the shapes and
            dtypes count. A ``jax.ShapeDtypeStruct`` may stand for one, and may have symbolic sizes.
        platforms: A list of where the program is to run, among ``"cpu"``, ``"cuda"``, ``"rocm"``
            and ``"tpu"``. This machine need not have them. The default is JAX's current platform.

    >>> import nnfront as nn
    >>> rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 4"), "float32")
    >>> exported = nn.export(nn.Linear(4, 2), rows)
    >>> exported.call(np.ones((7, 4), "float32")).shape
    (7, 2)
    """
    if not isinstance(model, Module):
        raise TypeError(f"nn.export needs an nn.Module, but got {type(model).__name__}.")
    if isinstance(platforms, str):
        raise TypeError(f"nn.export: platforms is a list of names, such as [{platforms!r}].")
    name = type(model).__name__
    apply, *state = functionalize(model)
    params, buffers = jax.tree.map(_unplaced, state)

    def forward(*inputs: Any) -> Any:
        given = jax.device_put(buffers)
        try:
            output, after = apply(params, given, *inputs)
        except (LostWrite, NotPure) as error:
            raise _not_pure(name, "draws random numbers or changes its own state") from error
        if written := [key for key in after if after[key] is not given.get(key)]:
            raise _not_pure(name, f"writes to {', '.join(written)}")
        return output

    forward.__name__ = forward.__qualname__ = name
    shapes = jax.tree.map(_described, example_inputs, is_leaf=is_stateful)
    try:
        # The checks of nn.detect_anomaly call back to this process.
        with jax.set_mesh(None), inspector(None):
            return jax.export.export(jax.jit(forward), platforms=platforms)(*shapes)
    except Exception as error:
        if says(error, EXPORTED_CALLBACK):
            error.add_note("An exported program cannot call Python. Remove hooks with host=True.")
        elif len(example_inputs) == 1 and isinstance(example_inputs[0], tuple):
            error.add_note("nn.export takes the inputs one by one, as in nn.export(model, x, y).")
        raise


def _not_pure(name: str, fault: str) -> RuntimeError:
    return RuntimeError(
        f"nn.export: {name} {fault}, which an exported program cannot carry from call to call. "
        "Call model.eval() first. To pass state and keys yourself, give jax.export the function "
        "from nn.functionalize."
    )


def _unplaced(array: jax.Array) -> Any:
    """The whole array, so that the program is tied to no device or mesh."""
    if is_key(array):
        return jax.device_get(array)
    return np.asarray(array if array.is_fully_addressable else process_allgather(array, tiled=True))


def _described(example: Any) -> jax.ShapeDtypeStruct:
    if isinstance(example, jax.ShapeDtypeStruct):
        return example
    if not hasattr(example, "__array__"):
        raise TypeError(
            f"nn.export: the inputs must be arrays, but one is {example!r}. To fix a setting, "
            "export a module whose forward passes it."
        )
    if not isinstance(example, jax.Array):
        example = jax.typeof(as_numpy(example))
    return jax.ShapeDtypeStruct(example.shape, example.dtype)
