"""Layers that pad or crop the last axes of their input."""

from collections.abc import Iterable
from typing import ClassVar

import jax

from .. import functional as F
from .._arrays import ArrayLike, as_array
from .._module import Module
from .._ops import ops


class _Pad(Module):
    """``padding`` is one int for all sides, or two for each axis, the last axis first."""

    _mode: ClassVar[str]
    _axes: ClassVar[int]

    def __init__(self, padding: int | Iterable[int]) -> None:
        super().__init__()
        # As in torch, a sequence says for itself how many axes are padded.
        amounts = tuple(padding) if isinstance(padding, Iterable) else (padding,) * 2 * self._axes
        self.padding = ops.as_sizes(type(self).__name__, "padding", amounts, len(amounts))

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ReflectionPad(_Pad):
    _mode = "reflect"


class _ReplicationPad(_Pad):
    _mode = "replicate"


class _CircularPad(_Pad):
    _mode = "circular"

    def forward(self, input: ArrayLike) -> jax.Array:
        input = as_array(input)
        ops.is_batched(type(self).__name__, input, self._axes)
        return super().forward(input)


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Iterable[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPad(_ConstantPad):
    def __init__(self, padding: int | Iterable[int]) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ReflectionPad1d(_ReflectionPad):
    """Mirror ``([N,] C, L)`` at its edges, by ``(left, right)``."""

    _axes = 1


class ReflectionPad2d(_ReflectionPad):
    """Mirror ``([N,] C, H, W)`` at its edges, by ``(left, right, top, bottom)``.

    One int pads every side, and a negative amount crops.

    >>> import jax.numpy as jnp
    >>> ReflectionPad2d((1, 1, 2, 0))(jnp.ones((8, 3, 4, 4))).shape
    (8, 3, 6, 6)
    """

    _axes = 2


class ReflectionPad3d(_ReflectionPad):
    """Mirror ``([N,] C, D, H, W)`` at its edges, by ``(left, right, top, bottom, front, back)``."""

    _axes = 3


class ReplicationPad1d(_ReplicationPad):
    """Repeat the edges of ``([N,] C, L)``, by ``(left, right)``."""

    _axes = 1


class ReplicationPad2d(_ReplicationPad):
    """Repeat the edges of ``([N,] C, H, W)``, by ``(left, right, top, bottom)``."""

    _axes = 2


class ReplicationPad3d(_ReplicationPad):
    """Repeat the edges of ``([N,] C, D, H, W)``, by ``(left, right, top, bottom, front, back)``."""

    _axes = 3


class CircularPad1d(_CircularPad):
    """Wrap ``([N,] C, L)`` around, by ``(left, right)``."""

    _axes = 1


class CircularPad2d(_CircularPad):
    """Wrap ``([N,] C, H, W)`` around, by ``(left, right, top, bottom)``."""

    _axes = 2


class CircularPad3d(_CircularPad):
    """Wrap ``([N,] C, D, H, W)`` around, by ``(left, right, top, bottom, front, back)``."""

    _axes = 3


class ConstantPad1d(_ConstantPad):
    """Put ``value`` around the last axis, by ``(left, right)``."""

    _axes = 1


class ConstantPad2d(_ConstantPad):
    """Put ``value`` around the last two axes, by ``(left, right, top, bottom)``."""

    _axes = 2


class ConstantPad3d(_ConstantPad):
    """Put ``value`` around the last three axes, by ``(left, right, top, bottom, front, back)``."""

    _axes = 3


class ZeroPad1d(_ZeroPad, ConstantPad1d):
    """Put zeros around the last axis, by ``(left, right)``."""


class ZeroPad2d(_ZeroPad, ConstantPad2d):
    """Put zeros around the last two axes, by ``(left, right, top, bottom)``."""


class ZeroPad3d(_ZeroPad, ConstantPad3d):
    """Put zeros around the last three axes, by ``(left, right, top, bottom, front, back)``."""
