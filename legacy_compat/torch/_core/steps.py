"""The steps from a tensor to a view of it. Each can be taken in JAX, undone, and taken in NumPy."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from .dtypes import accumulating
from .tape import Program

Shape = tuple[int, ...]
# What a step takes at run time, so that a loop over rows compiles once.
Starts = tuple[int, ...]


@dataclass(frozen=True)
class Step:
    # Whether the view can have one element in several places.
    may_overlap: ClassVar[bool] = False

    def get(self, array: Any, *starts: Any) -> Any:
        raise NotImplementedError

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        """``array``, with ``new`` in the place of what ``get`` gives."""
        flat, places = array.ravel(), self.get(jnp.arange(array.size).reshape(array.shape), *starts)
        written = flat.at[places].set(new)
        if self.may_overlap:  # Of two values for one place, that which is a change must win.
            old = flat[places]
            is_same = (new == old) | ((new != new) & (old != old))
            changed = jnp.where(is_same, flat.size, places)
            written = written.at[changed].set(new, mode="drop")
        return written.reshape(array.shape)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        """A view of NumPy's. Raises ValueError if it would have to be a copy."""
        return self.get(array, *starts)


@dataclass(frozen=True)
class Reshape(Step):
    shape: Shape

    def get(self, array: Any, *starts: Any) -> Any:
        return array.reshape(self.shape)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return new.reshape(array.shape)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        return array.reshape(self.shape, copy=False)


@dataclass(frozen=True)
class Permute(Step):
    order: Shape

    def get(self, array: Any, *starts: Any) -> Any:
        return array.transpose(self.order)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return new.transpose(np.argsort(self.order))


@dataclass(frozen=True)
class Window(Step):
    """Slices along ``axes``, each of a length and with a stride. The result gets ``shape``."""

    axes: Shape
    lengths: Shape
    strides: Shape
    shape: Shape

    def _box(self, array: Any, starts: Any) -> tuple[list[Any], list[int], tuple[slice, ...]]:
        corner: list[Any] = [np.int32(0)] * array.ndim
        sizes, every = list(array.shape), [slice(None)] * array.ndim
        for axis, start, length, stride in zip(
            self.axes, starts, self.lengths, self.strides, strict=True
        ):
            corner[axis], every[axis] = jnp.asarray(start, np.int32), slice(None, None, stride)
            sizes[axis] = max((length - 1) * stride + 1, 0)
        return corner, sizes, tuple(every)

    def get(self, array: Any, *starts: Any) -> Any:
        corner, sizes, every = self._box(array, starts)
        box = jax.lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)
        return box[every].reshape(self.shape)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        corner, sizes, every = self._box(array, starts)
        if max(self.strides, default=1) > 1:
            box = jax.lax.dynamic_slice(array, corner, sizes, allow_negative_indices=False)
            new = box.at[every].set(new.reshape(box[every].shape))
        return jax.lax.dynamic_update_slice(
            array, new.reshape(sizes), corner, allow_negative_indices=False
        )

    def in_numpy(self, array: Any, *starts: int) -> Any:
        index = [slice(None)] * array.ndim
        for axis, start, length, stride in zip(
            self.axes, starts, self.lengths, self.strides, strict=True
        ):
            index[axis] = slice(start, start + length * stride, stride)
        return array[(*index, ...)].reshape(self.shape, copy=False)


@dataclass(frozen=True)
class Expand(Step):
    may_overlap = True
    shape: Shape

    def get(self, array: Any, *starts: Any) -> Any:
        # Widened, so that the gradient of a half type is added up in float32.
        wide = array.astype(accumulating(array.dtype))
        return jnp.broadcast_to(wide, self.shape).astype(array.dtype)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        return as_strided(array, self.shape, np.broadcast_to(array, self.shape).strides)


@dataclass(frozen=True)
class Diagonal(Step):
    offset: int
    first: int
    second: int

    def get(self, array: Any, *starts: Any) -> Any:
        return array.diagonal(self.offset, self.first, self.second)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        found = self.get(array)
        found.flags.writeable = array.flags.writeable
        return found


@dataclass(frozen=True)
class Unfold(Step):
    may_overlap = True
    axis: int
    size: int
    step: int

    def get(self, array: Any, *starts: Any) -> Any:
        firsts = jnp.arange(0, array.shape[self.axis] - self.size + 1, self.step)
        windows = jnp.take(
            array, firsts[:, None] + jnp.arange(self.size)[None], self.axis, mode="clip"
        )
        return jnp.moveaxis(windows, self.axis + 1, -1)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        windows = sliding_window_view(array, self.size, self.axis, writeable=array.flags.writeable)
        return windows[(*[slice(None)] * self.axis, slice(None, None, self.step))]


@dataclass(frozen=True)
class Strided(Step):
    """From a vector."""

    may_overlap = True
    shape: Shape
    strides: Shape
    offset: int

    def get(self, array: Any, *starts: Any) -> Any:
        places = jnp.full(self.shape, self.offset)
        for axis, stride in enumerate(self.strides):
            places += jax.lax.broadcasted_iota(places.dtype, self.shape, axis) * stride
        return array[places]

    def in_numpy(self, array: Any, *starts: int) -> Any:
        strides = [stride * array.strides[0] for stride in self.strides]
        return as_strided(array[self.offset :], self.shape, strides)


@dataclass(frozen=True)
class Parts(Step):
    """A complex number as its two parts, along a last axis."""

    def get(self, array: Any, *starts: Any) -> Any:
        return jnp.stack([array.real, array.imag], -1)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return jax.lax.complex(new[..., 0], new[..., 1])

    def in_numpy(self, array: Any, *starts: int) -> Any:
        if array.dtype.kind != "c":  # A mere layout.
            return as_strided(array, (*array.shape, 2), (*(2 * x for x in array.strides), 1))
        return array[..., None].view(array.real.dtype)


@dataclass(frozen=True)
class Joined(Step):
    """The other way round."""

    def get(self, array: Any, *starts: Any) -> Any:
        return Parts().put(None, array)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return Parts().get(new)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        if array.dtype.kind != "f":
            return as_strided(array, array.shape[:-1], [x // 2 for x in array.strides[:-1]])
        return array.view(np.result_type(array, np.complex64))[..., 0]


@dataclass(frozen=True)
class Chain(Step):
    """Several steps as one, each with its number of starts."""

    may_overlap = True
    links: tuple[tuple[Step, int], ...]

    def get(self, array: Any, *starts: Any) -> Any:
        for step, count in self.links:
            array, starts = step.get(array, *starts[:count]), starts[count:]
        return array


@dataclass(frozen=True)
class Reinterpret(Step):
    """The same bytes, as another dtype."""

    dtype: Any

    def get(self, array: Any, *starts: Any) -> Any:
        return array.view(self.dtype)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return new.view(array.dtype)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        raise ValueError("A layout does not know the size of its elements.")


@dataclass(frozen=True)
class Converted(Step):
    """The same numbers, in another dtype."""

    dtype: Any

    def get(self, array: Any, *starts: Any) -> Any:
        return array.astype(self.dtype)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return new.astype(array.dtype)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        raise ValueError("NumPy has no converted views.")


@dataclass(frozen=True)
class Conjugate(Step):
    def get(self, array: Any, *starts: Any) -> Any:
        return jnp.conj(array)

    def put(self, array: Any, new: Any, *starts: Any) -> Any:
        return jnp.conj(new)

    def in_numpy(self, array: Any, *starts: int) -> Any:
        if array.dtype.kind == "c":
            raise ValueError("NumPy has no conjugated views.")
        return array  # A mere layout.


Path = tuple[tuple[Step, Starts], ...]


def for_writing(path: Path) -> Path:
    """From a step that overlaps, the rest is undone at once, so no other element is put back."""
    first = next((i for i, (step, _) in enumerate(path) if step.may_overlap), len(path))
    rest = tuple(itertools.takewhile(lambda x: not isinstance(x[0], (Parts, Joined)), path[first:]))
    if len(rest) < 2:
        return path
    chain = Chain(tuple((step, len(starts)) for step, starts in rest))
    all_starts = tuple(start for _, starts in rest for start in starts)
    return (*path[:first], (chain, all_starts), *path[first + len(rest) :])


@functools.lru_cache(maxsize=8192)
def getter(step: Step) -> Program:
    return Program(type(step).__name__, lambda *arrays: ((step.get(*arrays),), None), True)


@functools.lru_cache(maxsize=8192)
def putter(step: Step) -> Program:
    return Program("copySlices", lambda *arrays: ((step.put(*arrays),), None), True)


def in_numpy(array: Any, path: Path) -> Any:
    for step, starts in path:
        array = step.in_numpy(array, *starts)
    return array


def layout(shape: Shape, path: Path) -> Any:
    """An array with the view's shape and strides, in elements, whose memory must never be read.

    None if no strides can describe the view.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    try:
        return in_numpy(as_strided(np.empty(1, np.int8), shape, strides), path)
    except ValueError:
        return None
