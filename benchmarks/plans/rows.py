"""Work to compile for an H100, in nnfront and by hand. Each row gives the two lowered programs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nnfront as nn
import nnfront.functional as F

from ..compare import models, single_ops
from . import by_hand
from .h100 import spec

Pair = tuple[jax.stages.Lowered, jax.stages.Lowered]


def both_ways(function: Callable[..., Any], *inputs: Any, count: int = 1) -> jax.stages.Lowered:
    """The output, and the gradients of the first ``count`` inputs."""

    def run(grad: jax.Array, *inputs: jax.Array) -> Any:
        output, pull_back = jax.vjp(lambda *x: function(*x, *inputs[count:]), *inputs[:count])
        return output, pull_back(grad)

    output = jax.eval_shape(function, *inputs)
    sharding = inputs[0].sharding if output.ndim == inputs[0].ndim else None
    return jax.jit(run).lower(spec(output.shape, output.dtype, sharding), *inputs)


def our_step(model: nn.Module, loss: Callable[..., Any], *batch: Any) -> jax.stages.Lowered:
    """A step of SGD with momentum, under autocast."""
    optimizer = nn.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    @nn.jit
    def step(*batch: jax.Array) -> jax.Array:
        with nn.autocast(jnp.bfloat16):
            value = nn.backward(loss, *batch)
        optimizer.step()
        optimizer.zero_grad()
        return value

    return step.lower(*batch)


def _step_by_hand(model: nn.Module, loss: Callable[..., Any], *batch: Any) -> jax.stages.Lowered:
    rule = optax.sgd(0.01, 0.9)
    parameters = {name: spec(p.shape, p.dtype) for name, p in model.named_parameters()}

    def step(state: Any, *batch: jax.Array) -> Any:
        results, grads = jax.value_and_grad(loss, has_aux=True)(state[0], *batch)
        updates, moments = rule.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), results

    state = parameters, jax.eval_shape(rule.init, parameters)
    return jax.jit(step, donate_argnums=0).lower(state, *batch)


def _transformer() -> Pair:
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, 0.0, batch_first=True, norm_first=True)
    model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    x = spec((8, 2048, 1024), "float32")

    def loss(parameters: Any, x: jax.Array) -> Any:
        return jnp.square(by_hand.encoder(parameters, x, 4, 16)).mean(), None

    ours = our_step(model, lambda x: jnp.square(model(x)).mean(), x)
    return ours, _step_by_hand(model, loss, x)


def _conv_net() -> Pair:
    widths, strides = (3, 64, 64, 128, 256, 512), (2, 2, 2, 2, 2)
    units = map(models.unit, widths, widths[1:], [3] * 5, strides)
    model = nn.Sequential(*units, models.head(512, 1000))
    batch = spec((128, 3, 224, 224), "float32"), spec((128,), "int32")

    def loss(parameters: Any, x: jax.Array, y: jax.Array) -> Any:
        scores, statistics = by_hand.conv_net(parameters, x, strides)
        return by_hand.cross_entropy(scores, y), statistics

    ours = our_step(model, lambda x, y: F.cross_entropy(model(x), y), *batch)
    return ours, _step_by_hand(model, loss, *batch)


def _pair(ours: Callable[..., Any], theirs: Any, *inputs: Any, count: int = 1) -> Pair:
    return both_ways(ours, *inputs, count=count), both_ways(theirs, *inputs, count=count)


def _attention() -> Pair:
    ours = partial(F.scaled_dot_product_attention, is_causal=True)
    return _pair(ours, by_hand.causal_attention, *[spec((8, 16, 2048, 64))] * 3, count=3)


def _cross_entropy() -> Pair:
    return _pair(
        F.cross_entropy, by_hand.cross_entropy, spec((8192, 50304)), spec((8192,), "int32")
    )


def _resampling(case: single_ops.Case) -> Pair:
    ours = partial(getattr(F, case.function), **case.options)
    return _pair(ours, case.in_jax, spec(case.arrays(np.random.default_rng(0))[0].shape))


MODELS: dict[str, Callable[[], Pair]] = {
    "Step of 4 Transformer layers, width 1,024, batch 8 of 2,048": _transformer,
    "Causal attention, (8, 16, 2048, 64)": _attention,
    "Step of 5 convolutions with BatchNorm, batch 128 at 224": _conv_net,
    "Cross entropy, (8192, 50304)": _cross_entropy,
}
IMAGES, SMALL = (64, 64, 112, 112), (64, 64, 56, 56)
_CASES = {
    "Max pool 2/2": single_ops.pool("max", IMAGES, 2, 2),
    "Max pool 3/2/1": single_ops.pool("max", IMAGES, 3, 2, 1),
    "Max pool 3/1/1": single_ops.pool("max", IMAGES, 3, 1, 1),
    "Max pool 5/1/2": single_ops.pool("max", IMAGES, 5, 1, 2),
    "Max pool 3d 2/2": single_ops.pool("max", (8, 64, 16, 56, 56), 2, 2),
    "Average pool 2/2": single_ops.pool("avg", IMAGES, 2, 2),
    "Average pool 3/2/1": single_ops.pool("avg", IMAGES, 3, 2, 1),
    "Adaptive average pool to 1": single_ops.global_average(IMAGES),
    "Reflection pad 1": single_ops.pad("reflect", IMAGES, 1),
    "Reflection pad 3": single_ops.pad("reflect", IMAGES, 3),
    "Replication pad 2": single_ops.pad("replicate", IMAGES, 2),
    "Circular pad 2": single_ops.pad("circular", IMAGES, 2),
    "Constant pad 2": single_ops.pad("constant", IMAGES, 2),
    "Nearest, 56 to 112": single_ops.upsample("nearest", SMALL, 112, 112),
    "Nearest, 56 to 125": single_ops.upsample("nearest-exact", SMALL, 125, 125),
    "Bilinear, 56 to 112": single_ops.upsample("bilinear", SMALL, 112, 112),
    "Bilinear, 56 to 125": single_ops.upsample("bilinear", SMALL, 125, 125),
    "Bicubic, 56 to 112": single_ops.upsample("bicubic", SMALL, 112, 112),
}
RESAMPLING = {name: partial(_resampling, case) for name, case in _CASES.items()}
