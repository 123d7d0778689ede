"""The Lua layers that compute something other than a layer of ``torch.nn`` does."""

import inspect
import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import nnfront as nn
import nnfront.functional as F


class LuaLayer(nn.Module):
    """A layer that keeps each argument of its constructor under the same name."""

    def extra_repr(self) -> str:
        names = inspect.signature(type(self)).parameters
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names if hasattr(self, name))


def batched_axis(dim: int, input_dims: int | None, input: jax.Array) -> int:
    """``dim`` counts within one sample if the layer knows how many dimensions a sample has."""
    is_batch = input_dims is not None and input.ndim == input_dims + 1
    return dim + 1 if is_batch and dim >= 0 else dim


class _TakesOneSample(nn.Module):
    """Lua reads three dimensions as one image, where torch reads a batch of sequences."""

    def forward(self, input: Any) -> Any:
        if input.ndim % 2:
            return super().forward(input[None])[0]
        return super().forward(input)


class Upsample(_TakesOneSample, nn.Upsample):
    """Resizes an image or a batch of images."""


class LocalResponseNorm(_TakesOneSample, nn.LocalResponseNorm):
    """Normalizes across the channels of an image or a batch of images."""


class PReLU(_TakesOneSample, nn.PReLU):
    """Has a slope for each channel of a sample, in a batch or not."""


class View(LuaLayer):
    """Reshapes to ``size``; what is left over becomes a batch dimension."""

    def __init__(self, size: tuple[int, ...], input_dims: int | None = None) -> None:
        super().__init__()
        self.size, self.input_dims = size, input_dims

    def forward(self, input: jax.Array) -> jax.Array:
        leading = 0 if self.input_dims is None else max(input.ndim - self.input_dims, 0)
        if -1 in self.size:
            batch = math.prod(input.shape[:leading])
        else:
            batch = input.size // math.prod(self.size)
        return jnp.reshape(input, (batch, *self.size) if leading or batch > 1 else self.size)


class Reshape(LuaLayer):
    """Reshapes each sample to ``size``. With no ``batch_mode``, the input's shape decides."""

    def __init__(self, size: tuple[int, ...], batch_mode: bool | None = None) -> None:
        super().__init__()
        self.size, self.batch_mode = size, batch_mode

    def forward(self, input: jax.Array) -> jax.Array:
        is_batch = self.batch_mode
        if is_batch is None:
            is_batch = input.size != math.prod(self.size) or len(input) == 1
        return jnp.reshape(input, (len(input), *self.size) if is_batch else self.size)


class Transpose(LuaLayer):
    """Swaps pairs of dimensions in turn."""

    def __init__(self, swaps: tuple[tuple[int, int], ...]) -> None:
        super().__init__()
        self.swaps = swaps

    def forward(self, input: jax.Array) -> jax.Array:
        for first, second in self.swaps:
            input = jnp.swapaxes(input, first, second)
        return input


class Narrow(LuaLayer):
    """Keeps ``length`` slices from ``start``. A length of -1 reaches the end."""

    def __init__(self, dim: int, start: int, length: int) -> None:
        super().__init__()
        self.dim, self.start, self.length = dim, start, length

    def forward(self, input: jax.Array) -> jax.Array:
        size = input.shape[self.dim]
        end = self.start + self.length if self.length >= 0 else size + self.length + 1
        return jax.lax.slice_in_dim(jnp.asarray(input), self.start, end, axis=self.dim)


class Select(LuaLayer):
    """Picks one slice along ``dim``."""

    def __init__(self, dim: int, index: int) -> None:
        super().__init__()
        self.dim, self.index = dim, index

    def forward(self, input: jax.Array) -> jax.Array:
        return jax.lax.index_in_dim(jnp.asarray(input), self.index, self.dim, keepdims=False)


class Padding(LuaLayer):
    """Adds ``pad`` slices of ``value`` at the end of ``dim``, or if negative, at its start."""

    def __init__(self, dim: int, pad: int, input_dims: int | None = None, value: float = 0) -> None:
        super().__init__()
        self.dim, self.pad, self.input_dims, self.value = dim, pad, input_dims, value

    def forward(self, input: jax.Array) -> jax.Array:
        widths = [(0, 0)] * input.ndim
        axis = batched_axis(self.dim, self.input_dims, input)
        widths[axis] = (max(-self.pad, 0), max(self.pad, 0))
        return jnp.pad(input, widths, constant_values=self.value)


class Sum(LuaLayer):
    """Sums or averages over ``dim``."""

    def __init__(
        self, dim: int, input_dims: int | None = None, average: bool = False, squeeze: bool = True
    ) -> None:
        super().__init__()
        self.dim, self.input_dims, self.average, self.squeeze = dim, input_dims, average, squeeze

    def forward(self, input: jax.Array) -> jax.Array:
        axis = batched_axis(self.dim, self.input_dims, input)
        keep = input.ndim == 1 or not self.squeeze
        return (jnp.mean if self.average else jnp.sum)(input, axis, keepdims=keep)


class SoftMax(LuaLayer):
    """A softmax over the features of vectors or the channels of images, in a batch or not."""

    def __init__(self, log: bool = False) -> None:
        super().__init__()
        self.log = log

    def forward(self, input: jax.Array) -> jax.Array:
        return (F.log_softmax if self.log else F.softmax)(input, 0 if input.ndim % 2 else 1)


class SampleSoftMax(SoftMax):
    """cudnn's softmax, which spans every channel and pixel of an image."""

    def forward(self, input: jax.Array) -> jax.Array:
        rows = jnp.reshape(input, (1 if input.ndim % 2 else len(input), -1))
        return super().forward(rows).reshape(input.shape)


class ScaleShift(LuaLayer):
    """Lua's ``MulConstant`` and ``AddConstant``."""

    def __init__(self, scale: float = 1, shift: float = 0) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, input: jax.Array) -> jax.Array:
        return jnp.asarray(input) * self.scale + self.shift


class Abs(LuaLayer):
    """The absolute value."""

    def forward(self, input: jax.Array) -> jax.Array:
        return jnp.abs(input)


class Square(LuaLayer):
    """Squares each element."""

    def forward(self, input: jax.Array) -> jax.Array:
        return jnp.square(input)


class Sqrt(LuaLayer):
    """The root of each element plus ``eps``. Where that is zero, so is the gradient."""

    def __init__(self, eps: float = 0) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, input: jax.Array) -> jax.Array:
        shifted = jnp.asarray(input) + self.eps
        is_zero = shifted == 0
        return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, shifted)))


class LookupTable(LuaLayer):
    """An embedding whose indices count from 1, and may be floats."""

    def __init__(
        self,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2,
        scale_grad_by_freq: bool = False,
    ) -> None:
        super().__init__()
        self.padding_idx, self.max_norm = padding_idx, max_norm
        self.norm_type, self.scale_grad_by_freq = norm_type, scale_grad_by_freq

    def forward(self, input: jax.Array) -> jax.Array:
        rows = jnp.asarray(input).astype(int) - 1
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return F.embedding(rows, self.weight, *settings)


class SubSampling(LuaLayer):
    """Sums each window, then scales and shifts each channel."""

    def __init__(self, kernel_size: tuple[int, int], stride: tuple[int, int]) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride

    def forward(self, input: jax.Array) -> jax.Array:
        _require_channels(self, input, len(self.weight))
        sums = F.avg_pool2d(input, self.kernel_size, self.stride, divisor_override=1)
        scaled: jax.Array = sums * self.weight[:, None, None] + self.bias[:, None, None]
        return scaled


class ConvolutionMap(LuaLayer):
    """A convolution with one kernel for each row of ``connTable``: an input and an output plane."""

    def __init__(self, in_channels: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.in_channels, self.stride = in_channels, stride

    def forward(self, input: jax.Array) -> jax.Array:
        _require_channels(self, input, self.in_channels)
        sources, targets = self.connTable.value.T - 1
        planes = jnp.asarray(input)[..., sources, :, :]
        each = F.conv2d(planes, self.weight[:, None], None, self.stride, groups=len(sources))
        shape = (*each.shape[:-3], len(self.bias), *each.shape[-2:])
        biases = jnp.broadcast_to(self.bias[:, None, None], shape).astype(each.dtype)
        return biases.at[..., targets, :, :].add(each)


def _require_channels(layer: LuaLayer, input: jax.Array, channels: int) -> None:
    if input.ndim not in (3, 4) or input.shape[-3] != channels:
        raise ValueError(
            f"{type(layer).__name__} takes images of {channels} channels, "
            f"but got shape {input.shape}"
        )


class Normalize(LuaLayer):
    """Scales each vector to a ``p``-norm of 1. ``eps`` goes under the root."""

    def __init__(self, p: float, eps: float) -> None:
        super().__init__()
        self.p, self.eps = p, eps

    def forward(self, input: jax.Array) -> jax.Array:
        magnitudes = jnp.abs(input)
        if math.isinf(self.p):
            return input / (nn.ops.largest(magnitudes, -1, keepdims=True) + self.eps)
        return input / ((magnitudes**self.p).sum(-1, keepdims=True) + self.eps) ** (1 / self.p)


class UnscaledDropout(LuaLayer):
    """The dropout that scales by ``1 - p`` in evaluation, and not at all in training."""

    def __init__(self, p: float, channels: bool = False) -> None:
        super().__init__()
        self.p, self.channels = p, channels

    def forward(self, input: jax.Array) -> jax.Array:
        input = jnp.asarray(input)
        if not self.training:
            return input * (1 - self.p)
        shape = (*input.shape[:-2], 1, 1) if self.channels else input.shape
        return input * jax.random.bernoulli(nn.next_key(), 1.0 - self.p, shape)


class TotalVariation(LuaLayer):
    """Passes images through, and adds the gradient of a smoothness penalty on the way back."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength

    def forward(self, input: jax.Array) -> jax.Array:
        return _smoothed(self.strength, jnp.asarray(input))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _smoothed(strength: float, images: jax.Array) -> jax.Array:
    return images


def _roughness(images: jax.Array) -> jax.Array:
    corner = images[..., :-1, :-1]
    return jnp.sum((corner - images[..., :-1, 1:]) ** 2 + (corner - images[..., 1:, :-1]) ** 2) / 2


def _smoothed_backward(strength: float, images: jax.Array, grad: jax.Array) -> Any:
    return (grad + strength * jax.grad(_roughness)(images),)


_smoothed.defvjp(lambda strength, images: (images, images), _smoothed_backward)
