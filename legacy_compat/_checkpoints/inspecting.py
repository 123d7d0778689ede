"""Describes a checkpoint without reading its tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .errors import printable
from .formats import File, open_checkpoint
from .formats.torch_names import TORCH_DTYPES
from .limits import Allowance, value_allowance
from .modules.hooks import KNOWN_HOOKS
from .modules.names import FUNCTION_NAMES, LAYER_NAMES
from .placeholders import brief
from .records import Global, Record
from .searching import is_tensor, key_text
from .sparse import SavedSparse
from .tensors import Tensor
from .walking import Walker

_SHOWN_DEPTH = 32
_SHOWN_SCALARS = 8
_SHOWN_CHARACTERS = 200
_KNOWN_NAMES = {*LAYER_NAMES, *FUNCTION_NAMES, *TORCH_DTYPES, *KNOWN_HOOKS}
_SCALARS = (type(None), int, float, complex, str, bytes, np.generic)

Description = dict[str, Any]


def describe(file: File) -> Description:
    """The format, era, unknown classes and tree of keys of a file, as JSON data."""
    with open_checkpoint(file) as checkpoint:
        tree = _Tree(Walker(value_allowance(checkpoint.file_size)))
        content = tree.describe(checkpoint.content, 0)
        unknown = _unknown_classes(checkpoint.content, value_allowance(checkpoint.file_size))
    return {
        "format": checkpoint.format,
        "era": checkpoint.era,
        "file_bytes": checkpoint.file_size,
        "tensors": len(tree.elements),
        "elements": sum(tree.elements.values()),
        "unknown_classes": unknown,
        "content": content,
    }


def as_lines(description: Description) -> Iterator[str]:
    """The same for a terminal."""
    yield f"format: {description['format']}"
    yield f"era: {description['era']}"
    yield f"size: {description['file_bytes']:,} bytes"
    yield f"tensors: {description['tensors']:,}, with {description['elements']:,} elements"
    unknown = ", ".join(map(printable, description["unknown_classes"]))
    yield f"unknown classes: {unknown or 'none'}"
    yield ""
    yield from _tree_lines(description["content"], "")


def _tree_lines(node: Description, indent: str) -> Iterator[str]:
    label = f"{printable(node['key'])}: " if "key" in node else ""
    if "shape" in node:
        text = f"{node['dtype']} {node['shape']}" + (" sparse" if node["type"] == "sparse" else "")
    elif "value" in node:
        text = brief(node["value"])
    elif "values" in node:
        more = ["..."] if node["length"] > len(node["values"]) else []
        values = ", ".join([*map(brief, node["values"]), *more])
        text = f"{node['type']} of {node['length']:,} [{values}]"
    else:
        text = node["type"] + (f" ({node['omitted']})" if "omitted" in node else "")
    yield indent + label + printable(text, 1000)
    for child in node.get("children", ()):
        yield from _tree_lines(child, indent + "  ")


class _Tree:
    def __init__(self, walker: Walker) -> None:
        self._walker = walker
        self._shown: dict[int, Any] = {}  # Holding a node keeps its id from being used again.
        self.elements: dict[object, int] = {}

    def describe(self, node: Any, depth: int) -> Description:
        if is_tensor(node):
            identity = node.identity if type(node) is Tensor else id(node)
            self.elements[identity] = math.prod(node.shape)
            kind = {Tensor: "tensor", SavedSparse: "sparse"}.get(type(node), "ndarray")
            return {"type": kind, "dtype": node.dtype.name, "shape": list(node.shape)}
        kind = node.name if isinstance(node, Record | Global) else type(node).__name__
        if isinstance(node, _SCALARS):
            return {"type": kind, "value": _json_value(node)}
        if id(node) in self._shown:
            return {"type": kind, "omitted": "shown above"}
        if depth >= _SHOWN_DEPTH:
            return {"type": kind, "omitted": "nested too deep to show"}
        items = self._walker.items(node)
        is_flat = isinstance(node, list | tuple) and all(isinstance(x, _SCALARS) for x in node)
        if len(items) > (_SHOWN_SCALARS if is_flat else 0):
            self._shown[id(node)] = node
        if is_flat:
            values = [_json_value(item) for item in node[:_SHOWN_SCALARS]]
            return {"type": kind, "length": len(node), "values": values}
        children = [
            {"key": key_text(key)[: 5 * _SHOWN_CHARACTERS], **self.describe(value, depth + 1)}
            for key, value in items
        ]
        return {"type": kind, "children": children}


def _json_value(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value[:_SHOWN_CHARACTERS] + ("..." if len(value) > _SHOWN_CHARACTERS else "")
    is_number = isinstance(value, int | float) and abs(value) < 2**256
    return value if is_number or value is None else brief(value)


def _unknown_classes(content: Any, values: Allowance) -> list[str]:
    """The names that ``load`` would turn into placeholders."""
    names, seen, pending = set(), set(), [content]
    while pending:
        node = pending.pop()
        if isinstance(node, _SCALARS) or id(node) in seen:
            continue
        seen.add(id(node))
        before = len(pending)
        if isinstance(node, Global) or (isinstance(node, Record) and node.layer is None):
            names.add(node.name)
        if isinstance(node, Record):
            pending += [node.args, node.state, node.items, node.entries]
        elif isinstance(node, dict):
            pending += [*node, *node.values()]
        elif isinstance(node, list | tuple | set | frozenset):
            pending += node
        elif isinstance(node, np.ndarray) and node.dtype.hasobject:
            pending += node.flat
        values.spend(len(pending) - before, "its content")
    return sorted(names - _KNOWN_NAMES)
