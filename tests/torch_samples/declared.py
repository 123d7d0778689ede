"""Where nnfront differs from torch on its samples, and why. docs/layers.md lists each of these."""

import dataclasses
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from .trees import map_leaves, tensors_in

torch = pytest.importorskip("torch")


class Difference(NamedTuple):
    reason: str
    # The layers and functions, parted by spaces.
    names: str
    applies_to: Callable
    # What every finding on such a sample must match.
    finding: str
    # Gives the sample less the cause of the difference. That one must equal torch.
    amended: Callable | None = None

    def covers(self, sample, findings):
        is_meant = sample.name in self.names.split() and self.applies_to(sample)
        return (
            is_meant and findings and all(re.search(self.finding, finding) for finding in findings)
        )


def _with_tensors(convert):
    def on_leaf(x):
        if not (isinstance(x, torch.Tensor) and x.is_floating_point()):
            return x
        return convert(x.detach()).requires_grad_(x.requires_grad)

    return lambda sample: dataclasses.replace(sample, call=map_leaves(on_leaf, sample.call))


def _with_samples_inside(sample):
    args, kwargs = sample.call
    inside = {"_random_samples": kwargs["_random_samples"].detach() % 1}
    return dataclasses.replace(sample, call=(args, kwargs | inside))


DIFFERENCES = [
    Difference(
        "The places of the windows are defined for samples from 0 to 1. torch does not check.",
        "fractional_max_pool2d",
        lambda sample: "_random_samples" in sample.call[1],
        "^refuses with ValueError: .* must lie between 0 and 1",
        _with_samples_inside,
    ),
    Difference(
        "The output is NaN in both. torch's gradient there depends on how a kernel compares.",
        "celu elu hardshrink hardsigmoid selu softshrink",
        lambda sample: any(x.isnan().any() for x in tensors_in(sample.call)),
        "^gradient of input 0 has",
        _with_tensors(lambda x: torch.where(x.isnan(), 0, x)),
    ),
    Difference(
        "As in fused kernels, the weights are rounded to the inputs' type before each product. "
        "torch's fallback stays in float32, which shows where large terms cancel.",
        "scaled_dot_product_attention",
        lambda sample: sample.dtype in (torch.bfloat16, torch.float16),
        r"^(output|gradient of input \d) has",
        _with_tensors(lambda x: x / 8),
    ),
    Difference(
        "Activations, norms and losses are for real numbers.",
        "l1_loss log_softmax normalize pairwise_distance rms_norm sigmoid silu softmax softmin "
        "softsign tanh tanhshrink triplet_margin_loss triplet_margin_with_distance_loss",
        lambda sample: sample.dtype.is_complex,
        "^refuses with TypeError: .* complex",
    ),
]
