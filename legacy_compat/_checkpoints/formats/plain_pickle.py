"""What ``pickle.dump`` wrote, at any protocol. Each storage in it is a small legacy stream."""

import re
from typing import Any, NoReturn

from ..errors import CheckpointError, damaged
from ..reading import Checkpoint, Reading, encode_text
from ..source import Source
from . import legacy_stream
from .python_names import Args
from .unpickler import unpickle

FORMAT = "pickle"
JOBLIB_ADVICE = "If you trust it, read it with joblib.load, and save its arrays with nn.save."

# Protocols 0 and 1 have no signature. These are the ways in which their containers begin.
_START = re.compile(
    rb"\x80[\x02-\x05]|(\([(Nt)]*)?([dl]p[01]\r?\n|[}\]]q[\0\1]|c[\w.]+\r?\n[\w.]+\r?\n)"
    rb"|\([(Nt)]*(S['\"]|V.*\np0\n|[ILF]-?\d.*\n|(?s:[KMJGUX].*?)q[\0\1])"
)
_WINDOWS_LINE = re.compile(rb"\(*([dl]p[01]|c[\w.]+)\r\n")


def matches(head: bytes) -> bool:
    return bool(_START.match(head))


def read(source: Source, reading: Reading) -> Checkpoint:
    if _WINDOWS_LINE.match(source.peek(512)):
        raise CheckpointError(
            "this text pickle has Windows line endings, which Git or an editor gave it. "
            "Use the original, or try `dos2unix` on a copy."
        )
    try:
        content = unpickle(source, reading, _outside, {"torch.storage._load_from_bytes": _storage})
    finally:
        # joblib puts raw arrays between the opcodes, or in other files.
        if any(".numpy_pickle" in name and "joblib" in name for name in reading.names):
            raise CheckpointError(f"this file was written by joblib.dump. {JOBLIB_ADVICE}")
    rest = source.peek(512)
    if rest.strip() and not matches(rest) and not rest.startswith(b"PK\x03\x04"):
        raise damaged(f"{source.left:,} bytes follow the end of its pickle")
    return Checkpoint(content, FORMAT, "any Python")


def _outside(persistent_id: Any) -> NoReturn:
    raise CheckpointError(
        "this pickle refers to data outside it. If it is the data.pkl of an unzipped checkpoint, "
        "pass its folder."
    )


def _storage(reading: Reading, args: Args) -> Any:
    match args:
        case (bytes() | str() as data,):
            reading.bytes.spend(len(data), "its storages")
            stream = Source.of_bytes(encode_text(data) if isinstance(data, str) else data)
            return legacy_stream.read(stream, reading).content
    return NotImplemented
