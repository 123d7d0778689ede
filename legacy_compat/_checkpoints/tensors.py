"""Tensors that are still in their file: checked against their storage, and read on demand."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import checksums
from .errors import damaged
from .limits import MAX_DIMENSIONS
from .source import Source

Array: TypeAlias = NDArray[Any]

_READ_BYTES = 2**20  # Small enough to be in the processor's cache still for the checksum.
_PARALLEL_BYTES = 2**18
_THREADS = 4
_GAP_BYTES = 2**14  # Reading this much that is not needed costs about as much as a seek.


@dataclass(eq=False)
class Storage:
    """The bytes that one or more tensors view. In a stream, ``data`` is found after them."""

    nbytes: int
    data: Source | None = None
    checksum: int | None = None
    big_endian: bool = False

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
        return buffer

    def fill(self, buffer: Array, start: int, end: int) -> int:
        """Read a stretch into the same stretch of ``buffer``, and return its checksum."""
        view = buffer.data[:end]
        pieces = (view[at : at + _READ_BYTES] for at in range(start, end, _READ_BYTES))
        return self._read_through(pieces, start)

    def verify(self, checksum: int) -> None:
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

    def _source(self) -> Source:
        if self.data is None:
            raise damaged("a tensor's data is missing")
        return self.data


@dataclass(eq=False)
class Tensor:
    """A strided view of a storage. ``start`` is in bytes, ``strides`` in elements."""

    storage: Storage
    dtype: np.dtype[Any]
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool = False
    conjugate: bool = False
    negative: bool = False

    @classmethod
    def over(cls, storage: Storage, dtype: np.dtype[Any]) -> "Tensor":
        """All of a storage, as a vector."""
        return cls(storage, dtype, 0, (storage.nbytes // dtype.itemsize,), (1,))

    @classmethod
    def holding(cls, array: Array) -> "Tensor":
        storage = Storage(array.nbytes, Source.of_bytes(array.tobytes()))
        return cls.over(storage, array.dtype).reshaped(array.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> int:
        """The number of bytes from the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        last = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    @property
    def identity(self) -> object:
        """Equal for tensors that are the same elements of the same storage."""
        if not self.size:
            return self
        steps = tuple(step for n, step in zip(self.shape, self.strides, strict=True) if n > 1)
        flags = self.conjugate, self.negative
        return self.storage, self.dtype, self.start, self.shape, steps, flags

    def view(self, offset: Any, shape: Any, strides: Any, dtype: Any = None) -> "Tensor":
        """A view within this vector, from numbers that a file gave."""
        dtype = self.dtype if dtype is None else dtype
        shape, strides = sizes(shape), sizes(strides)
        (offset,) = sizes([offset])
        if len(shape) != len(strides) or self.strides != (1,):
            raise damaged(f"a tensor of shape {shape} has strides {strides}")
        if 0 in shape:
            return Tensor(self.storage, dtype, self.start, shape, (1,) * len(shape))
        skipped = offset * dtype.itemsize
        strides = tuple(step if n > 1 else 1 for n, step in zip(shape, strides, strict=True))
        view = Tensor(self.storage, dtype, self.start + skipped, shape, strides)
        if skipped + view.span > self.nbytes:
            raise damaged(
                f"a tensor of shape {shape}, strides {strides} and offset {offset} reaches "
                f"outside its storage of {self.nbytes // dtype.itemsize:,} elements"
            )
        return view

    def reshaped(self, shape: Sequence[int]) -> "Tensor":
        """The same elements in another shape; the tensor must be contiguous."""
        shape = sizes(shape)
        if math.prod(shape) != self.size or self.span != self.nbytes or not self._is_ordered():
            raise damaged(f"a tensor of shape {self.shape} should have shape {shape}")
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return replace(self, shape=shape, strides=strides)

    def within(self, buffer: Array, start: int) -> Array:
        """This tensor as a view of bytes, whose first element is at ``start``."""
        strides = [step * self.dtype.itemsize for step in self.strides]
        array: Array = np.ndarray(self.shape, self.dtype, buffer, start, strides)
        if self.storage.big_endian:
            array = array.byteswap()
        if self.conjugate:
            array = np.asarray(np.conjugate(array))
        return np.asarray(np.negative(array)) if self.negative else array

    @property
    def is_view(self) -> bool:
        """Whether ``within`` needs no copy."""
        return not (self.storage.big_endian or self.conjugate or self.negative)

    def read(self) -> Array:
        """Read this tensor alone, skipping the large gaps in it."""
        if self.span > 2 * self.nbytes + _GAP_BYTES:
            axis = max(self._long_axes(), key=self.strides.__getitem__)
            halves = self._halves(axis)
            if sum(half.span for half in halves) <= self.span:
                return np.concatenate([half.read() for half in halves], axis)
        return self.within(self.storage.read(self.start, self.span), 0)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.read(), dtype)

    def pieces(self, most_bytes: int) -> Iterator[Array]:
        """Read the elements in row-major order, a bounded number at a time."""
        if self.nbytes <= most_bytes:
            yield self.read()
        else:
            for half in self._halves(self._long_axes()[0]):
                yield from half.pieces(most_bytes)

    def _long_axes(self) -> list[int]:
        return [axis for axis, n in enumerate(self.shape) if n > 1]

    def _is_ordered(self) -> bool:
        steps = [self.strides[axis] for axis in self._long_axes()]
        return steps == sorted(steps, reverse=True)

    def _halves(self, axis: int) -> tuple["Tensor", "Tensor"]:
        before, length, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        middle = length // 2
        start = self.start + middle * self.strides[axis] * self.dtype.itemsize
        return (
            replace(self, shape=(*before, middle, *after)),
            replace(self, shape=(*before, length - middle, *after), start=start),
        )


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


def sizes(numbers: Any) -> tuple[int, ...]:
    """Check a shape or strides from a file."""
    if not isinstance(numbers, tuple | list) or len(numbers) > MAX_DIMENSIONS:
        raise damaged(f"a tensor's shape is not a list of at most {MAX_DIMENSIONS} numbers")
    for number in numbers:
        if type(number) is not int or not 0 <= number < 2**63:
            raise damaged("a tensor has a size, stride or offset that is negative or no integer")
    return tuple(numbers)
