"""The arithmetic of the optimizers that treat a parameter as a matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.find_ops import ops
from ._rule import Beta, Rule, Step
from ._settings import checked_setting


def _rms(array: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(array).sum() / max(array.size, 1))


@dataclass(frozen=True, kw_only=True)
class AdafactorRule(Rule):
    beta2_decay: float
    eps: tuple[float | None, float]
    d: float
    weight_decay: float
    maximize: bool

    ALL_MOMENTS = ("row_var", "col_var", "variance")

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        if name != "eps":
            return super().checked(name, value)
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            raise ValueError(f"Adafactor's eps must be a pair such as (None, 1e-3), not {value!r}.")
        first = None if value[0] is None else checked_setting(name, value[0])
        return first, checked_setting(name, value[1])

    @classmethod
    def shape_of(cls, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        factored = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:])}
        return factored.get(name, shape)

    def moment_names(self, ndim: int) -> list[str]:
        return ["row_var", "col_var"] if ndim > 1 else ["variance"]

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        return 1 - steps**self.beta2_decay, steps**self.beta2_decay, jnp.minimum(lr, steps**-0.5)

    def change(self, at: Step) -> Any:
        beta, rate = Beta(*at.factors[:2]), at.factors[2]
        epsilon = float(jnp.finfo(at.stored_dtype).eps)  # type: ignore[no-untyped-call]
        floor = epsilon if self.eps[0] is None else self.eps[0]
        square = at.grad * at.grad
        if square.ndim > 1:
            rows = at.average("row_var", square.mean(-1, keepdims=True), beta)
            columns = at.average("col_var", square.mean(-2, keepdims=True), beta)
            variance = rows * columns / jnp.maximum(rows.mean(-2, keepdims=True), floor)
        else:
            variance = at.average("variance", square, beta)
        update = at.grad * jax.lax.rsqrt(jnp.maximum(variance, floor * floor))
        size = jnp.maximum(self.eps[1], _rms(at.value)) * rate
        return at.with_shrinking(-size / jnp.maximum(1, _rms(update) / self.d) * update)


def _rounded(array: jax.Array) -> jax.Array:
    """To bfloat16. XLA is free to skip the rounding of a plain cast."""
    rounded: jax.Array = jax.lax.reduce_precision(array, exponent_bits=8, mantissa_bits=7)
    return rounded


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    narrow = (x.astype(jnp.bfloat16) for x in (left, right))
    return jnp.matmul(*narrow, preferred_element_type=jnp.float32)


@dataclass(frozen=True, kw_only=True)
class MuonRule(Rule):
    weight_decay: float
    momentum: float
    nesterov: bool
    ns_coefficients: tuple[float, float, float]
    eps: float
    ns_steps: int
    adjust_lr_fn: str | None

    ALL_MOMENTS = ("momentum_buffer",)
    COUNTS = ()

    @classmethod
    def check_parameter(cls, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"Muon trains only 2D parameters, but got one of shape {shape}. Give it those "
                "with p.ndim == 2, and the others to AdamW."
            )

    def _orthogonal(self, matrix: jax.Array) -> jax.Array:
        """Newton and Schulz's iteration, in bfloat16 as the method has it."""
        rows, columns = matrix.shape
        x = _rounded((matrix.T if rows > columns else matrix).astype(jnp.float32))
        x = _rounded(x / jnp.maximum(_rounded(jnp.linalg.norm(x)), self.eps))
        linear, cubic, quintic = self.ns_coefficients
        for _ in range(self.ns_steps):
            gram = _rounded(_product(x, x.T))
            powers = _rounded(cubic * gram + quintic * _product(gram, gram))
            x = _rounded(linear * x + _product(powers, x))
        return x.T if rows > columns else x

    def change(self, at: Step) -> Any:
        update = at.average("momentum_buffer", at.grad, self.momentum)
        if self.nesterov:
            update = at.grad + self.momentum * (update - at.grad)
        rows, columns = update.shape
        scale = math.sqrt(max(1, rows / max(columns, 1)))
        if self.adjust_lr_fn == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        return at.with_shrinking(-at.lr * scale * ops.call_sharded(self._orthogonal, (update,)))
