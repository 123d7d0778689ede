"""Softmax and its relatives."""

import operator
import warnings

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, DType, as_array, resolve_dtype
from .._precision.casting import as_precise
from .._random import next_key
from ._widening import widened


def _checked_axis(where: str, input: jax.Array, dim: int) -> int | tuple[()]:
    """``dim`` as JAX takes it. A scalar has a dim 0, as in torch, but no axis to reduce."""
    rank = max(input.ndim, 1)
    if not -rank <= operator.index(dim) < rank:
        raise IndexError(
            f"{where}: dim must be from {-rank} to {rank - 1} for input of shape {input.shape}, "
            f"got {dim}"
        )
    return operator.index(dim) if input.ndim else ()


def _prepare(
    where: str, input: ArrayLike, dim: int | None, stacklevel: int, dtype: DType | None
) -> tuple[jax.Array, int | tuple[()]]:
    x = as_precise(input)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
        warnings.warn(
            f"{where}: no dim was given, so input of shape {x.shape} gets torch's implicit "
            f"dim={dim}, which is deprecated. Pass dim.",
            stacklevel=stacklevel,
        )
    if dtype is not None:
        x = x.astype(resolve_dtype(dtype))
    return x, _checked_axis(where, x, dim)


def softmax(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """Exponentiate, and scale to a sum of 1 along ``dim``. ``dtype`` converts the input first.

    >>> softmax(jnp.zeros((1, 2)), dim=1)
    Array([[0.5, 0.5]], dtype=float32)
    """
    x, axis = _prepare("softmax", input, dim, _stacklevel, dtype)
    return _softmax(x, axis=axis)


@widened(like_input="softmax")
def _softmax(input: jax.Array, *, axis: int | tuple[()]) -> jax.Array:
    return jax.nn.softmax(input, axis)


def softmin(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """The :func:`softmax` of ``-input``."""
    x, axis = _prepare("softmin", input, dim, _stacklevel, dtype)
    return _softmax(-x, axis=axis)


def log_softmax(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """The logarithm of :func:`softmax`, finite even where that rounds to 0."""
    x, axis = _prepare("log_softmax", input, dim, _stacklevel, dtype)
    return _log_softmax(x, axis=axis)


@widened(like_input="log_softmax")
def _log_softmax(input: jax.Array, *, axis: int | tuple[()]) -> jax.Array:
    return jax.nn.log_softmax(input, axis)


def gumbel_softmax(
    logits: ArrayLike, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> jax.Array:
    """Draw a relaxed one-hot sample along ``dim``, sharper as the temperature ``tau`` falls.

    With ``hard`` the sample is exactly one-hot, and has the gradient of the relaxed one. ``tau``
    may be an array, so that annealing it compiles nothing new. ``eps`` is obsolete.
    """
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is deprecated and has no effect.", stacklevel=2)
    x = as_precise(logits)
    axis = _checked_axis("gumbel_softmax", x, dim)
    return _gumbel_softmax(x, next_key(), as_array(tau), hard=bool(hard), axis=axis)


@widened(like_input="gumbel_softmax")
def _gumbel_softmax(
    input: jax.Array, key: jax.Array, tau: jax.Array, *, hard: bool, axis: int | tuple[()]
) -> jax.Array:
    noisy = input + jax.random.gumbel(key, input.shape, input.dtype)
    soft = jax.nn.softmax(noisy / jnp.broadcast_to(tau, input.shape), axis)
    if not hard or isinstance(axis, tuple):
        return soft
    one_hot = jax.nn.one_hot(soft.argmax(axis), soft.shape[axis], dtype=soft.dtype, axis=axis)
    return one_hot + (soft - jax.lax.stop_gradient(soft))
