"""Folding a batch norm in eval mode into the convolution or linear layer before it."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.convert import ArrayLike, as_array, as_optional_array
from .._arrays.find_ops import ops
from .._cells.cells import Parameter
from .._module.module import Module
from ._computed import AnyModule
from ._parametrization_list import cell_like

__all__ = [
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
]


@partial(jax.jit, static_argnums=4)
def _folded(
    weight: jax.Array, bias: jax.Array | None, norm: list[Any], eps: float, groups: int | None
) -> tuple[jax.Array, jax.Array]:
    """``groups`` is set for a transposed weight, whose outputs lie along two axes."""
    mean, variance, gain, shift = (None if x is None else ops.widen(x) for x in norm)
    assert mean is not None and variance is not None
    scale = jax.lax.rsqrt(variance + eps) * (1 if gain is None else gain)
    window = (1,) * (weight.ndim - 2)
    if groups is None:
        factors, outputs = scale.reshape(-1, 1, *window), len(weight)
    else:
        rows = jnp.repeat(scale.reshape(groups, -1), len(weight) // groups, axis=0)
        factors, outputs = rows.reshape(*rows.shape, *window), len(scale)
    start = jnp.zeros(outputs, weight.dtype) if bias is None else bias
    offset = (start - mean) * scale + (0 if shift is None else shift)
    return (weight * factors).astype(weight.dtype), offset.astype(start.dtype)


def _fuse(
    caller: str, weight: Any, bias: Any, norm: list[Any], eps: float, transpose: bool
) -> tuple[Parameter, Parameter]:
    array, offset = as_array(weight), as_optional_array(bias)
    vectors = [as_array(norm[0]), as_array(norm[1]), *map(as_optional_array, norm[2:])]
    shapes = [vector.shape for vector in vectors if vector is not None]
    features, groups = as_array(norm[0]).size, None
    if array.ndim < 2 or set(shapes) != {(features,)}:
        fits = False
    elif transpose:
        groups = features // max(array.shape[1], 1)
        fits = groups > 0 and groups * array.shape[1] == features and len(array) % groups == 0
    else:
        # As in torch: a norm of one feature can follow a linear layer on an (N, 1, L) array.
        fits = features == len(array) or (features == 1 and array.ndim == 2)
    if not fits or (offset is not None and offset.shape != (features if groups else len(array),)):
        raise ValueError(
            f"{caller}: a {'transposed ' if transpose else ''}weight of shape {array.shape} and a "
            f"bias of shape {getattr(offset, 'shape', None)} do not fit a batch norm with arrays "
            f"of shapes {shapes}. It needs one feature for each output of the layer."
        )
    new_weight, new_bias = _folded(array, offset, vectors, eps, groups)
    return _parameter(weight, new_weight), _parameter(bias, new_bias)


def _parameter(old: Any, array: jax.Array) -> Any:
    """As in torch, it is trained only if it replaces a parameter that was."""
    return cell_like(old, array) if isinstance(old, Parameter) else Parameter(array, False)


def fuse_conv_bn_weights(
    conv_w: ArrayLike,
    conv_b: ArrayLike | None,
    bn_rm: ArrayLike,
    bn_rv: ArrayLike,
    bn_eps: float,
    bn_w: ArrayLike | None,
    bn_b: ArrayLike | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one convolution that also does the work of a batch norm.

    Args:
        conv_w: The convolution's weight.
        conv_b: Its bias, or None.
        bn_rm: The norm's running mean.
        bn_rv: Its running variance.
        bn_eps: What it adds to the variance.
        bn_w: Its weight, or None.
        bn_b: Its bias, or None.
        transpose: Whether the convolution is a transposed one.

    >>> one = jnp.ones(1)
    >>> weight, bias = fuse_conv_bn_weights(jnp.ones((1, 1, 2)), None, one, 4 * one, 0, None, None)
    >>> weight.value, bias.value
    (Array([[[0.5, 0.5]]], dtype=float32), Array([-0.5], dtype=float32))
    """
    norm = [bn_rm, bn_rv, bn_w, bn_b]
    return _fuse("fuse_conv_bn_weights", conv_w, conv_b, norm, bn_eps, transpose)


def fuse_linear_bn_weights(
    linear_w: ArrayLike,
    linear_b: ArrayLike | None,
    bn_rm: ArrayLike,
    bn_rv: ArrayLike,
    bn_eps: float,
    bn_w: ArrayLike | None,
    bn_b: ArrayLike | None,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one linear layer that also does the work of a batch norm.

    Args:
        linear_w: The layer's weight.
        linear_b: Its bias, or None.
        bn_rm: The norm's running mean.
        bn_rv: Its running variance.
        bn_eps: What it adds to the variance.
        bn_w: Its weight, or None.
        bn_b: Its bias, or None.

    >>> one = jnp.ones(1)
    >>> fuse_linear_bn_weights(jnp.ones((1, 2)), one, one, 4 * one, 0, one, one)[0].value
    Array([[0.5, 0.5]], dtype=float32)
    """
    norm = [bn_rm, bn_rv, bn_w, bn_b]
    return _fuse("fuse_linear_bn_weights", linear_w, linear_b, norm, bn_eps, False)


def _fused_layer(caller: str, layer: AnyModule, bn: Module, transpose: bool) -> AnyModule:
    name = type(layer).__name__
    if layer.training or bn.training:
        raise ValueError(f"{caller} is for inference. Call eval() on both layers first.")
    if bn.running_mean is None or bn.running_var is None:
        raise ValueError(
            f"{caller}: this {type(bn).__name__} keeps no running statistics, so what it does "
            "depends on each batch, and cannot be folded into weights."
        )
    if not {"weight", "bias"}.isdisjoint(layer._computed):
        raise ValueError(f"{caller}: this {name} is pruned or reparametrised. Remove that first.")
    if bool(transpose) != bool(getattr(layer, "transposed", transpose)):
        raise ValueError(f"{caller}: for a {name}, pass transpose={not transpose}.")
    if transpose and bn.running_mean.size != getattr(layer, "out_channels", bn.running_mean.size):
        raise ValueError(
            f"{caller}: the {name} has {layer.out_channels} outputs, which do not fit a batch norm "
            f"of {bn.running_mean.size} features."
        )
    norm = [bn.running_mean, bn.running_var, bn.weight, bn.bias]
    weight, bias = _fuse(caller, layer.weight, layer.bias, norm, bn.eps, transpose)
    fused = copy.deepcopy(layer)
    fused.weight, fused.bias = weight, bias
    return fused


def fuse_conv_bn_eval(conv: AnyModule, bn: Module, transpose: bool = False) -> AnyModule:
    """A copy of ``conv`` that computes ``bn(conv(x))``.

    Args:
        conv: A convolution in eval mode.
        bn: A batch norm in eval mode, with running statistics.
        transpose: Whether ``conv`` is a transposed convolution.

    >>> import nnfront as nn
    >>> fuse_conv_bn_eval(nn.Conv2d(3, 8, 1, bias=False).eval(), nn.BatchNorm2d(8).eval())
    Conv2d(3, 8, kernel_size=(1, 1), stride=(1, 1))
    """
    return _fused_layer("fuse_conv_bn_eval", conv, bn, transpose)


def fuse_linear_bn_eval(linear: AnyModule, bn: Module) -> AnyModule:
    """A copy of ``linear`` that computes ``bn(linear(x))``.

    Args:
        linear: A linear layer in eval mode.
        bn: A batch norm in eval mode, with running statistics for the layer's outputs.

    >>> import nnfront as nn
    >>> fuse_linear_bn_eval(nn.Linear(3, 8).eval(), nn.BatchNorm1d(8).eval())
    Linear(in_features=3, out_features=8, bias=True)
    """
    return _fused_layer("fuse_linear_bn_eval", linear, bn, False)
