"""Adam and its variants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from .._arrays.find_ops import ops
from ._grouped import NEWER, GroupedOptimizer, Rate
from ._rules import AdamaxRule, AdamRule, NadamRule, RadamRule
from ._texts import ADAM, DECOUPLED_DECAY, OPTIMIZER


@ops.documented(ADAM, OPTIMIZER)
class Adam(GroupedOptimizer):
    """Adam (Kingma and Ba, 2015), with the arguments and arithmetic of ``torch.optim.Adam``.

    It keeps running averages ``m`` of each element's gradient ``g`` and ``v`` of its square, which
    start at zero. Step ``t`` changes a parameter ``p`` as follows:

        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g**2
        p = p - lr * (m / (1 - betas[0]**t)) / (sqrt(v / (1 - betas[1]**t)) + eps)

    >>> import nnfront as nn
    >>> weight = nn.Parameter(1.0)
    >>> optimizer = nn.optim.Adam([weight], lr=0.1)
    >>> loss = nn.backward(lambda: weight**2)
    >>> optimizer.step()
    >>> optimizer.zero_grad()
    >>> round(float(weight), 4)
    0.9
    """

    _RULE = AdamRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {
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


@ops.documented(DECOUPLED_DECAY, ADAM, OPTIMIZER)
class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), as ``torch.optim.AdamW``.

    The decay shrinks the weights directly, and does not pass through the running averages ``m`` of
    the gradient ``g`` and ``v`` of its square. Step ``t`` changes a parameter ``p`` as follows:

        m = betas[0] * m + (1 - betas[0]) * g
        v = betas[1] * v + (1 - betas[1]) * g**2
        p = p * (1 - lr * weight_decay)
        p = p - lr * (m / (1 - betas[0]**t)) / (sqrt(v / (1 - betas[1]**t)) + eps)

    >>> import nnfront as nn
    >>> weight = nn.Parameter(1.0)
    >>> optimizer = nn.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    >>> loss = nn.backward(lambda: weight**2)
    >>> optimizer.step()
    >>> optimizer.zero_grad()
    >>> round(float(weight), 4)
    0.85
    """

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
        """Continue from a saved ``state_dict``, as ``Adam`` does.

        The weight decay stays decoupled, whatever the saved settings say.
        """
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


@ops.documented(OPTIMIZER)
class Adamax(GroupedOptimizer):
    """Adamax (Kingma and Ba, 2015), as ``torch.optim.Adamax``.

    It is Adam, except that it divides by the largest recent magnitude of each element's gradient.

    Args:
        betas: The share of the old value that each step keeps in the running average of the
            gradient, and the factor by which the largest magnitude fades in each step.
        eps: What is added to the gradient's magnitude, to avoid dividing by zero.
    """

    _RULE = AdamaxRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {"capturable": False}

    def __init__(
        self,
        params: Any,
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            capturable=capturable,
        )


@ops.documented(ADAM, OPTIMIZER)
class NAdam(GroupedOptimizer):
    """Adam with Nesterov's momentum (Dozat, 2016), as ``torch.optim.NAdam``.

    Args:
        momentum_decay: How quickly the momentum warms up. At step ``t`` it is
            ``betas[0] * (1 - 0.5 * 0.96 ** (t * momentum_decay))``.
    """

    _RULE = NadamRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {
        "capturable": False,
        "decoupled_weight_decay": False,
    }

    def __init__(
        self,
        params: Any,
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
        )


@ops.documented(ADAM, OPTIMIZER)
class RAdam(GroupedOptimizer):
    """Rectified Adam (Liu and others, 2020), as ``torch.optim.RAdam``.

    It takes plain momentum steps until the running average of the squared gradient can be trusted,
    and then warms up to the steps of ``Adam``.
    """

    _RULE = RadamRule
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]] = NEWER | {
        "capturable": False,
        "decoupled_weight_decay": False,
    }

    def __init__(
        self,
        params: Any,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            decoupled_weight_decay=decoupled_weight_decay,
            differentiable=differentiable,
        )
