"""Dropout. Masks come from the stream that ``nn.manual_seed`` seeds, and are new on every call."""

from __future__ import annotations

import warnings

import jax
import jax.numpy as jnp

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from .._arrays.writable import unwrap
from ._activation import SELU_ALPHA, SELU_SCALE
from ._inplace import ELEMENTWISE, overwrite
from ._mask_bits import uniform_like
from ._ranks import RANKS, SPATIAL_INPUT
from ._widening import Arithmetic, widened

_DROPOUT = f"""
Each call draws afresh from the stream that ``nn.manual_seed`` seeds, under ``nn.jit`` too.
Outside training, the input is returned unchanged.

Args:
    p: The probability of being dropped, from 0 to 1. It may be an array, so that changing it
        compiles nothing new.
    training: Whether to drop anything. In a module's ``forward``, pass ``self.training``.
{ELEMENTWISE}"""

_CHANNELS = f"""
In training, each channel of each sample becomes zero with probability ``p``, and the others are
divided by ``1 - p``. The result has the input's shape. This suits the output of a convolution,
whose neighbouring elements are too alike for plain dropout to hide much.
{SPATIAL_INPUT}"""


@ops.detected_by(lambda p, where: ~((p >= 0) & (p <= 1)))
def check_probability(p: float, *, where: str) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{where}: the probability p must be from 0 to 1, got {p}")


def _nan_unless_probability(p: jax.Array, scale: jax.Array) -> jax.Array:
    return jnp.where((p >= 0) & (p <= 1), scale, jnp.nan)


def _mask(input: jax.Array, key: jax.Array, p: jax.Array, rank: int) -> jax.Array:
    # Fused, the hash would run again for each reader, the backward pass among them.
    return ops.written_out(uniform_like(input, key, rank) >= p)


@widened(like_input="dropout")
def _drop_to_zero(input: jax.Array, key: jax.Array, p: jax.Array, *, mask_rank: int) -> jax.Array:
    kept = _mask(input, key, p, mask_rank)
    scaled = input * _nan_unless_probability(p, 1 / jnp.where(p == 1, 1, 1 - p))
    # With `where`, the backward pass keeps one byte for each element. `* 0` keeps a dropped NaN.
    return jnp.where(kept, scaled, scaled * 0)


@widened(like_input="alpha_dropout")
def _drop_to_floor(input: jax.Array, key: jax.Array, p: jax.Array, *, mask_rank: int) -> jax.Array:
    """Drop to SELU's lowest value, then restore a mean of 0 and a variance of 1."""
    floor = -SELU_ALPHA * SELU_SCALE
    kept = _mask(input, key, p, mask_rank).astype(input.dtype)
    variance = (1 - p) * (1 + p * floor**2)
    scale = _nan_unless_probability(p, jax.lax.rsqrt(jnp.where(p == 1, 1.0, variance)))
    return (input * kept + floor * (1 - kept - p)) * scale


def _drop(
    where: str,
    drop: Arithmetic,
    input: ArrayLike,
    x: jax.Array,
    p: float,
    training: bool,
    inplace: bool,
    mask_rank: int,
) -> jax.Array:
    """``x`` is ``input`` as an array."""
    p = unwrap(p)
    ops.check_values(check_probability, p, where=where)
    if not training or (not isinstance(p, jax.core.Tracer) and p == 0):
        return x
    if x.ndim < mask_rank:
        raise ValueError(f"{where}: expected input of shape (N, C, ...), got {x.shape}")
    result = drop(x, next_key(), p, mask_rank=mask_rank)
    return overwrite(where, input, result) if inplace else result


def _warn_about_rank(where: str, input: jax.Array, expected: str, reading: str) -> None:
    warnings.warn(
        f"{where}: expected input of shape {expected}, got {input.shape}. As in torch, it is "
        f"read as {reading}. Use the dropout for that number of axes, or plain dropout.",
        stacklevel=3,
    )


@ops.documented(_DROPOUT)
def dropout(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> jax.Array:
    """Replace random elements with zero in training.

    Each element becomes zero with probability ``p``. The others are divided by ``1 - p``, which
    keeps the expected value (Srivastava et al., 2014, "Dropout").

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> sorted(set(F.dropout(jnp.ones(100), p=0.5).tolist()))
    [0.0, 2.0]
    """
    x = as_array(input)
    return _drop("dropout", _drop_to_zero, input, x, p, training, inplace, x.ndim)


@ops.documented(_CHANNELS, _DROPOUT, **RANKS[1])
def dropout1d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> jax.Array:
    """Drop whole channels of an ``(N, C, L)`` or ``(C, L)`` array."""
    x = as_array(input)
    mask_rank = 2 if ops.is_batched("dropout1d", x, 1) else 1
    return _drop("dropout1d", _drop_to_zero, input, x, p, training, inplace, mask_rank)


@ops.documented(_CHANNELS, _DROPOUT)
def dropout2d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> jax.Array:
    """Drop whole channels of an ``(N, C, H, W)`` array.

    Args:
        input: A batch of images, of shape ``(N, C, H, W)``. With another number of axes it warns,
            and is read as ``(N, C, ...)``.
    """
    x = as_array(input)
    if x.ndim != 4:
        _warn_about_rank("dropout2d", x, "(N, C, H, W)", "(N, C, ...)")
    return _drop("dropout2d", _drop_to_zero, input, x, p, training, inplace, 2)


@ops.documented(_CHANNELS, _DROPOUT, **RANKS[3])
def dropout3d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> jax.Array:
    """Drop whole channels of an ``(N, C, D, H, W)`` or ``(C, D, H, W)`` array."""
    x = as_array(input)
    if x.ndim not in (4, 5):
        _warn_about_rank("dropout3d", x, "(N, C, D, H, W) or (C, D, H, W)", "(C, ...)")
    mask_rank = 2 if x.ndim == 5 else 1
    return _drop("dropout3d", _drop_to_zero, input, x, p, training, inplace, mask_rank)


@ops.documented(_DROPOUT)
def alpha_dropout(
    input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> jax.Array:
    """Apply the dropout for SELU networks, which keeps a mean of 0 and a variance of 1.

    In training, each element is set to SELU's lowest value with probability ``p``. All elements are
    then scaled and shifted to restore the mean and the variance.
    """
    x = as_array(input)
    return _drop("alpha_dropout", _drop_to_floor, input, x, p, training, inplace, x.ndim)


@ops.documented(_DROPOUT)
def feature_alpha_dropout(
    input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> jax.Array:
    """Apply ``alpha_dropout`` to whole channels, not to single elements.

    Args:
        input: An array of shape ``(N, C, ...)``. The result has the same shape.
    """
    x = as_array(input)
    return _drop("feature_alpha_dropout", _drop_to_floor, input, x, p, training, inplace, 2)
