"""How ``linear_cross_entropy`` splits a batch."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import jax
import numpy as np

from .._arrays.convert import DType
from .._arrays.find_ops import ops

_METHOD = re.compile(r"auto|aspect_ratio(?::0*([1-9][0-9]*))?")
_POLICIES = ("auto", "accurate", "balanced", "compact")
_AUTO_DIVISOR = 2


@dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """Makes ``linear_cross_entropy`` work through the batch in chunks, to save memory.

    Args:
        allow_retain_graph: Has no effect, since a backward pass here never uses anything up.
        batch_chunk_size: How many rows of the batch a chunk has.
        chunking_method: Picks the size of a chunk if none is given. With ``"aspect_ratio"``, a
            chunk's logits are about as large as the input, and with ``"aspect_ratio:K"`` they are K
            times smaller. ``"auto"`` is ``"aspect_ratio:2"``, and ``None`` makes a single chunk.
        acc_policy: The least precision to keep: ``"auto"``, ``"accurate"``, ``"balanced"`` or
            ``"compact"``. All four are computed as ``"accurate"``.
        acc_dtype: The dtype of the sums. It can only be the default, which is float32, or the
            input's dtype if that is wider.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: DType | None = None

    def __post_init__(self) -> None:
        where, size, method = type(self).__name__, self.batch_chunk_size, self.chunking_method
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ValueError(f"{where}: batch_chunk_size must be a positive int, got {size!r}")
        if method is not None and not _METHOD.fullmatch(method):
            raise ValueError(
                f"{where}: chunking_method must be 'auto', 'aspect_ratio', 'aspect_ratio:K' for a "
                f"positive K, or None, got {method!r}"
            )
        if self.acc_policy not in _POLICIES:
            raise ValueError(
                f"{where}: acc_policy must be one of {_POLICIES}, got {self.acc_policy!r}"
            )


def rows_per_chunk(
    options: LinearCrossEntropyOptions, input: jax.Array, logits_shape: tuple[int, ...]
) -> int | None:
    """The size of a chunk of ``input``, or None if it goes through whole."""
    wide = ops.accumulation_dtype(input.dtype)
    if options.acc_dtype is not None and np.dtype(options.acc_dtype) != wide:
        raise ValueError(
            f"linear_cross_entropy: {input.dtype} input is summed in {wide}, but acc_dtype is "
            f"{np.dtype(options.acc_dtype)}. Leave acc_dtype out, or convert the input."
        )
    if input.ndim == 1 or input.size == 0:
        return None

    size, method = options.batch_chunk_size, options.chunking_method
    if method is not None and (method != "auto" or size is None):
        divisor = _AUTO_DIVISOR if method == "auto" else int(method.partition(":")[2] or 1)
        rows = math.ceil(len(input) / max(1, math.ceil(math.prod(logits_shape) / input.size)))
        picked = max(1, (1 << (rows - 1).bit_length()) // divisor)
        if size not in (None, picked):
            raise ValueError(
                f"linear_cross_entropy: chunking_method={method!r} picks chunks of {picked} rows, "
                f"but batch_chunk_size is {size}. Give only one of the two."
            )
        size = picked
    return size if size is not None and size < len(input) else None
