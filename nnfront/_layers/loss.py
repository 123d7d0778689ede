"""The loss layers. Each holds the settings and weights of its function."""

from __future__ import annotations

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from ..functional._ctc import Lengths
from .loss_base import Loss, WeightedLoss


@ops.documented(F.l1_loss)
class L1Loss(Loss):
    """The absolute error between predictions and true values."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.l1_loss(input, target, reduction=self.reduction)


@ops.documented(F.mse_loss)
class MSELoss(Loss):
    """The squared error between predictions and true values.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.MSELoss()(jnp.array([1.0, 3.0]), jnp.zeros(2))
    Array(5., dtype=float32)
    """

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.mse_loss(input, target, reduction=self.reduction)


@ops.documented(F.smooth_l1_loss)
class SmoothL1Loss(Loss):
    """The absolute error, rounded off near zero."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        beta: float = 1.0,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@ops.documented(F.huber_loss)
class HuberLoss(Loss):
    """A loss that is quadratic for small errors and linear for large ones."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        if not isinstance(delta, int | float):
            raise TypeError(f"HuberLoss: delta must be a number, got {delta!r}")
        self.delta = delta

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.huber_loss(input, target, reduction=self.reduction, delta=self.delta)


@ops.documented(F.poisson_nll_loss)
class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts under a Poisson distribution.

    Call args:
        log_input, target: The predictions and the observed counts, in shapes that broadcast
            together. Despite their name, the predictions are plain rates if the layer was made with
            ``log_input=False``.
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: bool | None = None,
        eps: float = 1e-8,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_input = log_input
        self.full = full
        self.eps = eps

    def forward(self, log_input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.poisson_nll_loss(
            log_input,
            target,
            log_input=self.log_input,
            full=self.full,
            eps=self.eps,
            reduction=self.reduction,
        )


@ops.documented(F.gaussian_nll_loss)
class GaussianNLLLoss(Loss):
    """The negative log-likelihood of the targets under normal distributions."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.full = full
        self.eps = eps

    def forward(self, input: ArrayLike, target: ArrayLike, var: ArrayLike | float) -> jax.Array:
        return F.gaussian_nll_loss(
            input, target, var, full=self.full, eps=self.eps, reduction=self.reduction
        )


@ops.documented(F.nll_loss)
class NLLLoss(WeightedLoss):
    """Minus the log-probability of each target class."""

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.nll_loss(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
        )


NLLLoss2d = NLLLoss


@ops.documented(F.cross_entropy)
class CrossEntropyLoss(WeightedLoss):
    """The usual loss of a classifier: the cross-entropy of its logits with the true classes.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.CrossEntropyLoss(reduction="none")(jnp.zeros((8, 10)), jnp.arange(8)).shape
    (8,)
    """

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.cross_entropy(
            input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


@ops.documented(F.kl_div)
class KLDivLoss(Loss):
    """The Kullback-Leibler divergence of predicted probabilities from true ones."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        log_target: bool = False,
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


@ops.documented(F.binary_cross_entropy)
class BCELoss(WeightedLoss):
    """The cross-entropy between predicted and true probabilities of a yes."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.binary_cross_entropy(input, target, weight=self.weight, reduction=self.reduction)


@ops.documented(F.binary_cross_entropy_with_logits)
class BCEWithLogitsLoss(WeightedLoss):
    """A sigmoid and ``BCELoss`` in one step, which is accurate for logits of any size.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> loss = nn.BCEWithLogitsLoss()(jnp.zeros(2), jnp.array([1.0, 0.0]))
    >>> round(float(loss), 4)
    0.6931
    """

    def __init__(
        self,
        weight: ArrayLike | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.binary_cross_entropy_with_logits(
            input, target, weight=self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


@ops.documented(F.soft_margin_loss)
class SoftMarginLoss(Loss):
    """The logistic loss for targets of 1 and -1."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.soft_margin_loss(input, target, reduction=self.reduction)


@ops.documented(F.multilabel_soft_margin_loss)
class MultiLabelSoftMarginLoss(WeightedLoss):
    """The logistic loss of samples that may each belong to several classes."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        return F.multilabel_soft_margin_loss(
            input, target, weight=self.weight, reduction=self.reduction
        )


@ops.documented(F.ctc_loss)
class CTCLoss(Loss):
    """The loss of label sequences whose alignment in time is unknown."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self.blank = blank
        self.zero_infinity = zero_infinity

    def forward(
        self,
        log_probs: ArrayLike,
        targets: ArrayLike,
        input_lengths: Lengths,
        target_lengths: Lengths,
    ) -> jax.Array:
        return F.ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            blank=self.blank,
            reduction=self.reduction,
            zero_infinity=self.zero_infinity,
        )
