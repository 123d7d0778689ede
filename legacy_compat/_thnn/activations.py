"""THNN's activations."""

from typing import Any

import jax

from nnfront import next_key, ops

from .pair import Pair, Scratch, check_shapes, read_array

# THNN's rrelu backward reads the noise only if the bounds are further apart than this.
_NARROWEST_NOISE = 1e-6


def _elu(self: jax.Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> jax.Array:
    return ops.elu(self, alpha=alpha, scale=scale, input_scale=input_scale, thnn=True)


def _elu_backward(
    grad_output: jax.Array, alpha: float, scale: float, input_scale: float, output: jax.Array
) -> Any:
    return ops.elu.backward(
        grad_output, output, output, alpha=alpha, scale=scale, input_scale=input_scale, thnn=True
    )


def _glu(self: jax.Array, dim: int = -1) -> jax.Array:
    return ops.glu(self, dim=dim)


def _glu_backward(grad_output: jax.Array, self: jax.Array, dim: int) -> Any:
    return ops.glu.backward(grad_output, self, dim=dim)


def _hardtanh(self: jax.Array, min_val: float = -1, max_val: float = 1) -> jax.Array:
    return ops.hardtanh(self, min_val=min_val, max_val=max_val)


def _hardtanh_backward(
    grad_output: jax.Array, self: jax.Array, min_val: float, max_val: float
) -> Any:
    return ops.hardtanh.backward(grad_output, self, min_val=min_val, max_val=max_val)


def _leaky_relu(self: jax.Array, negative_slope: float = 0.01) -> jax.Array:
    return ops.leaky_relu(self, negative_slope=negative_slope)


def _leaky_relu_backward(grad_output: jax.Array, self: jax.Array, negative_slope: float) -> Any:
    return ops.leaky_relu.backward(grad_output, self, negative_slope=negative_slope)


def _log_sigmoid(self: jax.Array) -> jax.Array:
    return ops.log_sigmoid(self)


def _log_sigmoid_backward(grad_output: jax.Array, self: jax.Array, buffer: Scratch) -> Any:
    return ops.log_sigmoid.backward(grad_output, self)


def _rrelu(
    self: jax.Array,
    noise: object,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[jax.Array, jax.Array | None]:
    if generator is not None and not isinstance(generator, jax.Array):
        raise TypeError(
            "rrelu_with_noise: generator must be a JAX key, or None for the stream of "
            f"nn.manual_seed, got {type(generator).__name__}"
        )
    slopes = None
    if training:
        key = next_key() if generator is None else generator
        slopes = ops.rrelu_noise(key, self, lower=float(lower), upper=float(upper))
    return ops.rrelu(self, slopes, lower=lower, upper=upper), slopes


def _rrelu_backward(
    grad_output: jax.Array,
    self: jax.Array,
    noise: object,
    lower: float,
    upper: float,
    training: bool,
) -> Any:
    is_random = training and upper - lower > _NARROWEST_NOISE
    slopes = read_array("rrelu_with_noise", "noise", noise) if is_random else None
    bounds = {"lower": lower, "upper": upper}
    return ops.rrelu.backward(grad_output, self, slopes, **bounds, wanted="input")[0]


def _softplus(self: jax.Array, beta: float = 1, threshold: float = 20) -> jax.Array:
    return ops.softplus(self, beta=beta, threshold=threshold)


def _softplus_backward(
    grad_output: jax.Array, self: jax.Array, beta: float, threshold: float, output: jax.Array
) -> Any:
    # THNN took the slope from the output, and so got it wrong just below the threshold.
    check_shapes("softplus", self.shape, output=output)
    return ops.softplus.backward(grad_output, self, beta=beta, threshold=threshold)


def _softshrink(self: jax.Array, lambd: float = 0.5) -> jax.Array:
    return ops.softshrink(self, lambd=lambd)


def _softshrink_backward(grad_output: jax.Array, self: jax.Array, lambd: float) -> Any:
    return ops.softshrink.backward(grad_output, self, lambd=lambd)


def _squashing(op: ops.Op[jax.Array]) -> Pair:
    def forward(self: jax.Array) -> jax.Array:
        return op(self)

    def backward(grad_output: jax.Array, output: jax.Array) -> Any:
        return op.backward(grad_output, output)

    return Pair(op.name, forward, backward)


def _threshold(self: jax.Array, threshold: float, val: float) -> jax.Array:
    return ops.threshold(self, threshold=threshold, value=val)


def _threshold_backward(
    grad_output: jax.Array, self: jax.Array, threshold: float, val: float
) -> Any:
    return ops.threshold.backward(grad_output, self, threshold=threshold, value=val)


PAIRS = (
    Pair("elu", _elu, _elu_backward, in_place=True),
    Pair("glu", _glu, _glu_backward),
    Pair("hardtanh", _hardtanh, _hardtanh_backward, in_place=True),
    Pair("leaky_relu", _leaky_relu, _leaky_relu_backward, in_place=True),
    Pair("log_sigmoid", _log_sigmoid, _log_sigmoid_backward, results=("output", "buffer")),
    Pair("rrelu_with_noise", _rrelu, _rrelu_backward, fills=("noise",), in_place=True),
    Pair("softplus", _softplus, _softplus_backward),
    Pair("softshrink", _softshrink, _softshrink_backward),
    _squashing(ops.sigmoid),
    _squashing(ops.tanh),
)

# Only the C API has this one.
THRESHOLD = Pair("threshold", _threshold, _threshold_backward)
