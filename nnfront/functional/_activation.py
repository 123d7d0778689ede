"""Activations. Where one takes ``inplace``, it returns the result and leaves the input alone."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import ArrayLike, as_array
from .._ops import ops
from .._precision.casting import as_factor, as_precise
from .._random import next_key
from ._widening import widened

# The values for which SELU keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _as_inexact(input: ArrayLike) -> jax.Array:
    array = as_array(input)
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(jnp.float32)


def threshold(input: ArrayLike, threshold: float, value: float, inplace: bool = False) -> jax.Array:
    """Replace with ``value`` every element that is not above ``threshold``."""
    return ops.threshold(as_array(input), threshold=threshold, value=value)


def relu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """``max(input, 0)``, with a gradient of 0 at 0.

    >>> relu(jnp.array([-1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """
    return ops.threshold(as_array(input))


def hardtanh(
    input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> jax.Array:
    """Clamp to ``[min_val, max_val]``. The gradient is 0 at both ends."""
    return ops.hardtanh(as_array(input), min_val=min_val, max_val=max_val)


def relu6(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Clamp to ``[0, 6]``."""
    return hardtanh(input, 0.0, 6.0)


def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> jax.Array:
    """``input`` where it is positive, else ``negative_slope * input``."""
    return ops.leaky_relu(as_array(input), negative_slope=negative_slope)


def prelu(input: ArrayLike, weight: ArrayLike) -> jax.Array:
    """A leaky ReLU whose slope is ``weight``: one value, or one for each channel of axis 1."""
    x, slopes = as_factor(input), as_factor(weight)
    ops.check_same_dtype("prelu", input=x, weight=slopes)
    channels = x.shape[1] if x.ndim > 1 else 1
    if slopes.shape not in ((), (1,), (channels,)):
        raise ValueError(
            f"prelu: input of shape {x.shape} has {channels} channel(s), so weight must have "
            f"shape ({channels},) or hold one value, got {slopes.shape}"
        )
    return _prelu(x, slopes)


@widened(like_input="prelu")
def _prelu(input: jax.Array, weight: jax.Array) -> jax.Array:
    shape = [weight.size if axis == 1 else 1 for axis in range(input.ndim)]
    slopes = weight.astype(input.dtype).reshape(shape)
    return input * jnp.where(input > 0, 1, slopes)


def rrelu(
    input: ArrayLike,
    lower: float = 1.0 / 8,
    upper: float = 1.0 / 3,
    training: bool = False,
    inplace: bool = False,
) -> jax.Array:
    """A leaky ReLU with slopes drawn from ``[lower, upper]`` in training, else their mean."""
    x = as_array(input)
    noise = ops.rrelu_noise(next_key(), x, lower=lower, upper=upper) if training else None
    return ops.rrelu(x, noise, lower=lower, upper=upper)


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> jax.Array:
    """``input`` where it is positive, else ``alpha * (exp(input) - 1)``."""
    return ops.elu(as_array(input), alpha=alpha)


def celu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> jax.Array:
    """``input`` where it is positive, else ``alpha * (exp(input / alpha) - 1)``."""
    if not isinstance(alpha, jax.core.Tracer) and alpha == 0:
        raise ValueError("celu: alpha divides the input, so it cannot be 0")
    return ops.elu(as_array(input), alpha=alpha, input_scale=1 / alpha)


def selu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """ELU, scaled so that standard normal input keeps its mean and variance."""
    return ops.elu(as_array(input), alpha=SELU_ALPHA, scale=SELU_SCALE)


def glu(input: ArrayLike, dim: int = -1) -> jax.Array:
    """Split ``input`` into halves ``a`` and ``b`` along ``dim``, and return ``a * sigmoid(b)``."""
    return ops.glu(as_array(input), dim=dim)


def gelu(input: ArrayLike, approximate: str = "none") -> jax.Array:
    """``input`` times the normal distribution function, exact or approximated by ``"tanh"``."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _gelu(as_array(input), use_tanh=approximate == "tanh")


@widened(like_input="gelu")
def _gelu(input: jax.Array, *, use_tanh: bool) -> jax.Array:
    return jax.nn.gelu(input, approximate=True) if use_tanh else _exact_gelu(input)


def _normal_cdf(input: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * jax.lax.erf(input * math.sqrt(0.5))


@jax.custom_jvp
def _exact_gelu(input: jax.Array) -> jax.Array:
    return input * _normal_cdf(input)


@_exact_gelu.defjvp
def _exact_gelu_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # One slope to keep for the backward pass, where autodiff would keep three arrays.
    (input,), (tangent,) = primals, tangents
    density = jnp.exp(-0.5 * input * input) / math.sqrt(2 * math.pi)
    return _exact_gelu(input), tangent * (_normal_cdf(input) + input * density)


def sigmoid(input: ArrayLike) -> jax.Array:
    """``1 / (1 + exp(-input))``."""
    return ops.sigmoid(_as_inexact(input))


def logsigmoid(input: ArrayLike) -> jax.Array:
    """``log(sigmoid(input))``, accurate for large inputs of either sign."""
    return ops.log_sigmoid(as_array(input))


def tanh(input: ArrayLike) -> jax.Array:
    """The hyperbolic tangent."""
    return ops.tanh(_as_inexact(input))


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> jax.Array:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` once ``beta * input > threshold``."""
    return ops.softplus(as_precise(input), beta=beta, threshold=threshold)


def softshrink(input: ArrayLike, lambd: float = 0.5) -> jax.Array:
    """Move each element towards zero by ``lambd``, and no further than zero."""
    return ops.softshrink(as_array(input), lambd=lambd)


def hardshrink(input: ArrayLike, lambd: float = 0.5) -> jax.Array:
    """Zero the elements within ``[-lambd, lambd]``."""
    x = as_array(input)
    # Rounded, so that a half-precision element equal to lambd is within it.
    return _hardshrink(x, as_array(lambd).astype(x.dtype))


@widened(like_input="hardshrink")
def _hardshrink(input: jax.Array, lambd: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(input) <= lambd, 0, input)


def tanhshrink(input: ArrayLike) -> jax.Array:
    """``input - tanh(input)``."""
    return _tanhshrink(_as_inexact(input))


@widened(like_input="tanhshrink")
def _tanhshrink(input: jax.Array) -> jax.Array:
    return input - jnp.tanh(input)


def softsign(input: ArrayLike) -> jax.Array:
    """``input / (1 + abs(input))``."""
    return _softsign(_as_inexact(input))


@widened(like_input="softsign")
def _softsign(input: jax.Array) -> jax.Array:
    return input / (1 + jnp.abs(input))


def silu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """``input * sigmoid(input)``, also known as swish."""
    return _silu(as_array(input))


@widened(like_input="silu")
def _silu(input: jax.Array) -> jax.Array:
    return input * jax.lax.logistic(input)


def mish(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """``input * tanh(softplus(input))``."""
    return _mish(as_array(input))


@widened(like_input="mish")
def _mish(input: jax.Array) -> jax.Array:
    return input * jnp.tanh(jnp.logaddexp(input, 0))


def hardsigmoid(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """A straight ramp from 0 at -3 to 1 at 3."""
    return _hardsigmoid(as_array(input))


@widened(like_input="hardsigmoid")
def _hardsigmoid(input: jax.Array) -> jax.Array:
    # Not `clip`, whose gradient at the two corners is a half.
    return jnp.where(input <= -3, 0, jnp.where(input >= 3, 1, (input + 3) / 6))


def hardswish(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """``input * hardsigmoid(input)``."""
    return _hardswish(as_array(input))


@widened(like_input="hardswish")
def _hardswish(input: jax.Array) -> jax.Array:
    return input * _hardsigmoid(input)
