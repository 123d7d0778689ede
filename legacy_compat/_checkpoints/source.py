"""Bounded reading from a file, and scratch files for what is compressed."""

import io
import os
import struct
import tempfile
from pathlib import Path
from typing import IO, Any, Protocol, cast

from .errors import damaged, truncated
from .limits import Allowance

_COPY_BYTES = 2**20
_ARCHIVE_BYTES_PER_VALUE = 32


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Source:
    """A stretch of a seekable file, with a position of its own.

    A length that the file claims is checked here, before anything is allocated for it.
    """

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start = file, start
        self.size = size
        self.position = 0

    @classmethod
    def rest_of(cls, file: IO[bytes]) -> "Source":
        start = file.tell()
        file.seek(0, os.SEEK_END)
        return cls(file, start, max(file.tell() - start, 0))

    @classmethod
    def of_bytes(cls, data: bytes) -> "Source":
        return cls(io.BytesIO(data), 0, len(data))

    @property
    def left(self) -> int:
        return self.size - self.position

    def part(self, start: int, size: int) -> "Source":
        self._require(start, size)
        return Source(self._file, self._start + start, size)

    def take(self, size: int) -> "Source":
        """Step over the next bytes, to read them later."""
        part = self.part(self.position, size)
        self.position += size
        return part

    def peek(self, size: int) -> bytes:
        """The next bytes, or as many as there are."""
        self.sync()
        return self._file.read(min(size, self.left))

    def read(self, size: int) -> bytes:
        self._require(self.position, size)
        self.sync()
        data = self._file.read(size)
        if len(data) < size:
            raise truncated("it shrank while it was being read")
        self.position += size
        return data

    def readline(self) -> bytes:
        self.sync()
        line = self._file.readline(self.left)
        if not line.endswith(b"\n"):
            raise truncated("it ends in the middle of a line")
        self.position += len(line)
        return line

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    @property
    def is_on_disk(self) -> bool:
        """Whether ``read_into`` leaves the file's position alone, so that threads can share it."""
        is_file = isinstance(getattr(self._file, "raw", self._file), io.FileIO)
        return is_file and hasattr(os, "preadv")

    def read_into(self, start: int, buffer: memoryview) -> None:
        self._require(start, len(buffer))
        position = self._start + start
        while buffer:
            if self.is_on_disk:
                count = os.preadv(self._file.fileno(), [buffer], position)
            else:
                self._file.seek(position)
                count = cast(io.BufferedIOBase, self._file).readinto(buffer)
            if not count:
                raise truncated("it shrank while it was being read")
            buffer, position = buffer[count:], position + count

    def sync(self) -> None:
        """Move the underlying file to this position."""
        self._file.seek(self._start + self.position)

    def as_file(self, values: Allowance) -> IO[bytes]:
        """An ordinary file of these bytes, for the standard library's archive readers.

        They parse a directory of any length at once, so what they read is paid for.
        """
        return io.BufferedReader(_SourceFile(self.part(0, self.size), values), 512)

    def _require(self, start: int, size: int) -> None:
        if start < 0 or size < 0:
            raise damaged("it holds a negative length or position")
        if start + size > self.size:
            raise truncated(
                f"{size:,} bytes are due at byte {self._start + start:,}, "
                f"but there are {max(self.size - start, 0):,}"
            )


class FileOnDisk:
    """A whole file that is open only while it is read, since a folder may hold thousands."""

    is_on_disk = True

    def __init__(self, path: Path) -> None:
        self._path, self.size = path, path.stat().st_size

    def read_into(self, start: int, buffer: memoryview) -> None:
        with self._path.open("rb") as file:
            Source(file, 0, self.size).read_into(start, buffer)


class _SourceFile(io.RawIOBase):
    def __init__(self, source: Source, values: Allowance) -> None:
        self._source, self._values = source, values

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        source = self._source
        origin = (0, source.position, source.size)[whence]
        source.position = min(max(origin + offset, 0), source.size)
        return source.position

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._source.left)
        self._values.spend(size // _ARCHIVE_BYTES_PER_VALUE, "its archive")
        data = self._source.read(size)
        buffer[: len(data)] = data
        return len(data)


class Scratch:
    """A temporary file, made on first use, for data that cannot be read where it lies."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def store(self, stream: Readable, allowance: Allowance | None = None) -> Source:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        start = end = self._file.seek(0, os.SEEK_END)
        while chunk := stream.read(_COPY_BYTES):
            if allowance is not None:
                allowance.spend(len(chunk), "its compressed data")
            self._file.seek(end)  # The stream may itself be reading from this file.
            end += self._file.write(chunk)
        self._file.flush()
        return Source(self._file, start, end - start)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
