"""The fields of a saved Lua layer, each checked as it is asked for."""

from typing import Any

from ..limits import MAX_DIMENSIONS, MAX_MODULE_NESTING, Allowance
from ..reading import Reading
from ..records import Record
from ..tensors import Tensor

_PACKAGES = ("nn", "cudnn", "inn")
# The layers whose output may be, or be a view of, their input.
_VIEWS = (
    *("Identity", "Contiguous", "View", "Reshape", "Transpose", "Narrow", "Select"),
    *("SplitTable", "SelectTable", "FlattenTable"),
)


class Unsupported(Exception):
    """A layer has a setting whose effect we cannot reproduce."""


class Fields:
    def __init__(self, record: Record, reading: Reading) -> None:
        self.all, self.reading = record.attributes, reading
        self.is_cudnn = record.name.startswith("cudnn.")

    def __contains__(self, name: str) -> bool:
        return name in self.all

    def __getitem__(self, name: str) -> Any:
        return self._typed(name, (int, float))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.all else default

    def each(self, prefix: str, axes: str, default: Any = None) -> tuple[Any, ...]:
        """Such as ``(kH, kW)``."""
        names = [prefix + axis for axis in axes]
        return tuple(self[name] if default is None else self.get(name, default) for name in names)

    def index(self, name: str) -> int:
        return from_zero(self[name])

    def tensor(self, name: str) -> Tensor:
        tensor: Tensor = self._typed(name, Tensor)
        return tensor

    def optional_tensor(self, name: str) -> Tensor | None:
        return self.tensor(name) if name in self and self.tensor(name).size else None

    def shape(self, name: str) -> tuple[int, ...]:
        if self.tensor(name).size > MAX_DIMENSIONS:
            raise Unsupported(f"its field {name} is too long for a shape")
        return tuple(self.tensor(name).read().ravel().tolist())

    def table(self, name: str) -> list[Any]:
        table: list[Any] = self._typed(name, list)
        self.reading.values.spend(len(table), "its network")
        return table

    def _typed(self, name: str, kinds: Any) -> Any:
        if not isinstance(self.all.get(name), kinds):
            raise Unsupported(f"its field {name} is missing or of the wrong kind")
        return self.all[name]


def from_zero(index: int) -> int:
    return index - 1 if index > 0 else index


def kind_of(layer: Any) -> str | None:
    """The name of a layer of Lua's own packages."""
    package, _, kind = layer.name.partition(".") if type(layer) is Record else ("", "", "")
    return kind if package in _PACKAGES else None


def _members(container: Record) -> list[Any]:
    members = container.attributes.get("modules")
    return members if isinstance(members, list) else []


def starts_in_place(layer: Any) -> bool:
    """Whether a layer overwrites its input."""
    for _ in range(MAX_MODULE_NESTING):
        if type(layer) is not Record:
            break
        if kind_of(layer) != "Sequential" or not _members(layer):
            return layer.attributes.get("inplace") is True
        layer = _members(layer)[0]
    return False


def shares_memory(layer: Any, values: Allowance, depth: int = 0) -> bool:
    """Whether Lua may have given a layer's output the memory of its input."""
    values.spend(1, "its network")
    if type(layer) is not Record or depth > MAX_MODULE_NESTING:
        return False
    members = (shares_memory(member, values, depth + 1) for member in _members(layer))
    if kind_of(layer) == "Sequential":
        return all(members)
    if kind_of(layer) in ("ConcatTable", "ParallelTable"):
        return any(members)
    return kind_of(layer) in _VIEWS or layer.attributes.get("inplace") is True
