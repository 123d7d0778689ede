"""Padding and packing sequences of different lengths, as in ``torch.nn.utils.rnn``."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array, host_array, is_inexact
from .._arrays.find_ops import ops
from .._arrays.packed import (
    HostArray,
    Integers,
    PackedSequence,
    adopt_packed,
    as_integers,
    fill_padding,
    invert_permutation,
    known_integers,
)
from .._cells.base import CellBase
from .._state.foreign import as_numpy
from ._texts import SEQUENCES

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


def _check_padding_value(where: str, value: Any, dtype: Any) -> None:
    """A value that integers cannot hold would wrap around, to a plausible token."""
    if jnp.issubdtype(dtype, jnp.integer) and not isinstance(value, jax.core.Tracer):
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(dtype))
        if not limits.min <= value <= limits.max:
            raise ValueError(
                f"{where}: {limits.dtype} cannot hold padding_value={value}. Convert the sequences "
                "to a dtype that can."
            )


@ops.documented(SEQUENCES)
def pad_sequence(
    sequences: Iterable[ArrayLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> jax.Array:
    """Pad sequences to the length of the longest, and stack them into one array.

    The result has the dtype of the first sequence.

    Args:
        padding_side: ``"right"`` to pad after each sequence, or ``"left"`` to pad before it.

    >>> pad_sequence([jnp.array([1, 2, 3]), jnp.array([4])], batch_first=True).tolist()
    [[1, 2, 3], [4, 0, 0]]
    """
    if padding_side not in ("left", "right"):
        raise ValueError(
            f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}"
        )
    items: list[Any] = [as_array(x) if isinstance(x, CellBase) else x for x in sequences]
    # On the host where possible, since JAX would compile for each set of lengths.
    xp: Any = jnp
    if not any(isinstance(item, jax.core.Tracer) for item in items):
        xp, items = np, [host_array(item) for item in items]
        padding_value = as_numpy(padding_value).item()
    shapes = [item.shape for item in items]
    if () in shapes or len({shape[1:] for shape in shapes}) != 1:
        raise ValueError(
            "pad_sequence: expected one or more arrays that differ only in the size of their "
            f"first axis, got shapes {list(dict.fromkeys(shapes))}"
        )
    longest, dtype = max(map(len, items)), items[0].dtype
    _check_padding_value("pad_sequence", padding_value, dtype)

    def pad(item: Any) -> Any:
        filler = xp.full((longest - len(item), *item.shape[1:]), padding_value, dtype)
        parts = [item.astype(dtype), filler]
        return xp.concatenate(parts if padding_side == "right" else parts[::-1])

    return as_array(xp.stack([pad(item) for item in items], axis=0 if batch_first else 1))


@ops.documented(SEQUENCES)
def unpad_sequence(
    padded_sequences: ArrayLike, lengths: ArrayLike | Sequence[int], batch_first: bool = False
) -> list[jax.Array]:
    """Cut a padded batch back into a list of arrays of shape ``(length, ...)``.

    Args:
        padded_sequences: The batch, padded after the end of each sequence.
        lengths: Each sequence's length. They decide shapes, so they cannot be traced, as an array
            argument of a compiled function is.
    """
    padded = as_array(padded_sequences)
    known = known_integers("unpad_sequence", "lengths", lengths, "Call it outside, or use a mask.")
    _check_lengths("unpad_sequence", padded, known, batch_first, shortest=0)
    if batch_first:
        return [padded[i, :length] for i, length in enumerate(known)]
    return [padded[:length, i] for i, length in enumerate(known)]


def _check_lengths(
    where: str, padded: jax.Array, lengths: Integers, batch_first: bool, shortest: int
) -> None:
    if padded.ndim < 2 or padded.shape[0 if batch_first else 1] != len(lengths):
        batch = len(lengths)
        expected = f"({batch}, steps, ...)" if batch_first else f"(steps, {batch}, ...)"
        raise ValueError(
            f"{where}: with {batch} lengths and batch_first={batch_first}, the input must have "
            f"shape {expected}, got {padded.shape}"
        )
    steps = padded.shape[1 if batch_first else 0]
    ops.check_values(_check_range, lengths, where=where, shortest=shortest, steps=steps)


def _are_out_of_range(lengths: Any, *, where: str, shortest: int, steps: int) -> Any:
    return ((lengths < shortest) | (lengths > steps)).any()


@ops.detected_by(_are_out_of_range)
def _check_range(lengths: HostArray, *, where: str, shortest: int, steps: int) -> None:
    if _are_out_of_range(lengths, where=where, shortest=shortest, steps=steps):
        raise ValueError(
            f"{where}: lengths must be from {shortest} to the input's {steps} steps, "
            f"got {lengths.min()} to {lengths.max()}"
        )


@ops.detected_by(lambda lengths: (jnp.diff(lengths) > 0).any())
def _check_sorted(lengths: HostArray) -> None:
    if (np.diff(lengths) > 0).any():
        raise ValueError(
            f"pack_padded_sequence: lengths must go from longest to shortest, got {lengths}. "
            "Pass enforce_sorted=False to take them in any order."
        )


@ops.detected_by(lambda lengths, steps: (lengths > steps).any())
def _check_total_length(lengths: Integers, *, steps: int) -> None:
    if steps < 1 or steps < lengths.max():
        raise ValueError(
            f"pad_packed_sequence: total_length={steps} is too short for lengths {lengths}"
        )


@ops.documented(SEQUENCES)
def pack_padded_sequence(
    input: ArrayLike,
    lengths: ArrayLike | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pair a padded batch with its lengths, so that a recurrent layer stops at each one's end.

    Args:
        input: The batch, padded after the end of each sequence.
        lengths: Each sequence's length, from 1 to ``steps``. Pass them to a compiled function as an
            array, and new lengths cost no new compile. Bad lengths raise, or under plain
            ``jax.jit`` turn floating-point values to NaN.

    >>> packed = pack_padded_sequence(jnp.ones((5, 2, 8)), [2, 4], enforce_sorted=False)
    >>> packed.data.shape, packed.batch_sizes.tolist()
    ((6, 8), [2, 2, 1, 1])
    """
    where = "pack_padded_sequence"
    input, counts = as_array(input), as_integers(where, "lengths", lengths)
    _check_lengths(where, input, counts, batch_first, shortest=1)
    if input.size == 0:
        raise ValueError(f"{where}: cannot pack an empty array, of shape {input.shape}")
    if enforce_sorted:
        ops.check_values(_check_sorted, counts)
    order = None if enforce_sorted else (-_whole(counts)).argsort(stable=True).astype(np.int32)
    padded = _pack(input, counts, batch_first, enforce_sorted)
    return PackedSequence.tree_unflatten(None, (padded, counts, order))


@partial(jax.jit, static_argnums=(2, 3))
def _pack(input: jax.Array, lengths: jax.Array, batch_first: bool, enforce_sorted: bool) -> Any:
    padded = input.swapaxes(0, 1) if batch_first else input
    is_unsorted = enforce_sorted and (jnp.diff(_whole(lengths)) > 0).any()
    return fill_padding(padded, lengths, is_bad=is_unsorted)


def _whole(lengths: Integers) -> Any:
    """All the lengths on each device, since JAX cannot sort along an explicitly sharded axis."""
    if isinstance(lengths, np.ndarray) or not any((sharding := jax.typeof(lengths).sharding).spec):
        return lengths
    return jax.sharding.reshard(lengths, sharding.update(spec=jax.P()))


@ops.documented(SEQUENCES)
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Turn a packed batch back into a padded array. Return that and the lengths.

    Args:
        sequence: The ``PackedSequence``, such as the output of a recurrent layer.
        total_length: The number of steps in the result. By default it is the longest sequence's
            length. That is not known where the lengths are traced, as for an array argument of a
            compiled function, so there it must be given.
    """
    where, sequence = "pad_packed_sequence", adopt_packed(sequence)
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{where}: expected a PackedSequence, got {type(sequence).__name__}")
    padded, lengths = sequence.padded, as_integers(where, "lengths", sequence.lengths)
    _check_padding_value(where, padding_value, padded.dtype)
    steps = None if total_length is None else operator.index(total_length)
    # Under plain jax.jit only NaN shows that a traced length was cut short, and integers have none.
    if steps is None or (steps < len(padded) and not is_inexact(padded)):
        remedy = f"Pass total_length={len(padded)}, the padded length."
        lengths = known_integers(where, "lengths", lengths, remedy)
    if steps is None:
        steps = int(lengths.max())
    if steps < 1:
        _check_total_length(lengths, steps=steps)
    ops.check_values(_check_total_length, lengths, steps=steps)
    return _unpack(padded, lengths, padding_value, steps, batch_first), as_array(lengths)


@partial(jax.jit, static_argnums=(3, 4))
def _unpack(
    padded: jax.Array, lengths: jax.Array, padding_value: float, steps: int, batch_first: bool
) -> jax.Array:
    widths = [(0, max(steps - len(padded), 0))] + [(0, 0)] * (padded.ndim - 1)
    output: jax.Array = fill_padding(jnp.pad(padded[:steps], widths), lengths, padding_value)
    return output.swapaxes(0, 1) if batch_first else output


@ops.documented(SEQUENCES)
def pack_sequence(sequences: Iterable[ArrayLike], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences into a ``PackedSequence``, for a recurrent layer."""
    sequences = list(sequences)
    padded = pad_sequence(sequences)
    lengths = [np.shape(sequence)[0] for sequence in sequences]
    return pack_padded_sequence(padded, lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[jax.Array]:
    """Turn a packed batch back into a list of ``(length, ...)`` arrays, in their original order.

    Args:
        packed_sequences: The ``PackedSequence``. Its lengths decide shapes, so they cannot be
            traced, as in an argument of a compiled function.
    """
    packed = adopt_packed(packed_sequences)
    return unpad_sequence(packed.padded, packed.lengths)
