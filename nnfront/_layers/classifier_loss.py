"""Losses that hold the last layer of a classifier with many classes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .. import functional as F
from .._arrays.convert import ArrayLike, Device, DType, as_array, as_optional_array
from .._arrays.find_ops import ops
from .._module.containers import ModuleList, Sequential
from .._module.module import Module
from ..functional._chunking import LinearCrossEntropyOptions
from ..functional._cross_entropy import DEFAULT_IGNORE_INDEX, check_class_settings
from .linear import Linear
from .loss_base import WeightedLoss
from .settings import PLACEMENT


@ops.documented(F.linear_cross_entropy, PLACEMENT)
class LinearCrossEntropyLoss(WeightedLoss):
    """A ``Linear`` layer, kept as ``linear``, and the cross-entropy of its output.

    Args:
        in_features: The number F of features in the input.
        num_classes: The number C of classes.
        out_features: The sizes of further axes of the logits, which then have the shape
            ``(N, C, *out_features)``.
        bias: Whether the linear layer learns a bias.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> options = nn.LinearCrossEntropyOptions(batch_chunk_size=4)
    >>> loss = nn.LinearCrossEntropyLoss(3, 1000, options=options)
    >>> loss(jnp.ones((8, 3)), jnp.arange(8)).shape
    ()
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        reduction: str = "mean",
        weight: ArrayLike | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        where = "LinearCrossEntropyLoss"
        check_class_settings(where, num_classes, as_optional_array(weight), label_smoothing)
        self.num_classes = num_classes
        self.out_features = tuple(out_features)
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.options = options
        logits = num_classes * math.prod(out_features)
        self.linear = Linear(in_features, logits, bias, device, dtype)

    def forward(self, input: ArrayLike, target: ArrayLike) -> jax.Array:
        shape = (self.num_classes, *self.out_features)
        bias = as_optional_array(self.linear.bias)
        return F.linear_cross_entropy(
            input,
            as_array(self.linear.weight).reshape(*shape, self.linear.in_features),
            target,
            linear_bias=None if bias is None else bias.reshape(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.linear.in_features}, num_classes={self.num_classes}, "
            f"out_features={self.out_features}, bias={self.linear.bias is not None}, "
            f"reduction={self.reduction}, ignore_index={self.ignore_index}, "
            f"label_smoothing={self.label_smoothing}, options={self.options}"
        )


class AdaptiveOutput(NamedTuple):
    """The log-probability of each target, and the mean of their negatives."""

    output: jax.Array
    loss: jax.Array


@ops.documented(PLACEMENT)
class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over many classes that spends fewer features on the rare ones.

    Number the classes from the most frequent to the rarest. A head scores a shortlist of the first
    classes, and one entry for each cluster of the others. Each cluster then scores its own classes
    (Grave et al., 2017, "Efficient softmax approximation for GPUs"). Shapes cannot depend on the
    targets in JAX, so every cluster runs on the whole batch.

    Args:
        in_features: The number of features in the input.
        n_classes: The number of classes.
        cutoffs: The first class of each cluster, as rising integers from 1 to ``n_classes - 1``.
            The classes before the first cutoff are the shortlist.
        div_value: Each cluster has this many times fewer features than the one before it.
        head_bias: Whether the head learns a bias.
        input_: Features of shape ``(N, in_features)`` or ``(in_features,)``.
        target_: The integer class of each sample, of shape ``(N,)`` or ``()``.

    Returns:
        The named tuple ``(output, loss)``: the log-probability of each target, and the mean of
        their negatives.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> softmax = nn.AdaptiveLogSoftmaxWithLoss(16, 100, cutoffs=[10, 30])
    >>> output, loss = softmax(jnp.ones((2, 16)), jnp.array([3, 70]))
    >>> output.shape, loss.shape
    ((2,), ())
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        bounds = (0, *cutoffs, n_classes)
        rises = all(low < high for low, high in itertools.pairwise(bounds))
        if len(bounds) == 2 or not rises or any(bound != int(bound) for bound in bounds):
            raise ValueError(
                "AdaptiveLogSoftmaxWithLoss: cutoffs must be one or more rising integers from 1 "
                f"to {n_classes - 1}, got {list(bounds[1:-1])}"
            )
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = tuple(int(bound) for bound in bounds[1:])
        self.div_value = div_value
        self.head_bias = head_bias
        self.shortlist_size = self.cutoffs[0]
        self.n_clusters = len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters

        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), start=1):
            features = int(in_features // div_value**depth)
            narrow = Linear(in_features, features, False, device, dtype)
            self.tail.append(Sequential(narrow, Linear(features, high - low, False, device, dtype)))

    def reset_parameters(self) -> None:
        """Draw all weights afresh."""
        for layer in (self.head, *itertools.chain.from_iterable(self.tail)):
            layer.reset_parameters()

    def forward(self, input_: ArrayLike, target_: ArrayLike) -> AdaptiveOutput:
        input, target = as_array(input_), as_array(target_)
        if input.ndim not in (1, 2) or target.shape != input.shape[:-1]:
            raise ValueError(
                "AdaptiveLogSoftmaxWithLoss: expected input (N, F) with target (N,), or (F,) "
                f"with (), got {input.shape} with {target.shape}"
            )
        shape = (*target.shape, self.n_classes)
        ops.check_class_targets("AdaptiveLogSoftmaxWithLoss", shape, target)
        target = jnp.astype(target, int)

        # `head_size` is out of the head's range, so a target that is no class gives NaN.
        in_head = jnp.where((target >= 0) & (target < self.shortlist_size), target, self.head_size)
        losses = []
        for index, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            is_member = (target >= low) & (target < high)
            in_head = jnp.where(is_member, self.shortlist_size + index, in_head)
            in_cluster = jnp.where(is_member, target - low, DEFAULT_IGNORE_INDEX)
            losses.append(F.cross_entropy(self.tail[index](input), in_cluster, reduction="none"))
        total = sum(losses, F.cross_entropy(self.head(input), in_head, reduction="none"))
        return AdaptiveOutput(-total, total.mean())

    def log_prob(self, input: ArrayLike) -> jax.Array:
        """Return the log-probabilities of all classes.

        For ``input`` of shape ``(N, in_features)``, they have the shape ``(N, n_classes)``.
        """
        head = F.log_softmax(self.head(input), -1)
        parts = [head[..., : self.shortlist_size]]
        for place, cluster in enumerate(self.tail, start=self.shortlist_size):
            parts.append(head[..., place, None] + F.log_softmax(cluster(input), -1))
        return jnp.concatenate(parts, -1)

    def predict(self, input: ArrayLike) -> jax.Array:
        """Return the most probable class for each row of an ``(N, in_features)`` ``input``."""
        return self.log_prob(input).argmax(-1)
