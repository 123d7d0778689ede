"""``torch.nn.utils.rnn``, over nnfront's packed sequences, which keep their padding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnfront._arrays import packed as _native
from nnfront.functional import _recurrent
from nnfront.utils import rnn

from .._core import versions
from .._core.tensor import Tensor, wrap
from .._tables import FUNCTIONS
from ._adapter import adapted


def _integers(values: Any) -> Any:
    return None if values is None else np.array(values, np.int64)


def _tensor(values: Any) -> Any:
    return None if values is None else wrap(_integers(values))


class PackedSequence:
    """Sequences of several lengths. It unpacks as torch's does."""

    _fields = _native.PackedSequence._fields

    def __init__(
        self,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Any = None,
        unsorted_indices: Any = None,
    ) -> None:
        if batch_sizes is None:
            data, batch_sizes = data
        orders = map(_integers, (batch_sizes, sorted_indices, unsorted_indices))
        rows = _native.PackedSequence(np.arange(len(data)), *orders)
        self._padded = data[_tensor(rows.padded)]
        self._lengths, self._order = np.asarray(rows.lengths), rows.sorted_indices

    @classmethod
    def _of(cls, padded: Any, lengths: Any, order: Any) -> Any:
        self = object.__new__(cls)
        self._padded, self._lengths, self._order = padded, lengths, order
        return self

    def _holding(self, padded: Any) -> Any:
        return _native.PackedSequence.tree_unflatten(None, (padded, self._lengths, self._order))

    @property
    def data(self) -> Any:
        steps, batch = self._padded.shape[:2]
        places = self._holding(np.arange(steps * batch).reshape(steps, batch)).data
        return self._padded.flatten(0, 1)[_tensor(places)]

    batch_sizes = property(lambda self: _tensor(self._holding(None).batch_sizes))
    sorted_indices = property(lambda self: _tensor(self._order))
    unsorted_indices = property(lambda self: _tensor(self._holding(None).unsorted_indices))

    def __len__(self) -> int:
        return 2 if versions.has("a packed sequence is a pair") else 4

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields[: len(self)])

    def __getitem__(self, index: Any) -> Any:
        return (
            tuple(self)[index] if isinstance(index, slice) else getattr(self, self._fields[index])
        )

    def _replace(self, **changes: Any) -> Any:
        return type(self)(**{name: getattr(self, name) for name in self._fields} | changes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("to", "cpu", "cuda", "half", "float", "double", "long", "pin_memory"):
            raise AttributeError(f"PackedSequence has no attribute {name!r}")
        convert = getattr(self._padded, name)
        return lambda *args, **kwargs: self._of(
            convert(*args, **kwargs), self._lengths, self._order
        )

    def __repr__(self) -> str:
        return f"PackedSequence(data={self.data}, batch_sizes={self.batch_sizes})"


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> Any:
    lengths = _integers(lengths if isinstance(lengths, Tensor) else [*map(int, lengths)])
    # nnfront checks the lengths and finds their order, for which the values do not matter.
    try:
        empty = rnn.pack_padded_sequence(
            np.zeros(input.shape[:2], bool), lengths, batch_first, enforce_sorted
        )
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    padded = input.transpose(0, 1) if batch_first else input
    return PackedSequence._of(padded.clone(), np.asarray(empty.lengths), empty.sorted_indices)


def pad_packed_sequence(
    sequence: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> Any:
    padded, lengths = sequence._padded, sequence._lengths
    steps = int(lengths.max()) if total_length is None else total_length
    if steps < lengths.max():
        raise ValueError(
            f"total_length={steps} is shorter than the longest sequence, of {lengths.max()}."
        )
    if steps > len(padded):
        padded = FUNCTIONS["cat"](
            [padded, padded.new_zeros(steps - len(padded), *padded.shape[1:])]
        )
    is_padding = wrap(np.arange(steps)[:, None] >= lengths).view(
        steps, -1, *[1] * (padded.ndim - 2)
    )
    padded = padded[:steps].masked_fill(is_padding, padding_value)
    return padded.transpose(0, 1) if batch_first else padded, _tensor(lengths)


def pad_sequence(
    sequences: Any,
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Any:
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}")
    sequences = list(sequences)
    longest, order = max(map(len, sequences)), 1 if padding_side == "right" else -1
    parts = ([x, x.new_full((longest - len(x), *x.shape[1:]), padding_value)] for x in sequences)
    return FUNCTIONS["stack"](
        [FUNCTIONS["cat"](pair[::order]) for pair in parts], int(not batch_first)
    )


def unpad_sequence(padded_sequences: Any, lengths: Any, batch_first: bool = False) -> list[Any]:
    rows = padded_sequences.unbind(int(not batch_first))
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def invert_permutation(permutation: Any) -> Any:
    return None if permutation is None else permutation.argsort()


def pack_sequence(sequences: Any, enforce_sorted: bool = True) -> Any:
    return pack_padded_sequence(
        pad_sequence(sequences), [*map(len, sequences)], False, enforce_sorted
    )


def unpack_sequence(packed_sequences: Any) -> list[Any]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


@adapted
def _padded_recurrent_layers(
    where: str, mode: str, padded: Any, lengths: Any, hx: Any, layers: Any, dropout_p: float
) -> Any:
    children = _native.fill_padding(padded, lengths), lengths, None
    packed = _native.PackedSequence.tree_unflatten(None, children)
    output, state = _recurrent.recurrent_layers(where, mode, packed, hx, layers, dropout_p, False)
    return output.padded, state


_plain_recurrent_layers = adapted(_recurrent.recurrent_layers)


def recurrent_layers(where: str, mode: str, input: Any, hx: Any, layers: Any, *options: Any) -> Any:
    if not isinstance(input, PackedSequence):
        return _plain_recurrent_layers(where, mode, input, hx, layers, *options)
    lengths = _tensor(input._lengths)
    padded, state = _padded_recurrent_layers(
        where, mode, input._padded, lengths, hx, layers, options[0]
    )
    return input._of(padded, input._lengths, input._order), state
