"""The fields of a saved Lua layer, each checked as it is asked for."""

from typing import Any

from ..limits import MAX_DIMENSIONS
from ..reading import Reading
from ..records import Record
from ..tensors import Tensor


class Unsupported(Exception):
    """A layer has a setting whose effect we cannot reproduce."""


class Fields:
    def __init__(self, record: Record, reading: Reading) -> None:
        self._fields, self.reading = record.attributes, reading
        self.is_cudnn = record.name.startswith("cudnn.")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Any:
        return self._typed(name, (int, float))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._fields else default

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
        if not isinstance(self._fields.get(name), kinds):
            raise Unsupported(f"its field {name} is missing or of the wrong kind")
        return self._fields[name]


def from_zero(index: int) -> int:
    return index - 1 if index > 0 else index
