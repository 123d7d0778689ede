"""Layers that resize images, or move pixels between space and channels."""

from __future__ import annotations

from collections.abc import Sequence

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from .._module.module import Module
from ..functional._resize import ScaleFactor, Size
from .settings import WithSettings


@ops.documented(F.interpolate)
class Upsample(Module):
    """Resize a batch of signals, images or volumes to ``size``, or by ``scale_factor``.

    Args:
        mode: ``"nearest"``, ``"nearest-exact"`` (which measures from the pixels' centres) or
            ``"area"`` (which averages) for any input; ``"linear"`` for one spatial axis;
            ``"bilinear"`` or ``"bicubic"`` for two; ``"trilinear"`` for three.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Upsample(scale_factor=1.5, mode="bilinear")(jnp.ones((1, 3, 4, 6))).shape
    (1, 3, 6, 9)
    """

    def __init__(
        self,
        size: Size = None,
        scale_factor: ScaleFactor = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.name = type(self).__name__
        self.size = tuple(size) if isinstance(size, Sequence) else size
        self.scale_factor: ScaleFactor
        if isinstance(scale_factor, Sequence):
            self.scale_factor = tuple(map(float, scale_factor))
        else:
            self.scale_factor = float(scale_factor) if scale_factor else None
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.interpolate(
            input,
            self.size,
            self.scale_factor,
            self.mode,
            self.align_corners,
            self.recompute_scale_factor,
        )

    def extra_repr(self) -> str:
        if self.scale_factor is None:
            return f"size={self.size}, mode={self.mode!r}"
        return f"scale_factor={self.scale_factor}, mode={self.mode!r}"


@ops.documented(F.upsample_nearest)
class UpsamplingNearest2d(Upsample):
    """Resize images, as ``Upsample`` does with ``mode="nearest"``."""

    def __init__(self, size: Size = None, scale_factor: ScaleFactor = None) -> None:
        super().__init__(size, scale_factor, "nearest")


@ops.documented(F.upsample_bilinear)
class UpsamplingBilinear2d(Upsample):
    """Resize images, as ``Upsample`` does with ``mode="bilinear", align_corners=True``."""

    def __init__(self, size: Size = None, scale_factor: ScaleFactor = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


@ops.documented(F.pixel_shuffle)
class PixelShuffle(WithSettings):
    """Enlarge an image by moving its channels into blocks of pixels."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.pixel_shuffle(input, self.upscale_factor)


@ops.documented(F.pixel_unshuffle)
class PixelUnshuffle(WithSettings):
    """Shrink an image by moving blocks of pixels into channels, which undoes ``PixelShuffle``."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.pixel_unshuffle(input, self.downscale_factor)


@ops.documented(F.channel_shuffle)
class ChannelShuffle(WithSettings):
    """Split the channels into groups, and interleave those groups."""

    _shown = ("groups",)

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.channel_shuffle(input, self.groups)
