"""What the readers of all formats share: the state of one read, its result, and old strings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .limits import KeyGuard, byte_allowance, value_allowance
from .records import Record
from .source import Scratch
from .storage import Storage

LUA_SCRATCH = "the gradients and activations of Lua's last step"


@dataclass
class Reading:
    """What the parts of one file share while it is read."""

    file_size: int
    scratch: Scratch
    names: set[str] = field(default_factory=set)
    is_python2: bool = False
    # By id, the values that stand for something richer, each with the record of that.
    originals: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    storages: list[Storage] = field(default_factory=list)
    aside: list[tuple[str, Any]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    configs: list[Record] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.bytes = byte_allowance(self.file_size)
        self.values = value_allowance(self.file_size)
        self.keys = KeyGuard(self.values)

    def set_aside(self, reason: str, value: Any) -> None:
        """Note what the content will not hold, so that any tensor in it can be named."""
        self.aside.append((reason, value))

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
    originals: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    name: str = "checkpoint"
    paths: list[Path] = field(default_factory=list)
    largest_shard: int | None = None
    # For a tied weight that is stored once, the key under which it is.
    aliases: dict[str, str] = field(default_factory=dict)
    # Every storage; the values that the content lacks, each with why; and what was not parsed.
    storages: list[Storage] = field(default_factory=list)
    aside: list[tuple[str, Any]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


def decode_text(data: bytes) -> str:
    """A Python 2 or Lua string as text. ``encode_text`` gives back its exact bytes."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
