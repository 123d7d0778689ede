"""SGD, Adam, AdamW and RMSprop.

``foreach``, ``fused`` and ``capturable`` choose among torch's ways of running the same arithmetic.
Here a step is always one fused program that can be captured, so any value of theirs is met.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import jax

from ._grouped import GroupedOptimizer
from ._rules import AdamRule, RmspropRule, SgdRule

Rate: TypeAlias = float | jax.Array | Callable[[Any], Any]

_NEWER = {"maximize": False, "foreach": None, "differentiable": False}


class SGD(GroupedOptimizer):
    """Gradient descent with momentum, as ``torch.optim.SGD``.

    ``params`` is a module, parameters with or without names, or a list of groups such as
    ``{"params": head.parameters(), "lr": 0.1}``. ``lr`` is a number or an optax schedule.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> weight = nn.Parameter(jnp.ones(2))
    >>> optimizer = SGD([weight], lr=0.1, momentum=0.9)
    >>> optimizer.param_groups[0]["lr"] = 0.5
    >>> weight.grad = jnp.ones(2)
    >>> optimizer.step()
    >>> weight.value
    Array([0.5, 0.5], dtype=float32)
    """

    _RULE = SgdRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = _NEWER | {"nesterov": False, "fused": None}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError(
                "SGD with nesterov=True needs a momentum above 0 and no dampening, but got "
                f"momentum={momentum} and dampening={dampening}."
            )
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )


class Adam(GroupedOptimizer):
    """Adam (Kingma and Ba, 2015), as ``torch.optim.Adam``. See ``SGD`` for ``params`` and ``lr``.

    ``weight_decay`` adds to the gradient, unless ``decoupled_weight_decay`` makes this AdamW.
    """

    _RULE = AdamRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = _NEWER | {
        "amsgrad": False,
        "capturable": False,
        "fused": None,
        "decoupled_weight_decay": False,
    }

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )


class AdamW(Adam):
    """Adam whose decay shrinks the weights directly, as ``torch.optim.AdamW``."""

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """As in ``Adam``. The decay stays decoupled, whatever the state says."""
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(GroupedOptimizer):
    """RMSprop, as ``torch.optim.RMSprop``. See ``SGD`` for ``params`` and ``lr``.

    Unlike ``optax.rmsprop`` by default, it adds ``eps`` after taking the square root.
    """

    _RULE = RmspropRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = _NEWER | {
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
