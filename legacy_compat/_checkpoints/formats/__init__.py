"""Tells a file's format from its content, and parses it without reading its tensors."""

import gc
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, TypeAlias

from ..errors import CheckpointError, blaming, damaged, truncated
from ..reading import Checkpoint, Reading
from ..source import Scratch, Source
from . import legacy_stream, safetensors_file, tar, torch7, torch_zip

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

# Each has `matches(head)` and `read(source, reading)`. The vaguer signatures come last.
_FORMATS = (legacy_stream, torch_zip, safetensors_file, torch7, tar)
_HEAD_BYTES = 512
_GZIP_START = b"\x1f\x8b\x08"

_MISTAKES = {
    rb"\Z": "the file is empty (0 bytes). Download or save it again.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": (
        "this is a web page (HTML), not a checkpoint. The download probably failed."
    ),
    rb"version https://git-lfs": (
        "this is a Git LFS pointer, not the checkpoint itself. Run `git lfs pull` to get that."
    ),
    rb"(?s)\x80[\x02-\x05](.{0,20}[^.])?\Z": str(truncated("it ends inside its first pickle")),
    rb"\x80[\x02-\x05]": "this is a plain pickle, not a file written by torch.save",
    rb"\xef\xbb\xbf[0-8]\s|[0-8]\r[-0-9]": (
        "this is an ascii Torch7 file that was saved again as text, with a byte-order mark or "
        "old Mac line endings. Use the original."
    ),
    rb"\x93NUMPY": "this is a NumPy array, not a checkpoint. Use numpy.load.",
    rb"\x89HDF": "this is an HDF5 file, such as Keras writes, not a checkpoint of torch",
    rb"BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd|\x1f\x8b": (
        "the file is compressed other than by one pass of gzip. Unpack it first."
    ),
}


@contextmanager
def open_checkpoint(file: File) -> Iterator[Checkpoint]:
    """Parse a file, and keep it open for its tensors to be read."""
    with ExitStack() as stack:
        # Nearly all that is made here lives on, and the collector would go over it again and again.
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        scratch = stack.enter_context(closing(Scratch()))
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(file, "rb"))
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            raise TypeError(
                "expected a path or a file opened in binary mode, such as open(path, 'rb') "
                f"or io.BytesIO(data), but got a {type(file).__name__}"
            )
        # Other streams, such as a GzipFile, may start over for every step backwards.
        is_plain = isinstance(getattr(file, "raw", file), io.FileIO | io.BytesIO)
        source = Source.rest_of(file) if is_plain and file.seekable() else scratch.store(file)
        name = getattr(file, "name", None)
        with blaming(name if isinstance(name, str) and name else "checkpoint"):
            checkpoint = _parse(source, Reading(source.size, scratch))
            yield checkpoint
        source.sync()  # One open file can hold several legacy streams in a row.


def _parse(source: Source, reading: Reading) -> Checkpoint:
    is_compressed = source.peek(3) == _GZIP_START
    if is_compressed:
        source = _gunzip(source, reading)
    head = source.peek(_HEAD_BYTES)
    reader = next((reader for reader in _FORMATS if reader.matches(head)), None)
    if reader is None:
        raise CheckpointError(_diagnose(head))
    checkpoint: Checkpoint = reader.read(source, reading)
    checkpoint.file_size = reading.file_size
    if is_compressed:
        checkpoint.format += ", gzipped"
    if reading.is_python2:
        checkpoint.era += ", Python 2"
    return checkpoint


def _gunzip(source: Source, reading: Reading) -> Source:
    try:
        with gzip.GzipFile(fileobj=source.as_file(reading.values)) as stream:
            return reading.scratch.store(stream, reading.bytes)
    except EOFError as error:
        raise truncated("its gzip stream ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise damaged(f"its gzip stream cannot be unpacked ({error})") from error


def _diagnose(head: bytes) -> str:
    for pattern, message in _MISTAKES.items():
        if re.match(pattern, head):
            return message
    return f"this is not a PyTorch, Torch7 or safetensors file: it starts with {head[:24]!r}"
