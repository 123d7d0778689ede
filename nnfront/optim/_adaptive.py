"""The optimizers that divide the gradient by the size that it has had."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from .._arrays.find_ops import ops
from ._grouped import NEWER, GroupedOptimizer, Rate
from ._matrix_rules import AdafactorRule
from ._rules import AdadeltaRule, AdagradRule, RmspropRule
from ._texts import DECOUPLED_DECAY, OPTIMIZER


@ops.documented(OPTIMIZER)
class RMSprop(GroupedOptimizer):
    """RMSprop, as ``torch.optim.RMSprop``: divide the gradient by its recent root mean square.

    Args:
        alpha: The share of the old value that each step keeps in the running average of squares.
        eps: What is added to the divisor. Unlike in ``optax.rmsprop`` by default, it is added after
            the square root is taken.
        momentum: The share of the previous step's direction that is added to the new one.
        centered: Whether to subtract the square of the gradient's running average, so that the
            divisor is its standard deviation.
    """

    _RULE = RmspropRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {
        "momentum": 0,
        "centered": False,
        "capturable": False,
    }

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            alpha=alpha,
            eps=eps,
            centered=centered,
            weight_decay=weight_decay,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )


@ops.documented(OPTIMIZER)
class Adagrad(GroupedOptimizer):
    """Adagrad (Duchi, Hazan and Singer, 2011), as ``torch.optim.Adagrad``.

    Each element's gradient is divided by the root of the sum of all its squares so far.

    Args:
        lr_decay: After ``t`` steps the rate is ``lr / (1 + t * lr_decay)``.
        initial_accumulator_value: The value at which the sum of squares starts.
        eps: What is added to the root, to avoid dividing by zero.
    """

    _RULE = AdagradRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {
        "fused": None,
        "eps": 1e-10,
        "initial_accumulator_value": 0,
    }

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            eps=eps,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )


@ops.documented(OPTIMIZER)
class Adadelta(GroupedOptimizer):
    """Adadelta (Zeiler, 2012), as ``torch.optim.Adadelta``.

    A step is ``lr`` times the gradient, times the root mean square of past steps, divided by that
    of past gradients.

    Args:
        rho: The share of the old value that each step keeps in the two running averages of squares.
        eps: What is added to both averages before their roots are taken.
    """

    _RULE = AdadeltaRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {"capturable": False}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            rho=rho,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            capturable=capturable,
            foreach=foreach,
            differentiable=differentiable,
        )


@ops.documented(DECOUPLED_DECAY, OPTIMIZER)
class Adafactor(GroupedOptimizer):
    """Adafactor (Shazeer and Stern, 2018), as ``torch.optim.Adafactor``.

    It saves memory: for a matrix it keeps only the mean squared gradient of each row and each
    column. The update at step ``t`` is scaled by ``min(lr, t ** -0.5)`` times the parameter's root
    mean square.

    Args:
        beta2_decay: Step ``t`` enters the running averages with the share ``t ** beta2_decay``.
        eps: Two lower limits. The first is for what the gradient is divided by, where None means
            the machine epsilon of the dtype. The second is for the parameter's root mean square.
        d: An update whose root mean square is above this is scaled down to it.
    """

    _RULE = AdafactorRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = {"foreach": None}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
        )
