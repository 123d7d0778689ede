"""Softmax and its relatives."""

from __future__ import annotations

import operator
import warnings

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, DType, as_array, resolve_dtype
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from ._widening import widened

_ALONG_DIM = """
Args:
    input: A floating-point array of any shape. The result has the same shape.
    dim: The axis along which the probabilities add up to 1. Always pass it: ``None`` warns, and
        picks axis 0 for input with 0, 1 or 3 axes, and axis 1 for any other.
    _stacklevel: Which caller that warning names. It is only here to match torch's signature.
    dtype: A dtype to convert the input to first, which the result then has.
"""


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
        if jnp.iscomplexobj(x):
            raise TypeError(f"{where}: input must be real, got {x.dtype}. Pass input.real.")
        x = x.astype(resolve_dtype(dtype))
    return x, _checked_axis(where, x, dim)


@ops.documented(_ALONG_DIM)
def softmax(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """Turn scores into probabilities that add up to 1 along ``dim``.

    Along that axis, ``output[i] = exp(input[i]) / sum(exp(input))``. Large scores do not overflow.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.softmax(jnp.zeros((1, 2)), dim=1)
    Array([[0.5, 0.5]], dtype=float32)
    """
    x, axis = _prepare("softmax", input, dim, _stacklevel, dtype)
    return _softmax(x, axis=axis)


def _softmax(input: jax.Array, *, axis: int | tuple[()]) -> jax.Array:
    return ops.softmax(input[None])[0] if isinstance(axis, tuple) else ops.softmax(input, dim=axis)


@ops.documented(_ALONG_DIM)
def softmin(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """Compute the ``softmax`` of ``-input``, in which the lowest score is the most probable."""
    x, axis = _prepare("softmin", input, dim, _stacklevel, dtype)
    return _softmax(-x, axis=axis)


@ops.documented(_ALONG_DIM)
def log_softmax(
    input: ArrayLike, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> jax.Array:
    """Turn scores into log-probabilities along ``dim``.

    Along that axis, ``output[i] = input[i] - log(sum(exp(input)))``. This is the logarithm of the
    softmax, but it stays finite where the softmax rounds to 0.
    """
    x, axis = _prepare("log_softmax", input, dim, _stacklevel, dtype)
    return _log_softmax(x, axis=axis)


@widened(like_input="log_softmax")
def _log_softmax(input: jax.Array, *, axis: int | tuple[()]) -> jax.Array:
    return jax.nn.log_softmax(input, axis)


def gumbel_softmax(
    logits: ArrayLike, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> jax.Array:
    """Draw a sample that is nearly one-hot along ``dim``, and that has a gradient.

    The sample is ``softmax((logits + noise) / tau)``, with Gumbel noise that is new on each call
    (Jang et al., 2017, "Categorical Reparameterization with Gumbel-Softmax").

    Args:
        logits: The scores of the classes, in any shape. The result has the same shape.
        tau: The temperature. As it falls, the sample comes closer to one-hot. It may be an array,
            so that annealing it compiles nothing new.
        hard: Whether to return an exactly one-hot sample, with the gradient of the soft one.
        eps: Obsolete. It has no effect, and any other value than the default warns.
        dim: The axis of the classes.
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
