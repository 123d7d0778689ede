"""The activations that THNN had. Each backward takes the output's gradient and what it ``needs``.

Forwards branch with ``where``, so that forward mode takes the backward's side of each kink.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp

from ._checks import accumulation_dtype, check_floating
from ._docstrings import documented
from ._registry import define, register
from ._texts import ELEMENTWISE


def _check_real(where: str, input: jax.Array) -> None:
    if not jnp.issubdtype(input.dtype, jnp.integer):
        check_floating(where, input=input)


@define("threshold")
@documented(ELEMENTWISE)
def threshold(input: jax.Array, *, threshold: float = 0, value: float = 0) -> None:
    """Replace the elements up to a threshold with one value. With the defaults, this is ReLU.

    The backward needs ``input``.

    Args:
        threshold: Elements above this are kept.
        value: What the other elements become.
    """
    _check_real("threshold", input)


@register(threshold, upcast=True)
def _threshold_forward(input: jax.Array, *, threshold: float, value: float) -> jax.Array:
    number = input.dtype.type
    return jnp.where(input <= number(threshold), number(value), input)


@register(threshold, backward=True, upcast=True)
def _threshold_backward(grad: jax.Array, input: jax.Array, *, threshold: float) -> jax.Array:
    return jnp.where(input <= threshold, 0, grad)


@define("hardtanh")
@documented(ELEMENTWISE)
def hardtanh(input: jax.Array, *, min_val: float = -1.0, max_val: float = 1.0) -> None:
    """Clamp each element to ``[min_val, max_val]``. The backward needs ``input``.

    Args:
        min_val, max_val: The lowest and the highest output.
    """
    _check_real("hardtanh", input)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val={min_val} cannot be above max_val={max_val}")
    if min_val < 0 and jnp.issubdtype(input.dtype, jnp.unsignedinteger):
        raise ValueError(f"hardtanh: {input.dtype} input cannot be clamped to min_val={min_val}")


@register(hardtanh, upcast=True)
def _hardtanh_forward(input: jax.Array, *, min_val: float, max_val: float) -> jax.Array:
    low, high = input.dtype.type(min_val), input.dtype.type(max_val)
    return jnp.where(input <= low, low, jnp.where(input >= high, high, input))


@register(hardtanh, backward=True, upcast=True)
def _hardtanh_backward(
    grad: jax.Array, input: jax.Array, *, min_val: float, max_val: float
) -> jax.Array:
    return jnp.where((input > min_val) & (input < max_val), grad, 0)


@define("leaky_relu")
@documented(ELEMENTWISE)
def leaky_relu(input: jax.Array, *, negative_slope: float = 0.01) -> None:
    """Keep the positive elements, and scale the others. The backward needs ``input``.

    Args:
        negative_slope: What the elements below zero are multiplied by.
    """
    check_floating("leaky_relu", input=input)


@register(leaky_relu, upcast=True)
def _leaky_relu_forward(input: jax.Array, *, negative_slope: float) -> jax.Array:
    return jnp.where(input > 0, input, input * negative_slope)


@register(leaky_relu, backward=True, upcast=True)
def _leaky_relu_backward(grad: jax.Array, input: jax.Array, *, negative_slope: float) -> jax.Array:
    return jnp.where(input > 0, grad, grad * negative_slope)


def _check_slopes(input: jax.Array, lower: float, upper: float) -> None:
    check_floating("rrelu", input=input)
    if lower > upper:
        raise ValueError(f"rrelu: lower={lower} cannot be above upper={upper}")


@define("rrelu")
@documented(ELEMENTWISE)
def rrelu(
    input: jax.Array, noise: jax.Array | None = None, *, lower: float = 1 / 8, upper: float = 1 / 3
) -> None:
    """A leaky ReLU whose slopes are random in training. The backward needs ``input`` and ``noise``.

    Args:
        noise: In training, the factor for each element, so that the output is ``input * noise``. It
            is 1 where the input is positive, and elsewhere drawn from ``lower`` to ``upper``.
        lower, upper: The bounds of the slopes. Without ``noise``, the slope is midway between them.
    """
    _check_slopes(input, lower, upper)
    if noise is not None and noise.shape != input.shape:
        raise ValueError(f"rrelu: noise must have shape {input.shape}, got {noise.shape}")


@jax.jit(static_argnames=("lower", "upper"))
def rrelu_noise(key: jax.Array, input: jax.Array, *, lower: float, upper: float) -> jax.Array:
    """Draw the slopes of ``rrelu``: 1 where ``input`` is positive, else uniform."""
    _check_slopes(input, lower, upper)
    slopes = jax.random.uniform(key, input.shape, accumulation_dtype(input.dtype), lower, upper)
    return jnp.where(input <= 0, slopes, 1).astype(input.dtype)


@register(rrelu, upcast=True)
def _rrelu_forward(
    input: jax.Array, noise: jax.Array | None, *, lower: float, upper: float
) -> jax.Array:
    if noise is None:
        return jnp.where(input > 0, input, input * ((lower + upper) / 2))
    return input * noise


@register(rrelu, backward=True, upcast=True)
def _rrelu_backward(
    grad: jax.Array, input: jax.Array, noise: jax.Array | None, *, lower: float, upper: float
) -> tuple[jax.Array, jax.Array | None]:
    if noise is None:
        return jnp.where(input > 0, grad, grad * ((lower + upper) / 2)), None
    return grad * noise, grad * input


@define("elu", needs=("input", "output"))
@documented(ELEMENTWISE)
def elu(
    input: jax.Array,
    *,
    alpha: float = 1.0,
    scale: float = 1.0,
    input_scale: float = 1.0,
    thnn: bool = False,
) -> None:
    """The exponential linear unit, with the scales that SELU and CELU need.

    The output is ``scale * input`` where the input is positive, and elsewhere
    ``scale * alpha * expm1(input_scale * input)``. The backward needs ``input`` and ``output``.

    Args:
        alpha: A factor on the negative outputs.
        scale: A factor on all outputs.
        input_scale: A factor on the negative inputs, inside the exponential.
        thnn: Whether to follow THNN. Then ``input_scale`` scales positive values too, and the
            backward reads only ``output``, which may be passed for both arrays.
    """
    check_floating("elu", input=input)


def _negative_part(input: jax.Array) -> jax.Array:
    """Keeps ``exp`` from overflowing on the side not taken, where it would turn 0 into NaN."""
    return jnp.where(input > 0, 0, input)


@register(elu, upcast=True)
def _elu_forward(
    input: jax.Array, *, alpha: float, scale: float, input_scale: float, thnn: bool
) -> jax.Array:
    slope = scale * input_scale if thnn else scale
    curve = jnp.expm1(_negative_part(input) * input_scale) * (alpha * scale)
    return jnp.where(input > 0, input * slope, curve)


@register(elu, backward=True, upcast=True)
def _elu_backward(
    grad: jax.Array,
    input: jax.Array,
    output: jax.Array,
    *,
    alpha: float,
    scale: float,
    input_scale: float,
    thnn: bool,
) -> jax.Array:
    if thnn:
        return grad * input_scale * jnp.where(output > 0, scale, output + alpha * scale)
    # The output would lose small slopes to rounding, and the side too if alpha is negative.
    curve = jnp.exp(_negative_part(input) * input_scale) * (alpha * scale * input_scale)
    return grad * jnp.where(input > 0, scale, curve)


@define("softplus")
@documented(ELEMENTWISE)
def softplus(input: jax.Array, *, beta: float = 1.0, threshold: float = 20.0) -> None:
    """Compute ``log(1 + exp(beta * input)) / beta``, a smooth ReLU. The backward needs ``input``.

    Args:
        beta: How sharp the bend is.
        threshold: Where ``beta * input`` is above this, the output is the input itself.
    """
    check_floating("softplus", input=input)


@register(softplus, upcast=True)
def _softplus_forward(input: jax.Array, *, beta: float, threshold: float) -> jax.Array:
    scaled = input * beta
    return jnp.where(scaled > threshold, input, jnp.logaddexp(scaled, 0) / beta)


@register(softplus, backward=True, upcast=True)
def _softplus_backward(
    grad: jax.Array, input: jax.Array, *, beta: float, threshold: float
) -> jax.Array:
    scaled = input * beta
    return jnp.where(scaled > threshold, grad, grad * jax.lax.logistic(scaled))


@define("softshrink")
@documented(ELEMENTWISE)
def softshrink(input: jax.Array, *, lambd: float = 0.5) -> None:
    """Move each element towards zero, and no further than zero. The backward needs ``input``.

    Args:
        lambd: How far each element moves. It cannot be negative.
    """
    check_floating("softshrink", input=input)
    if not lambd >= 0:
        raise ValueError(f"softshrink: lambd must be at least 0, got {lambd}")


@register(softshrink, upcast=True)
def _softshrink_forward(input: jax.Array, *, lambd: float) -> jax.Array:
    return jnp.where(jnp.abs(input) <= lambd, 0, input - jnp.sign(input) * lambd)


@register(softshrink, backward=True, upcast=True)
def _softshrink_backward(grad: jax.Array, input: jax.Array, *, lambd: float) -> jax.Array:
    return jnp.where(jnp.abs(input) <= lambd, 0, grad)


@define("sigmoid", needs=("output",))
def sigmoid(input: jax.Array) -> None:
    """Compute ``1 / (1 + exp(-input))`` for each element of ``input``.

    The backward needs ``output``.
    """
    check_floating("sigmoid", input=input)


@register(sigmoid, upcast=True)
def _sigmoid_forward(input: jax.Array) -> jax.Array:
    return jax.lax.logistic(input)


@register(sigmoid, backward=True, upcast=True)
def _sigmoid_backward(grad: jax.Array, output: jax.Array) -> jax.Array:
    return grad * (1 - output) * output


@define("log_sigmoid")
def log_sigmoid(input: jax.Array) -> None:
    """Compute ``log(sigmoid(input))`` for each element, without overflow.

    The backward needs ``input``.
    """
    check_floating("log_sigmoid", input=input)


@register(log_sigmoid, upcast=True)
def _log_sigmoid_forward(input: jax.Array) -> jax.Array:
    return -jnp.logaddexp(-input, 0)


@register(log_sigmoid, backward=True, upcast=True)
def _log_sigmoid_backward(grad: jax.Array, input: jax.Array) -> jax.Array:
    return grad * jax.lax.logistic(-input)


@define("tanh", needs=("output",))
def tanh(input: jax.Array) -> None:
    """Compute the hyperbolic tangent of each element of ``input``.

    The backward needs ``output``.
    """
    check_floating("tanh", input=input)


@register(tanh, upcast=True)
def _tanh_forward(input: jax.Array) -> jax.Array:
    return jnp.tanh(input)


@register(tanh, backward=True, upcast=True)
def _tanh_backward(grad: jax.Array, output: jax.Array) -> jax.Array:
    return grad * (1 - output * output)


@define("glu")
def glu(input: jax.Array, *, dim: int = -1) -> None:
    """Multiply the first half of an array by the sigmoid of its second half.

    The backward needs ``input``.

    Args:
        input: An array whose size along ``dim`` is even. The output has half that size there.
        dim: The axis that is split in two.
    """
    check_floating("glu", input=input)
    if not -input.ndim <= dim < input.ndim or input.shape[dim] % 2:
        raise ValueError(
            f"glu: dim={dim} must name an axis of even size, to split in two, but the input has "
            f"shape {input.shape}"
        )


@register(glu, upcast=True)
def _glu_forward(input: jax.Array, *, dim: int) -> jax.Array:
    values, logits = jnp.split(input, 2, dim)
    return values * jax.lax.logistic(logits)


@register(glu, backward=True, upcast=True)
def _glu_backward(grad: jax.Array, input: jax.Array, *, dim: int) -> jax.Array:
    values, logits = jnp.split(input, 2, dim)
    gate = jax.lax.logistic(logits)
    return jnp.concatenate([grad * gate, grad * values * gate * (1 - gate)], dim)
