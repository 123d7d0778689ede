"""Checking the entries of a parameter group, and keeping a learning rate in an array."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import as_array, detach
from .._cell_base import CellBase

_NOT_NEGATIVE = ("momentum", "weight_decay", "eps", "alpha")
_FLAGS = ("nesterov", "maximize", "amsgrad", "centered", "decoupled_weight_decay")


def checked_setting(name: str, value: Any) -> Any:
    """``value`` as a Python constant. Entries that no optimizer reads are the user's own."""
    if name in _NOT_NEGATIVE or name == "dampening":
        number = _number(name, value)
        if name in _NOT_NEGATIVE and not number >= 0:
            raise ValueError(f"An optimizer's {name} must be 0 or more, but got {number}.")
        return number
    if name == "betas":
        betas = tuple(_number(name, beta) for beta in value) if np.iterable(value) else ()
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"An optimizer's betas must be two numbers in [0, 1), not {value!r}.")
        return betas
    if name == "differentiable" and value:
        raise NotImplementedError(
            "differentiable=True is not supported, as a step writes detached values. To "
            "differentiate through an update, use nn.functionalize with an optax transformation."
        )
    return bool(value) if name in _FLAGS else value


def _number(name: str, value: Any) -> float:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"An optimizer's {name} must be a Python number; only lr can be a traced array. To "
            "vary it on every step, use nn.Optimizer with optax.inject_hyperparams."
        )
    if isinstance(value, CellBase):
        raise TypeError(
            f"An optimizer would not follow a {type(value).__name__} given as its {name}. Pass its "
            f".value, and assign group[{name!r}] to change it."
        )
    if isinstance(value, (int, float)):
        return value
    if not hasattr(value, "__array__") or np.asarray(value).size != 1:
        raise TypeError(f"An optimizer's {name} must be a number, but got {value!r}.")
    return float(np.asarray(value).item())


def split_rate(lr: Any) -> jax.Array:
    """Three float32 terms whose sum is ``lr``, so that a Python float reads back unchanged."""
    if isinstance(lr, jax.Array) and lr.size == 1:
        split: jax.Array = _split_array(detach(lr))
        return split
    rest = _number("lr", lr)
    if not math.isfinite(rest):
        raise ValueError(f"An optimizer's lr must be finite, but got {rest}.")
    terms = np.zeros(3, np.float32)
    for index in range(len(terms)):
        terms[index] = rest
        rest -= float(terms[index])
    return as_array(terms)


@jax.jit
def _split_array(lr: jax.Array) -> jax.Array:
    rest, terms = lr.reshape(()).astype(float), []
    for _ in range(3):
        terms.append(jax.lax.reduce_precision(rest, exponent_bits=8, mantissa_bits=23))
        rest -= terms[-1]
    return jnp.stack(terms).astype(jnp.float32)


def join_rate(terms: jax.Array) -> Any:
    """The rate that ``split_rate`` was given: a Python float, unless it is being traced."""
    if isinstance(terms, jax.core.Tracer):
        wide = terms.astype(float)
        return wide[0] + (wide[1] + wide[2])
    return math.fsum(np.asarray(terms).tolist())
