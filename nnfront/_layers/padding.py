"""Layers that pad or crop the last axes of their input."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._module.module import Module
from ..functional._ranks import RANKS, SPATIAL_INPUT

_AMOUNTS = """
Args:
    padding: How much to add: one int for every side, or
        $sides. Each axis grows by the sum of its two
        amounts, and a negative amount crops.
"""

_REFLECTION = f"""
The edge itself is not repeated: ``1 2 3`` padded by 2 on the left is ``3 2 1 2 3``. Each amount
must be less than the size of its axis.
{_AMOUNTS}{SPATIAL_INPUT}"""

_REPLICATION = f"""
For example, ``1 2 3`` padded by 2 on the left is ``1 1 1 2 3``.
{_AMOUNTS}{SPATIAL_INPUT}"""

_CIRCULAR = f"""
For example, ``1 2 3`` padded by 2 on the left is ``2 3 1 2 3``. Each amount can be at most the
size of its axis.
{_AMOUNTS}{SPATIAL_INPUT}"""

_CONSTANT = f"""
Args:
    value: The value of the added elements.
    input: An array of shape ``(..., $axes)``, with any number of leading axes.
{_AMOUNTS}"""


class _Pad(Module):
    """A padding layer. It takes one int for all sides, or two for each axis, the last first."""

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


@ops.documented(_REFLECTION, **RANKS[1])
class ReflectionPad1d(_ReflectionPad):
    """Pad ``(N, C, L)`` or ``(C, L)`` input by mirroring it at its edges."""

    _axes = 1


@ops.documented(_REFLECTION, **RANKS[2])
class ReflectionPad2d(_ReflectionPad):
    """Pad ``(N, C, H, W)`` or ``(C, H, W)`` input by mirroring it at its edges.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.ReflectionPad2d((1, 1, 2, 0))(jnp.ones((8, 3, 4, 4))).shape
    (8, 3, 6, 6)
    """

    _axes = 2


@ops.documented(_REFLECTION, **RANKS[3])
class ReflectionPad3d(_ReflectionPad):
    """Pad ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input by mirroring it at its edges."""

    _axes = 3


@ops.documented(_REPLICATION, **RANKS[1])
class ReplicationPad1d(_ReplicationPad):
    """Pad ``(N, C, L)`` or ``(C, L)`` input by repeating its edges."""

    _axes = 1


@ops.documented(_REPLICATION, **RANKS[2])
class ReplicationPad2d(_ReplicationPad):
    """Pad ``(N, C, H, W)`` or ``(C, H, W)`` input by repeating its edges."""

    _axes = 2


@ops.documented(_REPLICATION, **RANKS[3])
class ReplicationPad3d(_ReplicationPad):
    """Pad ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input by repeating its edges."""

    _axes = 3


@ops.documented(_CIRCULAR, **RANKS[1])
class CircularPad1d(_CircularPad):
    """Pad ``(N, C, L)`` or ``(C, L)`` input by wrapping it around."""

    _axes = 1


@ops.documented(_CIRCULAR, **RANKS[2])
class CircularPad2d(_CircularPad):
    """Pad ``(N, C, H, W)`` or ``(C, H, W)`` input by wrapping it around."""

    _axes = 2


@ops.documented(_CIRCULAR, **RANKS[3])
class CircularPad3d(_CircularPad):
    """Pad ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input by wrapping it around."""

    _axes = 3


@ops.documented(_CONSTANT, **RANKS[1])
class ConstantPad1d(_ConstantPad):
    """Pad the last axis with a constant."""

    _axes = 1


@ops.documented(_CONSTANT, **RANKS[2])
class ConstantPad2d(_ConstantPad):
    """Pad the last two axes with a constant."""

    _axes = 2


@ops.documented(_CONSTANT, **RANKS[3])
class ConstantPad3d(_ConstantPad):
    """Pad the last three axes with a constant."""

    _axes = 3


@ops.documented(ConstantPad1d)
class ZeroPad1d(_ZeroPad, ConstantPad1d):
    """Pad the last axis with zeros."""


@ops.documented(ConstantPad2d)
class ZeroPad2d(_ZeroPad, ConstantPad2d):
    """Pad the last two axes with zeros."""


@ops.documented(ConstantPad3d)
class ZeroPad3d(_ZeroPad, ConstantPad3d):
    """Pad the last three axes with zeros."""
