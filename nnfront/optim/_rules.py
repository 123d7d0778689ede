"""The arithmetic of each optimizer, as an optax transformation over a list of parameters."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

Moments = dict[str, jax.Array]


class State(NamedTuple):
    """How many steps each parameter has taken, and its running averages by torch's names."""

    steps: jax.Array
    moments: list[Moments]


@dataclass(frozen=True)
class Rule(ABC):
    """A group's settings other than the learning rate. They are constants of a compiled step."""

    weight_decay: float
    maximize: bool

    ALL_MOMENTS: ClassVar[tuple[str, ...]]
    SAVES_STEP: ClassVar[bool] = True

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        return cls(**{field.name: group[field.name] for field in dataclasses.fields(cls)})

    @abstractmethod
    def moment_names(self) -> list[str]:
        """The running averages that these settings need."""

    @abstractmethod
    def factors(self, steps: jax.Array, lr: jax.Array) -> jax.Array:
        """What depends on the step count, worked out for all parameters at once: a row each."""

    @abstractmethod
    def change(
        self, value: jax.Array, grad: jax.Array, moments: Moments, lr: jax.Array, factors: jax.Array
    ) -> jax.Array:
        """What to add to one parameter. Replaces the entries of ``moments``."""

    def with_decay(self, grad: jax.Array, value: jax.Array) -> jax.Array:
        return grad + self.weight_decay * value if self.weight_decay else grad

    def transformation(self, lr: jax.Array) -> optax.GradientTransformation:
        def init(values: list[jax.Array]) -> State:
            moments = [{name: jnp.zeros_like(x) for name in self.moment_names()} for x in values]
            return State(jnp.zeros(len(values), jnp.int32), moments)

        def update(
            grads: list[jax.Array], state: State, values: list[jax.Array]
        ) -> tuple[list[jax.Array], State]:
            steps = state.steps + 1
            factors = self.factors(steps, lr)
            changes, new_moments = [], []
            for index, (value, grad) in enumerate(zip(values, grads, strict=True)):
                wide = jnp.promote_types(value.dtype, jnp.float32)
                moments = {name: x.astype(wide) for name, x in state.moments[index].items()}
                grad = (-grad if self.maximize else grad).astype(wide)
                scalars = lr.astype(wide), factors[index].astype(wide)
                changes.append(self.change(value.astype(wide), grad, moments, *scalars))
                new_moments.append({name: x.astype(value.dtype) for name, x in moments.items()})
            return changes, State(steps, new_moments)

        return optax.GradientTransformation(init, update)


def _average(old: jax.Array, new: jax.Array, kept: float) -> jax.Array:
    return kept * old + (1 - kept) * new


@dataclass(frozen=True)
class SgdRule(Rule):
    momentum: float
    dampening: float
    nesterov: bool

    ALL_MOMENTS = ("momentum_buffer",)
    SAVES_STEP = False

    def moment_names(self) -> list[str]:
        return ["momentum_buffer"] if self.momentum else []

    def factors(self, steps: jax.Array, lr: jax.Array) -> jax.Array:
        # A parameter's first gradient enters the buffer undamped.
        return jnp.where(steps == 1, 1, 1 - self.dampening).astype(lr.dtype)

    def change(
        self, value: jax.Array, grad: jax.Array, moments: Moments, lr: jax.Array, factors: jax.Array
    ) -> jax.Array:
        grad = self.with_decay(grad, value)
        if not self.momentum:
            return -lr * grad
        damped = factors * grad if self.dampening else grad
        velocity = moments["momentum_buffer"] = self.momentum * moments["momentum_buffer"] + damped
        return -lr * (grad + self.momentum * velocity if self.nesterov else velocity)


@dataclass(frozen=True)
class AdamRule(Rule):
    betas: tuple[float, float]
    eps: float
    amsgrad: bool
    decoupled_weight_decay: bool

    ALL_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def moment_names(self) -> list[str]:
        return list(self.ALL_MOMENTS if self.amsgrad else self.ALL_MOMENTS[:2])

    def factors(self, steps: jax.Array, lr: jax.Array) -> jax.Array:
        # In float32, 1 - 0.999**step would keep only four or five digits in the early steps.
        logs = [math.log(beta) if beta else -math.inf for beta in self.betas]
        first, second = (-jnp.expm1(steps.astype(lr.dtype) * log) for log in logs)
        # Divided here, since XLA would run a kernel for each parameter's own scalar division.
        return jnp.stack([lr / first, jax.lax.rsqrt(second)], axis=1)

    def change(
        self, value: jax.Array, grad: jax.Array, moments: Moments, lr: jax.Array, factors: jax.Array
    ) -> jax.Array:
        if not self.decoupled_weight_decay:
            grad = self.with_decay(grad, value)
        mean = moments["exp_avg"] = _average(moments["exp_avg"], grad, self.betas[0])
        square = moments["exp_avg_sq"] = _average(moments["exp_avg_sq"], grad * grad, self.betas[1])
        if self.amsgrad:
            square = moments["max_exp_avg_sq"] = jnp.maximum(moments["max_exp_avg_sq"], square)
        change = -factors[0] * mean / (jnp.sqrt(square) * factors[1] + self.eps)
        if self.decoupled_weight_decay and self.weight_decay:
            # torch rounds this factor, which over many steps shows in the rate of decay.
            change += value * (1 - lr * self.weight_decay) - value
        return change


@dataclass(frozen=True)
class RmspropRule(Rule):
    alpha: float
    eps: float
    momentum: float
    centered: bool

    ALL_MOMENTS = ("square_avg", "momentum_buffer", "grad_avg")

    def moment_names(self) -> list[str]:
        needed = (True, self.momentum, self.centered)
        return [name for name, used in zip(self.ALL_MOMENTS, needed, strict=True) if used]

    def factors(self, steps: jax.Array, lr: jax.Array) -> jax.Array:
        return jnp.zeros((len(steps), 0), lr.dtype)

    def change(
        self, value: jax.Array, grad: jax.Array, moments: Moments, lr: jax.Array, factors: jax.Array
    ) -> jax.Array:
        grad = self.with_decay(grad, value)
        spread = moments["square_avg"] = _average(moments["square_avg"], grad * grad, self.alpha)
        if self.centered:
            mean = moments["grad_avg"] = _average(moments["grad_avg"], grad, self.alpha)
            spread = spread - mean * mean
        direction = grad / (jnp.sqrt(spread) + self.eps)
        if self.momentum:
            direction += self.momentum * moments["momentum_buffer"]
            moments["momentum_buffer"] = direction
        return -lr * direction
