"""Convolution layers, and the layers that lay out their windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from .. import functional as F
from .._arrays.convert import ArrayLike, Device, DType, as_array, full
from .._arrays.find_ops import ops
from .._cells.cells import Parameter
from .._module.module import Module
from ..functional._conv import Sizes
from ..functional._ranks import RANKS
from .linear import reset_by_fan_in
from .settings import PLACEMENT, WithSettings, parameter_if

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")

_FILTERS = f"""
Args:
    in_channels: The number of channels in the input.
    out_channels: The number of channels in the output.
    kernel_size: The size of a filter: $sizes.
    bias: Whether to learn a number to add to each output channel.
{PLACEMENT}"""

_CONV = """
Args:
    padding_mode: What the padding holds: ``"zeros"``, or as in ``F.pad``, ``"reflect"``,
        ``"replicate"`` or ``"circular"``.

Attributes:
    weight: The filters, of shape ``(out_channels, in_channels / groups, *kernel_size)``. They
        start uniform within ``1 / sqrt(weight[0].size)`` of zero.
    bias: The bias, of shape ``(out_channels,)``, which starts in the same range, or ``None``.
"""

_CONV_TRANSPOSE = """
Args:
    padding_mode: Must be ``"zeros"``.
    output_size: The spatial size or the whole shape of the result, in place of
        ``output_padding``. A strided convolution maps several sizes to one, and this says which
        of them to return to.

Attributes:
    weight: The filters, of shape ``(in_channels, out_channels / groups, *kernel_size)``. They
        start uniform within ``1 / sqrt(weight[0].size)`` of zero.
    bias: The bias, of shape ``(out_channels,)``, which starts in the same range, or ``None``.
"""


class _ConvNd(Module):
    """The settings and parameters of every convolution layer."""

    _dims: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._sizes("kernel_size", kernel_size, minimum=1)
        self.stride = self._sizes("stride", stride, minimum=1)
        self.padding: Any = padding if isinstance(padding, str) else self._sizes("padding", padding)
        self.dilation = self._sizes("dilation", dilation, minimum=1)
        self.transposed = transposed
        self.output_padding = self._sizes("output_padding", output_padding)
        self.groups = groups
        self.padding_mode = padding_mode
        self._check_settings()

        whole, split = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.weight = Parameter(full((whole, split // groups, *self.kernel_size), 0, device, dtype))
        self.register_parameter("bias", parameter_if(bias, (out_channels,), device, dtype))
        self.reset_parameters()

    def _sizes(self, name: str, value: Sizes, minimum: int = 0) -> tuple[int, ...]:
        return ops.as_sizes(type(self).__name__, name, value, self._dims, minimum=minimum)

    def _check_settings(self) -> None:
        where, groups = type(self).__name__, self.groups
        if groups < 1 or self.in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"{where}: groups must be positive and divide both in_channels={self.in_channels} "
                f"and out_channels={self.out_channels}, got {groups}"
            )
        modes = ("zeros",) if self.transposed else _PADDING_MODES
        if self.padding_mode not in modes:
            choices = " or ".join(map(repr, modes))
            raise ValueError(f"{where}: padding_mode must be {choices}, got {self.padding_mode!r}")
        words = () if self.transposed else ("same", "valid")
        if isinstance(self.padding, str) and self.padding not in words:
            choices = " or ".join(["sizes", *map(repr, words)])
            raise ValueError(f"{where}: padding must be {choices}, got {self.padding!r}")
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError(f"{where}: padding='same' needs a stride of 1, got {self.stride}")

    def reset_parameters(self) -> None:
        """Draw the weight and the bias afresh."""
        reset_by_fan_in(self.weight, self.bias, math.prod(self.weight.shape[1:]))

    def _spans(self, kernel_size: Sizes, dilation: Sizes) -> list[int]:
        """How far a window reaches past its first element, along each axis."""
        sizes, steps = self._sizes("kernel_size", kernel_size), self._sizes("dilation", dilation)
        return [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]

    def extra_repr(self) -> str:
        shown: dict[str, Any] = {"kernel_size": self.kernel_size, "stride": self.stride}
        optional = {
            "padding": (self.padding, (0,) * self._dims),
            "dilation": (self.dilation, (1,) * self._dims),
            "output_padding": (self.output_padding, (0,) * self._dims),
            "groups": (self.groups, 1),
            "bias": (self.bias is not None, True),
            "padding_mode": (self.padding_mode, "zeros"),
        }
        shown |= {name: value for name, (value, default) in optional.items() if value != default}
        settings = ", ".join(f"{name}={value}" for name, value in shown.items())
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, False, 0, groups,
            bias, padding_mode, device, dtype,
        )  # fmt: skip

    def forward(self, input: ArrayLike) -> jax.Array:
        return self._conv_forward(input, self.weight, self.bias)

    # Subclasses written for torch call this, to convolve with a weight that they have transformed.
    def _conv_forward(
        self, input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None
    ) -> jax.Array:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = as_array(input)
            ops.is_batched(f"conv{self._dims}d", input, self._dims)
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._dims - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    # Subclasses written for torch read this, to pad as the layer does.
    @property
    def _reversed_padding_repeated_twice(self) -> tuple[int, ...]:
        """The padding as ``F.pad`` takes it: both ends of each axis, from the last axis back."""
        if self.padding == "same":
            spans = self._spans(self.kernel_size, self.dilation)
            pairs = [(span // 2, span - span // 2) for span in spans]
        else:
            sizes = self._sizes("padding", 0 if self.padding == "valid" else self.padding)
            pairs = [(size, size) for size in sizes]
        return tuple(width for pair in reversed(pairs) for width in pair)


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, True, output_padding,
            groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    def forward(self, input: ArrayLike, output_size: Sequence[int] | None = None) -> jax.Array:
        """``output_size``, spatial or whole, takes the place of ``output_padding``."""
        input = as_array(input)
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, self._dims,
            self.dilation,
        )  # fmt: skip
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._dims - 1]
        return convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups,
            self.dilation,
        )  # fmt: skip

    # Subclasses written for torch call this in their own forward.
    def _output_padding(
        self,
        input: jax.Array,
        output_size: Sequence[int] | None,
        stride: Sizes,
        padding: Sizes,
        kernel_size: Sizes,
        num_spatial_dims: int,
        dilation: Sizes | None = None,
    ) -> tuple[int, ...]:
        """The output padding that gives this size."""
        if output_size is None:
            return self.output_padding
        where, dims = type(self).__name__, num_spatial_dims
        ops.is_batched(where, input, dims)
        if len(output_size) not in (dims, input.ndim):
            raise ValueError(
                f"{where}: output_size must have {dims} or {input.ndim} items for input of shape "
                f"{input.shape}, got {output_size}"
            )
        size = np.array(self._sizes("output_size", output_size[-dims:]))
        spans = self._spans(kernel_size, 1 if dilation is None else dilation)
        reach = (np.array(input.shape[-dims:]) - 1) * stride + spans + 1
        smallest = reach - 2 * np.array(padding)
        largest = smallest + stride - 1
        if (size < smallest).any() or (size > largest).any():
            raise ValueError(
                f"{where}: input of shape {input.shape} gives output sizes from "
                f"{smallest.tolist()} to {largest.tolist()}, got output_size={output_size}"
            )
        return tuple((size - smallest).tolist())


@ops.documented(_FILTERS, F.conv1d, _CONV, **RANKS[1])
class Conv1d(_Conv):
    """Slide learned filters over ``(N, C, L)`` or ``(C, L)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Conv1d(3, 16, kernel_size=5, stride=2)(jnp.ones((2, 3, 21))).shape
    (2, 16, 9)
    """

    _dims = 1


@ops.documented(_FILTERS, F.conv2d, _CONV, **RANKS[2])
class Conv2d(_Conv):
    """Slide learned filters over ``(N, C, H, W)`` or ``(C, H, W)`` input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.Conv2d(3, 16, 5, padding="same")(jnp.ones((2, 3, 8, 8))).shape
    (2, 16, 8, 8)
    """

    _dims = 2


@ops.documented(_FILTERS, F.conv3d, _CONV, **RANKS[3])
class Conv3d(_Conv):
    """Slide learned filters over ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input."""

    _dims = 3


@ops.documented(_FILTERS, F.conv_transpose1d, _CONV_TRANSPOSE, **RANKS[1])
class ConvTranspose1d(_ConvTranspose):
    """The transpose of ``Conv1d``, which learns to enlarge its input."""

    _dims = 1


@ops.documented(_FILTERS, F.conv_transpose2d, _CONV_TRANSPOSE, **RANKS[2])
class ConvTranspose2d(_ConvTranspose):
    """The transpose of ``Conv2d``, which learns to enlarge its input.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> nn.ConvTranspose2d(3, 1, 3, stride=2)(jnp.ones((3, 4, 4)), output_size=(9, 10)).shape
    (1, 9, 10)
    """

    _dims = 2


@ops.documented(_FILTERS, F.conv_transpose3d, _CONV_TRANSPOSE, **RANKS[3])
class ConvTranspose3d(_ConvTranspose):
    """The transpose of ``Conv3d``, which learns to enlarge its input."""

    _dims = 3


@ops.documented(F.unfold)
class Unfold(WithSettings):
    """Lay out each window of an image as a column."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


@ops.documented(F.fold)
class Fold(WithSettings):
    """Put the columns of ``Unfold`` back into an image, adding them where they overlap."""

    _shown = ("output_size", "kernel_size", "dilation", "padding", "stride")

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: ArrayLike) -> jax.Array:
        return F.fold(
            input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride
        )
