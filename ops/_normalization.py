"""Batch normalisation, on ``(N, C, ...)`` arrays."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from ._checks import accumulation_dtype, check_floating, widen
from ._cpu.sums import channel_sum
from ._docstrings import documented
from ._moments import in_fused_passes, moments
from ._registry import define, register
from ._texts import BATCH_NORM


def check_norm_operands(
    where: str, input: jax.Array, shape: tuple[int, ...], **operands: jax.Array | None
) -> None:
    """Refuse weights and statistics of another ``shape``, or of a dtype unfit for ``input``.

    They may be float32 for bfloat16 or float16 input. ``None`` passes.
    """
    check_floating(where, input=input)
    for name, operand in operands.items():
        if operand is None:
            continue
        if operand.shape != shape:
            raise ValueError(
                f"{where}: input of shape {input.shape} needs {name} of shape {shape}, got "
                f"{operand.shape}. Check the layer's size, and the order of the input's axes."
            )
        if operand.dtype not in (input.dtype, accumulation_dtype(input.dtype)):
            raise TypeError(
                f"{where}: input is {input.dtype}, but {name} is {operand.dtype}. "
                "Convert an array with .astype(dtype), or a model with .to(dtype)."
            )


def _check_channels(input: jax.Array, **operands: jax.Array | None) -> None:
    if input.ndim < 2:
        raise ValueError(f"batch_norm: expected input of shape (N, C, ...), got {input.shape}")
    check_norm_operands("batch_norm", input, input.shape[1:2], **operands)


def _spread(vector: jax.Array, input: jax.Array) -> jax.Array:
    """Line up a value for each channel with ``input``."""
    return jnp.expand_dims(vector, (0, *range(2, input.ndim)))


def _channel_count(array: jax.Array) -> int:
    """The number of values in a channel; 1 for an empty batch, to keep NaN out of gradients."""
    return max(array.shape[0] * math.prod(array.shape[2:]), 1)


def _channel_scale(var: jax.Array, weight: jax.Array | None, eps: float) -> jax.Array:
    inverse_std = jax.lax.rsqrt(var + eps)
    return inverse_std if weight is None else inverse_std * weight


def _rescale(centered: jax.Array, scale: jax.Array, bias: jax.Array | None) -> jax.Array:
    output = centered * _spread(scale, centered)
    return output if bias is None else output + _spread(bias, centered)


@define("batch_norm", byproducts=("mean", "var"), needs=("input", "weight", "mean", "var"))
@documented(BATCH_NORM)
def batch_norm(
    input: jax.Array,
    weight: jax.Array | None = None,
    bias: jax.Array | None = None,
    *,
    eps: float = 1e-5,
) -> None:
    """Standardise each channel by its own statistics in this batch, as in training.

    It returns the output, and each channel's ``mean`` and biased ``var``. The backward needs
    ``input``, ``weight``, ``mean`` and ``var``.
    """
    _check_channels(input, weight=weight, bias=bias)
    if input.shape[0] * math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"batch_norm: training needs more than 1 value per channel, got input of shape "
            f"{input.shape}. Use a larger batch, drop the last short one, or call model.eval()."
        )
    if not eps > 0:
        raise ValueError(f"batch_norm: eps must be positive in training, got {eps}")


@register(batch_norm)
def _batch_norm_forward(
    input: jax.Array, weight: jax.Array | None, bias: jax.Array | None, *, eps: float
) -> tuple[jax.Array, ...]:
    found = moments(input, (0, *range(2, input.ndim)), in_fused_passes)
    mean, var = (found.origin + found.offset).ravel(), found.var.ravel()
    weight, bias = jax.tree.map(widen, (weight, bias))
    output = _rescale(widen(input) - _spread(mean, input), _channel_scale(var, weight, eps), bias)
    return output.astype(input.dtype), mean, var


@register(batch_norm, backward=True, upcast=True)
def _batch_norm_backward(
    grad: jax.Array,
    input: jax.Array,
    weight: jax.Array | None,
    mean: jax.Array,
    var: jax.Array,
    *,
    eps: float,
) -> tuple[jax.Array, ...]:
    count = _channel_count(input)
    centered = input - _spread(mean, input)
    inverse_std = jax.lax.rsqrt(var + eps)
    grad_bias = channel_sum(grad)
    grad_weight = channel_sum(grad * (input + _spread(-mean, input))) * inverse_std
    # What only moves a channel's mean or variance leaves the output as it is.
    absorbed = _rescale(centered, grad_weight * inverse_std / count, grad_bias / count)
    grad_input = _rescale(grad - absorbed, _channel_scale(var, weight, eps), None)
    return grad_input, grad_weight, grad_bias


@define("batch_norm_inference", needs=("input", "mean", "var", "weight"))
@documented(BATCH_NORM)
def batch_norm_inference(
    input: jax.Array,
    mean: jax.Array,
    var: jax.Array,
    weight: jax.Array | None = None,
    bias: jax.Array | None = None,
    *,
    eps: float = 1e-5,
) -> None:
    """Standardise each channel by given statistics, as in evaluation.

    The backward needs ``input``, ``mean``, ``var`` and ``weight``.

    Args:
        mean, var: ``(C,)`` each: the mean and the variance to use for each channel.
    """
    _check_channels(input, running_mean=mean, running_var=var, weight=weight, bias=bias)
    if not eps >= 0:
        raise ValueError(f"batch_norm: eps cannot be negative, got {eps}")


@register(batch_norm_inference, upcast=True)
def _inference_forward(
    input: jax.Array,
    mean: jax.Array,
    var: jax.Array,
    weight: jax.Array | None,
    bias: jax.Array | None,
    *,
    eps: float,
) -> jax.Array:
    return _rescale(input - _spread(mean, input), _channel_scale(var, weight, eps), bias)


@register(batch_norm_inference, backward=True, upcast=True)
def _inference_backward(
    grad: jax.Array,
    input: jax.Array,
    mean: jax.Array,
    var: jax.Array,
    weight: jax.Array | None,
    *,
    eps: float,
) -> tuple[jax.Array, ...]:
    scale = _channel_scale(var, weight, eps)
    grad_bias = channel_sum(grad)
    grad_scale = channel_sum(grad * (input - _spread(mean, input)))
    return (
        _rescale(grad, scale, None),
        -grad_bias * scale,
        -0.5 * grad_scale * scale / (var + eps),
        grad_scale * jax.lax.rsqrt(var + eps),
        grad_bias,
    )
