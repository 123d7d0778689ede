"""What the readers of all formats share: the state of one read, its result, and old strings."""

from dataclasses import dataclass, field
from typing import Any

from .limits import KeyGuard, byte_allowance, value_allowance
from .source import Scratch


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


def decode_text(data: bytes) -> str:
    """A Python 2 or Lua string as text. ``encode_text`` gives back its exact bytes."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
