"""Tensors that are still in their file: checked against their storage, and read on demand."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import damaged
from .limits import MAX_DIMENSIONS
from .source import Source
from .storage import Array, Storage

_GAP_BYTES = 2**14  # Reading this much that is not needed costs about as much as a seek.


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
    # Up to 0.4, torch pickled a tensor's gradient hooks: a dict by id.
    hooks: Any = None
    is_parameter: bool = False
    # What a program had set on the tensor in Python, as pickle has an object's state.
    attributes: Any = None

    @classmethod
    def over(cls, storage: Storage, dtype: np.dtype[Any]) -> "Tensor":
        """All of a storage, as a vector."""
        return cls(storage, dtype, 0, (storage.nbytes // dtype.itemsize,), (1,))

    @classmethod
    def stored_in(cls, data: Source, dtype: np.dtype[Any]) -> "Tensor":
        """A stretch of a file, as a vector."""
        return cls.over(Storage(data.size, data), dtype)

    @classmethod
    def holding(cls, array: Array) -> "Tensor":
        return cls.stored_in(Source.of_bytes(array.tobytes()), array.dtype).reshaped(array.shape)

    @classmethod
    def empty(cls, dtype: DTypeLike) -> "Tensor":
        return cls.holding(np.empty(0, dtype))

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


def sizes(numbers: Any) -> tuple[int, ...]:
    """Check a shape or strides from a file."""
    if not isinstance(numbers, tuple | list) or len(numbers) > MAX_DIMENSIONS:
        raise damaged(f"a tensor's shape is not a list of at most {MAX_DIMENSIONS} numbers")
    for number in numbers:
        if type(number) is not int or not 0 <= number < 2**63:
            raise damaged("a tensor has a size, stride or offset that is negative or no integer")
    return tuple(numbers)
