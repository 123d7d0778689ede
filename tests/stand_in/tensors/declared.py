"""Where the stand-in differs from torch 2.13 on purpose."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from .calls import Data, doubled


@dataclass(frozen=True)
class Difference:
    """``names``, ``call`` and ``finding`` are patterns. An ``amended`` call must agree."""

    reason: str
    names: str
    call: str
    finding: str
    amended: Callable | None = None

    def covers(self, call, findings):
        is_meant = re.fullmatch(self.names, call.name) and re.search(self.call, repr(call))
        return is_meant and all(re.match(self.finding, finding) for finding in findings)


def _hermitian(call):
    def mirrored(value):
        if not isinstance(value, Data):
            return value
        return Data(value.values + value.values.mT.conj(), value.requires_grad)

    return call.mapped(mirrored)


_TAKEN = "takes it"
DIFFERENCES = [
    # Calls that torch refuses, and that have one clear meaning.
    Difference(
        "Any operand of an elementwise function may be a number.",
        ".*",
        r"error .*\((2, (3|int64\[3\])|int64\[3\], 2)\)",
        _TAKEN,
    ),
    Difference(
        "A mask was uint8 before torch 1.2, and could be negated.",
        "neg|negative|masked_scatter|narrow",
        r"error .*(bool|uint8)\[",
        _TAKEN,
    ),
    Difference(
        "A source or a result is converted to its target's dtype, as by copy_.",
        "gather|scatter|scatter_add|complex|aminmax",
        r"error .*float64",
        _TAKEN,
    ),
    # What torch leaves open.
    Difference(
        "Which of several equal values is picked depends on torch's algorithm. Here the sort is "
        "stable, as torch's is with stable=True.",
        "sort|argsort|msort|topk|kthvalue|mode|(nan)?median|(nan)?quantile",
        r"^(?!.*stable=True).*( ties| special|(int64|uint8|bool|float16) \d+ )",
        r"(result\.1|gradient 0) has|result has \d+, ",
    ),
    Difference(
        "In torch, where a NaN or an infinity leads here depends on the algorithm and the device.",
        "cdist|mode|unique|(var|std)_mean|byte|char|short|int|long",
        " special ",
        r"result[.\d]* has",
    ),
    Difference(
        "The logarithm of a complex number is the principal one, and torch's may be 2πi off.",
        "logaddexp|logcumsumexp",
        "complex64",
        "result has",
    ),
    Difference(
        "torch's gradient reads both triangles of a matrix that it was told is Hermitian.",
        "linalg.pinv",
        "hermitian=True",
        "gradient 0 has",
        _hermitian,
    ),
    Difference(
        "torch's gradient has a part that is not Hermitian, which no Hermitian input feels.",
        "(linalg.)?cholesky",
        "complex64",
        "gradient 0 has",
    ),
    Difference(
        "Close singular values magnify the rounding of float32, differently in each library.",
        "(linalg.)?svd",
        " float32 ",
        "gradient 0 has",
        lambda call: call.mapped(doubled),
    ),
    Difference(
        "At the origin, the gradient is finite. torch's is NaN for hypot, and 0 for polar.",
        "hypot|polar",
        " ties ",
        "gradient",
    ),
    Difference(
        "float16 is worked out in float32, and torch's steps overflow on the way.",
        "pow|__rpow__|(linalg.)?matrix_exp",
        " float16 ",
        ".* and torch's (nan|-?inf)",
    ),
    Difference(
        "The slope is infinite at a pole and has all digits in float64. torch's series has nine.",
        "digamma",
        " ties | float64 ",
        "gradient",
    ),
    Difference(
        "An in-place method never changes the shape, and this one of torch's does.",
        "addbmm",
        "in-place",
        "raises RuntimeError: addbmm_: a result of shape",
    ),
]
