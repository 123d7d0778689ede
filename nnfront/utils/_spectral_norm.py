"""Spectral normalisation (Miyato et al., 2018)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import as_array, detach, full
from .._cells import Buffer
from .._module import Module
from ._computed import AnyModule, attach, checked_axis, freeze, replaceable

_SUFFIXES = ("_orig", "_u", "_v")


def _matrix(weight: jax.Array, dim: int) -> jax.Array:
    wide = weight.astype(jnp.promote_types(weight.dtype, jnp.float32))
    return jnp.moveaxis(wide, dim, 0).reshape(weight.shape[dim], -1)


@jax.jit
def _unit(vector: jax.Array, eps: float) -> jax.Array:
    return vector / jnp.maximum(jnp.linalg.vector_norm(vector), eps)


@partial(jax.jit, static_argnums=(2, 3))
def _iterate(
    weight: jax.Array, u: jax.Array, dim: int, rounds: int, eps: float
) -> tuple[jax.Array, jax.Array]:
    matrix = _matrix(weight, dim)

    def improve(_: Any, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        v = _unit(pair[0] @ matrix, eps)
        return _unit(matrix @ v, eps), v

    first = improve(0, (u, u))
    pair: tuple[jax.Array, jax.Array] = jax.lax.fori_loop(1, rounds, improve, first)
    return pair


@partial(jax.jit, static_argnums=3)
def _normalised(weight: jax.Array, u: jax.Array, v: jax.Array, dim: int) -> jax.Array:
    return (weight / (u @ (_matrix(weight, dim) @ v))).astype(weight.dtype)


def _recover_v(original: Any, normalised: Any, u: Any, dim: int) -> np.ndarray[Any, Any]:
    """torch 0.4 kept the normalised weight and no ``v``. This ``v`` gives that weight again."""
    original, normalised, u = (np.asarray(x, np.float64) for x in (original, normalised, u))
    sigma = np.vdot(original, original) / np.vdot(original, normalised)
    direction = u @ np.moveaxis(original, dim, 0).reshape(len(u), -1)
    v: np.ndarray[Any, Any] = direction * sigma / np.vdot(direction, direction)
    return v


@dataclass(frozen=True)
class SpectralNorm:
    name: str
    dim: int

    def __call__(self, module: Module) -> jax.Array:
        original, u, v = (as_array(getattr(module, self.name + s)) for s in _SUFFIXES)
        weight: jax.Array = _normalised(original, detach(u), detach(v), self.dim)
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


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide ``weight`` by its largest singular value. Returns ``module``.

    The parameter becomes ``weight_orig``. Each call in train mode improves the singular vectors
    ``weight_u`` and ``weight_v``. ``dim`` indexes the outputs: by default 1 for a transposed
    convolution, and otherwise 0. ``module.weight`` is worked out whenever it is read.

    >>> import nnfront as nn
    >>> list(spectral_norm(nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_orig', 'weight_u', 'weight_v']
    """
    weight = replaceable(module, name, _SUFFIXES, "spectral_norm")
    if n_power_iterations < 1:
        raise ValueError(
            f"spectral_norm: n_power_iterations must be 1 or more, but got {n_power_iterations}."
        )
    if dim is None:
        dim = 1 if getattr(module, "transposed", False) is True else 0
    rows = weight.shape[checked_axis(dim, weight, "spectral_norm")]
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in (("_u", rows), ("_v", weight.size // rows)):
        vector = _unit(Buffer(full(size)).normal_().value, eps)
        module.register_buffer(name + suffix, vector.astype(weight.dtype))
    attach_spectral_norm(module, name, n_power_iterations, eps, dim)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the current ``weight`` a plain parameter again. Returns ``module``."""
    norm = freeze(module, name, SpectralNorm, _SUFFIXES, "remove_spectral_norm")
    for hooks in (module._forward_pre_hooks, module._load_state_dict_pre_hooks):
        for key, hook in list(hooks.items()):
            ours = isinstance(hook.function, (_PowerIteration, _UpgradeKeys))
            if ours and hook.function.norm == norm:
                del hooks[key]
    return module
