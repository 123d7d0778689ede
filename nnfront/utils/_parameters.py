"""Clipping gradients, and moving parameters to and from one vector."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_array
from .._cells import Cell, Parameter
from .._state.interrupts import HeldInterrupts

Parameters: TypeAlias = Parameter | Iterable[Parameter]


def _cells(parameters: Any, caller: str, alternative: str = "") -> list[Any]:
    cells = [parameters] if hasattr(parameters, "__array__") else list(parameters)
    for cell in cells:
        if not isinstance(cell, Cell):
            raise TypeError(
                f"{caller} changes parameters in place, so it needs model.parameters() or the "
                f"like, but got a {type(cell).__name__}. {alternative}".strip()
            )
    return cells


def _with_gradients(parameters: Parameters, caller: str) -> list[Any]:
    cells = _cells(parameters, caller, "For the result of nn.grad, use optax's clipping.")
    if not cells and isinstance(parameters, Iterator):
        warnings.warn(f"{caller} got an iterator that is used up, and clips nothing.", stacklevel=3)
    return [cell for cell in cells if cell.grad is not None]


def _set_gradients(parameters: list[Parameter], grads: list[jax.Array]) -> None:
    with HeldInterrupts():
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad


@partial(jax.jit, static_argnums=2)
def _clip_norm(
    grads: list[jax.Array], max_norm: Any, order: Any
) -> tuple[list[jax.Array], jax.Array]:
    wide = [grad.astype(jnp.promote_types(grad.dtype, jnp.float32)) for grad in grads]
    norms = jnp.stack([jnp.linalg.vector_norm(grad, ord=order) for grad in wide])
    total = jnp.linalg.vector_norm(norms, ord=order)
    scale = jnp.minimum(max_norm / (total + 1e-6), 1)
    return [(x * scale).astype(grad.dtype) for x, grad in zip(wide, grads, strict=True)], total


def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> jax.Array:
    """Scale the gradients so that their joint norm is at most ``max_norm``. Returns the old norm.

    All gradients are handled in one program, whatever ``foreach`` says.

    >>> weight = Parameter(jnp.zeros(2))
    >>> weight.grad = jnp.array([3.0, 4.0])
    >>> float(clip_grad_norm_([weight], 1.0))
    5.0
    """
    clipped = _with_gradients(parameters, "clip_grad_norm_")
    if not clipped:
        return jnp.zeros(())
    total: jax.Array
    grads, total = _clip_norm([p.grad for p in clipped], max_norm, float(norm_type))
    if error_if_nonfinite and isinstance(total, jax.core.Tracer):
        raise RuntimeError(
            "clip_grad_norm_: error_if_nonfinite cannot stop a compiled step. Return the norm from "
            "the step and check it there, or use optax.apply_if_finite."
        )
    if error_if_nonfinite and not jnp.isfinite(total):
        raise RuntimeError(
            f"clip_grad_norm_: the gradients have the non-finite norm {total}, so they were left "
            "as they are."
        )
    _set_gradients(clipped, grads)
    return total


clip_grad_norm = clip_grad_norm_  # the spelling from before torch 0.4


@jax.jit
def _clip_values(grads: list[jax.Array], limit: Any) -> list[jax.Array]:
    return [jnp.clip(grad, -limit, limit).astype(grad.dtype) for grad in grads]


def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to ``[-clip_value, clip_value]``."""
    clipped = _with_gradients(parameters, "clip_grad_value_")
    _set_gradients(clipped, _clip_values([p.grad for p in clipped], clip_value))


def parameters_to_vector(parameters: Iterable[ArrayLike]) -> jax.Array:
    """The parameters, flattened and joined in order. Gradients flow back through it."""
    arrays = [as_array(parameter) for parameter in parameters]
    if not arrays:
        raise ValueError("parameters_to_vector got no parameters.")
    return jnp.concatenate([array.ravel() for array in arrays])


def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Parameter]) -> None:
    """Undo ``parameters_to_vector``. Each parameter keeps its dtype and device."""
    vector, cells = as_array(vec), _cells(parameters, "vector_to_parameters")
    sizes = [cell.size for cell in cells]
    if vector.shape != (sum(sizes),):
        raise ValueError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, but the vector has "
            f"shape {vector.shape}."
        )
    with HeldInterrupts():
        for cell, part in zip(cells, jax.lax.split(vector, sizes), strict=True):
            cell.copy_(part.reshape(cell.shape))
