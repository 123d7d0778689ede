"""What the losses and distances share: compiling, broadcasting, reductions and clamps."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import as_optional_array
from .._cell_base import unwrap
from .._ops import ops
from ._widening import tied_to_empty


def fused(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Compile a function of arrays (or None), whose keyword-only parameters are static.

    It gets its floating-point arrays in one dtype, float32 at the least, and its result is
    rounded once, to their common dtype.
    """
    parameters = inspect.signature(function).parameters.values()
    static = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]

    @functools.wraps(function)
    def widened(*arrays: Any, **settings: Any) -> jax.Array:
        floats = [x for x in arrays if is_floating(x)]
        dtype = jnp.result_type(*floats) if floats else jnp.dtype(jnp.float32)
        wide = ops.accumulation_dtype(dtype)
        operands = tuple(x.astype(wide) if is_floating(x) else x for x in arrays)
        result: jax.Array = ops.call_sharded(functools.partial(function, **settings), operands)
        return tied_to_empty(result, *floats).astype(dtype)

    compiled = jax.jit(widened, static_argnames=static)

    def call(*arrays: Any, **settings: Any) -> jax.Array:
        hashable = {name: _as_setting(name, value) for name, value in settings.items()}
        result: jax.Array = compiled(*map(as_optional_array, arrays), **hashable)
        return result

    return call


def _as_setting(name: str, value: Any) -> Any:
    value = unwrap(value)
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is fixed when the function is compiled, so it cannot be a traced array. "
            "Pass a Python number."
        )
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    return tuple(value) if isinstance(value, list) else value


def is_floating(array: jax.Array | None) -> bool:
    return array is not None and jnp.issubdtype(array.dtype, jnp.floating)


def broadcast(where: str, **arrays: jax.Array) -> list[jax.Array]:
    """The named arrays in their common shape and dtype."""
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{where}: the shapes do not broadcast together: {shapes}") from None
    dtype = jnp.result_type(*arrays.values())
    return [array.astype(dtype) for array in jnp.broadcast_arrays(*arrays.values())]


def broadcast_to_input(where: str, name: str, array: jax.Array, input: jax.Array) -> jax.Array:
    """``array`` in the shape of ``input``, which itself may not grow."""
    widened, _ = broadcast(where, **{name: array}, input=input)
    if widened.shape != input.shape:
        raise ValueError(
            f"{where}: {name} of shape {array.shape} does not broadcast to the input's shape "
            f"{input.shape}"
        )
    return widened


def check_same_rank(where: str, **arrays: jax.Array) -> None:
    if len({array.ndim for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{where}: the arrays must have the same number of axes, but {shapes}")


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that the two old flags spell, or ``reduction`` if neither is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def resolve_reduction(
    where: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    """One of "none", "mean" and "sum", from any of the spellings that torch has had."""
    reduction = legacy_reduction(size_average, reduce, reduction)
    if reduction == "elementwise_mean":
        return "mean"
    ops.check_reduction(where, reduction)
    return reduction


def at_least(values: jax.Array, lowest: float) -> jax.Array:
    """A clamp with torch's gradient, which passes whole at the bound; JAX's maximum halves it."""
    return jnp.where(values >= lowest, values, jax.lax.stop_gradient(jnp.maximum(values, lowest)))


def gradient_only(values: jax.Array) -> jax.Array:
    """Zeros that have the gradient of ``values``."""
    return jnp.where(jnp.isinf(values), 0, values - jax.lax.stop_gradient(values))


def at_least_unseen(values: jax.Array, lowest: float) -> jax.Array:
    """A clamp that the gradient passes through as if it were not there."""
    return jnp.where(values < lowest, lowest + gradient_only(values), values)
