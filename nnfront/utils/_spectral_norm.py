"""Spectral normalisation (Miyato et al., 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import as_array, detach, full
from .._arrays.find_ops import ops
from .._cells.cells import Buffer
from .._module.module import Module
from ._computed import AnyModule, attach, checked_axis, drop_hooks, freeze, gathered, replaceable

_SUFFIXES = ("_orig", "_u", "_v")


def as_matrix(weight: jax.Array, dim: int) -> jax.Array:
    wide = gathered(weight).astype(jnp.promote_types(weight.dtype, jnp.float32))
    return jnp.moveaxis(wide, dim, 0).reshape(weight.shape[dim], -1)


@jax.jit
def unit(vector: jax.Array, eps: float) -> jax.Array:
    return vector / jnp.maximum(jnp.linalg.vector_norm(vector), eps)


@partial(jax.jit, static_argnums=(2, 3))
def _iterate(
    weight: jax.Array, u: jax.Array, dim: int, rounds: int, eps: float
) -> tuple[jax.Array, jax.Array]:
    matrix = as_matrix(weight, dim)

    def improve(_: Any, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        v = unit(pair[0] @ matrix.conj(), eps)
        return unit(matrix @ v, eps), v

    with ops.torch_precision(weight.dtype):
        first = improve(0, (u, u))
        pair: tuple[jax.Array, jax.Array] = jax.lax.fori_loop(1, rounds, improve, first)
    return pair


@partial(jax.jit, static_argnums=3)
def normalised_by(weight: jax.Array, u: jax.Array, v: jax.Array, dim: int) -> jax.Array:
    with ops.torch_precision(weight.dtype):
        return (weight / (u.conj() @ (as_matrix(weight, dim) @ v))).astype(weight.dtype)


def _recover_v(original: Any, normalised: Any, u: Any, dim: int) -> np.ndarray[Any, Any]:
    """torch 0.4 kept the normalised weight and no ``v``. This ``v`` gives that weight again."""
    original, normalised, u = (np.asarray(x, np.float64) for x in (original, normalised, u))
    sigma = np.vdot(original, original) / np.vdot(original, normalised)
    direction = u @ np.moveaxis(original, dim, 0).reshape(len(u), -1)
    v: np.ndarray[Any, Any] = direction * sigma / np.vdot(direction, direction)
    return v


@dataclass(frozen=True)
class SpectralNorm:
    """The function that computes ``name`` from its original and singular vectors."""

    name: str
    dim: int

    def __call__(self, module: Module) -> jax.Array:
        original, u, v = (as_array(getattr(module, self.name + s)) for s in _SUFFIXES)
        weight: jax.Array = normalised_by(original, detach(u), detach(v), self.dim)
        return weight


@dataclass(frozen=True)
class _PowerIteration:
    """A forward pre-hook that improves the singular vectors while training."""

    norm: SpectralNorm
    rounds: int
    eps: float

    def __call__(self, module: Module, args: Any) -> None:
        if module.training:
            original, u, v = (getattr(module, self.norm.name + s) for s in _SUFFIXES)
            left, right = _iterate(
                original.detach(), u.detach(), self.norm.dim, self.rounds, self.eps
            )
            u.copy_(left)
            v.copy_(right)


@dataclass(frozen=True)
class _UpgradeKeys:
    """A load_state_dict pre-hook for the keys of torch 0.4."""

    norm: SpectralNorm

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        key = prefix + self.norm.name
        old_keys = [f"{key}_orig", key, f"{key}_u"]
        shape = module.get_parameter(f"{self.norm.name}_orig").shape
        shapes = [getattr(state.get(name), "shape", None) for name in old_keys]
        if f"{key}_v" not in state and shapes == [shape, shape, (shape[self.norm.dim],)]:
            original, normalised, u = (state[name] for name in old_keys)
            state[f"{key}_v"] = _recover_v(original, normalised, u, self.norm.dim)
            del state[key]


def attach_spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int = 0,
) -> None:
    """Compute ``name`` from the ``_orig``, ``_u`` and ``_v`` that a loaded module already has.

    If it has no ``_v``, that is recovered from the normalised weight that it holds under ``name``.
    """
    original = module.get_parameter(f"{name}_orig")
    norm = SpectralNorm(name, checked_axis(dim, original, "spectral_norm"))
    if not hasattr(module, f"{name}_v"):
        v = _recover_v(original, getattr(module, name), getattr(module, f"{name}_u"), norm.dim)
        module.register_buffer(f"{name}_v", v.astype(original.dtype))
    attach(module, name, norm)
    module.register_forward_pre_hook(_PowerIteration(norm, n_power_iterations, eps))
    module.register_load_state_dict_pre_hook(_UpgradeKeys(norm))


def output_axis(module: Module, dim: int | None, n_power_iterations: int) -> int:
    """Checks the arguments of either ``spectral_norm``, and fills in the default of ``dim``."""
    if n_power_iterations < 1:
        raise ValueError(
            f"spectral_norm: n_power_iterations must be 1 or more, but got {n_power_iterations}."
        )
    if dim is None:
        return 1 if getattr(module, "transposed", False) is True else 0
    return dim


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value (Miyato and others, 2018). Return ``module``.

    The parameter ``weight`` becomes ``weight_orig``, and ``module.weight`` is worked out from it
    whenever it is read. The singular value is estimated from the buffers ``weight_u`` and
    ``weight_v``, which each call of the module in training mode improves.

    Args:
        module: The module that holds the weight. It is changed in place.
        name: The weight's name in that module.
        n_power_iterations: How many rounds of the power method each call runs.
        eps: The least length that a vector is divided by.
        dim: The axis of the outputs, which gives the matrix its rows. All others form its columns.
            By default it is 1 for a transposed convolution, and otherwise 0.

    >>> import nnfront as nn
    >>> list(spectral_norm(nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_orig', 'weight_u', 'weight_v']
    """
    weight = replaceable(module, name, _SUFFIXES, "spectral_norm")
    dim = output_axis(module, dim, n_power_iterations)
    rows = weight.shape[checked_axis(dim, weight, "spectral_norm")]
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in (("_u", rows), ("_v", weight.size // rows)):
        vector = unit(Buffer(full(size)).normal_().value, eps)
        module.register_buffer(name + suffix, vector.astype(weight.dtype))
    attach_spectral_norm(module, name, n_power_iterations, eps, dim)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo ``spectral_norm``: make the present weight a plain parameter again. Return ``module``.

    Args:
        module: The module that holds the weight.
        name: The weight's name, without ``_orig``.
    """
    norm = freeze(module, name, SpectralNorm, _SUFFIXES, "remove_spectral_norm")
    for hooks in (module._forward_pre_hooks, module._load_state_dict_pre_hooks):
        drop_hooks(
            hooks, lambda x: isinstance(x, (_PowerIteration, _UpgradeKeys)) and x.norm == norm
        )
    return module
