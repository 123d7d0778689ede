"""The optimizers that follow the gradient, its sign or its orthogonal part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from .._arrays.find_ops import ops
from ._grouped import NEWER, GroupedOptimizer, Rate
from ._matrix_rules import MuonRule
from ._rules import AsgdRule, RpropRule, SgdRule
from ._texts import DECOUPLED_DECAY, OPTIMIZER


@ops.documented(OPTIMIZER)
class SGD(GroupedOptimizer):
    """Stochastic gradient descent, with momentum if it is asked for, as ``torch.optim.SGD``.

    A step changes a parameter ``p`` with the gradient ``g`` as follows. Without momentum ``v`` is
    simply ``g``, and so it is in a parameter's first step.

        g = g + weight_decay * p
        v = momentum * v + (1 - dampening) * g
        p = p - lr * (g + momentum * v if nesterov else v)

    Args:
        momentum: The share of the velocity ``v`` that each step keeps.
        dampening: The share of each new gradient that is left out of the velocity.
        nesterov: Whether to use Nesterov's momentum (Sutskever and others, 2013). It needs a
            momentum above 0 and no dampening.

    >>> import nnfront as nn
    >>> weight = nn.Parameter(1.0)
    >>> optimizer = nn.optim.SGD([weight], lr=0.25, momentum=0.9)
    >>> loss = nn.backward(lambda: weight**2)
    >>> optimizer.step()
    >>> optimizer.zero_grad()
    >>> float(weight)
    0.5
    """

    _RULE = SgdRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {"nesterov": False, "fused": None}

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


@ops.documented(OPTIMIZER)
class ASGD(GroupedOptimizer):
    """Averaged SGD (Polyak and Juditsky, 1992), as ``torch.optim.ASGD``.

    It takes steps of gradient descent, and keeps the mean of each parameter's values in
    ``optimizer.state[p]["ax"]``. After ``t`` steps the rate is
    ``lr / (1 + lambd * lr * t) ** alpha``.

    Args:
        lambd: How quickly the rate falls. Each step also shrinks the weights by this share of the
            rate.
        alpha: The power in the formula for the rate.
        t0: The step at which the averaging starts.
    """

    _RULE = AsgdRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {"capturable": False}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )


@ops.documented(OPTIMIZER)
class Rprop(GroupedOptimizer):
    """Resilient backpropagation (Riedmiller and Braun, 1993), as ``torch.optim.Rprop``.

    Each element moves against the sign of its gradient, by a step size of its own.

    Args:
        lr: The step size with which each element starts.
        etas: What a step size is multiplied by when the gradient's sign flips, which must be below
            1, and when it stays the same, which must be above 1.
        step_sizes: The smallest and the largest step size.
    """

    _RULE = RpropRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {"capturable": False}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            etas=etas,
            step_sizes=step_sizes,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )


@ops.documented(DECOUPLED_DECAY, OPTIMIZER)
class Muon(GroupedOptimizer):
    """Muon (Jordan and others, 2024), as ``torch.optim.Muon``.

    It makes each parameter's momentum nearly orthogonal, by the Newton-Schulz iteration in
    bfloat16, and steps along that. It trains only matrices, so give all other parameters to
    ``AdamW``.

    Args:
        momentum: The share of the old value that each step keeps in the average of the gradient.
        nesterov: Whether to use Nesterov's momentum.
        ns_coefficients: The linear, cubic and quintic coefficients of the iteration's polynomial.
        eps: The least norm that the momentum is divided by before the iteration.
        ns_steps: How many rounds the iteration takes, fewer than 100.
        adjust_lr_fn: How the rate is scaled for a matrix's shape. None or ``"original"`` multiplies
            it by ``sqrt(max(1, rows / columns))``, and ``"match_rms_adamw"`` by
            ``0.2 * sqrt(max(rows, columns))``.
    """

    _RULE = MuonRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
