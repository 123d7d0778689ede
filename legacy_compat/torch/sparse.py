"""``torch.sparse``: coordinate lists, as far as a product with a dense matrix needs them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._core.missing import lacks, missing_from
from ._core.storage import values_of
from ._core.tensor import Size, wrap
from ._tables import FUNCTIONS

__getattr__ = missing_from(__name__)


class SparseTensor:
    """Values and their coordinates. The values may have a gradient, which is dense."""

    is_sparse = True

    def __init__(self, indices: Any, values: Any, size: Any = None) -> None:
        self._at, self._held = indices.long(), values
        bounds = values_of(indices).max(1, initial=-1) + 1 if size is None else ()
        self.shape = Size([*map(int, bounds), *values.shape[1:]] if size is None else size)

    def indices(self) -> Any:
        return self._at

    def values(self) -> Any:
        return self._held

    _indices, _values = indices, values

    def _nnz(self) -> int:
        return len(self._held)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    def t(self) -> SparseTensor:
        return SparseTensor(self._at.flip(0), self._held, self.shape[::-1])

    def coalesce(self) -> SparseTensor:
        at, inverse = self._at.unique(dim=1, return_inverse=True)
        sums = self._held.new_zeros(at.shape[1], *self._held.shape[1:])
        return SparseTensor(at, sums.index_add(0, inverse, self._held), self.shape)

    def to_dense(self) -> Any:
        return self._held.new_zeros(self.shape).index_put(self._at.unbind(), self._held, True)

    def mm(self, dense: Any) -> Any:
        if len(self.shape) != 2 or dense.ndim != 2 or self.shape[1] != len(dense):
            raise RuntimeError(f"mm: shapes {self.shape} and {dense.shape} cannot be multiplied")
        rows, columns = self._at
        products = self._held[:, None] * dense.index_select(0, columns)
        return products.new_zeros(self.shape[0], dense.shape[1]).index_add(0, rows, products)

    def matmul(self, other: Any) -> Any:
        return self.mm(other[:, None])[:, 0] if other.ndim == 1 else self.mm(other)

    __matmul__, ndim = matmul, property(dim)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device", "is_cuda", "requires_grad"):
            return getattr(self._held, name)
        if name not in ("to", "cpu", "cuda", "float", "double", "detach", "clone"):
            raise AttributeError(f"{lacks(f'{name} of a sparse tensor')} Use to_dense()")
        convert = getattr(self._held, name)
        return lambda *args, **kwargs: SparseTensor(self._at, convert(*args, **kwargs), self.shape)

    def __repr__(self) -> str:
        return f"tensor(indices={self._at}, values={self._held}, size={tuple(self.shape)})"


def coo_tensor(
    indices: Any, values: Any, size: Any = None, dtype: Any = None, device: Any = None
) -> SparseTensor:
    as_tensor = FUNCTIONS["as_tensor"]
    return SparseTensor(as_tensor(indices), as_tensor(values, dtype, device), size)


def from_dense(tensor: Any) -> SparseTensor:
    indices = wrap(np.array(np.nonzero(values_of(tensor))))
    return SparseTensor(indices, tensor[indices.unbind()], tensor.shape)


def mm(input: Any, mat2: Any, **options: Any) -> Any:
    return input.mm(mat2, **options)


FloatTensor = DoubleTensor = LongTensor = SparseTensor
