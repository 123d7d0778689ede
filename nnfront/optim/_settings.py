"""Checking the entries of a parameter group, and keeping a number in an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import as_array, detach
from .._cells.base import CellBase
from .._state.foreign import as_numpy

_NOT_NEGATIVE = (
    *("momentum", "weight_decay", "eps", "alpha", "lr_decay", "initial_accumulator_value"),
    *("momentum_decay", "tolerance_grad", "tolerance_change"),
)
_Limit = tuple[Callable[[Any], bool], str]
# For each setting, a test of its value, and what that asks for.
_NUMBERS: dict[str, _Limit] = {
    **dict.fromkeys(_NOT_NEGATIVE, (lambda x: x >= 0, "0 or more")),
    **dict.fromkeys(("dampening", "lambd", "t0"), (lambda x: not math.isnan(x), "a number")),
    "rho": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    "beta2_decay": (lambda x: x <= 0, "0 or less"),
    "d": (lambda x: x >= 1, "1 or more"),
    "ns_steps": (lambda x: isinstance(x, int) and 0 <= x < 100, "a whole number below 100"),
}
_TUPLES: dict[str, _Limit] = {
    "betas": (lambda x: len(x) == 2 and all(0 <= y < 1 for y in x), "two numbers in [0, 1)"),
    "etas": (lambda x: len(x) == 2 and 0 < x[0] < 1 < x[1], "one number in (0, 1) and one above"),
    "step_sizes": (lambda x: len(x) == 2, "two numbers"),
    "ns_coefficients": (lambda x: len(x) == 3, "three numbers"),
}
_CHOICES = {"adjust_lr_fn": (None, "original", "match_rms_adamw")}
_FLAGS = ("nesterov", "maximize", "amsgrad", "centered", "decoupled_weight_decay")


def checked_setting(name: str, value: Any) -> Any:
    """``value`` as a Python constant."""
    if name in _NUMBERS:
        return _within(name, as_number(name, value), _NUMBERS[name])
    if name in _TUPLES:
        numbers = value if np.iterable(value) else [value]
        return _within(name, tuple(as_number(name, x) for x in numbers), _TUPLES[name])
    if name in _CHOICES:
        return _within(name, value, (_CHOICES[name].__contains__, f"one of {_CHOICES[name]}"))
    return bool(value) if name in _FLAGS else value


def _within(name: str, value: Any, limit: _Limit) -> Any:
    if not limit[0](value):
        raise ValueError(f"An optimizer's {name} must be {limit[1]}, but got {value!r}.")
    return value


def as_number(name: str, value: Any) -> float:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"An optimizer's {name} must be a Python number; only lr can be a traced array. "
            "Assign it outside the compiled step."
        )
    if isinstance(value, CellBase):
        raise TypeError(
            f"An optimizer would not follow a {type(value).__name__} given as its {name}. Pass its "
            f".value, and assign group[{name!r}] to change it."
        )
    if isinstance(value, (int, float)):
        return value
    if not hasattr(value, "__array__") or as_numpy(value).size != 1:
        raise TypeError(f"An optimizer's {name} must be a number, but got {value!r}.")
    return float(as_numpy(value).item())


def split_rate(lr: Any) -> jax.Array:
    """``split`` for a learning rate, which may be an array."""
    if isinstance(lr, jax.Array) and lr.size == 1:
        terms: jax.Array = _split_array(detach(lr))
        return terms
    if not math.isfinite(number := as_number("lr", lr)):
        raise ValueError(f"An optimizer's lr must be finite, but got {number}.")
    return split(number)


def split(numbers: Any) -> jax.Array:
    """Three float32 terms that add up to each number, so that a float reads back as it is."""
    rest = np.array(numbers, np.float64)
    terms = np.zeros((3, *rest.shape), np.float32)
    for index in range(len(terms)):
        terms[index] = rest
        rest -= terms[index]
    return as_array(terms)


@jax.jit
def _split_array(lr: jax.Array) -> jax.Array:
    rest, terms = lr.reshape(()).astype(float), []
    for _ in range(3):
        terms.append(jax.lax.reduce_precision(rest, exponent_bits=8, mantissa_bits=23))
        rest -= terms[-1]
    return jnp.stack(terms).astype(jnp.float32)


def join(terms: jax.Array) -> Any:
    """The number or the tuple that was split: Python floats, unless they are being traced."""
    is_traced = isinstance(terms, jax.core.Tracer)
    wide = terms.astype(float) if is_traced else np.asarray(terms, np.float64)
    total = wide[0] + (wide[1] + wide[2])
    numbers = total if is_traced else total.tolist()
    return tuple(numbers) if terms.ndim > 1 else numbers
