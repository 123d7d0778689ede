"""Weight normalisation (Salimans and Kingma, 2016)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from .._arrays.convert import as_array
from .._cells.cells import Parameter
from .._module.module import Module
from ._computed import AnyModule, attach, checked_axis, freeze, replaceable

SUFFIXES = ("_g", "_v")


@partial(jax.jit, static_argnums=1)
def norms(direction: jax.Array, dim: int | None) -> jax.Array:
    wide = direction.astype(jnp.promote_types(direction.dtype, jnp.float32))
    axes = tuple(axis for axis in range(wide.ndim) if axis != dim)
    return jnp.sqrt(jnp.sum((wide * wide.conj()).real, axes, keepdims=dim is not None))


@partial(jax.jit, static_argnums=2)
def rescaled(length: jax.Array, direction: jax.Array, dim: int | None) -> jax.Array:
    present: jax.Array = norms(direction, dim)
    return (direction * (length.reshape(present.shape) / present)).astype(direction.dtype)


@dataclass(frozen=True)
class WeightNorm:
    """The function that computes ``name`` from its length and direction."""

    name: str
    dim: int | None

    def __call__(self, module: Module) -> jax.Array:
        length, direction = (as_array(getattr(module, self.name + s)) for s in SUFFIXES)
        weight: jax.Array = rescaled(length, direction, self.dim)
        return weight


def kept_axis(dim: int | None, weight: Parameter | jax.Array) -> int | None:
    return None if dim is None or dim == -1 else checked_axis(dim, weight, "weight_norm")


def attach_weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> None:
    """Compute ``name`` from the ``_g`` and ``_v`` that a loaded module already has."""
    attach(module, name, WeightNorm(name, kept_axis(dim, module.get_parameter(f"{name}_v"))))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train a weight as a length and a direction (Salimans and Kingma, 2016). Return ``module``.

    The parameter ``weight`` is replaced by the new parameters ``weight_g`` and ``weight_v``, so
    make the optimizer afterwards. ``module.weight`` is ``g * v / |v|``, worked out whenever it is
    read.

    Args:
        module: The module that holds the weight. It is changed in place.
        name: The weight's name in that module.
        dim: Each slice along this axis has its own length. With None, or as in torch with -1, there
            is one for the whole array.

    >>> import nnfront as nn
    >>> list(weight_norm(nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """
    weight = replaceable(module, name, SUFFIXES, "weight_norm")
    length = norms(weight.detach(), kept_axis(dim, weight)).astype(weight.dtype)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight.detach()))
    attach_weight_norm(module, name, dim)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo ``weight_norm``: make the present weight a plain parameter again. Return ``module``.

    Args:
        module: The module that holds the weight.
        name: The weight's name, without ``_g`` or ``_v``.
    """
    freeze(module, name, WeightNorm, SUFFIXES, "remove_weight_norm")
    return module
