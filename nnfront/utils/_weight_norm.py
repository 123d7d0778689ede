"""Weight normalisation (Salimans and Kingma, 2016)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from .._arrays import as_array
from .._cells import Parameter
from .._module import Module
from ._computed import AnyModule, attach, checked_axis, freeze, replaceable

_SUFFIXES = ("_g", "_v")


@partial(jax.jit, static_argnums=1)
def _norms(direction: jax.Array, dim: int | None) -> jax.Array:
    wide = direction.astype(jnp.promote_types(direction.dtype, jnp.float32))
    axes = tuple(axis for axis in range(wide.ndim) if axis != dim)
    return jnp.sqrt(jnp.sum(wide * wide, axes, keepdims=dim is not None))


@partial(jax.jit, static_argnums=2)
def _rescaled(length: jax.Array, direction: jax.Array, dim: int | None) -> jax.Array:
    norms: jax.Array = _norms(direction, dim)
    return (direction * (length.reshape(norms.shape) / norms)).astype(direction.dtype)


@dataclass(frozen=True)
class WeightNorm:
    name: str
    dim: int | None

    def __call__(self, module: Module) -> jax.Array:
        length, direction = (as_array(getattr(module, self.name + s)) for s in _SUFFIXES)
        weight: jax.Array = _rescaled(length, direction, self.dim)
        return weight


def _kept_axis(dim: int | None, weight: Parameter) -> int | None:
    return None if dim is None or dim == -1 else checked_axis(dim, weight, "weight_norm")


def attach_weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> None:
    """Compute ``name`` from the ``_g`` and ``_v`` that a loaded module already has."""
    attach(module, name, WeightNorm(name, _kept_axis(dim, module.get_parameter(f"{name}_v"))))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train ``weight`` as a length ``weight_g`` and a direction ``weight_v``. Returns ``module``.

    Each slice along ``dim`` has its own length. With None, or as in torch with -1, there is one
    for the whole array. ``module.weight`` is worked out whenever it is read.

    >>> import nnfront as nn
    >>> list(weight_norm(nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """
    weight = replaceable(module, name, _SUFFIXES, "weight_norm")
    length = _norms(weight.detach(), _kept_axis(dim, weight)).astype(weight.dtype)
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight.detach()))
    attach_weight_norm(module, name, dim)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the current ``weight`` a plain parameter again. Returns ``module``."""
    freeze(module, name, WeightNorm, _SUFFIXES, "remove_weight_norm")
    return module
