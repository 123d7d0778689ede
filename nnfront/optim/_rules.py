"""The arithmetic of the optimizers that treat each element alike."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ._rule import Rule, Step, is_on


@dataclass(frozen=True, kw_only=True)
class _Decaying(Rule):
    weight_decay: float
    maximize: bool


@dataclass(frozen=True, kw_only=True)
class SgdRule(_Decaying):
    momentum: float
    dampening: float
    nesterov: bool

    ALL_MOMENTS = ("momentum_buffer",)
    COUNTS = ()

    def moment_names(self, ndim: int) -> list[str]:
        return ["momentum_buffer"] if is_on(self.momentum) else []

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        # A parameter's first gradient enters the buffer undamped.
        return [jnp.where(steps == 1, 1, 1 - self.dampening)]

    def change(self, at: Step) -> Any:
        grad = at.grad_with_decay()
        if not is_on(self.momentum):
            return -at.lr * grad
        damped = at.factors[0] * grad if self.dampening else grad
        velocity = at.keep(
            "momentum_buffer", self.momentum * at.moments["momentum_buffer"] + damped
        )
        return -at.lr * (grad + self.momentum * velocity if self.nesterov else velocity)


@dataclass(frozen=True, kw_only=True)
class _AdamLike(_Decaying):
    betas: Any
    eps: float
    decoupled_weight_decay: bool

    def change(self, at: Step) -> Any:
        grad = at.grad if self.decoupled_weight_decay else at.grad_with_decay()
        mean = at.average("exp_avg", grad, self.betas[0])
        change = -self.descent(at, grad, mean, at.average("exp_avg_sq", grad * grad, self.betas[1]))
        return at.with_shrinking(change) if self.decoupled_weight_decay else change

    @abstractmethod
    def descent(self, at: Step, grad: jax.Array, mean: jax.Array, square: jax.Array) -> Any:
        """What to take off the parameter, given the new averages of the gradient and its square."""


@dataclass(frozen=True, kw_only=True)
class AdamRule(_AdamLike):
    amsgrad: bool

    ALL_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def moment_names(self, ndim: int) -> list[str]:
        return list(self.ALL_MOMENTS if self.amsgrad else self.ALL_MOMENTS[:2])

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        return lr / self.betas[0].correction(steps), jax.lax.rsqrt(self.betas[1].correction(steps))

    def descent(self, at: Step, grad: jax.Array, mean: jax.Array, square: jax.Array) -> Any:
        if self.amsgrad:
            square = at.keep("max_exp_avg_sq", jnp.maximum(at.moments["max_exp_avg_sq"], square))
        return at.factors[0] * mean / (jnp.sqrt(square) * at.factors[1] + self.eps)


@dataclass(frozen=True, kw_only=True)
class NadamRule(_AdamLike):
    momentum_decay: float

    ALL_MOMENTS = ("mu_product", "exp_avg", "exp_avg_sq")
    SCALARS = ("mu_product",)

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        warmups = (1 - 0.5 * 0.96 ** (x * self.momentum_decay) for x in (steps, steps + 1))
        mus = (self.betas[0].kept * warmup for warmup in warmups)
        return steps == 1, *mus, jax.lax.rsqrt(self.betas[1].correction(steps))

    def descent(self, at: Step, grad: jax.Array, mean: jax.Array, square: jax.Array) -> Any:
        is_first, mu, next_mu, unbias = at.factors
        product = at.keep("mu_product", jnp.where(is_first, 1, at.moments["mu_product"]) * mu)
        ahead = (1 - mu) / (1 - product) * grad + next_mu / (1 - product * next_mu) * mean
        return at.lr * ahead / (jnp.sqrt(square) * unbias + self.eps)


def _langevin_complement(x: jax.Array) -> jax.Array:
    """``1 - coth(x) + 1 / x``, whose terms cancel near 0."""
    series = x * jnp.polyval(jnp.array([2 / 93555, -1 / 4725, 2 / 945, -1 / 45, 1 / 3]), x * x)
    is_small = x < (0.1 if x.dtype == "float64" else 0.6)
    return jnp.where(is_small, 1 - series, 1 / x - 2 / jnp.expm1(2 * x))


@dataclass(frozen=True, kw_only=True)
class RadamRule(_AdamLike):
    ALL_MOMENTS = ("exp_avg", "exp_avg_sq")

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        first, second = self.betas
        limit, half = 2 / second.rest - 1, jnp.asarray(-second.log() / 2, lr.dtype)
        # The paper's `limit - 2 * t * beta**t / (1 - beta**t)` would cancel in float32.
        length = steps * _langevin_complement(steps * half) + 1 - _langevin_complement(half)
        spread = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return lr / first.correction(steps), length > 5, jnp.sqrt(spread * second.correction(steps))

    def descent(self, at: Step, grad: jax.Array, mean: jax.Array, square: jax.Array) -> Any:
        rate, is_adaptive, scale = at.factors
        return rate * mean * jnp.where(is_adaptive, scale / (jnp.sqrt(square) + self.eps), 1)


@dataclass(frozen=True, kw_only=True)
class AdamaxRule(_Decaying):
    betas: Any
    eps: float

    ALL_MOMENTS = ("exp_avg", "exp_inf")

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        return [lr / self.betas[0].correction(steps)]

    def change(self, at: Step) -> Any:
        grad, old = at.grad_with_decay(), at.moments["exp_inf"]
        largest = optax.tree.update_infinity_moment(grad, old, self.betas[1].kept, self.eps)
        mean = at.average("exp_avg", grad, self.betas[0])
        return -at.factors[0] * mean / at.keep("exp_inf", largest)


@dataclass(frozen=True, kw_only=True)
class RmspropRule(_Decaying):
    alpha: float
    eps: float
    momentum: float
    centered: bool

    ALL_MOMENTS = ("square_avg", "momentum_buffer", "grad_avg")

    def moment_names(self, ndim: int) -> list[str]:
        needed = True, is_on(self.momentum), self.centered
        return [name for name, is_needed in zip(self.ALL_MOMENTS, needed, strict=True) if is_needed]

    def change(self, at: Step) -> Any:
        grad = at.grad_with_decay()
        spread = at.average("square_avg", grad * grad, self.alpha)
        if self.centered:
            spread -= jnp.square(at.average("grad_avg", grad, self.alpha))
        direction = grad / (jnp.sqrt(spread) + self.eps)
        if is_on(self.momentum):
            direction += self.momentum * at.moments["momentum_buffer"]
            at.keep("momentum_buffer", direction)
        return -at.lr * direction


@dataclass(frozen=True, kw_only=True)
class AdadeltaRule(_Decaying):
    rho: float
    eps: float

    ALL_MOMENTS = ("square_avg", "acc_delta")

    def change(self, at: Step) -> Any:
        state = optax.ScaleByAdaDeltaState(*(at.moments[name] for name in self.ALL_MOMENTS))
        delta, new = optax.scale_by_adadelta(self.rho, self.eps).update(at.grad_with_decay(), state)
        at.moments.update(zip(self.ALL_MOMENTS, new, strict=True))
        return -at.lr * delta


@dataclass(frozen=True, kw_only=True)
class AdagradRule(_Decaying):
    lr_decay: float
    initial_accumulator_value: float
    eps: float

    ALL_MOMENTS = ("sum",)
    STARTS_WITH_STATE = True

    def initial_value(self) -> float:
        return self.initial_accumulator_value

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        return [lr / (1 + (steps - 1) * self.lr_decay)]

    def change(self, at: Step) -> Any:
        grad = at.grad_with_decay()
        total = at.keep("sum", at.moments["sum"] + grad * grad)
        return -at.factors[0] * grad / (jnp.sqrt(total) + self.eps)


@dataclass(frozen=True, kw_only=True)
class AsgdRule(_Decaying):
    lambd: float
    alpha: float
    t0: float

    ALL_MOMENTS = ("eta", "mu", "ax")
    SCALARS = ("eta", "mu")

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        next_eta = lr / (1 + self.lambd * lr * steps) ** self.alpha
        return steps == 1, next_eta, 1 / jnp.maximum(1, steps - self.t0)

    def change(self, at: Step) -> Any:
        is_first, next_eta, next_mu = at.factors
        eta = jnp.where(is_first, at.lr, at.moments["eta"])
        mu, mean = jnp.where(is_first, 1, at.moments["mu"]), at.moments["ax"]
        moved = at.value * (1 - self.lambd * eta) - eta * at.grad_with_decay()
        at.moments.update(ax=jnp.where(mu == 1, moved, mean + mu * (moved - mean)))
        at.moments.update(eta=next_eta, mu=next_mu)
        return moved - at.value


@dataclass(frozen=True, kw_only=True)
class RpropRule(Rule):
    etas: tuple[float, float]
    step_sizes: tuple[float, float]
    maximize: bool

    ALL_MOMENTS = ("prev", "step_size")

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        return [steps == 1]

    def change(self, at: Step) -> Any:
        agreement = at.grad * at.moments["prev"]
        growth = jnp.where(agreement > 0, self.etas[1], jnp.where(agreement < 0, self.etas[0], 1))
        size = jnp.where(at.factors[0], at.lr, at.moments["step_size"]) * growth
        grad = at.keep("prev", jnp.where(agreement < 0, 0, at.grad))
        return -jnp.sign(grad) * at.keep("step_size", jnp.clip(size, *self.step_sizes))
