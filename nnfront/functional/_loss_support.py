"""What the losses and distances share: broadcasting, reductions and clamps."""

import jax
import jax.numpy as jnp

from .._arrays.find_ops import ops

REDUCTION = """
Args:
    size_average: An old spelling: ``False`` means ``reduction="sum"``.
    reduce: An old spelling: ``False`` means ``reduction="none"``. If this or ``size_average``
        is given, ``reduction`` is ignored.
    reduction: ``"mean"`` or ``"sum"`` reduces the losses to a scalar. ``"none"`` returns them
        all.
"""


def broadcast(where: str, **arrays: jax.Array) -> list[jax.Array]:
    """The named arrays in their common shape and dtype."""
    try:
        jnp.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{where}: the shapes do not broadcast together: {shapes}") from None
    dtype = jnp.result_type(*arrays.values())
    return [array.astype(dtype) for array in jnp.broadcast_arrays(*arrays.values())]


def broadcast_to_input(where: str, name: str, array: jax.Array, input: jax.Array) -> jax.Array:
    """``array`` in the shape of ``input``, which itself may not grow."""
    grown, _ = broadcast(where, **{name: array}, input=input)
    if grown.shape != input.shape:
        raise ValueError(
            f"{where}: {name} of shape {array.shape} does not broadcast to the input's shape "
            f"{input.shape}"
        )
    return grown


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
