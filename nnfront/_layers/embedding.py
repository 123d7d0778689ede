"""Layers that hold a table with a vector for each index."""

from __future__ import annotations

from typing import Any, Self

import jax

from .. import functional as F, init
from .._arrays.convert import ArrayLike, Device, DType, as_array, full
from .._arrays.find_ops import ops
from .._cells.cells import Parameter
from .._module.module import Module
from ..functional._embedding import refuse_sparse
from .settings import PLACEMENT

_TABLE = f"""
Args:
    num_embeddings: How many rows the table has. The indices run from 0 to one less than this.
    embedding_dim: The size of each row.
    _weight: An array to use as the table, in place of random values. See ``from_pretrained``.
    _freeze: Whether the table is kept from being trained.

Attributes:
    weight: The table, of shape ``(num_embeddings, embedding_dim)``. It starts with standard
        normal values, and with zeros in the row ``padding_idx``.
{PLACEMENT}"""


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: ArrayLike | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        where, shape = type(self).__name__, (num_embeddings, embedding_dim)
        refuse_sparse(where, sparse)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"{where}: {padding_idx=} is not one of the {num_embeddings} rows")
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse

        table = full(shape, device=device, dtype=dtype) if _weight is None else as_array(_weight)
        if table.shape != shape:
            raise ValueError(f"{where}: _weight must have shape {shape}, got {table.shape}")
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table from a standard normal, with zeros in row ``padding_idx``."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    @classmethod
    def _holding(cls, embeddings: ArrayLike, **options: Any) -> Self:
        table = as_array(embeddings)
        if table.ndim != 2:
            raise ValueError(
                f"{cls.__name__}: embeddings must have shape (rows, features), got {table.shape}"
            )
        rows, features = table.shape
        return cls(rows, features, _weight=table, **options)

    def _describe(self, **defaults: Any) -> str:
        """The sizes, and those of the named settings that differ from their default."""
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        settings = (f"{name}={getattr(self, name)!r}" for name in changed)
        return ", ".join([str(self.num_embeddings), str(self.embedding_dim), *settings])


@ops.documented(F.embedding, _TABLE)
class Embedding(_Table):
    """A table with a learned vector for each index, such as each word of a vocabulary.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Embedding(10, 4, padding_idx=0)(jnp.array([[3, 0, 7]])).shape
    (1, 3, 4)
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )

    def extra_repr(self) -> str:
        return self._describe(
            padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: ArrayLike,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Make a layer that has the given table.

        Args:
            embeddings: The table, of shape ``(num_embeddings, embedding_dim)``.
            freeze: Whether the table is kept from being trained.
            padding_idx: The index of a row that gets no gradient. It keeps its given values.
            max_norm, norm_type, scale_grad_by_freq, sparse: As in the constructor.
        """
        return cls._holding(
            embeddings,
            _freeze=freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )


@ops.documented(F.embedding_bag, _TABLE)
class EmbeddingBag(_Table):
    """A table of learned vectors that returns the mean, sum or maximum of each bag of them.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.EmbeddingBag(10, 4)(jnp.array([3, 0, 7]), offsets=jnp.array([0, 2])).shape
    (2, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: ArrayLike | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            num_embeddings,
            embedding_dim,
            padding_idx,
            max_norm,
            norm_type,
            scale_grad_by_freq,
            sparse,
            _weight,
            device=device,
            dtype=dtype,
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
    ) -> jax.Array:
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.mode,
            self.sparse,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )

    def extra_repr(self) -> str:
        return self._describe(
            max_norm=None, norm_type=2, scale_grad_by_freq=False, mode=None, padding_idx=None
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: ArrayLike,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Make a layer that has the given table.

        Args:
            embeddings: The table, of shape ``(num_embeddings, embedding_dim)``.
            freeze: Whether the table is kept from being trained.
            max_norm, norm_type, scale_grad_by_freq, mode, sparse: As in the constructor.
            include_last_offset, padding_idx: As in the constructor.
        """
        layer = cls._holding(
            embeddings,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
        layer.weight.requires_grad = not freeze
        return layer
