"""Normalisation layers."""

from __future__ import annotations

import jax

from .. import functional as F
from .._arrays.convert import ArrayLike, Device, DType, as_array
from .._arrays.find_ops import ops
from .._module.module import Module
from ..functional._normalization import Shape, as_shape, check_groups
from .batch_norm import PER_CHANNEL, AffineNorm
from .settings import PLACEMENT


@ops.documented(PER_CHANNEL, F.group_norm)
class GroupNorm(AffineNorm):
    """Standardise groups of channels in each sample, then scale and shift each channel.

    Args:
        num_channels: The number C of channels in the input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.GroupNorm(num_groups=2, num_channels=6)(jnp.ones((8, 6, 4, 4))).shape
    (8, 6, 4, 4)
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_groups("GroupNorm", num_groups, num_channels)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine
        self._add_affine(num_channels, device, dtype, weight=affine, bias=affine and bias)
        self.reset_parameters()

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"bias={self.bias is not None}"
        )


@ops.documented(F.layer_norm, PLACEMENT)
class LayerNorm(AffineNorm):
    """Standardise over the last axes, then scale and shift each element.

    Args:
        elementwise_affine: Whether to learn a ``weight`` and a ``bias`` of shape
            ``normalized_shape``, which start at 1 and 0.
        bias: Pass ``False`` to learn the ``weight`` alone.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.LayerNorm(8)(jnp.ones((2, 5, 8))).shape
    (2, 5, 8)
    """

    def __init__(
        self,
        normalized_shape: Shape,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = affine = elementwise_affine
        self._add_affine(self.normalized_shape, device, dtype, weight=affine, bias=affine and bias)
        self.reset_parameters()

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, "
            f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        )


@ops.documented(F.rms_norm, PLACEMENT)
class RMSNorm(AffineNorm):
    """Divide by the root mean square over the last axes, then scale each element.

    Args:
        elementwise_affine: Whether to learn a ``weight`` of shape ``normalized_shape``, which
            starts at 1.
        x: The input, of shape ``(..., *normalized_shape)``. The result has the same shape.
    """

    def __init__(
        self,
        normalized_shape: Shape,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._add_affine(self.normalized_shape, device, dtype, weight=elementwise_affine)
        self.reset_parameters()

    def forward(self, x: ArrayLike) -> jax.Array:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )


class _ResponseNorm(Module):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"


@ops.documented(F.local_response_norm)
class LocalResponseNorm(_ResponseNorm):
    """Damp each element by the activity of the neighbouring channels at its position."""

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


@ops.documented(F.local_response_norm)
class CrossMapLRN2d(_ResponseNorm):
    """The older form of ``LocalResponseNorm``, for images only.

    It gives torch's numbers, so that old models behave as they did: the first channel counts in
    every window, and the gradient is only approximate. Use ``LocalResponseNorm`` in new code.

    Args:
        input: An array of shape ``(N, C, H, W)``. The result has the same shape.
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> None:
        super().__init__(size, alpha, beta, k)

    def forward(self, input: ArrayLike) -> jax.Array:
        x = as_array(input)
        if x.ndim != 4:
            raise ValueError(f"CrossMapLRN2d: expected input of shape (N, C, H, W), got {x.shape}")
        return ops.cross_map_lrn(
            x, size=self.size, alpha=self.alpha, beta=self.beta, k=self.k, thnn=True
        )
