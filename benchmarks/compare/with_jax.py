"""The models as one writes them by hand: ``lax`` on NCHW, autodiff, and a donated ``jax.jit``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

import nnfront as nn

from . import models
from .training import Trainer, optax_optimizer, planned_bytes

# For linear layers and attention, as in torch and nnfront. On a GPU, JAX's default is TF32, which
# those two use only in convolutions and recurrent layers.
PRECISION = "highest"
ACTIVATIONS = {
    nn.ReLU: jax.nn.relu,
    nn.Tanh: jnp.tanh,
    nn.GELU: partial(jax.nn.gelu, approximate=False),
}


def cross_entropy(scores: jax.Array, y: jax.Array, axis: int) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(scores, y, axis).mean()


def attend(x: jax.Array, heads: int, drop: Callable[[jax.Array], jax.Array]) -> jax.Array:
    query, key, value = (part.reshape(*x.shape[:-1], heads, -1) for part in jnp.split(x, 3, -1))
    product = partial(jnp.einsum, precision=PRECISION)
    scores = product("...qhd,...khd->...hqk", query, key) * query.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(x.shape[-2], dtype=bool), scores, -jnp.inf))
    return product("...hqk,...khd->...qhd", drop(weights), value).reshape(*x.shape[:-1], -1)


def _lstm(x: jax.Array, weights: list[jax.Array]) -> jax.Array:
    for_input, for_state, *biases = weights

    def advance(state: Any, gates: jax.Array) -> Any:
        admit, keep, candidate, emit = jnp.split(gates + state[0] @ for_state.T, 4, -1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (output, cell), output

    zeros = jnp.zeros((len(x), for_state.shape[1]))
    gates = x.swapaxes(0, 1) @ for_input.T + sum(biases)
    return lax.scan(advance, (zeros, zeros), gates)[1].swapaxes(0, 1)


class Pass:
    """One forward pass. The modules give only the structure; arrays come from the dicts."""

    def __init__(self, params: dict[str, Any], statistics: dict[str, Any], key: Any) -> None:
        self.params, self.statistics, self.key = params, dict(statistics), key

    def drop(self, p: float, x: jax.Array) -> jax.Array:
        if not p:
            return x
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)

    def run(self, layer: nn.Module, path: str, x: jax.Array) -> jax.Array:
        weight, bias = self.params.get(f"{path}weight"), self.params.get(f"{path}bias")
        match layer:
            case nn.Sequential():
                for name, child in layer.named_children():
                    x = self.run(child, f"{path}{name}.", x)
                return x
            case models.Residual():
                shortcut = self.run(layer.shortcut, f"{path}shortcut.", x)
                return self.run(layer.body, f"{path}body.", x) + shortcut
            case models.Skip():
                return jnp.concatenate([x, self.run(layer.body, f"{path}body.", x)], 1)
            case models.Recurrent():
                return _lstm(x, [self.params[path + name] for name, _ in layer.named_parameters()])
            case models.Positions():
                return x + weight
            case models.Attention():
                return attend(x, layer.heads, partial(self.drop, layer.p))
            case nn.ConvTranspose2d():
                layout = ("NCHW", "OIHW", "NCHW")
                x = lax.conv_transpose(x, weight, layer.stride, "VALID", None, layout, True)
                return x + bias[:, None, None]
            case nn.Conv2d():
                padding = [(size, size) for size in layer.padding]
                x = lax.conv_general_dilated(
                    x, weight, layer.stride, padding, feature_group_count=layer.groups
                )
                return x if bias is None else x + bias[:, None, None]
            case nn.BatchNorm2d():
                mean, var = x.mean((0, 2, 3)), x.var((0, 2, 3))
                for name, value in ((f"{path}running_mean", mean), (f"{path}running_var", var)):
                    self.statistics[name] = 0.9 * self.statistics[name] + 0.1 * value
                scale = weight * lax.rsqrt(var + layer.eps)
                return (x - mean[:, None, None]) * scale[:, None, None] + bias[:, None, None]
            case nn.LayerNorm():
                return jax.nn.standardize(x, epsilon=layer.eps) * weight + bias
            case nn.MaxPool2d():
                window, stride = ((1, 1, size, size) for size in (layer.kernel_size, layer.stride))
                return lax.reduce_window(x, -jnp.inf, lax.max, window, stride, "VALID")
            case nn.AdaptiveAvgPool2d():
                return x.mean((2, 3), keepdims=True)
            case nn.Flatten():
                return x.reshape(len(x), -1)
            case nn.Linear():
                return jnp.matmul(x, weight.T, precision=PRECISION) + bias
            case nn.Embedding():
                return weight[x]
            case nn.Dropout():
                return self.drop(layer.p, x)
        return ACTIVATIONS[type(layer)](x)


def trainer(model: nn.Module, work: models.Workload) -> Trainer:
    tx = optax_optimizer(work)
    params = {name: jnp.array(cell.value) for name, cell in model.named_parameters()}
    statistics = {name: jnp.array(x.value) for name, x in model.named_buffers() if x.ndim}
    state = params, statistics, tx.init(params), jax.random.key(0) if work.has_tokens else None

    def loss_fn(params: Any, statistics: Any, key: Any, x: jax.Array, y: jax.Array) -> Any:
        forward = Pass(params, statistics, key)
        loss = cross_entropy(forward.run(model, "", x), y, -1 if work.has_tokens else 1)
        return loss, (forward.statistics, forward.key)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: jax.Array, y: jax.Array) -> Any:
        params, statistics, moments, key = state
        differentiated = jax.value_and_grad(loss_fn, has_aux=True)
        (loss, (statistics, key)), grads = differentiated(params, statistics, key, x, y)
        updates, moments = tx.update(grads, moments, params)
        return (optax.apply_updates(params, updates), statistics, moments, key), loss

    batch = jax.device_put(work.batch())

    def step() -> jax.Array:
        nonlocal state
        state, loss = update(state, *batch)
        return loss.block_until_ready()

    return Trainer(step, lambda: planned_bytes(update.lower(state, *batch).compile()))
