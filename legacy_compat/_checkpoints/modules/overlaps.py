"""Members that shared memory without being the same tensor, such as a weight and its transpose.

In torch, training one changed the other. Here each has its own array, which is right until one of
them is trained. So that is refused.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

import nnfront as nn

from ..errors import printable
from ..limits import Allowance
from ..tensors import Tensor
from .hooks import Refusal

_MOST_WORK: Any = 10_000  # NumPy takes any number, though its annotation says otherwise.


class Member(NamedTuple):
    tensor: Tensor
    cell: nn.Parameter | nn.Buffer
    name: str


def guard(members: list[Member], values: Allowance) -> None:
    """Of two members that overlap, make a trainable one refuse its gradient."""
    by_storage = defaultdict(list)
    for member in sorted(members, key=lambda member: member.tensor.start):
        if member.tensor.size:
            by_storage[member.tensor.storage].append(member)
    for neighbours in by_storage.values():
        reaching: list[Member] = []
        for member in neighbours:
            values.spend(len(reaching), "its shared weights")
            start = member.tensor.start
            reaching = [x for x in reaching if x.tensor.start + x.tensor.span > start]
            other = next((x for x in reaching if _overlap(x.tensor, member.tensor)), None)
            if other is not None and not _refuse_training(member, other):
                _refuse_training(other, member)
            reaching.append(member)


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Views may interleave, as a matrix's left and right halves do."""
    anchor = np.empty(1, np.uint8)

    def addresses(tensor: Tensor) -> Any:
        """An array with the tensor's layout, which is never read."""
        width = tensor.dtype.itemsize
        rest = np.lib.stride_tricks.as_strided(anchor, (tensor.start + 1,), (1,))[-1:]
        strides = (*(step * width for step in tensor.strides), 1)
        return np.lib.stride_tricks.as_strided(rest, (*tensor.shape, width), strides)

    try:
        return bool(np.shares_memory(addresses(first), addresses(second), max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def _refuse_training(member: Member, other: Member) -> bool:
    if not (isinstance(member.cell, nn.Parameter) and member.cell.requires_grad):
        return False
    message = (
        f"{member.name} was saved sharing memory with {other.name}, so training one changed both. "
        "They are separate here. Compute one from the other in forward or, to train them apart, "
        "replace the first with a copy: layer.weight = nn.Parameter(layer.weight.detach())."
    )
    member.cell.register_hook(Refusal(printable(message, 4000)))
    return True
