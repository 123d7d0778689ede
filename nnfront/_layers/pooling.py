"""Pooling layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import functional as F
from .._arrays.convert import ArrayLike
from .._arrays.find_ops import ops
from ..functional._avg_pooling import OptionalSizes
from ..functional._conv import Sizes
from ..functional._max_pooling import Ratios, as_ratios
from .settings import WithSettings


class _Pool(WithSettings):
    """A layer that calls ``_pool``, and shows the attributes in ``_shown``."""

    _pool: Callable[..., Any]


class _MaxPoolNd(_Pool):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.dilation = dilation
        self.return_indices = return_indices
        self.ceil_mode = ceil_mode

    def forward(self, input: ArrayLike) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._pool(input, *window, self.ceil_mode, self.return_indices)


@ops.documented(F.max_pool1d)
class MaxPool1d(_MaxPoolNd):
    """Take the maximum of each window of ``(N, C, L)`` or ``(C, L)`` input."""

    _pool = staticmethod(F.max_pool1d)


@ops.documented(F.max_pool2d)
class MaxPool2d(_MaxPoolNd):
    """Take the maximum of each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.MaxPool2d(3, stride=2, padding=1)(jnp.ones((1, 3, 8, 8))).shape
    (1, 3, 4, 4)
    """

    _pool = staticmethod(F.max_pool2d)


@ops.documented(F.max_pool3d)
class MaxPool3d(_MaxPoolNd):
    """Take the maximum of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _pool = staticmethod(F.max_pool3d)


class _MaxUnpoolNd(_Pool):
    _dims: ClassVar[int]
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        where, steps = type(self).__name__, kernel_size if stride is None else stride
        self.kernel_size = ops.as_sizes(where, "kernel_size", kernel_size, self._dims)
        self.stride = ops.as_sizes(where, "stride", steps, self._dims)
        self.padding = ops.as_sizes(where, "padding", padding, self._dims)

    def forward(
        self, input: ArrayLike, indices: ArrayLike, output_size: Sequence[int] | None = None
    ) -> Any:
        return self._pool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


@ops.documented(F.max_unpool1d)
class MaxUnpool1d(_MaxUnpoolNd):
    """Put the maxima of ``MaxPool1d`` back in their places, among zeros."""

    _pool = staticmethod(F.max_unpool1d)
    _dims = 1


@ops.documented(F.max_unpool2d)
class MaxUnpool2d(_MaxUnpoolNd):
    """Put the maxima of ``MaxPool2d`` back in their places, among zeros."""

    _pool = staticmethod(F.max_unpool2d)
    _dims = 2


@ops.documented(F.max_unpool3d)
class MaxUnpool3d(_MaxUnpoolNd):
    """Put the maxima of ``MaxPool3d`` back in their places, among zeros."""

    _pool = staticmethod(F.max_unpool3d)
    _dims = 3


@ops.documented(F.avg_pool1d)
class AvgPool1d(_Pool):
    """Average each window of ``(N, C, L)`` or ``(C, L)`` input."""

    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        where, steps = type(self).__name__, kernel_size if stride is None else stride
        self.kernel_size = ops.as_sizes(where, "kernel_size", kernel_size, 1)
        self.stride = ops.as_sizes(where, "stride", steps, 1)
        self.padding = ops.as_sizes(where, "padding", padding, 1)
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad

    def forward(self, input: ArrayLike) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return F.avg_pool1d(input, *window, self.count_include_pad)


class _AvgPoolNd(_Pool):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: ArrayLike) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return self._pool(input, *window, self.count_include_pad, self.divisor_override)


@ops.documented(F.avg_pool2d)
class AvgPool2d(_AvgPoolNd):
    """Average each window of ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.AvgPool2d(2)(jnp.ones((1, 3, 8, 8))).shape
    (1, 3, 4, 4)
    """

    _pool = staticmethod(F.avg_pool2d)


@ops.documented(F.avg_pool3d)
class AvgPool3d(_AvgPoolNd):
    """Average each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _pool = staticmethod(F.avg_pool3d)


class _FractionalMaxPoolNd(_Pool):
    _dims: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        where = type(self).__name__
        if (output_size is None) == (output_ratio is None):
            raise ValueError(
                f"{where}: pass exactly one of output_size and output_ratio, "
                f"got {output_size} and {output_ratio}"
            )
        self.kernel_size = ops.as_sizes(where, "kernel_size", kernel_size, self._dims, minimum=1)
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)
        self.output_size: tuple[int, ...] | None = None
        self.output_ratio: tuple[float, ...] | None = None
        if output_size is not None:
            self.output_size = ops.as_sizes(where, "output_size", output_size, self._dims)
        if output_ratio is not None:
            self.output_ratio = as_ratios(where, output_ratio, self._dims)
            if not all(0 < ratio < 1 for ratio in self.output_ratio):
                raise ValueError(
                    f"{where}: output_ratio must lie between 0 and 1, got {output_ratio}"
                )

    def forward(self, input: ArrayLike) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return self._pool(input, *sizes, self.return_indices, self._random_samples)


@ops.documented(F.fractional_max_pool2d)
class FractionalMaxPool2d(_FractionalMaxPoolNd):
    """Take maxima of randomly spaced windows of ``(N, C, H, W)`` or ``(C, H, W)`` input."""

    _pool = staticmethod(F.fractional_max_pool2d)
    _dims = 2


@ops.documented(F.fractional_max_pool3d)
class FractionalMaxPool3d(_FractionalMaxPoolNd):
    """Take maxima of randomly spaced windows of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _pool = staticmethod(F.fractional_max_pool3d)
    _dims = 3


class _LPPoolNd(_Pool):
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type = norm_type
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, input: ArrayLike) -> Any:
        return self._pool(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


@ops.documented(F.lp_pool1d)
class LPPool1d(_LPPoolNd):
    """Take a norm of each window of ``(N, C, L)`` or ``(C, L)`` input."""

    _pool = staticmethod(F.lp_pool1d)


@ops.documented(F.lp_pool2d)
class LPPool2d(_LPPoolNd):
    """Take a norm of each window of ``(N, C, H, W)`` or ``(C, H, W)`` input."""

    _pool = staticmethod(F.lp_pool2d)


@ops.documented(F.lp_pool3d)
class LPPool3d(_LPPoolNd):
    """Take a norm of each window of ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _pool = staticmethod(F.lp_pool3d)


class _AdaptiveMaxPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OptionalSizes, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: ArrayLike) -> Any:
        return self._pool(input, self.output_size, self.return_indices)


@ops.documented(F.adaptive_max_pool1d)
class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd):
    """Bring ``(N, C, L)`` or ``(C, L)`` input to a given size by taking maxima."""

    _pool = staticmethod(F.adaptive_max_pool1d)


@ops.documented(F.adaptive_max_pool2d)
class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd):
    """Bring ``(N, C, H, W)`` or ``(C, H, W)`` input to a given size by taking maxima."""

    _pool = staticmethod(F.adaptive_max_pool2d)


@ops.documented(F.adaptive_max_pool3d)
class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd):
    """Bring ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to a given size by taking maxima."""

    _pool = staticmethod(F.adaptive_max_pool3d)


class _AdaptiveAvgPoolNd(_Pool):
    _shown = ("output_size",)

    def __init__(self, output_size: OptionalSizes) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: ArrayLike) -> Any:
        return self._pool(input, self.output_size)


@ops.documented(F.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd):
    """Bring ``(N, C, L)`` or ``(C, L)`` input to a given size by averaging."""

    _pool = staticmethod(F.adaptive_avg_pool1d)


@ops.documented(F.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd):
    """Bring ``(N, C, H, W)`` or ``(C, H, W)`` input to a given size by averaging.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.AdaptiveAvgPool2d(1)(jnp.ones((8, 512, 7, 7))).shape
    (8, 512, 1, 1)
    """

    _pool = staticmethod(F.adaptive_avg_pool2d)


@ops.documented(F.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd):
    """Bring ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input to a given size by averaging."""

    _pool = staticmethod(F.adaptive_avg_pool3d)
