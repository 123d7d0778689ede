"""Dropout layers. All of them pass their input on unchanged in eval mode."""

import jax

from .. import functional as F
from .._arrays import ArrayLike
from .._module import Module
from .._ops import ops
from ..functional._dropout import check_probability


class _DropoutNd(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        ops.check_values(check_probability, p, where=type(self).__name__)
        self.p = p
        self.inplace = inplace

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}"


class Dropout(_DropoutNd):
    """In training, zero each element with probability ``p``, and divide the rest by ``1 - p``.

    >>> Dropout(0.5).eval()(jax.numpy.ones(3))
    Array([1., 1., 1.], dtype=float32)
    """

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout(input, self.p, self.training)


class Dropout1d(_DropoutNd):
    """Drop whole channels of an ``(N, C, L)`` or ``(C, L)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout1d(input, self.p, self.training)


class Dropout2d(_DropoutNd):
    """Drop whole channels of an ``(N, C, H, W)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout2d(input, self.p, self.training)


class Dropout3d(_DropoutNd):
    """Drop whole channels of an ``(N, C, D, H, W)`` or ``(C, D, H, W)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.dropout3d(input, self.p, self.training)


class AlphaDropout(_DropoutNd):
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.alpha_dropout(input, self.p, self.training)


class FeatureAlphaDropout(_DropoutNd):
    """``AlphaDropout`` of whole channels of an ``(N, C, ...)`` array."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.feature_alpha_dropout(input, self.p, self.training)
