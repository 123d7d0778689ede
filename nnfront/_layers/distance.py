"""Distances and similarities of vectors."""

from __future__ import annotations

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from .._module.module import Module


@ops.documented(F.cosine_similarity)
class CosineSimilarity(Module):
    """The cosine of the angle between pairs of vectors."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x1: ArrayLike, x2: ArrayLike) -> jax.Array:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


@ops.documented(F.pairwise_distance)
class PairwiseDistance(Module):
    """The distance between each vector and its partner in another array."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm = p
        self.eps = eps
        self.keepdim = keepdim

    def forward(self, x1: ArrayLike, x2: ArrayLike) -> jax.Array:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
