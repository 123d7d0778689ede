"""Tells a file's format from its content, and parses it without reading its tensors."""

import gc
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TypeAlias

from ..errors import CheckpointError, blaming, damaged, listed, truncated
from ..reading import Checkpoint, Reading
from ..source import Scratch, Source
from . import (
    folders,
    legacy_stream,
    omegaconf,
    plain_pickle,
    safetensors_file,
    tar,
    torch7,
    torch_zip,
)

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

# Each has `matches(head)` and `read(source, reading)`. The vaguer signatures come last.
_FORMATS = (legacy_stream, torch_zip, safetensors_file, torch7, tar, plain_pickle)
_HEAD_BYTES = 512
# The formats of which one file can hold several in a row.
_STREAMS = (legacy_stream.FORMAT, plain_pickle.FORMAT)
_GZIP_START = b"\x1f\x8b\x08"

_MISTAKES = {
    rb"\Z": "the file is empty (0 bytes). Download or save it again.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": (
        "this is a web page (HTML), not a checkpoint. The download probably failed."
    ),
    rb"version https://git-lfs": (
        "this is a Git LFS pointer, not the checkpoint itself. Run `git lfs pull` to get that."
    ),
    rb"x[\x01^\x9c\xda]|ZF0x|\x04\x22M\x18": (
        f"the file is compressed as joblib.dump does it. {plain_pickle.JOBLIB_ADVICE}"
    ),
    rb"(\xef\xbb\xbf)?\s*\{": (
        "this is JSON. For an index of shards, pass its path, whose name must end in .json."
    ),
    rb"(?s)....PTMF": "this is mobile TorchScript as a flatbuffer. Use the .pt or .ptl zip file.",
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
def open_checkpoint(file: File, *, blames: bool = True) -> Iterator[Checkpoint]:
    """Parse a file or folder, and keep it open for its tensors to be read.

    If it ``blames``, an error in the block counts as the file's fault.
    """
    with ExitStack() as stack:
        # Nearly all that is made here lives on, and the collector would go over it again and again.
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        opener = _Opener(stack)
        source = None
        if isinstance(file, str | os.PathLike):
            checkpoint = opener.path(Path(file))
        else:
            source = opener.source(file)
            name = getattr(file, "name", None)
            checkpoint = opener.parse(source, name if isinstance(name, str) and name else None)
        with blaming(checkpoint.name) if blames else nullcontext():
            yield checkpoint
        if source is not None:
            source.sync()  # One open file can hold several legacy streams or pickles in a row.


class _Opener:
    """Opens the files of one checkpoint, which stay open until ``stack`` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._scratch = stack.enter_context(closing(Scratch()))

    def source(self, file: IO[bytes]) -> Source:
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            raise TypeError(
                "expected a path or a file opened in binary mode, such as open(path, 'rb') "
                f"or io.BytesIO(data), but got a {type(file).__name__}"
            )
        # Other streams, such as a GzipFile, may start over for every step backwards.
        is_plain = isinstance(getattr(file, "raw", file), io.FileIO | io.BytesIO)
        return Source.rest_of(file) if is_plain and file.seekable() else self._scratch.store(file)

    def parse(self, source: Source, name: str | None) -> Checkpoint:
        with blaming(name or "checkpoint"):
            checkpoint = _parse(source, Reading(source.size, self._scratch))
        checkpoint.name = name or "checkpoint"
        return checkpoint

    def path(self, path: Path) -> Checkpoint:
        if not path.is_dir():
            return self._index(path) if _is_index(path) else self._file(path)
        with blaming(str(path)):
            inner = folders.checkpoint_in(path)
        if inner == path:
            return self._unzipped(path)
        checkpoint = self.path(inner)
        checkpoint.unread += [
            f"{name}, the weights of another part; load that by itself"
            for name in folders.weights_of_parts(path)
        ]
        return checkpoint

    def _file(self, path: Path) -> Checkpoint:
        source = self.source(self._stack.enter_context(path.open("rb")))
        checkpoint = self.parse(source, str(path))
        checkpoint.paths = [path]
        if checkpoint.format in _STREAMS:
            checkpoint.unread += _further_saves(source)
        return checkpoint

    def _unzipped(self, folder: Path) -> Checkpoint:
        with blaming(str(folder)):
            archive = folders.UnzippedArchive(folder)
            reading = Reading(archive.size, self._scratch)
            checkpoint = _finish(torch_zip.read_archive(archive, reading), reading)
        checkpoint.format += ", unzipped"
        checkpoint.name, checkpoint.paths = str(folder), list(archive.paths.values())
        return checkpoint

    def _index(self, path: Path) -> Checkpoint:
        text = path.read_bytes()
        with blaming(str(path)):
            index, ties = folders.read_index(text, Reading(len(text), self._scratch))
            names = list(dict.fromkeys(index.values()))
            if lacking := [name for name in names if not (path.parent / name).is_file()]:
                raise CheckpointError(
                    f"{len(lacking)} of its {len(names)} shards are not in its folder: "
                    f"{listed(lacking)}. Download them too."
                )
        shards = {name: self._file(path.parent / name) for name in names}
        with blaming(str(path)):
            checkpoint = folders.join_shards(index, shards)
        checkpoint.name = str(path)
        checkpoint.aliases = safetensors_file.ties_in(ties | checkpoint.aliases, checkpoint.content)
        checkpoint.paths.append(path)
        return checkpoint


def _is_index(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not any(reader.matches(head) for reader in _FORMATS) and b"{" in head[:64]


def _further_saves(source: Source) -> list[str]:
    if not source.peek(_HEAD_BYTES).strip(b"\0 \r\n"):
        return []
    return [
        f"{source.left:,} bytes after the first saved object; to read several in a row, open the "
        "file and call legacy_compat.load on it for each"
    ]


def _parse(source: Source, reading: Reading) -> Checkpoint:
    is_compressed = source.peek(3) == _GZIP_START
    if is_compressed:
        source = _gunzip(source, reading)
    head = source.peek(_HEAD_BYTES)
    reader = next((reader for reader in _FORMATS if reader.matches(head)), None)
    if reader is None:
        raise CheckpointError(_diagnose(head))
    checkpoint = _finish(reader.read(source, reading), reading)
    if is_compressed:
        if checkpoint.format in _STREAMS and source.peek(_HEAD_BYTES).strip(b"\0 \r\n"):
            checkpoint.unread.append("what follows the first saved object; unpack the file first")
        checkpoint.format += ", gzipped"
    return checkpoint


def _finish(checkpoint: Checkpoint, reading: Reading) -> Checkpoint:
    omegaconf.simplify(reading.configs, reading)
    checkpoint.file_size, checkpoint.originals = reading.file_size, reading.originals
    checkpoint.storages, checkpoint.aside = reading.storages, reading.aside
    checkpoint.unread += reading.unread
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
    return (
        f"this is not a PyTorch, Torch7, safetensors or pickle file: it starts with {head[:24]!r}"
    )
