"""What the arithmetic of every built-in optimizer has in common."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ._settings import checked_setting, join

Moments = dict[str, jax.Array]


class Beta(NamedTuple):
    """The share of an average that a step keeps. In float32, ``1 - 0.999`` has only four digits."""

    kept: Any
    rest: Any

    def average(self, old: jax.Array, new: jax.Array) -> Any:
        return self.kept * old + self.rest * new

    def log(self) -> Any:
        if isinstance(self.rest, jax.Array):
            return jnp.log1p(-self.rest)
        return math.log(self.kept) if self.kept else -math.inf

    def correction(self, steps: jax.Array) -> jax.Array:
        """``1 - beta**steps``, the weight that the average has gathered."""
        return -jnp.expm1(steps * self.log())


def is_on(setting: Any) -> bool:
    """False for a constant 0. An input of the step is never 0."""
    return not isinstance(setting, (int, float)) or setting != 0


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """A group's settings other than the learning rate. One that is an input is None here."""

    ALL_MOMENTS: ClassVar[tuple[str, ...]]
    # Those of them that are one number for the whole parameter.
    SCALARS: ClassVar[tuple[str, ...]] = ()
    # The key under which a parameter's state has its step count, if it does.
    COUNTS: ClassVar[tuple[str, ...]] = ("step",)
    # Whether a parameter has state before its first step.
    STARTS_WITH_STATE: ClassVar[bool] = False

    @classmethod
    def setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def of(cls, group: Mapping[str, Any]) -> Self:
        return cls(**{name: group[name] for name in cls.setting_names()})

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """Entries that the rule does not read are the user's own."""
        return checked_setting(name, value) if name in cls.setting_names() else value

    @classmethod
    def check_parameter(cls, shape: tuple[int, ...]) -> None:
        """Raises if the rule cannot train a parameter of this shape."""
        return

    @classmethod
    def shape_of(cls, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of a moment, for a parameter of this shape."""
        return () if name in cls.SCALARS else shape

    @classmethod
    def dtype_of(cls, name: str, dtype: Any) -> np.dtype[Any]:
        return np.dtype(jnp.promote_types(dtype, jnp.float32) if name in cls.SCALARS else dtype)

    def moment_names(self, ndim: int) -> list[str]:
        """What these settings keep for a parameter with so many axes."""
        return list(self.ALL_MOMENTS)

    def initial_value(self) -> float:
        """Of every moment. One that starts from the rate is set by the first step."""
        return 0

    def given(self, inputs: Mapping[str, jax.Array]) -> Self:
        """The rule as the step uses it: with its inputs, and each of its betas as a ``Beta``."""
        settings = {name: join(x) for name, x in inputs.items() if name in self.setting_names()}
        if "betas" in settings:
            terms = inputs["betas"].astype(float)
            settings["betas"] = tuple(
                map(Beta, settings["betas"], 1 - terms[0] - terms[1] - terms[2])
            )
        elif betas := getattr(self, "betas", None):
            settings["betas"] = tuple(Beta(beta, 1 - beta) for beta in betas)
        return dataclasses.replace(self, **settings)

    def factors(self, steps: jax.Array, lr: jax.Array) -> Sequence[Any]:
        """What depends on the step count, for all parameters at once.

        XLA would run a kernel for each parameter's own scalar arithmetic.
        """
        return ()

    @abstractmethod
    def change(self, at: Step) -> Any:
        """What to add to one parameter. Replaces the entries of ``at.moments``."""

    def step(
        self, value: jax.Array, grad: jax.Array, moments: Moments, lr: jax.Array, factors: jax.Array
    ) -> tuple[jax.Array, Moments]:
        """One parameter's new value and moments, worked out in float32 at the least."""
        grad = -grad if getattr(self, "maximize", False) else grad
        wide = jnp.promote_types(value.dtype, jnp.float32)
        widened = jax.tree.map(lambda x: x.astype(wide), (value, grad, moments, lr, factors))
        at = Step._make([*widened, value.dtype, getattr(self, "weight_decay", 0)])
        moved = (value + self.change(at)).astype(value.dtype)
        return moved, {n: x.astype(self.dtype_of(n, value.dtype)) for n, x in at.moments.items()}


class Step(NamedTuple):
    """One parameter's step."""

    value: jax.Array
    grad: jax.Array
    moments: Moments
    lr: jax.Array
    # This parameter's item of each of the rule's factors.
    factors: jax.Array
    stored_dtype: Any
    weight_decay: Any

    def grad_with_decay(self) -> Any:
        return self.grad + self.weight_decay * self.value if is_on(self.weight_decay) else self.grad

    def with_shrinking(self, change: jax.Array) -> Any:
        """Adds a weight decay that is decoupled from the gradient."""
        if not is_on(self.weight_decay):
            return change
        # torch rounds this factor, which over many steps shows in the rate of decay.
        return change + (self.value * (1 - self.lr * self.weight_decay) - self.value)

    def keep(self, name: str, array: Any) -> Any:
        self.moments[name] = array
        return array

    def average(self, name: str, new: jax.Array, beta: Any) -> Any:
        beta = beta if isinstance(beta, Beta) else Beta(beta, 1 - beta)
        return self.keep(name, beta.average(self.moments[name], new))
