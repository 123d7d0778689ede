"""``torch.nn.utils.parametrizations``: orthogonal and normalised weights."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.convert import ArrayLike, as_array, detach, full
from .._arrays.find_ops import ops
from .._cells.cells import Buffer
from .._module.module import Module
from ._computed import AnyModule, checked_axis
from ._orthogonal import MAPS, _Orthogonal
from ._parametrized import OldKeys
from ._spectral_norm import as_matrix, normalised_by, output_axis, unit
from ._weight_norm import SUFFIXES, kept_axis, norms, rescaled
from .parametrize import is_parametrized, register_parametrization, require_tensor

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ROUNDS = 15


def _weight_of(module: Module, name: str, caller: str) -> jax.Array:
    require_tensor(module, name, caller)
    weight: jax.Array = detach(as_array(getattr(module, name)))
    if not jnp.issubdtype(weight.dtype, jnp.inexact):
        raise TypeError(f"{caller}: {name} must be floating-point, but it is {weight.dtype}.")
    return weight


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keep the columns of a matrix orthonormal, or the rows of a wide one. Returns ``module``.

    The weight starts as the orthogonal factor of its QR decomposition, and so does any matrix
    that is assigned to it. Leading axes are a batch of matrices.

    Args:
        module: The weight's owner.
        name: The weight.
        orthogonal_map: ``"matrix_exp"``, ``"cayley"`` or ``"householder"``. By default the first
            for a square or complex matrix, and otherwise the last.
        use_trivialization: Keep the starting point in a square buffer ``base``, and train a
            rotation of that. Without it, only ``"householder"`` starts from the weight, or can be
            assigned to.

    >>> import nnfront as nn
    >>> weight = orthogonal(nn.Linear(2, 3)).weight
    >>> bool(jnp.allclose(weight.T @ weight, jnp.eye(2), atol=1e-3))
    True
    """
    weight = _weight_of(module, name, "orthogonal")
    if weight.ndim < 2:
        raise ValueError(
            f"orthogonal needs a matrix or a batch of them, but {name} has shape {weight.shape}."
        )
    is_complex = jnp.iscomplexobj(weight)
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or is_complex else "householder"
    maps = [key for key in MAPS if not (is_complex and key == "householder")]
    if orthogonal_map not in maps:
        raise ValueError(
            f"orthogonal: for {weight.dtype}, orthogonal_map must be one of {maps}, but got "
            f"{orthogonal_map!r}."
        )
    parametrization = _Orthogonal(weight.shape, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)


class _WeightNorm(Module):
    """The parametrization behind ``weight_norm``."""

    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: ArrayLike, weight_v: ArrayLike) -> jax.Array:
        direction = as_array(weight_v)
        weight: jax.Array = rescaled(as_array(weight_g), direction, kept_axis(self.dim, direction))
        return weight

    def right_inverse(self, weight: ArrayLike) -> tuple[jax.Array, jax.Array]:
        direction = as_array(weight)
        return norms(direction, kept_axis(self.dim, direction)).astype(direction.dtype), direction


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train a weight as a length ``original0`` and a direction ``original1``. Returns ``module``.

    The weight is ``g * v / |v|`` (Salimans and Kingma, 2016). ``load_state_dict`` also takes the
    keys ``weight_g`` and ``weight_v`` of ``nn.utils.weight_norm``.

    Args:
        module: The weight's owner.
        name: The weight.
        dim: Each slice along this axis has its own length. With None, or as in torch with -1,
            there is one for the whole array.

    >>> import nnfront as nn
    >>> weight_norm(nn.Linear(3, 2)).parametrizations.weight.original0.shape
    (2, 1)
    """
    if is_parametrized(module, name):
        raise ValueError(
            f"weight_norm splits {name} in two, so it must be its first parametrization."
        )
    _weight_of(module, name, "weight_norm")
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(OldKeys(name, SUFFIXES))
    return module


@partial(jax.jit, static_argnums=(2, 3))
def _iterate(
    weight: jax.Array, v: jax.Array, dim: int, rounds: int, eps: float
) -> tuple[jax.Array, jax.Array]:
    """``nn.utils.spectral_norm`` starts each round from the other vector, as torch's does."""
    matrix = as_matrix(weight, dim)

    def improve(_: Any, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        u = unit(matrix @ pair[1], eps)
        return u, unit(u @ matrix.conj(), eps)

    with ops.torch_precision(weight.dtype):
        pair: tuple[jax.Array, jax.Array] = jax.lax.fori_loop(
            1, rounds, improve, improve(0, (v, v))
        )
    return pair


class _SpectralNorm(Module):
    """The parametrization behind ``spectral_norm``."""

    def __init__(self, weight: jax.Array, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            start = Buffer(full(weight.size // weight.shape[dim])).normal_().value
            vectors = _iterate(weight, unit(start, eps), dim, _FIRST_ROUNDS, eps)
            for name, vector in zip(("_u", "_v"), vectors, strict=True):
                self.register_buffer(name, vector.astype(weight.dtype))

    def forward(self, weight: ArrayLike) -> jax.Array:
        weight = as_array(weight)
        if weight.ndim == 1:
            vector: jax.Array = unit(ops.widen(weight), self.eps).astype(weight.dtype)
            return vector
        if self.training:
            settings = self.dim, self.n_power_iterations, self.eps
            u, v = _iterate(detach(weight), self._v.detach(), *settings)
            self._u.copy_(u)
            self._v.copy_(v)
        result: jax.Array = normalised_by(weight, self._u.detach(), self._v.detach(), self.dim)
        return result

    def right_inverse(self, value: ArrayLike) -> ArrayLike:
        return value


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value (Miyato et al., 2018). Returns ``module``.

    That value is estimated from two buffers, which each read in train mode improves.

    Args:
        module: The weight's owner.
        name: The weight. A vector is divided by its length.
        n_power_iterations: The rounds of the power method for each read.
        eps: The least length that a vector is divided by.
        dim: The axis of the outputs. By default 1 for a transposed convolution, and otherwise 0.

    >>> import nnfront as nn
    >>> weight = spectral_norm(nn.Linear(3, 1)).weight
    >>> round(float(jnp.linalg.norm(weight, 2)), 3)
    1.0
    """
    weight = _weight_of(module, name, "spectral_norm")
    axis = checked_axis(output_axis(module, dim, n_power_iterations), weight, "spectral_norm")
    parametrization = _SpectralNorm(weight, n_power_iterations, axis, eps)
    return register_parametrization(module, name, parametrization)
