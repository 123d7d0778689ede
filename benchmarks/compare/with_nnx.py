"""The models in Flax NNX, with its own layers and layout (NHWC), under ``nnx.cached_partial``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import nnfront as nn

from . import models
from .training import Trainer, optax_optimizer, planned_bytes
from .with_jax import ACTIVATIONS, PRECISION, attend, cross_entropy


class Combined(nnx.Module):
    """One of the benchmark's own modules: parts, and a function of the input and them."""

    def __init__(self, function: Callable[..., jax.Array], *parts: Any) -> None:
        self.function, self.parts = function, nnx.List(parts)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function(x, *self.parts)


def _filled(layer: Any, **arrays: Any) -> Any:
    for name, array in arrays.items():
        if array is not None:
            setattr(layer, name, nnx.Param(jnp.asarray(np.array(array))))
    return layer


def _recurrent(lstm: nn.LSTM, rngs: nnx.Rngs) -> Any:
    cell = nnx.OptimizedLSTMCell(lstm.input_size, lstm.hidden_size, rngs=rngs)
    # A second bias, as torch has, so that training takes the same course.
    cell.dense_i = nnx.Linear(lstm.input_size, 4 * lstm.hidden_size, rngs=rngs)
    _filled(cell.dense_i, kernel=lstm.weight_ih_l0.T, bias=lstm.bias_ih_l0)
    _filled(cell.dense_h, kernel=lstm.weight_hh_l0.T, bias=lstm.bias_hh_l0)
    return nnx.RNN(cell, rngs=rngs)


def _convolution(layer: Any, rngs: nnx.Rngs) -> Any:
    sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
    if isinstance(layer, nn.ConvTranspose2d):
        conv = nnx.ConvTranspose(*sizes, padding="VALID", transpose_kernel=True, rngs=rngs)
    else:
        conv = nnx.Conv(
            *sizes,
            padding=layer.padding,
            feature_group_count=layer.groups,
            use_bias=layer.bias is not None,
            rngs=rngs,
        )
    return _filled(conv, kernel=np.transpose(layer.weight.value, (2, 3, 1, 0)), bias=layer.bias)


def translate(layer: nn.Module, rngs: nnx.Rngs) -> Any:
    children = (translate(child, rngs) for child in layer.children())
    match layer:
        case nn.Sequential():
            return nnx.Sequential(*children) if len(layer) else lambda x: x
        case models.Residual():
            return Combined(lambda x, body, shortcut: body(x) + shortcut(x), *children)
        case models.Skip():
            return Combined(lambda x, body: jnp.concatenate([x, body(x)], -1), *children)
        case models.Recurrent():
            return _recurrent(layer.lstm, rngs)
        case models.Positions():
            return Combined(lambda x, weight: x + weight[...], nnx.Param(layer.weight.value))
        case models.Attention():
            dropout = translate(nn.Dropout(layer.p), rngs)
            return Combined(lambda x, drop: attend(x, layer.heads, drop), dropout)
        case nn.Conv2d() | nn.ConvTranspose2d():
            return _convolution(layer, rngs)
        case nn.BatchNorm2d():
            return nnx.BatchNorm(layer.num_features, momentum=0.9, rngs=rngs)
        case nn.LayerNorm():
            return nnx.LayerNorm(*layer.normalized_shape, epsilon=layer.eps, rngs=rngs)
        case nn.MaxPool2d():
            window, stride = (layer.kernel_size,) * 2, (layer.stride,) * 2
            return partial(nnx.max_pool, window_shape=window, strides=stride)
        case nn.AdaptiveAvgPool2d():
            return lambda x: x.mean((1, 2), keepdims=True)
        case nn.Flatten():
            return lambda x: jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
        case nn.Linear():
            linear = nnx.Linear(
                layer.in_features, layer.out_features, precision=PRECISION, rngs=rngs
            )
            return _filled(linear, kernel=layer.weight.T, bias=layer.bias)
        case nn.Embedding():
            return _filled(nnx.Embed(*layer.weight.shape, rngs=rngs), embedding=layer.weight)
        case nn.Dropout():
            return nnx.Dropout(layer.p, rngs=rngs)
    return ACTIVATIONS[type(layer)]


def trainer(source: nn.Module, work: models.Workload) -> Trainer:
    model = translate(source, nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax_optimizer(work), wrt=nnx.Param)

    @partial(nnx.jit, donate_argnums=(0, 1))
    def update(model: Any, optimizer: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        loss, grads = nnx.value_and_grad(lambda model: cross_entropy(model(x), y, -1))(model)
        optimizer.update(model, grads)
        return loss

    x, y = work.batch()
    batch = jax.device_put((np.moveaxis(x, 1, -1) if x.ndim == 4 else x, y))
    step = nnx.cached_partial(update, model, optimizer)
    return Trainer(
        lambda: step(*batch).block_until_ready(),
        lambda: planned_bytes(update.lower(model, optimizer, *batch).compile()),
    )
