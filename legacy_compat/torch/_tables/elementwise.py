"""Functions of each element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from nnfront import ops

from .._core import dtypes, versions
from .._core.calling import NUMBERS, Op
from .._core.storage import with_slope_of
from .._core.tensor import Tensor, type_of
from .registry import METHODS, cast, define, entry, op, private, promoted, widened

ALL_FORMS = "function method in-place"


def _same_rank(*arrays: Any) -> list[Any]:
    rank = max(map(jnp.ndim, arrays))
    return [lax.broadcast_to_rank(jnp.asarray(x), rank) for x in arrays]


def _broadcasting(function: Callable[..., Any], *operands: Any) -> Any:
    return function(*_same_rank(*operands))


def _in_floats(function: Callable[..., Any], *operands: Any) -> Any:
    """Integers become floats, and half types are worked out in float32."""
    dtype = dtypes.floating(dtypes.result_type(*operands))
    wide = [cast(x, dtypes.accumulating(dtype)) for x in operands]
    return function(*_same_rank(*wide)).astype(dtype)


def _in_own_type(function: Callable[..., Any], *operands: Any) -> Any:
    dtype = dtypes.result_type(*operands)
    if dtypes.is_inexact(dtype):
        return _in_floats(function, *operands)
    return function(*_same_rank(*promoted(*operands))).astype(dtype)


def _of_floats(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a function that leaves an integer as it is."""
    return lambda x: function(x) if dtypes.is_inexact(x.dtype) else x


def _is_complex(x: Any) -> bool:
    return dtypes.category(x.dtype) == 3


def absolute(x: Any) -> Any:
    """With no slope at 0."""
    if _is_complex(x):
        return jnp.where(x == 0, 0, jnp.abs(jnp.where(x == 0, 1, x)))
    return x if x.dtype.kind in "ub" else jnp.where(x == 0, 0, jnp.abs(x)).astype(x.dtype)


def _sign(x: Any) -> Any:
    return x if x.dtype == bool else jnp.where(x != x, 0, jnp.sign(x)).astype(x.dtype)


def _negative(x: Any) -> Any:
    return -x.astype(np.uint8) if x.dtype == bool else -x


def _angle_of(y: Any, x: Any) -> Any:
    """With no slope at the origin."""
    is_origin = (x == 0) & (y == 0)
    at_origin = lax.stop_gradient(jnp.arctan2(y, x))
    return jnp.where(is_origin, at_origin, jnp.arctan2(y, jnp.where(is_origin, 1, x)))


def _angle(x: Any) -> Any:
    if _is_complex(x):
        return _angle_of(x.imag, x.real)
    x = cast(x, dtypes.floating(x.dtype))
    return lax.stop_gradient(jnp.where(x != x, x, jnp.where(x < 0, np.pi, 0).astype(x.dtype)))


@jax.custom_jvp
def _digamma(x: Any) -> Any:
    return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), special.digamma(x))


def _trigamma(x: Any) -> Any:
    """XLA's is wrong far below 0, so it is reflected."""
    is_low = x < 0.5
    found = lax.polygamma(jnp.ones_like(x), jnp.where(is_low, 1 - x, x))
    sine = jnp.sin(math.pi * jnp.where(is_low, x - jnp.round(x), 0.5))
    return jnp.where(is_low, (math.pi / sine) ** 2 - found, found)


_digamma.defjvps(lambda tangent, result, x: tangent * _trigamma(x))
_log_gamma = jax.custom_jvp(lambda x: special.gammaln(x))
_log_gamma.defjvps(lambda tangent, result, x: tangent * _digamma(x))


@jax.custom_jvp
def _x_log_y(x: Any, y: Any) -> Any:
    return jnp.where((x == 0) & (y == y), 0, x * jnp.log(y))


_x_log_y.defjvps(
    lambda tangent, result, x, y: tangent * jnp.where((x == 0) & (y <= 0), 0, jnp.log(y)),
    lambda tangent, result, x, y: tangent * (x / y),
)


def _next_after(input: Any, other: Any) -> Any:
    x, y = _same_rank(*promoted(input, other, to_float=True))
    return with_slope_of(jnp.where(x == y, 0, x), jnp.nextafter(*lax.stop_gradient((x, y))))


_Table = dict[str, Callable[..., Any]]


def _from(library: Any, names: str) -> _Table:
    """Each under its own name. A name such as "asin/arcsin" is two, of which JAX has the last."""
    return {x.replace("/", " "): getattr(library, x.rpartition("/")[2]) for x in names.split()}


_FLOATING: _Table = {
    **_from(jnp, "exp exp2 expm1 log log2 log10 log1p sqrt reciprocal deg2rad rad2deg"),
    **_from(jnp, "sin cos tan sinh cosh tanh sinc asin/arcsin acos/arccos atan/arctan"),
    **_from(jnp, "asinh/arcsinh acosh/arccosh atanh/arctanh"),
    **_from(special, "erf erfc"),
    # Near 1, XLA's float32 kernel is too coarse for the slope.
    "erfinv": lambda x: special.erfinv(x.astype(np.float64)),
    "digamma": _digamma,
    "i0": lambda x: special.i0(absolute(x)),
    "lgamma": _log_gamma,
    "rsqrt": lax.rsqrt,
    "sigmoid": jax.nn.sigmoid,
}
_KEEPING: _Table = {
    "abs absolute": absolute,
    "neg negative": _negative,
    "sign": _sign,
    "sgn": lambda x: x / jnp.where(x == 0, jnp.inf, absolute(x)) if _is_complex(x) else _sign(x),
    "floor": _of_floats(jnp.floor),
    "ceil": _of_floats(jnp.ceil),
    "trunc fix": _of_floats(jnp.trunc),
    "frac": lambda x: x - jnp.trunc(x),
    "square": lambda x: x.astype(np.int64) if x.dtype == bool else x * x,
    "conj_physical": jnp.conj,
    "angle": _angle,
    "relu": lambda x: jnp.where((x > 0) | (x != x), x, 0).astype(x.dtype),
}
_TESTS = _from(jnp, "isnan isinf isfinite isposinf isneginf isreal signbit")
_FLOATING_PAIRS: _Table = {
    **_from(jnp, "hypot logaddexp logaddexp2 true_divide"),
    "atan2 arctan2": _angle_of,
    "copysign": lambda x, y: jnp.where(jnp.signbit(y), -absolute(x), absolute(x)),
    "ldexp": lambda x, y: x * 2**y,
    "xlogy": _x_log_y,
}
_PAIRS: _Table = {
    **_from(jnp, "maximum minimum gcd lcm bitwise_and bitwise_or bitwise_xor"),
    "mul multiply": operator.mul,
    "fmax": lambda x, y: jnp.where((x >= y) | (y != y), x, y),
    "fmin": lambda x, y: jnp.where((x <= y) | (y != y), x, y),
    "bitwise_left_shift": jnp.left_shift,
    "bitwise_right_shift": jnp.right_shift,
}
_COMPARISONS: _Table = {
    "eq": operator.eq,
    **_from(jnp, "ne/not_equal lt/less le/less_equal gt/greater ge/greater_equal"),
}
_LOGICAL = _from(jnp, "logical_and logical_or logical_xor")


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda input: function(input)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda input, other: function(input, other)


def _compare(function: Callable[[Any, Any], Any], input: Any, other: Any, dtype: Any) -> Any:
    operands = promoted(input, other)
    # A number that the tensor's integers cannot hold must not wrap around.
    if dtypes.category(operands[0].dtype) == 1 and getattr(other, "weak_type", False):
        operands = [cast(x, np.dtype(np.int64)) for x in (input, other)]
    return function(*_same_rank(*operands)).astype(dtype)


def _comparison(name: str, function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    compare = Op(name, partial(_compare, function), takes_numbers=True)

    def call(input: Any, other: Any) -> Any:
        return compare(input, other, _MASKS[versions.has("comparisons give uint8")])

    return call


_MASKS = dtypes.named("bool"), dtypes.named("uint8")

for _names, _function in _FLOATING.items():
    op(_names, ALL_FORMS)(_unary(partial(_in_floats, _function)))
for _names, _function in _KEEPING.items():
    op(_names, ALL_FORMS, is_linear=_function is _negative)(_unary(_function))
for _names, _function in _TESTS.items():
    op(_names)(_unary(_function))
for _names, _function in _FLOATING_PAIRS.items():
    op(_names, ALL_FORMS, takes_numbers=True)(_binary(partial(_in_floats, _function)))
for _names, _function in _PAIRS.items():
    op(_names, ALL_FORMS, takes_numbers=True)(_binary(partial(_in_own_type, _function)))
for _names, _function in _LOGICAL.items():
    op(_names, ALL_FORMS)(_binary(partial(_broadcasting, _function)))
for _names, _function in _COMPARISONS.items():
    define(_names, _comparison(_names.split()[0], _function), ALL_FORMS)

op("logical_not", ALL_FORMS)(_unary(jnp.logical_not))
op("nextafter", ALL_FORMS)(_next_after)
op("complex", "function")(lambda real, imag: lax.complex(*jnp.broadcast_arrays(real, imag)))
_invert = Op("bitwise_not", _unary(jnp.invert))


@op("polar", "function")
def polar(abs: Any, angle: Any) -> Any:
    abs, angle = _same_rank(abs, angle)
    return lax.complex(abs * jnp.cos(angle), abs * jnp.sin(angle))


@entry("bitwise_not", ALL_FORMS)
def bitwise_not(input: Any) -> Any:
    is_mask = type_of(input).dtype == np.uint8 and versions.has("~ on uint8 is logical")
    return METHODS["eq"](input, 0) if is_mask else _invert(input)


def _summed(sign: int, input: Any, other: Any, alpha: Any = None) -> Any:
    dtype = dtypes.result_type(input, other)
    if sign < 0 and bool in (input.dtype, other.dtype) and not dtypes.is_inexact(dtype):
        # Old code inverts a mask with `1 - mask`, and today's torch refuses that.
        is_mask = all(x.dtype == bool or x.weak_type for x in (input, other))
        dtype = np.dtype(np.uint8) if is_mask else dtype
    input, other = _same_rank(*(cast(x, dtypes.accumulating(dtype)) for x in (input, other)))
    if alpha is not None:
        if dtypes.category(alpha.dtype) > max(dtypes.category(dtype), 1):
            raise ValueError(f"alpha must not be a floating-point number for tensors of {dtype}.")
        other = other * cast(alpha, other.dtype)
    return (input + other if sign > 0 else input - other).astype(dtype)


def _sum_entry(name: str, sign: int) -> Callable[..., Any]:
    summed = Op(name, partial(_summed, sign), takes_numbers=True, is_linear=True)
    scaled = Op(name, partial(_summed, sign), takes_numbers=True)

    def call(input: Any, other: Any, *tensor: Any, alpha: Any = 1) -> Any:
        if tensor:  # add(input, alpha, other), before torch 1.5
            alpha, (other,) = other, tensor
        if type(alpha) in NUMBERS and alpha == 1:
            return summed(input, other)
        return (scaled if isinstance(alpha, Tensor) else summed)(input, other, alpha)

    return call


add = define("add", _sum_entry("add", 1), ALL_FORMS)
sub = define("sub subtract", _sum_entry("sub", -1), ALL_FORMS)
entry("rsub", "function")(lambda input, other, *, alpha=1: sub(other, input, alpha=alpha))


def _truncated(x: Any, y: Any) -> Any:
    return jnp.trunc(x / y) if dtypes.is_inexact(x.dtype) else lax.div(*jnp.broadcast_arrays(x, y))


@ops.detected_by(lambda is_zero: is_zero)
def _check_divisor(is_zero: Any) -> None:
    if np.any(is_zero):
        raise RuntimeError("ZeroDivisionError")


def _division(name: str, function: Callable[[Any, Any], Any]) -> Op:
    def divide(x: Any, y: Any) -> Any:
        if not dtypes.is_inexact(y.dtype) and x.size:
            ops.check_values(_check_divisor, (y == 0).any())
        return function(x, y)

    return Op(name, _binary(partial(_in_own_type, divide)), takes_numbers=True, checks_values=True)


define("remainder", _division("remainder", jnp.remainder), ALL_FORMS)
define("fmod", _division("fmod", jnp.fmod), ALL_FORMS)
_ROUNDED = {
    "trunc": _division("div", _truncated),
    "floor": _division("div", lambda x, y: lax.stop_gradient(x // y)),
}


@entry("div divide", ALL_FORMS)
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None and versions.has("dividing integers truncates"):
        tensors = [x for x in (input, other) if isinstance(x, Tensor)]
        is_whole = all(dtypes.category(type_of(x).dtype) < 2 for x in tensors)
        rounding_mode = "trunc" if is_whole and float not in (type(input), type(other)) else None
    if rounding_mode is None:
        return METHODS["true_divide"](input, other)
    if rounding_mode not in _ROUNDED:
        raise RuntimeError(
            f"div: rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}."
        )
    return _ROUNDED[rounding_mode](input, other)


@entry("floor_divide", ALL_FORMS)
def floor_divide(input: Any, other: Any) -> Any:
    return _ROUNDED["trunc" if versions.has("// truncates") else "floor"](input, other)


@private("pow")
def _fixed_power(input: Any, exponent: float) -> Any:
    dtype = dtypes.result_type(input, exponent)
    if not dtypes.is_inexact(dtype) and exponent < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    base = widened(cast(input, dtype))
    result = jnp.sqrt(base) if exponent == 0.5 else lax.integer_pow(base, int(exponent))
    return result.astype(dtype)


@jax.custom_jvp
def _inexact_power(base: Any, exponent: Any) -> Any:
    return base**exponent


# Where a slope would be 0 times infinity, it is 0.
_inexact_power.defjvps(
    lambda tangent, result, base, exponent: (
        tangent * exponent * _inexact_power(base, jnp.where(exponent == 0, 1, exponent - 1))
    ),
    lambda tangent, result, base, exponent: (
        tangent * result * jnp.log(jnp.where((base == 0) & (exponent.real >= 0), 1, base))
    ),
)


def _power(base: Any, exponent: Any) -> Any:
    if dtypes.is_inexact(base.dtype):
        return _inexact_power(base, exponent)
    # An integer to a negative power is 0, unless it is 1 or -1.
    return jnp.where((exponent < 0) & (abs(base) != 1), 0, base ** abs(exponent))


_any_power = Op("pow", partial(_in_own_type, _power), takes_numbers=True)


@entry("pow", ALL_FORMS)
def power(input: Any, exponent: Any) -> Any:
    is_common = type(exponent) in (int, float) and (exponent == 0.5 or exponent in range(-4, 5))
    if type(exponent) is int and exponent < 0 and dtypes.category(type_of(input).dtype) < 2:
        is_common = True  # It raises.
    return (_fixed_power if is_common else _any_power)(input, exponent)


@op("float_power", takes_numbers=True)
def float_power(input: Any, exponent: Any) -> Any:
    dtype = dtypes.promote_types(dtypes.result_type(input, exponent), np.dtype(np.float64))
    return _broadcasting(_inexact_power, cast(input, dtype), cast(exponent, dtype))


@op("round", ALL_FORMS)
def round_(input: Any, *, decimals: int = 0) -> Any:
    if dtypes.is_inexact(input.dtype):
        return _in_floats(partial(jnp.round, decimals=decimals), input)
    if decimals:
        raise ValueError(f"decimals needs a floating-point tensor, not one of {input.dtype}.")
    return input


@op("clamp clip", ALL_FORMS, takes_numbers=True)
def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    """At a bound, the gradient goes to the input."""
    if min is None and max is None:
        raise ValueError("At least one of 'min' or 'max' must not be None")
    input, *bounds = _same_rank(*promoted(input, *(x for x in (min, max) if x is not None)))
    low, high, result = bounds[0], bounds[-1], input
    if min is not None:
        result = jnp.where((result >= low) | (result != result), result, low)
    if max is not None:
        result = jnp.where((result <= high) | (result != result), result, high)
    if len(bounds) == 2 and not getattr(min, "weak_type", False):
        # Below two equal bounds, torch gives the gradient to neither.
        result = jnp.where((input < low) & (low == high), lax.stop_gradient(result), result)
    return result


entry("clamp_min", ALL_FORMS)(lambda input, min: clamp(input, min))
entry("clamp_max", ALL_FORMS)(lambda input, max: clamp(input, None, max))


@op("lerp", ALL_FORMS, takes_numbers=True)
def lerp(input: Any, end: Any, weight: Any) -> Any:
    def mix(start: Any, end: Any, weight: Any) -> Any:
        is_near_start = abs(weight) < 0.5
        return jnp.where(
            is_near_start, start + weight * (end - start), end - (end - start) * (1 - weight)
        )

    return _in_floats(mix, input, end, weight)


def _add_combined(name: str, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compute(input: Any, first: Any, second: Any, value: Any) -> Any:
        arrays = promoted(input, first, second)
        x, first, second = _same_rank(*map(widened, arrays))
        return (x + combine(cast(value, x.dtype) * first, second)).astype(arrays[0].dtype)

    compiled = Op(name, compute, takes_numbers=True)

    def call(input: Any, tensor1: Any, tensor2: Any, *last: Any, value: Any = 1) -> Any:
        if last:  # f(input, value, tensor1, tensor2), before torch 1.5
            value, tensor1, (tensor2,) = tensor1, tensor2, last
        return compiled(input, tensor1, tensor2, value)

    return call


define("addcmul", _add_combined("addcmul", operator.mul), ALL_FORMS)
define("addcdiv", _add_combined("addcdiv", operator.truediv), ALL_FORMS)


@private("where", takes_numbers=True, is_linear=True)
def select(condition: Any, input: Any, other: Any) -> Any:
    if dtypes.is_inexact(condition.dtype):
        raise ValueError(f"The condition must be boolean, but is {condition.dtype}.")
    return jnp.where(*_same_rank(condition != 0, *promoted(input, other)))


@op("masked_fill", ALL_FORMS, takes_numbers=True, is_linear=True)
def masked_fill(input: Any, mask: Any, value: Any) -> Any:
    if mask.dtype not in (bool, np.uint8) or value.ndim:
        raise ValueError(
            f"Expected a boolean mask and one value, got {mask.dtype} and {value.shape}."
        )
    if _is_complex(value) and not _is_complex(input):
        raise ValueError(f"A complex value does not fit into a tensor of {input.dtype}.")
    return jnp.where(*_same_rank(mask != 0, cast(value, input.dtype), input))


@op("nan_to_num", ALL_FORMS)
def nan_to_num(input: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    return jnp.nan_to_num(input, nan=nan or 0, posinf=posinf, neginf=neginf)


@op("logit", ALL_FORMS)
def logit(input: Any, eps: float | None = None) -> Any:
    def compute(x: Any) -> Any:
        if eps is not None:
            x = jnp.where(x < eps, eps, jnp.where(x > 1 - eps, 1 - eps, x))
        return special.logit(x)

    return _in_floats(compute, input)


@op("isclose")
def isclose(
    input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    if rtol < 0 or atol < 0:
        raise ValueError(f"The tolerances must not be negative, but are {rtol} and {atol}.")
    input, other = _same_rank(*promoted(input, other))
    return jnp.isclose(input, other, rtol, atol, equal_nan)


@op("heaviside", ALL_FORMS)
def heaviside(input: Any, values: Any) -> Any:
    x, values = _same_rank(*promoted(input, values))
    return jnp.where(x == 0, values, x > 0).astype(x.dtype)


@op("mvlgamma", ALL_FORMS)
def mvlgamma(input: Any, p: int) -> Any:
    if p < 1:
        raise ValueError(f"p must be at least 1, but is {p}.")
    constant = p * (p - 1) / 4 * math.log(math.pi)
    return _in_floats(lambda x: sum(_log_gamma(x - i / 2) for i in range(p)) + constant, input)
