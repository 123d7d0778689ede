"""Normalisation over a batch, an instance, a group of channels or the last axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.autocast import as_precise
from .._arrays.convert import ArrayLike, as_array, as_optional_array, detach
from .._arrays.find_ops import ops
from .._arrays.writable import unwrap
from .._cells.base import CellBase
from ._widening import widen, widened

Shape = int | Iterable[int]

_PER_CHANNEL = """
Args:
    input: An array of shape ``(N, C, ...)``, for N samples of C channels. The result has the
        same shape.
    weight: A factor for each channel, of shape ``(C,)``, or ``None``.
    bias: A number to add to each channel, of shape ``(C,)``, or ``None``.
    eps: A small number that is added to the variance, to avoid a division by zero.
    momentum: How far an update moves the running statistics: each becomes
        ``(1 - momentum) * old + momentum * new``.
"""

_LAST_AXES = """
Args:
    input: An array of shape ``(..., *normalized_shape)``. The result has the same shape.
    normalized_shape: The sizes of the last axes, over which the statistics are taken. One int
        means the last axis alone.
    weight: A factor for each element, of shape ``normalized_shape``, or ``None``.
    bias: A number to add to each element, of shape ``normalized_shape``, or ``None``.
"""


def as_shape(normalized_shape: Shape) -> tuple[int, ...]:
    sizes = normalized_shape if isinstance(normalized_shape, Iterable) else [normalized_shape]
    return tuple(map(operator.index, sizes))


def _standardize(input: jax.Array, axes: tuple[int, ...], eps: jax.Array) -> jax.Array:
    centered, var = ops.center(input, axes)
    return centered * jax.lax.rsqrt(var + eps)


def _by_group(
    grouped: jax.Array, weight: jax.Array | None, bias: jax.Array | None, eps: jax.Array
) -> jax.Array:
    """Normalise ``(N, groups, channels of a group, ...)``, with a weight for each channel."""
    shape = (1, *grouped.shape[1:3], *[1] * (grouped.ndim - 3))
    scale = jnp.ones(shape) if weight is None else weight.reshape(shape)
    shift = jnp.zeros(shape) if bias is None else bias.reshape(shape)
    operands = (jnp.asarray(x, grouped.dtype) for x in (scale, shift, eps))
    return ops.normalize_groups(grouped, *operands)


def _affine(
    input: jax.Array, weight: jax.Array | None, bias: jax.Array | None, first_axis: int
) -> jax.Array:
    """Apply ``weight`` and ``bias``, whose axes are those of ``input`` from ``first_axis`` on."""

    def lined_up(operand: jax.Array) -> jax.Array:
        trailing = input.ndim - first_axis - operand.ndim
        return widen(operand).reshape((1,) * first_axis + operand.shape + (1,) * trailing)

    output = input if weight is None else input * lined_up(weight)
    return output if bias is None else output + lined_up(bias)


def _check_channels(where: str, input: jax.Array, **operands: Any) -> None:
    if input.ndim < 2:
        raise ValueError(f"{where}: expected input of shape (N, C, ...), got {input.shape}")
    ops.check_norm_operands(where, input, input.shape[1:2], **operands)


def _cells_to_update(where: str, input: jax.Array, mean: Any, var: Any) -> list[CellBase]:
    """The running mean and variance, checked before either is written. Empty if there are none."""
    if mean is None and var is None:
        return []
    for name, cell in (("running_mean", mean), ("running_var", var)):
        if not isinstance(cell, CellBase):
            raise TypeError(
                f"{where}: training updates {name}, so it must be an nn.Buffer, got "
                f"{type(cell).__name__}. Pass two Buffers, or None for both statistics."
            )
    _check_channels(where, input, running_mean=mean, running_var=var)
    return [mean, var] if input.size else []


@jax.jit(static_argnames="count")
def _blend(
    running: list[jax.Array], mean: jax.Array, var: jax.Array, momentum: jax.Array, count: int
) -> list[jax.Array]:
    """Move the running statistics towards those of ``count`` values, the variance unbiased."""
    latest = (mean, var * (count / (count - 1)))
    blended = [
        ((1 - momentum) * widen(old) + momentum * new).astype(old.dtype)
        for old, new in zip(running, latest, strict=True)
    ]
    return jax.lax.stop_gradient(blended)


def _update(
    cells: list[CellBase], mean: jax.Array, var: jax.Array, momentum: Any, count: int
) -> None:
    blended = _blend([cell.detach() for cell in cells], mean, var, momentum, count)
    for cell, value in zip(cells, blended, strict=True):
        cell.copy_(value)


def _with_running_statistics(
    where: str, input: jax.Array, statistics: tuple[Any, Any], affine: Iterable[Any], eps: float
) -> jax.Array:
    if any(statistic is None for statistic in statistics):
        raise ValueError(
            f"{where}: running_mean and running_var are needed unless the input's own statistics "
            "are used. Pass both, or normalise as in training."
        )
    mean, var = (detach(as_array(statistic)) for statistic in statistics)
    return ops.batch_norm_inference(input, mean, var, *affine, eps=eps)


@ops.documented(_PER_CHANNEL)
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float | jax.Array = 0.1,
    eps: float = 1e-5,
) -> jax.Array:
    """Standardise each channel over the batch, then scale and shift it.

    The result is ``(input - mean) / sqrt(var + eps) * weight + bias`` (Ioffe and Szegedy, 2015,
    "Batch Normalization"). In training, ``mean`` and ``var`` are taken over all axes but the
    channels, and the running statistics move towards them. Otherwise the running statistics are
    used. The variance that normalises a batch is the biased one, and the running variance is
    unbiased.

    Args:
        running_mean, running_var: The running statistics, of shape ``(C,)``. Training updates them,
            so they must then be two ``Buffer`` objects, or both ``None``.
        training: Whether to use the batch's own statistics, and update the running ones.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.batch_norm(jnp.array([[0.0], [200.0]]), None, None, training=True).round(3)
    Array([[-1.],
           [ 1.]], dtype=float32)
    """
    x, affine = as_array(input), (as_optional_array(weight), as_optional_array(bias))
    if x.shape == (0,):  # torch takes it for an empty batch, of any number of channels
        given = (running_mean, running_var, *affine)
        channels = next((math.prod(np.shape(array)) for array in given if array is not None), 1)
        return batch_norm(x.reshape(0, channels), *given, training, momentum, eps).ravel()
    if not training:
        return _with_running_statistics("batch_norm", x, (running_mean, running_var), affine, eps)
    cells = _cells_to_update("batch_norm", x, running_mean, running_var)
    output: jax.Array
    output, mean, var = ops.batch_norm(x, *affine, eps=eps)
    if cells:
        _update(cells, mean, var, momentum, x.size // x.shape[1])
    return output


@ops.documented(_PER_CHANNEL)
def instance_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None = None,
    running_var: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> jax.Array:
    """Standardise each channel of each sample, then scale and shift it.

    The result is ``(input - mean) / sqrt(var + eps) * weight + bias``, where the mean and the
    biased variance are taken over the spatial axes. Those must hold more than one element.

    Args:
        running_mean, running_var: Running statistics of shape ``(C,)``, or ``None``. With
            ``use_input_stats`` they move towards the batch's average, and must be ``Buffer``
            objects.
        use_input_stats: Whether to normalise by the input's own statistics. If false, the running
            ones are used.
    """
    x, scale, shift = as_array(input), as_optional_array(weight), as_optional_array(bias)
    _check_channels("instance_norm", x, weight=scale, bias=shift)
    if not use_input_stats:
        statistics = (running_mean, running_var)
        return _with_running_statistics("instance_norm", x, statistics, (scale, shift), eps)
    count = math.prod(x.shape[2:])
    if count == 1:
        raise ValueError(
            f"instance_norm: each channel needs more than 1 spatial element, got input of shape "
            f"{x.shape}. Use a larger input, or GroupNorm."
        )
    cells = _cells_to_update("instance_norm", x, running_mean, running_var)
    output = _instance_norm(x, scale, shift, eps)
    if cells:
        mean, var = _average_instance_moments(detach(x))
        _update(cells, mean, var, momentum, count)
    return output


@widened(like_input="instance_norm")
def _instance_norm(
    input: jax.Array, weight: jax.Array | None, bias: jax.Array | None, eps: jax.Array
) -> jax.Array:
    return _by_group(input[:, :, None], weight, bias, eps).squeeze(2)


@jax.jit
def _average_instance_moments(input: jax.Array) -> tuple[jax.Array, jax.Array]:
    wide, spatial = widen(input), tuple(range(2, input.ndim))
    _, var = ops.center(wide, spatial)
    return wide.mean((0, *spatial)), var.mean((0, *spatial))


def check_groups(where: str, num_groups: int, num_channels: int) -> None:
    if num_groups < 1 or num_channels % num_groups:
        raise ValueError(
            f"{where}: {num_channels} channels cannot be split into num_groups={num_groups} "
            "equal groups. Choose a divisor of the number of channels."
        )


@ops.documented(_PER_CHANNEL)
def group_norm(
    input: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> jax.Array:
    """Standardise groups of channels in each sample, then scale and shift each channel.

    The result is ``(input - mean) / sqrt(var + eps) * weight + bias``, where the mean and the
    biased variance are taken over one group's channels and all spatial axes (Wu and He, 2018,
    "Group Normalization"). No sample affects another, and training and evaluation are alike.

    Args:
        num_groups: How many groups of neighbouring channels there are. It must divide the number of
            channels.
    """
    x, scale, shift = as_precise(input), as_precise(weight), as_precise(bias)
    _check_channels("group_norm", x, weight=scale, bias=shift)
    check_groups("group_norm", num_groups, x.shape[1])
    if x.size == num_groups:
        raise ValueError(
            f"group_norm: input of shape {x.shape} has only 1 value for each of its {num_groups} "
            "groups. Use fewer groups or a larger input."
        )
    return _group_norm(x, scale, shift, eps, num_groups=operator.index(num_groups))


@widened(like_input="group_norm")
def _group_norm(
    input: jax.Array,
    weight: jax.Array | None,
    bias: jax.Array | None,
    eps: jax.Array,
    *,
    num_groups: int,
) -> jax.Array:
    batch, channels, *spatial = input.shape
    grouped = input.reshape(batch, num_groups, channels // num_groups, *spatial)
    return _by_group(grouped, weight, bias, eps).reshape(input.shape)


def _last_axes(
    where: str, input: jax.Array, normalized_shape: Shape, **operands: jax.Array | None
) -> tuple[int, ...]:
    shape = as_shape(normalized_shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise ValueError(
            f"{where}: normalized_shape={shape} must be the sizes of one or more last axes of "
            f"the input, which has shape {input.shape}"
        )
    ops.check_norm_operands(where, input, shape, **operands)
    return tuple(range(input.ndim - len(shape), input.ndim))


@ops.documented(_LAST_AXES, _PER_CHANNEL)
def layer_norm(
    input: ArrayLike,
    normalized_shape: Shape,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> jax.Array:
    """Standardise over the last axes, then scale and shift each element.

    The result is ``(input - mean) / sqrt(var + eps) * weight + bias``, where the mean and the
    biased variance are taken over the last axes (Ba et al., 2016, "Layer Normalization"). No sample
    affects another, and training and evaluation are alike.

    >>> import jax.numpy as jnp
    >>> import nnfront.functional as F
    >>> F.layer_norm(jnp.array([0.0, 200.0]), (2,)).round(3)
    Array([-1.,  1.], dtype=float32)
    """
    x, scale, shift = as_precise(input), as_precise(weight), as_precise(bias)
    axes = _last_axes("layer_norm", x, normalized_shape, weight=scale, bias=shift)
    eps = unwrap(eps)
    if isinstance(eps, jax.core.Tracer):  # The op's is fixed when it is compiled.
        return _layer_norm(x, scale, shift, eps, axes=axes)
    return ops.layer_norm(x, scale, shift, dims=len(axes), eps=eps)


@widened(like_input="layer_norm")
def _layer_norm(
    input: jax.Array,
    weight: jax.Array | None,
    bias: jax.Array | None,
    eps: jax.Array,
    *,
    axes: tuple[int, ...],
) -> jax.Array:
    return _affine(_standardize(input, axes, eps), weight, bias, axes[0])


@ops.documented(_LAST_AXES)
def rms_norm(
    input: ArrayLike,
    normalized_shape: Shape,
    weight: ArrayLike | None = None,
    eps: float | None = None,
) -> jax.Array:
    """Divide by the root mean square over the last axes, then scale each element.

    The result is ``input / sqrt(mean(input ** 2) + eps) * weight`` (Zhang and Sennrich, 2019, "Root
    Mean Square Layer Normalization").

    Args:
        eps: A small number that is added to the mean square. By default it is the machine epsilon
            of float32, or that of float64 for float64 input.
    """
    x, scale = as_precise(input), as_optional_array(weight)
    if scale is not None:  # Unlike the other norms, torch's takes a weight of any precision.
        scale = scale.astype(ops.accumulation_dtype(x.dtype))
    axes = _last_axes("rms_norm", x, normalized_shape, weight=scale)
    return _rms_norm(x, scale, eps, axes=axes)


@widened(like_input="rms_norm")
def _rms_norm(
    input: jax.Array, weight: jax.Array | None, eps: jax.Array | None, *, axes: tuple[int, ...]
) -> jax.Array:
    floor = np.finfo(input.dtype).eps if eps is None else eps
    mean_square = jnp.square(input).mean(axes, keepdims=True)
    return _affine(input * jax.lax.rsqrt(mean_square + floor), weight, None, axes[0])


def local_response_norm(
    input: ArrayLike, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> jax.Array:
    """Damp each element by the activity of the neighbouring channels at its position.

    The result is ``input / (k + alpha * m) ** beta``, where ``m`` is the mean square over a window
    of ``size`` channels.

    Args:
        input: An array of shape ``(N, C, ...)``, with at least one spatial axis. The result has the
            same shape.
        size: How many neighbouring channels a window has.
        alpha: The factor on the mean square.
        beta: The power to which the divisor is raised.
        k: The number that is added to the scaled mean square.
    """
    return ops.cross_map_lrn(as_precise(input), size=size, alpha=alpha, beta=beta, k=k)
