"""What the readers make of a file: plain data, unread tensors, and inert records of the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from .errors import damaged
from .limits import Allowance, Recursion
from .tensors import Tensor


@dataclass(frozen=True)
class Global:
    """The name of a class or function. It is never imported."""

    name: str


@dataclass(eq=False, repr=False)
class Record:
    """An instance of the class ``name``, or the result of calling ``name`` if ``is_call``."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    is_call: bool = False
    items: list[Any] | None = None
    entries: dict[Any, Any] | None = None
    # For a Lua layer: the class that stands for it, or else why ours will not do.
    layer: type | None = None
    obstacle: str | None = None
    # For OmegaConf's containers: the settings that they stand for.
    plain: dict[Any, Any] | list[Any] | None = None

    @property
    def attributes(self) -> dict[Any, Any]:
        return self.state if isinstance(self.state, dict) else {}

    @property
    def is_module(self) -> bool:
        return all(name in self.attributes for name in MEMBER_TABLES)

    def members(self, table: str) -> dict[str, Any]:
        """A module's parameters, buffers or children."""
        members = self.attributes[table]
        if not isinstance(members, dict) or not all(type(name) is str for name in members):
            raise damaged(f"{table} of a {self.name} is not a dict by name")
        return members


MEMBER_TABLES = ("_parameters", "_buffers", "_modules")


def module_record(
    name: str,
    attributes: dict[str, Any],
    parameters: dict[str, Any] | None = None,
    buffers: dict[str, Any] | None = None,
    children: dict[str, Any] | None = None,
) -> Record:
    """A module from another format, laid out as torch pickles its own."""
    tables = zip(MEMBER_TABLES, (parameters or {}, buffers or {}, children or {}), strict=True)
    return Record(name, state=attributes | dict(tables))


def optimizer_state(record: Record, values: Allowance) -> dict[Any, Any] | None:
    """The attributes of an optimizer pickled whole, with positions in place of its parameters."""
    match record.state:
        case {"state": dict(state), "param_groups": list(groups)}:
            values.spend(len(state), "an optimizer")
        case _:
            return None
    positions: dict[Tensor, int] = {}
    numbered = []
    for group in groups:
        match group:
            case {"params": list(members)}:
                values.spend(len(group) + len(members), "an optimizer")
                if not all(type(member) is Tensor for member in members):
                    return None
                indices = [positions.setdefault(member, len(positions)) for member in members]
                numbered.append({**group, "params": indices})
            case _:
                return None
    by_position = {positions.get(key, key): value for key, value in state.items()}
    return record.attributes | {"state": by_position, "param_groups": numbered}


@dataclass
class SavedModule:
    """A saved module, taken apart. ``obstacle`` says why our class would compute another thing."""

    name: str
    attributes: dict[Any, Any]
    parameters: dict[str, Any]
    buffers: dict[str, Any]
    children: dict[str, Any]
    obstacle: str | None

    def is_persistent(self, buffer: str) -> bool:
        transient = self.attributes.get("_non_persistent_buffers_set")
        return not (isinstance(transient, set) and buffer in transient)


class ValueBuilder(Protocol):
    """What turns the values inside a saved module into those that the user gets."""

    classes: Mapping[str, Any]
    values: Allowance

    def value(self, node: Any) -> Recursion[Any]: ...
    def dense(self, node: Any) -> Any: ...
    def remember(self, node: Any, value: Any) -> Any: ...
