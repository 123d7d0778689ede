"""Clipping gradients, and moving parameters to and from one vector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array, detach
from .._arrays.find_ops import ops
from .._cells.cells import Cell, Parameter
from .._state.interrupts import HeldInterrupts
from .._state.iterators import drain
from ._texts import CLIPPING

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


def _unused(parameters: Any, caller: str) -> Any:
    if isinstance(parameters, Iterator):
        parameters, begun = drain(parameters)
        if begun:
            raise ValueError(
                f"{caller} got an iterator that is {'partly ' if parameters else ''}used up, so "
                "gradients would go unclipped. Call model.parameters() afresh each time, or keep "
                "list(model.parameters())."
            )
    return parameters


def _with_gradients(parameters: Parameters, caller: str) -> list[Any]:
    alternative = "For the result of nn.grad, use optax's clipping."
    cells = _cells(_unused(parameters, caller), caller, alternative)
    return [cell for cell in cells if cell.grad is not None]


def _set_gradients(parameters: list[Parameter], grads: list[jax.Array]) -> None:
    with HeldInterrupts():
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad


@partial(jax.jit, static_argnums=1)
def _total_norm(arrays: list[jax.Array], order: Any) -> jax.Array:
    return _norm(jnp.stack([_norm(ops.widen(array), order) for array in arrays]), order)


def _norm(array: jax.Array, order: Any) -> jax.Array:
    if order in (math.inf, -math.inf) and array.size:
        return (ops.largest if order > 0 else ops.smallest)(jnp.abs(array))
    norm: jax.Array = jnp.linalg.vector_norm(array, ord=order)
    return norm


@jax.jit
def _scaled(grads: list[jax.Array], max_norm: Any, total: jax.Array) -> list[jax.Array]:
    scale = jnp.minimum(max_norm / (total + 1e-6), 1)
    return [(ops.widen(grad) * scale).astype(grad.dtype) for grad in grads]


@partial(jax.jit, static_argnums=2)
def _clip_norm(
    grads: list[jax.Array], max_norm: Any, order: Any
) -> tuple[list[jax.Array], jax.Array]:
    total = _total_norm(grads, order)
    return _scaled(grads, max_norm, total), total


@ops.detected_by(lambda total, caller: ~jnp.isfinite(total))
def _check_norm(total: Any, *, caller: str) -> None:
    if not math.isfinite(norm := float(np.asarray(total))):
        raise RuntimeError(
            f"{caller}: the gradients have the non-finite norm {norm}, so they were left as they "
            "are."
        )


@ops.documented(CLIPPING)
def get_total_norm(
    tensors: ArrayLike | Iterable[ArrayLike],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> jax.Array:
    """Return the norm of some arrays, as if they were joined in one vector. It has no gradient.

    Args:
        tensors: One array or several, such as the parameters' gradients.

    >>> float(get_total_norm([jnp.array([3.0]), jnp.array([4.0])]))
    5.0
    """
    given = [tensors] if hasattr(tensors, "__array__") else _unused(tensors, "get_total_norm")
    arrays = [detach(as_array(tensor)) for tensor in given]
    total: jax.Array = _total_norm(arrays, float(norm_type)) if arrays else jnp.zeros(())
    if error_if_nonfinite:
        ops.check_values(_check_norm, total, caller="get_total_norm")
    return total


@ops.documented(CLIPPING)
def clip_grads_with_norm_(
    parameters: Parameters, max_norm: float, total_norm: ArrayLike, foreach: bool | None = None
) -> None:
    """Scale the gradients in place by ``max_norm / total_norm``, if that is less than 1.

    Args:
        max_norm: The norm to scale them down to.
        total_norm: The norm that they have now, as from ``get_total_norm``.

    >>> weight = Parameter(jnp.zeros(2))
    >>> weight.grad = jnp.array([3.0, 4.0])
    >>> clip_grads_with_norm_([weight], 1.0, get_total_norm([weight.grad]))
    >>> round(float(get_total_norm(weight.grad)), 4)
    1.0
    """
    clipped, total = _with_gradients(parameters, "clip_grads_with_norm_"), as_array(total_norm)
    if total.size != 1:
        raise ValueError(
            f"clip_grads_with_norm_: total_norm must be one number, but has shape {total.shape}."
        )
    grads = [p.grad for p in clipped]
    _set_gradients(clipped, _scaled(grads, max_norm, ops.widen(total).reshape(())))


@ops.documented(CLIPPING)
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> jax.Array:
    """Scale the gradients in place, so that their joint norm is at most ``max_norm``.

    Call it between ``nn.backward`` and ``optimizer.step()``. The norm is that of all gradients
    joined in one vector, and is returned as it was before the clipping. Every gradient is
    multiplied by ``min(1, max_norm / (norm + 1e-6))`` (Pascanu, Mikolov and Bengio, 2013).

    Args:
        max_norm: The largest norm that is let through.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> weight = nn.Parameter(jnp.zeros(2))
    >>> weight.grad = jnp.array([3.0, 4.0])
    >>> float(nn.utils.clip_grad_norm_([weight], 1.0))
    5.0
    >>> [round(x, 4) for x in weight.grad.tolist()]
    [0.6, 0.8]
    """
    clipped = _with_gradients(parameters, "clip_grad_norm_")
    if not clipped:
        return jnp.zeros(())
    total: jax.Array
    grads, total = _clip_norm([p.grad for p in clipped], max_norm, float(norm_type))
    if error_if_nonfinite:
        ops.check_values(_check_norm, total, caller="clip_grad_norm_")
    _set_gradients(clipped, grads)
    return total


clip_grad_norm = clip_grad_norm_  # the spelling from before torch 0.4


@jax.jit
def _clip_values(grads: list[jax.Array], limit: Any) -> list[jax.Array]:
    return [jnp.clip(grad, -limit, limit).astype(grad.dtype) for grad in grads]


@ops.documented(CLIPPING)
def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to ``[-clip_value, clip_value]``, in place.

    Args:
        clip_value: The largest magnitude that an element may keep.
    """
    clipped = _with_gradients(parameters, "clip_grad_value_")
    _set_gradients(clipped, _clip_values([p.grad for p in clipped], clip_value))


def parameters_to_vector(parameters: Iterable[ArrayLike]) -> jax.Array:
    """Flatten ``parameters``, and join them in order in one vector. Gradients flow through it."""
    arrays = [as_array(parameter) for parameter in parameters]
    if not arrays:
        raise ValueError("parameters_to_vector got no parameters.")
    return jnp.concatenate([array.ravel() for array in arrays])


def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Parameter]) -> None:
    """Copy the pieces of a vector into parameters, which undoes ``parameters_to_vector``.

    Args:
        vec: A vector with as many elements as the parameters have together.
        parameters: The parameters to overwrite, in order. Each keeps its shape, dtype and device.
    """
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
