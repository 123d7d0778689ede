"""Making one batch of many samples."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ..._core.tensor import Tensor, map_over
from ..._tables import FUNCTIONS


def default_convert(data: Any) -> Any:
    def convert(array: Any) -> Any:
        return array if array.dtype.kind in "OSU" else FUNCTIONS["as_tensor"](np.asarray(array))

    return map_over((np.ndarray, np.number, np.bool_), convert, data)


def default_collate(batch: Sequence[Any]) -> Any:
    first = batch[0]
    if isinstance(first, Tensor):
        return FUNCTIONS["stack"](list(batch))
    if isinstance(first, np.ndarray):
        return default_collate([FUNCTIONS["as_tensor"](x) for x in batch])
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.number, np.bool_, int, float)):
        return FUNCTIONS["tensor"](batch, float if type(first) is float else None)
    if isinstance(first, Mapping):
        joined = copy.copy(first) if isinstance(first, MutableMapping) else {}
        joined.update({key: default_collate([sample[key] for sample in batch]) for key in first})
        return joined
    if isinstance(first, Sequence):
        if len({len(sample) for sample in batch}) > 1:
            raise RuntimeError("each element in list of batch should be of equal size")
        columns = [default_collate(column) for column in zip(*batch, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    raise TypeError(
        f"A batch cannot be made of {type(first).__name__} objects. Have the dataset return "
        "tensors, arrays, numbers, dicts or lists, or pass a collate_fn."
    )
