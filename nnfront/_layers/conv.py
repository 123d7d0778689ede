"""Convolution layers, and the layers that lay out their windows."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from .. import functional as F
from .._arrays import ArrayLike, Device, DType, as_array, full
from .._cells import Parameter
from .._module import Module
from .._ops import ops
from ..functional._conv import Sizes
from .linear import reset_by_fan_in

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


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
        self.register_parameter("bias", None)
        if bias:
            self.bias = Parameter(full((out_channels,), 0, device, dtype))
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

    # Such subclasses also read this.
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


class Conv1d(_Conv):
    """Convolve ``(N, C, L)`` or ``(C, L)`` input. See ``Conv2d``."""

    _dims = 1


class Conv2d(_Conv):
    """Convolve ``(N, C, H, W)`` or ``(C, H, W)`` input with learned filters.

    See ``F.conv2d`` for the arguments. ``padding_mode`` is ``"zeros"`` or a mode of ``F.pad``:
    ``"reflect"``, ``"replicate"`` or ``"circular"``.

    >>> import jax.numpy as jnp
    >>> Conv2d(3, 16, 5, padding="same")(jnp.ones((2, 3, 8, 8))).shape
    (2, 16, 8, 8)
    """

    _dims = 2


class Conv3d(_Conv):
    """Convolve ``(N, C, D, H, W)`` or ``(C, D, H, W)`` input. See ``Conv2d``."""

    _dims = 3


class ConvTranspose1d(_ConvTranspose):
    """The transpose of ``Conv1d``; see ``ConvTranspose2d``."""

    _dims = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of ``Conv2d``, a learned upsampling. See ``F.conv_transpose2d``.

    A strided convolution maps several sizes to one; ``output_size`` says which to return to.

    >>> import jax.numpy as jnp
    >>> ConvTranspose2d(3, 1, 3, stride=2)(jnp.ones((3, 4, 4)), output_size=(9, 10)).shape
    (1, 9, 10)
    """

    _dims = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of ``Conv3d``; see ``ConvTranspose2d``."""

    _dims = 3


class Unfold(Module):
    """Lay out each window of an image as a column. See ``F.unfold``."""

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

    def extra_repr(self) -> str:
        return _window_repr(self)


class Fold(Module):
    """Add the columns of ``Unfold`` back into an image. See ``F.fold``."""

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

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {_window_repr(self)}"


def _window_repr(layer: Fold | Unfold) -> str:
    return (
        f"kernel_size={layer.kernel_size}, dilation={layer.dilation}, "
        f"padding={layer.padding}, stride={layer.stride}"
    )
