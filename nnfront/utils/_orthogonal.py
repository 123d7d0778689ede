"""Orthogonal weights, by dynamic trivialization (Lezcano-Casado, 2019)."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array, as_optional_array
from .._arrays.find_ops import ops
from .._arrays.placement import typed_like
from .._arrays.random import next_key
from .._cells.cells import Buffer
from .._module.module import Module
from ._computed import gathered


def _adjoint(matrix: jax.Array) -> jax.Array:
    return matrix.mT.conj()


def _tall(matrix: jax.Array, like: jax.Array) -> jax.Array:
    """The maps work on tall matrices, so a wide one is transposed on its way in and out."""
    return matrix.mT if like.shape[-2] < like.shape[-1] else matrix


def _identity(like: jax.Array) -> jax.Array:
    rows, columns = like.shape[-2:]
    return jnp.broadcast_to(jnp.eye(rows, columns, dtype=like.dtype), like.shape)


def _diagonal_signs(matrix: jax.Array) -> jax.Array:
    """A row of signs, none of them 0, which would wipe out a column."""
    diagonal = jnp.diagonal(jax.lax.stop_gradient(matrix), axis1=-2, axis2=-1)
    return jnp.where(diagonal == 0, 1, jnp.sign(diagonal))[..., None, :]


def _skew(x: jax.Array) -> jax.Array:
    rows, columns = x.shape[-2:]
    lower = jnp.pad(jnp.tril(x), [*[(0, 0)] * (x.ndim - 1), (0, rows - columns)])
    return lower - _adjoint(lower)


def _matrix_exp(x: jax.Array) -> jax.Array:
    exponential: jax.Array = jax.scipy.linalg.expm(_skew(x))
    return exponential[..., : x.shape[-1]]


def _cayley(x: jax.Array) -> jax.Array:
    half = _skew(x) / 2
    one = _identity(half)
    solution: jax.Array = jnp.linalg.solve(one - half, (one + half)[..., : x.shape[-1]])
    return solution


def _householder(x: jax.Array) -> jax.Array:
    """The reflections in the columns of V multiply to ``I - V inv(S) V'``, for a triangular S.

    JAX's own product of reflections has no derivative.
    """
    v = jnp.tril(x, -1) + _identity(x)
    gram = v.mT @ v
    s = jnp.triu(gram) - gram * _identity(gram) / 2
    product = v @ jax.lax.linalg.triangular_solve(s, v[..., : x.shape[-1], :].mT, left_side=True)
    # torch truncates the diagonal to integers, so a little weight decay turns its -1 into 0.
    return (_identity(x) - product) * _diagonal_signs(x)


MAPS = {"matrix_exp": _matrix_exp, "cayley": _cayley, "householder": _householder}


@partial(jax.jit, static_argnums=2)
def _mapped(x: jax.Array, base: jax.Array | None, name: str) -> jax.Array:
    wide = ops.widen(gathered(x))
    with ops.torch_precision(wide.dtype):
        q = MAPS[name](_tall(wide, x))
        q = q if base is None else ops.widen(gathered(base)) @ q
    return typed_like(_tall(q, x).astype(x.dtype), x)


@jax.jit
def _reflections(weight: jax.Array) -> jax.Array:
    """What ``_householder`` maps to the orthogonal factor of ``weight``."""
    transposed, scales = jnp.linalg.qr(_tall(ops.widen(gathered(weight)), weight), mode="raw")
    packed = transposed.mT
    # Where QR leaves a reflection out, `_householder` still reflects, and so flips that column.
    signs = _diagonal_signs(packed) * jnp.where(scales == 0, -1, 1)[..., None, :]
    return _tall(jnp.where(_identity(packed) == 1, signs, packed), weight).astype(weight.dtype)


@jax.jit
def _completed(weight: jax.Array, key: Any) -> jax.Array:
    """A square orthogonal matrix that starts with the orthogonal factor of ``weight``."""
    matrix = _tall(ops.widen(gathered(weight)), weight)
    *batch, rows, columns = matrix.shape
    if rows > columns:
        rest = jax.random.normal(key, (*batch, rows, rows - columns), matrix.dtype)
        matrix = jnp.concatenate([matrix, rest], axis=-1)
    with ops.torch_precision(matrix.dtype):
        q, r = jnp.linalg.qr(matrix)
        error = abs(_adjoint(matrix) @ matrix - _identity(matrix))
    is_orthogonal = (error <= 10 * rows * np.finfo(matrix.dtype).eps).all()
    return jnp.where(is_orthogonal, matrix, q * _diagonal_signs(r)).astype(weight.dtype)


class _Orthogonal(Module):
    """The parametrization behind ``orthogonal``. Its result is ``base @ map(x)``."""

    base: Buffer | None

    def __init__(self, shape: tuple[int, ...], orthogonal_map: str, trivializes: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = shape, orthogonal_map
        if trivializes:
            self.register_buffer("base", None)

    def forward(self, X: ArrayLike) -> jax.Array:
        base = as_optional_array(self._buffers.get("base"))
        weight: jax.Array = _mapped(as_array(X), base, self.orthogonal_map)
        return weight

    def right_inverse(self, Q: ArrayLike) -> jax.Array:
        weight = jax.lax.stop_gradient(as_array(Q))
        if weight.shape != self.shape:
            raise ValueError(
                f"This orthogonal weight has shape {self.shape}, so it cannot take values of "
                f"shape {weight.shape}."
            )
        if "base" in self._buffers:
            return self._move_base(weight)
        if self.orthogonal_map != "householder":
            raise NotImplementedError(
                f"orthogonal cannot invert the map {self.orthogonal_map!r}. To assign to the "
                "weight, pass use_trivialization=True."
            )
        reflections: jax.Array = _reflections(weight)
        return reflections

    def _move_base(self, weight: jax.Array) -> jax.Array:
        is_square = self.shape[-2] == self.shape[-1]
        base = _completed(weight, None if is_square else next_key())
        if self.base is None:
            self.register_buffer("base", base)
        else:
            self.base.copy_(base)
        # Each of the maps takes this to the identity.
        return -_identity(weight).astype(self.get_buffer("base").dtype)
