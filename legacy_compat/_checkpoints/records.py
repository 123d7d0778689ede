"""What the readers make of a file: plain data, unread tensors, and inert records of the rest."""

from dataclasses import dataclass, field
from typing import Any

from .errors import CheckpointError, damaged
from .limits import Allowance, KeyGuard, byte_allowance, value_allowance
from .source import Scratch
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


@dataclass
class Reading:
    """What the parts of one file share while it is read."""

    file_size: int
    scratch: Scratch
    names: set[str] = field(default_factory=set)
    is_python2: bool = False

    def __post_init__(self) -> None:
        self.bytes = byte_allowance(self.file_size)
        self.values = value_allowance(self.file_size)
        self.keys = KeyGuard(self.values)

    def admit(self, text: bytes) -> bytes:
        """Pay for JSON or code by its punctuation, before a library parses all of it at once."""
        self.values.spend(sum(map(text.count, (b",", b"[", b"{", b'"', b"\n"))), "its text")
        return text


@dataclass
class Checkpoint:
    """A parsed file. Its tensors can be read for as long as the file is open."""

    content: Any
    format: str
    era: str
    file_size: int = 0


def not_a_checkpoint(kind: str, member_names: list[str]) -> CheckpointError:
    listed = ", ".join(member_names[:5]) + (", ..." if len(member_names) > 5 else "")
    return CheckpointError(
        f"this {kind} archive is not a checkpoint: it holds {listed or 'nothing'}. "
        "If one of those is the checkpoint, unpack it first."
    )


def decode_text(data: bytes) -> str:
    """A Python 2 or Lua string as text. ``encode_text`` gives back its exact bytes."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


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
