"""A pickled module taken apart, with its tensors still in their file."""

from typing import Any

from ..errors import CheckpointError, damaged
from ..limits import MAX_MODULE_NESTING, Allowance, too_deep
from ..records import MEMBER_TABLES, Record, SavedModule, module_record
from .upgrades import upgrade

_KEY_CHARACTERS_PER_VALUE = 64


class SavedModules:
    """The modules of one file, each brought up to date and checked once."""

    def __init__(self, values: Allowance) -> None:
        self._values = values
        self._opened: dict[Record, SavedModule] = {}
        self._measures: dict[Record, tuple[int, int] | None] = {}

    def open(self, record: Record) -> SavedModule:
        self._measure(record, 0)
        return self._opened[record]

    def state_dict(self, record: Record) -> dict[str, Any]:
        state: dict[str, Any] = {}
        self._add_state(record, "", state)
        return state

    def _add_state(self, record: Record, prefix: str, state: dict[str, Any]) -> None:
        saved = self.open(record)
        buffers = {name: b for name, b in saved.buffers.items() if saved.is_persistent(name)}
        for name, member in (saved.parameters | buffers | saved.children).items():
            key = prefix + name
            self._values.spend(1 + len(key) // _KEY_CHARACTERS_PER_VALUE, "its state dict")
            if is_module(member):
                self._add_state(member, f"{key}.", state)
            elif member is not None:
                state[key] = member

    def _measure(self, record: Record, depth: int) -> tuple[int, int]:
        """The height of a module's tree, and its size with shared children counted each time."""
        if depth > MAX_MODULE_NESTING:
            raise too_deep("its modules", MAX_MODULE_NESTING)
        if record not in self._measures:
            self._measures[record] = None
            saved = self._opened[record] = self._take_apart(record)
            children = [child for child in saved.children.values() if child is not None]
            below = [self._measure(child, depth + 1) for child in children]
            size = 1 + len(saved.parameters) + len(saved.buffers) + sum(size for _, size in below)
            self._values.check(size, "its tree of modules")
            self._measures[record] = (1 + max((height for height, _ in below), default=0), size)
        measure = self._measures[record]
        if measure is None:
            raise CheckpointError(f"a {record.name} is among its own children")
        if measure[0] > MAX_MODULE_NESTING:
            raise too_deep("its modules", MAX_MODULE_NESTING)
        return measure

    def _take_apart(self, record: Record) -> SavedModule:
        parameters, buffers, children = (dict(record.members(table)) for table in MEMBER_TABLES)
        attributes = {k: v for k, v in record.attributes.items() if k not in MEMBER_TABLES}
        count = len(attributes) + len(parameters) + len(buffers) + len(children)
        self._values.spend(count, "its tree of modules")
        for name, child in children.items():
            if child is not None and not is_module(child):
                if type(child) is not Record:
                    raise damaged(f"the child {name} of a {record.name} is not a module")
                # A class with a __getstate__ of its own, as torch's quantized layers have.
                kept = {"state": child.state} | ({"args": child.args} if child.args else {})
                children[name] = module_record(child.name, kept)
        saved = SavedModule(record.name, attributes, parameters, buffers, children, record.obstacle)
        upgrade(saved)
        return saved


def is_module(node: Any) -> bool:
    return type(node) is Record and node.is_module
