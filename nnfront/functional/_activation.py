"""Activations. For what ``inplace=True`` does, see ``_inplace.py``."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_factor, as_precise
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from ._inplace import ELEMENTWISE, overwrite
from ._widening import widened

# The values for which SELU keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017).
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def _as_inexact(input: ArrayLike) -> jax.Array:
    array = as_array(input)
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array.astype(jnp.float32)


@ops.documented(ELEMENTWISE)
def threshold(input: ArrayLike, threshold: float, value: float, inplace: bool = False) -> jax.Array:
    """Replace with ``value`` every element that is not above ``threshold``.

    Args:
        threshold: Elements that are greater than this stay as they are.
        value: What all other elements become.
    """
    result = ops.threshold(as_array(input), threshold=threshold, value=value)
    return overwrite("threshold", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def relu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Replace each negative element with zero.

    The result is ``max(input, 0)``. Its gradient at 0 is 0.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.relu(jnp.array([-1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """
    result = ops.threshold(as_array(input))
    return overwrite("relu", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def hardtanh(
    input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> jax.Array:
    """Clamp each element to ``[min_val, max_val]``.

    The gradient is 1 between the two bounds, and 0 at both bounds and beyond them.

    Args:
        min_val: The lowest value of the result.
        max_val: The highest value of the result.
    """
    result = ops.hardtanh(as_array(input), min_val=min_val, max_val=max_val)
    return overwrite("hardtanh", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def relu6(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Clamp each element to ``[0, 6]``."""
    result = ops.hardtanh(as_array(input), min_val=0.0, max_val=6.0)
    return overwrite("relu6", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def leaky_relu(input: ArrayLike, negative_slope: float = 0.01, inplace: bool = False) -> jax.Array:
    """Scale down the negative elements, and keep the others.

    The result is ``input`` where that is positive, and ``negative_slope * input`` elsewhere.

    Args:
        negative_slope: The factor for the negative elements.
    """
    result = ops.leaky_relu(as_array(input), negative_slope=negative_slope)
    return overwrite("leaky_relu", input, result) if inplace else result


def prelu(input: ArrayLike, weight: ArrayLike) -> jax.Array:
    """Apply a leaky ReLU whose slope is an array, so that it can be learned.

    The result is ``input`` where that is positive, and ``weight * input`` elsewhere (He et al.,
    2015, "Delving Deep into Rectifiers").

    Args:
        input: An array of any shape, which the result has too. Its axis 1, if any, holds the
            channels.
        weight: One slope for all elements, or an array of shape ``(C,)`` with one for each channel.
    """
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


@ops.documented(ELEMENTWISE)
def rrelu(
    input: ArrayLike,
    lower: float = 1.0 / 8,
    upper: float = 1.0 / 3,
    training: bool = False,
    inplace: bool = False,
) -> jax.Array:
    """Apply a leaky ReLU whose slopes are random in training.

    In training, each negative element is multiplied by its own draw from ``[lower, upper]``.
    Otherwise all of them are multiplied by ``(lower + upper) / 2``.

    Args:
        lower: The smallest slope.
        upper: The largest slope.
        training: Whether to draw the slopes, rather than use their mean.
    """
    x = as_array(input)
    noise = ops.rrelu_noise(next_key(), x, lower=lower, upper=upper) if training else None
    result = ops.rrelu(x, noise, lower=lower, upper=upper)
    return overwrite("rrelu", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> jax.Array:
    """Apply the exponential linear unit to each element.

    The result is ``input`` where that is positive, and ``alpha * (exp(input) - 1)`` elsewhere.

    Args:
        alpha: Very negative inputs give results close to ``-alpha``.
    """
    result = ops.elu(as_array(input), alpha=alpha)
    return overwrite("elu", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def celu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> jax.Array:
    """Apply a form of ELU whose slope is continuous for every ``alpha``.

    The result is ``input`` where that is positive, and ``alpha * (exp(input / alpha) - 1)``
    elsewhere.

    Args:
        alpha: Very negative inputs give results close to ``-alpha``. It cannot be 0.
    """
    if not isinstance(alpha, jax.core.Tracer) and alpha == 0:
        raise ValueError("celu: alpha divides the input, so it cannot be 0")
    result = ops.elu(as_array(input), alpha=alpha, input_scale=1 / alpha)
    return overwrite("celu", input, result) if inplace else result


@ops.documented(ELEMENTWISE)
def selu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Apply ELU, scaled so that standard normal input keeps its mean and variance.

    The result is about ``1.0507 * elu(input, alpha=1.6733)`` (Klambauer et al., 2017,
    "Self-Normalizing Neural Networks").
    """
    result = ops.elu(as_array(input), alpha=SELU_ALPHA, scale=SELU_SCALE)
    return overwrite("selu", input, result) if inplace else result


def glu(input: ArrayLike, dim: int = -1) -> jax.Array:
    """Gate one half of an array by the other half.

    The input is split along ``dim`` into a first half ``a`` and a second half ``b``. The result is
    ``a * sigmoid(b)``, so that axis becomes half as long.

    Args:
        input: An array whose size along ``dim`` is even.
        dim: The axis to split.
    """
    return ops.glu(as_array(input), dim=dim)


@ops.documented(ELEMENTWISE)
def gelu(input: ArrayLike, approximate: str = "none") -> jax.Array:
    """Apply the Gaussian error linear unit, a smooth relative of ReLU, to each element.

    Each element x is multiplied by the probability that a standard normal value is below it
    (Hendrycks and Gimpel, 2016, "Gaussian Error Linear Units"):

        exact:  x * (1 + erf(x / sqrt(2))) / 2
        tanh:   x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2

    Args:
        approximate: ``"none"`` for the exact formula, or ``"tanh"`` for the approximation. The
            default is the exact one, unlike that of ``jax.nn.gelu``.
    """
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


@ops.documented(ELEMENTWISE)
def sigmoid(input: ArrayLike) -> jax.Array:
    """Map each element to the range from 0 to 1, by ``1 / (1 + exp(-input))``."""
    return ops.sigmoid(_as_inexact(input))


@ops.documented(ELEMENTWISE)
def logsigmoid(input: ArrayLike) -> jax.Array:
    """Compute ``log(sigmoid(input))``, accurately for large inputs of either sign."""
    return ops.log_sigmoid(as_array(input))


@ops.documented(ELEMENTWISE)
def tanh(input: ArrayLike) -> jax.Array:
    """Take the hyperbolic tangent of each element, which lies between -1 and 1."""
    return ops.tanh(_as_inexact(input))


@ops.documented(ELEMENTWISE)
def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> jax.Array:
    """Apply a smooth form of ReLU to each element.

    The result is ``log(1 + exp(beta * input)) / beta``.

    Args:
        beta: How sharp the bend at zero is. A larger value comes closer to ReLU.
        threshold: Where ``beta * input`` is above this, the result is ``input`` itself.
    """
    return ops.softplus(as_precise(input), beta=beta, threshold=threshold)


@ops.documented(ELEMENTWISE)
def softshrink(input: ArrayLike, lambd: float = 0.5) -> jax.Array:
    """Move each element towards zero by ``lambd``, and no further than zero.

    Args:
        lambd: The distance to move. It cannot be negative.
    """
    return ops.softshrink(as_array(input), lambd=lambd)


@ops.documented(ELEMENTWISE)
def hardshrink(input: ArrayLike, lambd: float = 0.5) -> jax.Array:
    """Replace the small elements with zero, and keep the others.

    Args:
        lambd: Elements from ``-lambd`` to ``lambd``, both included, become zero.
    """
    x = as_array(input)
    # Rounded, so that a half-precision element equal to lambd is within it.
    return _hardshrink(x, as_array(lambd).astype(x.dtype))


@widened(like_input="hardshrink")
def _hardshrink(input: jax.Array, lambd: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(input) <= lambd, 0, input)


@ops.documented(ELEMENTWISE)
def tanhshrink(input: ArrayLike) -> jax.Array:
    """Compute ``input - tanh(input)`` for each element."""
    return _tanhshrink(_as_inexact(input))


@widened(like_input="tanhshrink")
def _tanhshrink(input: jax.Array) -> jax.Array:
    return input - jnp.tanh(input)


@ops.documented(ELEMENTWISE)
def softsign(input: ArrayLike) -> jax.Array:
    """Map each element to the range from -1 to 1, by ``input / (1 + abs(input))``."""
    return _softsign(_as_inexact(input))


@widened(like_input="softsign")
def _softsign(input: jax.Array) -> jax.Array:
    return input / (1 + jnp.abs(input))


@ops.documented(ELEMENTWISE)
def silu(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Compute ``input * sigmoid(input)``, which is also known as swish."""
    result = _silu(as_array(input))
    return overwrite("silu", input, result) if inplace else result


@widened(like_input="silu")
def _silu(input: jax.Array) -> jax.Array:
    return input * jax.lax.logistic(input)


@ops.documented(ELEMENTWISE)
def mish(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Compute ``input * tanh(softplus(input))`` for each element."""
    result = _mish(as_array(input))
    return overwrite("mish", input, result) if inplace else result


@widened(like_input="mish")
def _mish(input: jax.Array) -> jax.Array:
    return input * jnp.tanh(jnp.logaddexp(input, 0))


@ops.documented(ELEMENTWISE)
def hardsigmoid(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Apply a sigmoid made of straight lines to each element.

    The result is 0 up to an input of -3, 1 from an input of 3, and ``(input + 3) / 6`` in between.
    """
    result = _hardsigmoid(as_array(input))
    return overwrite("hardsigmoid", input, result) if inplace else result


@widened(like_input="hardsigmoid")
def _hardsigmoid(input: jax.Array) -> jax.Array:
    # Not `clip`, whose gradient at the two corners is a half.
    return jnp.where(input <= -3, 0, jnp.where(input >= 3, 1, (input + 3) / 6))


@ops.documented(ELEMENTWISE)
def hardswish(input: ArrayLike, inplace: bool = False) -> jax.Array:
    """Compute ``input * hardsigmoid(input)``, a cheaper form of SiLU."""
    result = _hardswish(as_array(input))
    return overwrite("hardswish", input, result) if inplace else result


@widened(like_input="hardswish")
def _hardswish(input: jax.Array) -> jax.Array:
    return input * _hardsigmoid(input)
