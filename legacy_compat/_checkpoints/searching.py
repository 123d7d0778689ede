"""Finds every tensor under a parsed value, with the shortest path to it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .limits import Allowance
from .placeholders import brief
from .records import MEMBER_TABLES, Record
from .sparse import SavedSparse
from .tensors import Tensor

QUANTIZED = "torch.QuantizedTensor"
_MAX_PATH_CHARACTERS = 500


def is_tensor(node: Any) -> bool:
    if isinstance(node, np.ndarray):
        return not node.dtype.hasobject
    return isinstance(node, Tensor | SavedSparse)


def is_odd_tensor(node: Any) -> bool:
    """One that cannot become an array, such as a quantized one."""
    kinds = QUANTIZED, "safetensors.", "torch._utils._rebuild_"
    return type(node) is Record and node.name.startswith(kinds)


def key_text(key: Any) -> str:
    return key if isinstance(key, str) else brief(key)


def tensors_under(
    roots: Iterable[tuple[str, Any]], values: Allowance, seen: set[int]
) -> Iterator[tuple[str, Any]]:
    """A quantized tensor counts as one. ``seen`` has the ids of what is not to be entered."""
    pending = deque(roots)
    while pending:
        path, node = pending.popleft()
        if isinstance(node, str | bytes | int | float | None) or id(node) in seen:
            continue
        seen.add(id(node))
        if is_tensor(node) or (type(node) is Record and node.name == QUANTIZED):
            yield path, node
            continue
        parts = list(_parts(node))
        values.spend(len(parts), "its content")
        for key, part in parts:
            step = "" if key is None else key_text(key)[:_MAX_PATH_CHARACTERS]
            joined = f"{path}.{step}" if path and step else path or step
            pending.append((joined[-_MAX_PATH_CHARACTERS:], part))


def _parts(node: Any) -> Iterator[tuple[Any, Any]]:
    """With None for a key that adds nothing to a path."""
    if type(node) is Record:
        yield from ((None, part) for part in (node.state, node.items, node.entries))
        yield "saved_args", node.args
    elif isinstance(node, dict):
        for key, value in node.items():
            yield None if type(key) is str and key in MEMBER_TABLES else key, value
            if not isinstance(key, str | int):
                yield "key", key
    elif isinstance(node, list | tuple | set | frozenset):
        yield from enumerate(node)
    elif isinstance(node, np.ndarray):
        yield from enumerate(node.flat)
