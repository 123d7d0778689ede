"""Dropout layers. All of them pass their input on unchanged in eval mode."""

from __future__ import annotations

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from ..functional._dropout import check_probability
from .settings import WithSettings


class _DropoutNd(WithSettings):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        ops.check_values(check_probability, p, where=type(self).__name__)
        self.p = p
        self.inplace = inplace


@ops.documented(F.dropout)
class Dropout(_DropoutNd):
    """Replace random elements with zero in training mode. After ``eval()`` it does nothing.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Dropout(0.5).eval()(jnp.ones(3))
    Array([1., 1., 1.], dtype=float32)
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout(input, self.p, self.training, self.inplace)


@ops.documented(F.dropout1d)
class Dropout1d(_DropoutNd):
    """Drop whole channels of an ``(N, C, L)`` or ``(C, L)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout1d(input, self.p, self.training, self.inplace)


@ops.documented(F.dropout2d)
class Dropout2d(_DropoutNd):
    """Drop whole channels of an ``(N, C, H, W)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout2d(input, self.p, self.training, self.inplace)


@ops.documented(F.dropout3d)
class Dropout3d(_DropoutNd):
    """Drop whole channels of an ``(N, C, D, H, W)`` or ``(C, D, H, W)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout3d(input, self.p, self.training, self.inplace)


@ops.documented(F.alpha_dropout)
class AlphaDropout(_DropoutNd):
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


@ops.documented(F.feature_alpha_dropout)
class FeatureAlphaDropout(_DropoutNd):
    """``AlphaDropout`` of whole channels of an ``(N, C, ...)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)
