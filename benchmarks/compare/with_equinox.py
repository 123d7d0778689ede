"""The models in Equinox: its own layers on one sample, under ``vmap`` and ``filter_jit``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

import nnfront as nn

from . import models
from .training import Trainer, optax_optimizer, planned_bytes
from .with_jax import ACTIVATIONS, PRECISION, attend, cross_entropy


class Branches(eqx.nn.StatefulLayer):
    """Runs two sequences of layers on the same input, and joins their outputs."""

    first: eqx.nn.Sequential
    second: eqx.nn.Sequential
    join: Callable[[jax.Array, jax.Array], jax.Array]

    def __call__(self, x: jax.Array, state: Any, *, key: Any) -> Any:
        first, state = self.first(x, state, key=key)
        second, state = self.second(x, state, key=key)
        return self.join(first, second), state


class Applied(eqx.Module):
    """A part, and a function of it, the input and a key."""

    function: Callable[..., jax.Array]
    part: Any

    def __call__(self, x: jax.Array, *, key: Any) -> jax.Array:
        return self.function(self.part, x, key)


def _each_token(layer: Any) -> Applied:
    return Applied(lambda part, x, _: jax.vmap(part)(x), layer)


def _run_linear(linear: Any, x: jax.Array, _: Any) -> jax.Array:
    with jax.default_matmul_precision(PRECISION):
        return linear(x, key=None)


def _run_cell(part: Any, x: jax.Array, _: Any) -> jax.Array:
    cell, second_bias = part
    cell = eqx.tree_at(lambda cell: cell.bias, cell, cell.bias + second_bias)

    def advance(state: Any, token: jax.Array) -> Any:
        state = cell(token, state)
        return state, state[0]

    return jax.lax.scan(advance, (jnp.zeros(cell.hidden_size),) * 2, x)[1]


def _build(kind: Any, *args: Any, arrays: dict[str, Any], **kwargs: Any) -> Any:
    layer = kind(*args, **kwargs, key=jax.random.key(0))
    names = [name for name, array in arrays.items() if array is not None]
    values = [jnp.array(arrays[name]).reshape(getattr(layer, name).shape) for name in names]
    return eqx.tree_at(lambda layer: [getattr(layer, name) for name in names], layer, values)


def translate(layer: nn.Module, has_tokens: bool) -> Any:
    children = (translate(child, has_tokens) for child in layer.children())
    arrays = {name: cell.value for name, cell in layer.named_parameters(recurse=False)}
    match layer:
        case nn.Sequential():
            return eqx.nn.Sequential(list(children))
        case models.Residual():
            return Branches(*children, jnp.add)
        case models.Skip():
            return Branches(eqx.nn.Sequential([]), *children, lambda *both: jnp.concatenate(both))
        case models.Recurrent():
            *first, second_bias = (cell.value for cell in layer.parameters())
            arrays = dict(zip(("weight_ih", "weight_hh", "bias"), first, strict=True))
            sizes = layer.lstm.input_size, layer.lstm.hidden_size
            return Applied(_run_cell, (_build(eqx.nn.LSTMCell, *sizes, arrays=arrays), second_bias))
        case models.Positions():
            return Applied(lambda weight, x, _: x + weight, layer.weight[0])
        case models.Attention():
            return Applied(
                lambda drop, x, key: attend(x, layer.heads, partial(drop, key=key)),
                eqx.nn.Dropout(layer.p),
            )
        case nn.ConvTranspose2d():
            arrays["weight"] = jnp.flip(arrays["weight"], (2, 3)).swapaxes(0, 1)
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
            return _build(eqx.nn.ConvTranspose2d, *sizes, arrays=arrays)
        case nn.Conv2d():
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride
            options = {"groups": layer.groups, "use_bias": layer.bias is not None}
            return _build(eqx.nn.Conv2d, *sizes, layer.padding, arrays=arrays, **options)
        case nn.BatchNorm2d():
            return eqx.nn.BatchNorm(layer.num_features, "batch", momentum=0.9, mode="batch")
        case nn.LayerNorm():
            return _each_token(eqx.nn.LayerNorm(layer.normalized_shape))
        case nn.MaxPool2d():
            return eqx.nn.MaxPool2d(layer.kernel_size, layer.stride)
        case nn.AdaptiveAvgPool2d():
            return eqx.nn.AdaptiveAvgPool2d(1)
        case nn.Flatten():
            return eqx.nn.Lambda(jnp.ravel)
        case nn.Linear():
            linear = _build(eqx.nn.Linear, layer.in_features, layer.out_features, arrays=arrays)
            return Applied(_run_linear, _each_token(linear) if has_tokens else linear)
        case nn.Embedding():
            return _each_token(eqx.nn.Embedding(**arrays))
        case nn.Dropout():
            return eqx.nn.Dropout(layer.p)
    return eqx.nn.Lambda(ACTIVATIONS[type(layer)])


def trainer(source: nn.Module, work: models.Workload) -> Trainer:
    tx = optax_optimizer(work)
    model, statistics = eqx.nn.make_with_state(translate)(source, work.has_tokens)
    moments = tx.init(eqx.filter(model, eqx.is_inexact_array))
    state = model, statistics, moments, jax.random.key(0) if work.has_tokens else None

    def loss_fn(model: Any, statistics: Any, keys: Any, x: jax.Array, y: jax.Array) -> Any:
        batched = jax.vmap(model, (0, None), (0, None), axis_name="batch")
        scores, statistics = batched(x, statistics, key=keys)
        return cross_entropy(scores, y, -1 if work.has_tokens else 1), statistics

    @eqx.filter_jit(donate="all-except-first")
    def update(batch: Any, state: Any) -> Any:
        model, statistics, moments, key = state
        keys = None
        if key is not None:
            key, keys = jax.random.fold_in(key, 0), jax.random.split(key, len(batch[0]))
        differentiated = eqx.filter_value_and_grad(loss_fn, has_aux=True)
        (loss, statistics), grads = differentiated(model, statistics, keys, *batch)
        updates, moments = tx.update(grads, moments)
        return (eqx.apply_updates(model, updates), statistics, moments, key), loss

    batch = jax.device_put(work.batch())

    def step() -> jax.Array:
        nonlocal state
        state, loss = update(batch, state)
        return loss.block_until_ready()

    return Trainer(step, lambda: planned_bytes(update.lower(batch, state).compile().compiled))
