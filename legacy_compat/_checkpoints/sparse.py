"""Sparse tensors, all held as coordinates."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import damaged
from .storage import Array
from .tensors import Tensor

# Whether each compressed layout compresses its columns, and whether it holds blocks.
COMPRESSED_LAYOUTS = {
    "torch.sparse_csr": (False, False),
    "torch.sparse_csc": (True, False),
    "torch.sparse_bsr": (False, True),
    "torch.sparse_bsc": (True, True),
}


@dataclass(eq=False)
class SparseTensor:
    """A sparse tensor from a checkpoint, in coordinate form whatever its saved layout.

    Args:
        indices: The coordinates, with a column for each row of ``values``. Repeated ones add up.
        values: What is at those coordinates.
        shape: The shape of the dense tensor.

    >>> import numpy as np
    >>> SparseTensor(np.array([[0, 2, 2]]), np.array([1.0, 2.0, 3.0]), (4,)).todense()
    array([1., 0., 5., 0.])
    """

    indices: Array
    values: Array
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def todense(self) -> Array:
        """The same tensor as a NumPy array."""
        dense = np.zeros((1, *self.shape), self.dtype)
        # The added axis serves a tensor with no sparse dimension too.
        np.add.at(dense, (np.zeros(len(self.values), int), *self.indices), self.values)
        return dense.reshape(self.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a sparse tensor cannot become an array without a copy")
        return np.asarray(self.todense(), dtype)


@dataclass(eq=False)
class SavedSparse:
    """A sparse tensor that is still in its file."""

    layout: str
    indices: list[Tensor]
    values: Tensor
    shape: tuple[int, ...]
    requires_grad: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """Its size when dense."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        return self.values.nbytes + sum(part.nbytes for part in self.indices)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.read(), dtype)

    def read(self) -> SparseTensor:
        parts = [part.read().astype(np.int64, casting="safe") for part in self.indices]
        values = self.values.read()
        if self.layout in COMPRESSED_LAYOUTS:
            indices, values = _decompress(self.layout, *parts, values=values)
        else:
            (indices,) = parts
        rank, count = indices.shape
        if rank > len(self.shape) or values.shape != (count, *self.shape[rank:]):
            raise damaged(f"the values of a sparse tensor do not fit its shape {self.shape}")
        if np.any(indices < 0) or np.any(self.shape[:rank] <= indices.T):
            raise damaged(f"an index of a sparse tensor is outside its shape {self.shape}")
        return SparseTensor(indices, values, self.shape)


def _decompress(layout: str, starts: Array, plain: Array, *, values: Array) -> tuple[Array, Array]:
    by_column, has_blocks = COMPRESSED_LAYOUTS[layout]
    counts = np.diff(starts)
    is_ordered = np.all((starts >= 0) & (starts <= plain.shape[-1])) and np.all(counts >= 0)
    if not is_ordered or starts.shape[:-1] != plain.shape[:-1] or counts.sum() != plain.size:
        raise damaged("the compressed indices of a sparse tensor do not add up")
    *batch, major = (np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices(counts.shape))
    rows, columns = (plain.ravel(), major) if by_column else (major, plain.ravel())
    values = values.reshape(plain.size, *values.shape[plain.ndim :])
    if not has_blocks:
        return np.stack([*batch, rows, columns]), values
    if not values.size:
        return np.zeros((len(batch) + 2, 0), np.int64), values.reshape(0, *values.shape[3:])
    _, height, width, *dense = values.shape
    block, down, across = (axis.ravel() for axis in np.indices(values.shape[:3]))
    within = [rows[block] * height + down, columns[block] * width + across]
    return np.stack([*(axis[block] for axis in batch), *within]), values.reshape(-1, *dense)
