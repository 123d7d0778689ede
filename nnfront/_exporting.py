"""Writes a model out for use without nnfront."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from ._arrays import is_key
from ._module import Module
from ._running import observer
from ._state.stateful import is_stateful
from ._transforms.functionalize import functionalize

__all__ = ["export"]


def export(
    model: Module, *example_inputs: Any, platforms: Sequence[str] | None = None
) -> jax.export.Exported:
    """``model(*inputs)`` with today's weights inside, as a program that needs only JAX to run.

    Only the shapes and dtypes of the inputs count. One may be a ``jax.ShapeDtypeStruct``, with
    symbolic sizes. ``platforms`` are among "cpu", "cuda", "rocm" and "tpu", and need not be
    present; the default is JAX's current one. The model must not write state or draw random
    numbers, so call ``eval()`` first.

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
        except RuntimeError as error:
            if "nn.functionalize" not in str(error):
                raise
            raise _not_pure(name, "draws random numbers or changes its own state") from error
        if written := [key for key in after if after[key] is not given.get(key)]:
            raise _not_pure(name, f"writes to {', '.join(written)}")
        return output

    forward.__name__ = forward.__qualname__ = name
    shapes = jax.tree.map(_described, example_inputs, is_leaf=is_stateful)
    try:
        # The checks of nn.detect_anomaly call back to this process.
        with jax.set_mesh(None), observer(None):
            return jax.export.export(jax.jit(forward), platforms=platforms)(*shapes)
    except Exception as error:
        if "host_callbacks" in str(error):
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
        example = jax.typeof(np.asarray(example))
    return jax.ShapeDtypeStruct(example.shape, example.dtype)
