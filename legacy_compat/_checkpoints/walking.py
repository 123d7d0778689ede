"""Views a parsed checkpoint as a tree of keys, for the tools that do not build it."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from .limits import Allowance
from .modules.loose import loose_tensors
from .modules.saved import SavedModules, is_module
from .records import Record, optimizer_state
from .searching import key_text

Path: TypeAlias = tuple[Any, ...]


def path_text(path: Iterable[Any]) -> str:
    return ".".join(map(key_text, path))


class Walker:
    """A module counts as all its weights by key, and any other object as its attributes."""

    def __init__(self, values: Allowance) -> None:
        self.values = values
        self.modules = SavedModules(values)
        self._searched: set[int] = set()
        self._loose: dict[Record, dict[str, Any]] = {}

    def contents(self, node: Any) -> dict[Any, Any] | list[Any] | tuple[Any, ...] | None:
        """What a node holds, or ``None`` for a leaf."""
        if is_module(node):
            state = self.modules.state_dict(node)
            if node not in self._loose:
                loose = loose_tensors(node, state, self.modules, self.values, self._searched)
                self._loose[node] = loose
            self.values.spend(len(self._loose[node]), "its content")
            return state | self._loose[node]
        if type(node) is Record:
            node = self._record_contents(node)
        elif isinstance(node, np.ndarray) and node.dtype.hasobject:
            node = list(node.flat)
        if not isinstance(node, dict | list | tuple):
            return None
        self.values.spend(len(node), "its content")
        return node

    def items(self, node: Any) -> list[tuple[Any, Any]]:
        contents = self.contents(node) or ()
        return list(contents.items() if isinstance(contents, dict) else enumerate(contents))

    def _record_contents(self, record: Record) -> Any:
        if record.plain is not None:
            return record.plain
        fields = optimizer_state(record, self.values) or record.attributes
        if record.state is not None and not isinstance(record.state, dict):
            fields = {"saved_state": record.state}
        if record.items is not None:
            return fields | {"items": record.items} if fields else record.items
        if record.args and not fields and record.entries is None:
            return record.args
        arguments = {"saved_args": record.args} if record.args else {}
        return arguments | fields | (record.entries or {})
