"""The bytes behind tensors: read from their file on demand, and checked against a checksum."""

import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import checksums
from .errors import damaged
from .source import FileOnDisk, Source

Array: TypeAlias = NDArray[Any]

_READ_BYTES = 2**20  # Small enough to be in the processor's cache still for the checksum.
_PARALLEL_BYTES = 2**18
_THREADS = 4


@dataclass(eq=False)
class Storage:
    """The bytes that one or more tensors view. In a stream, ``data`` is found after them."""

    nbytes: int
    data: Source | FileOnDisk | None = None
    checksum: int | None = None
    big_endian: bool = False
    was_read: bool = False

    def read(self, start: int, size: int) -> Array:
        """Read some bytes. The first read checks all of the storage against its checksum."""
        if size == self.nbytes > checksums.PART_BYTES and self._source().is_on_disk:
            return read_in_parallel([self])[self]
        buffer = np.empty(size, np.uint8)
        if size == self.nbytes:
            self.verify(self.fill(buffer, 0, size))
            return buffer
        if self.checksum is not None:
            view = memoryview(bytearray(min(_READ_BYTES, self.nbytes)))
            pieces = (view[: self.nbytes - at] for at in range(0, self.nbytes, _READ_BYTES))
            self.verify(self._read_through(pieces, 0))
        self._source().read_into(start, buffer.data)
        self.was_read = True
        return buffer

    def fill(self, buffer: Array, start: int, end: int) -> int:
        """Read a stretch into the same stretch of ``buffer``, and return its checksum."""
        view = buffer.data[:end]
        pieces = (view[at : at + _READ_BYTES] for at in range(start, end, _READ_BYTES))
        return self._read_through(pieces, start)

    def verify(self, checksum: int) -> None:
        self.was_read = True
        if self.checksum not in (None, checksum):
            raise damaged("a tensor's data does not match its checksum")
        self.checksum = None

    def _read_through(self, pieces: Iterator[memoryview], position: int) -> int:
        checksum = 0
        for piece in pieces:
            self._source().read_into(position, piece)
            position += len(piece)
            if self.checksum is not None:
                checksum = zlib.crc32(piece, checksum)
        return checksum

    def _source(self) -> Source | FileOnDisk:
        if self.data is None:
            raise damaged("a tensor's data is missing")
        return self.data


def read_in_parallel(storages: Iterable[Storage]) -> dict[Storage, Array]:
    """Read those that gain by it. Copying, page faults and checksums all run outside the GIL."""
    large = [s for s in storages if s.nbytes >= _PARALLEL_BYTES and s.data and s.data.is_on_disk]
    buffers = {storage: np.empty(storage.nbytes, np.uint8) for storage in large}
    pool = ThreadPoolExecutor(_THREADS)
    try:
        jobs = {
            storage: [pool.submit(storage.fill, buffer, *part) for part in _parts(storage.nbytes)]
            for storage, buffer in buffers.items()
        }
        for storage, parts in jobs.items():
            storage.verify(checksums.join(part.result() for part in parts))
    finally:
        pool.shutdown(cancel_futures=True)
    return buffers


def _parts(size: int) -> Iterator[tuple[int, int]]:
    """Stretches that cover ``size`` bytes, of which only the first may be short."""
    return pairwise([0, *reversed(range(size, 0, -checksums.PART_BYTES))])
