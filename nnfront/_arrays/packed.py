"""A batch of sequences of different lengths, in a shape that does not depend on those lengths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .._state.foreign import as_numpy
from .convert import (
    ArrayLike,
    Device,
    DType,
    as_array,
    is_dtype,
    is_inexact,
    resolve_device,
    resolve_dtype,
)
from .find_ops import ops

HostArray: TypeAlias = np.ndarray[Any, Any]
# Kept in NumPy while their values are known, since they decide shapes.
Integers: TypeAlias = HostArray | jax.Array

_USE_PADDED = "Use .padded and .lengths, and change the values with .with_padded(array)."


def as_integers(where: str, name: str, values: Any) -> Integers:
    """A list or vector of whole numbers as int32: in NumPy, unless it is being traced."""
    if hasattr(type(values), "__jax_array__"):
        values = as_array(values)
    is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(values))
    array = jnp.asarray(values) if is_traced else as_numpy(values)
    if isinstance(array, jax.core.Tracer) and array.to_concrete_value() is not None:
        array = np.asarray(array.to_concrete_value())
    if array.ndim != 1:
        raise ValueError(f"{where}: {name} must have one axis, got shape {array.shape}")
    if isinstance(array, np.ndarray) and (array != array.astype(np.int32)).any():
        raise ValueError(f"{where}: {name} must be whole numbers that fit int32, got {array}")
    return array.astype(np.int32)


def known_integers(where: str, name: str, values: Any, remedy: str) -> HostArray:
    """As ``as_integers``, for a caller whose result has a shape that depends on the values."""
    array = as_integers(where, name, values)
    if not isinstance(array, np.ndarray):
        raise RuntimeError(
            f"{where}: the result's shape depends on the values of {name}, which are not known "
            f"under jit or vmap. {remedy}"
        )
    return array


@jax.jit
def fill_padding(
    padded: jax.Array, lengths: Integers, value: float = 0, is_bad: jax.Array | bool = False
) -> jax.Array:
    """Put ``value`` past the end of each sequence in a ``(steps, batch, ...)`` array.

    Plain ``jax.jit`` cannot refuse a length that does not fit, so then floats become NaN.
    """
    is_inside = jnp.arange(len(padded))[:, None] < lengths[None]
    is_inside = jnp.expand_dims(is_inside, range(2, padded.ndim))
    filled = jnp.where(is_inside, padded, jnp.asarray(value).astype(padded.dtype))
    is_bad = jnp.any((lengths < 1) | (lengths > len(padded))) | is_bad
    return ops.nan_where(is_bad, filled) if is_inexact(filled) else filled


def invert_permutation(permutation: ArrayLike | None) -> Integers | None:
    """Return the indices that undo ``permutation``, a vector of indices. None stays None."""
    if permutation is None:
        return None
    return as_integers("invert_permutation", "permutation", permutation).argsort().astype(np.int32)


@jax.tree_util.register_pytree_with_keys_class
class PackedSequence:
    """A batch of sequences of different lengths, which recurrent layers run each to its own end.

    Make one with ``pack_padded_sequence`` or ``pack_sequence``. It is a pytree that holds
    ``padded``, of shape ``(steps, batch, ...)`` with zeros past each end, and ``lengths``, both in
    the batch's original order. No shape depends on the lengths, so new lengths cost no new compile.

    torch's ``data`` and ``batch_sizes`` do have shapes that depend on the lengths. Reading them, or
    calling this constructor, is an error where the lengths are traced, as for an argument of a
    compiled function. ``with_padded`` works everywhere.

    Args:
        data: The steps without padding, of shape ``(sum of lengths, ...)``: the first step of every
            sequence, longest sequence first, then every second step, and so on.
        batch_sizes: For each step, how many sequences reach it.
        sorted_indices: The sequences' positions in the original batch, from the longest to the
            shortest. None means that the batch was in that order already.
        unsorted_indices: The inverse of ``sorted_indices``. Either one is enough.

    >>> packed = PackedSequence(jnp.array([1, 4, 2, 3]), batch_sizes=[2, 1, 1])
    >>> packed.padded.T.tolist(), packed.lengths.tolist()
    ([[1, 2, 3], [4, 0, 0]], [3, 1])
    """

    padded: jax.Array
    lengths: Integers
    sorted_indices: Integers | None
    _fields = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
    _children = ("padded", "lengths", "sorted_indices")

    def __init__(
        self,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Any = None,
        unsorted_indices: Any = None,
    ) -> None:
        if batch_sizes is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise TypeError("PackedSequence needs batch_sizes. Try pack_padded_sequence.")
            data, batch_sizes = data
        data = as_array(data)
        sizes = known_integers("PackedSequence", "batch_sizes", batch_sizes, _USE_PADDED)
        is_valid = len(sizes) and sizes.min() > 0 and (np.diff(sizes) <= 0).all()
        if not is_valid or data.shape[:1] != (sizes.sum(),):
            raise ValueError(
                "PackedSequence: batch_sizes must be positive, never rise, and add up to the rows "
                f"of data, got {sizes} and data of shape {data.shape}"
            )
        self.sorted_indices, ranks = _check_order(sizes[0], sorted_indices, unsorted_indices)
        is_inside = ranks[None] < sizes[:, None]
        rows = (sizes.cumsum() - sizes)[:, None] + ranks[None]
        self.lengths = is_inside.sum(0, dtype=np.int32)
        self.padded = fill_padding(data[np.where(is_inside, rows, 0)], self.lengths)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        keys = map(jax.tree_util.GetAttrKey, self._children)
        return [(key, getattr(self, key.name)) for key in keys], None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Self:
        self = object.__new__(cls)
        self.padded, self.lengths, self.sorted_indices = children
        return self

    def with_padded(self, padded: ArrayLike) -> Self:
        """Return a packed batch with the same lengths and new values.

        Args:
            padded: An array of shape ``(steps, batch, ...)``, such as ``embedding(self.padded)``.
        """
        padded = as_array(padded)
        if padded.shape[:2] != self.padded.shape[:2]:
            raise ValueError(
                f"with_padded: the shape must start with (steps, batch) = {self.padded.shape[:2]}, "
                f"got {padded.shape}"
            )
        children = fill_padding(padded, self.lengths), self.lengths, self.sorted_indices
        return self.tree_unflatten(None, children)

    def _known_lengths(self, attribute: str) -> HostArray:
        return known_integers(f"PackedSequence.{attribute}", "lengths", self.lengths, _USE_PADDED)

    @property
    def data(self) -> jax.Array:
        """The steps with no padding: every first step, longest sequence first, then the second."""
        lengths = self._known_lengths("data")
        is_sorted = self.sorted_indices is None
        order = np.arange(len(lengths)) if is_sorted else np.asarray(self.sorted_indices)
        steps, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
        return as_array(self.padded)[steps, order[ranks]]

    @property
    def batch_sizes(self) -> HostArray:
        """How many sequences reach each step."""
        lengths = self._known_lengths("batch_sizes")
        sizes: HostArray = (np.arange(lengths.max())[:, None] < lengths).sum(1)
        return sizes

    @property
    def unsorted_indices(self) -> Integers | None:
        """The inverse of ``sorted_indices``, which lists the sequences from longest to shortest."""
        return invert_permutation(self.sorted_indices)

    # torch's is a named tuple.

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(getattr(self, name) for name in self._fields[index])
        return getattr(self, self._fields[index])

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**dict(zip(self._fields, self, strict=True)) | changes)

    def __repr__(self) -> str:
        return f"PackedSequence(padded={self.padded!r}, lengths={self.lengths!r})"

    def to(self, device: Device = None, dtype: DType | None = None) -> Self:
        """Return a copy whose values are moved to a device, cast to a dtype, or both.

        Args:
            device: A name such as ``"cuda"``, a ``jax.Device`` or a sharding. A dtype that is
                passed alone may take this place.
            dtype: The new dtype of the values.
        """
        if dtype is None and is_dtype(device):
            device, dtype = None, device
        padded = self.padded if dtype is None else self.padded.astype(resolve_dtype(dtype))
        return self.with_padded(jax.device_put(padded, resolve_device(device)))

    def cpu(self) -> Self:
        """Return a copy whose values are on the CPU."""
        return self.to("cpu")

    def cuda(self, device: Device = None) -> Self:
        """Return a copy whose values are on the GPU ``device``, by default the first."""
        return self.to("cuda" if device is None else device)

    def half(self) -> Self:
        """Return a copy whose values are float16."""
        return self.to(jnp.float16)

    def float(self) -> Self:
        """Return a copy whose values are float32."""
        return self.to(jnp.float32)

    def double(self) -> Self:
        """Return a copy whose values are float64, which needs ``jax_enable_x64``."""
        return self.to(jnp.float64)


def adopt_packed(value: Any) -> Any:
    """torch's packed sequence, which a DataLoader may give, as ours. Anything else as it is."""
    is_foreign = (
        isinstance(value, tuple) and getattr(value, "_fields", ()) == PackedSequence._fields
    )
    return PackedSequence(*value) if is_foreign else value


def _check_order(
    batch: int, sorted_indices: Any, unsorted_indices: Any
) -> tuple[HostArray | None, HostArray]:
    """Return the sequences from longest to shortest, and each one's place in that order."""
    if sorted_indices is None and unsorted_indices is None:
        return None, np.arange(batch)
    order, ranks = (
        None if x is None else known_integers("PackedSequence", "the indices", x, _USE_PADDED)
        for x in (sorted_indices, unsorted_indices)
    )
    order = np.asarray(invert_permutation(ranks)) if order is None else order
    ranks = np.asarray(invert_permutation(order)) if ranks is None else ranks
    is_permutation = np.array_equal(np.sort(order), np.arange(batch))
    if not (is_permutation and np.array_equal(order.argsort(), ranks)):
        raise ValueError(
            f"PackedSequence: sorted_indices must order the {batch} sequences, and "
            f"unsorted_indices undo it, got {sorted_indices} and {unsorted_indices}"
        )
    return order, ranks
