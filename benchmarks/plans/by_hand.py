"""The same work in plain JAX, in bfloat16, as someone who knows the GPU would write it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

Parameters = dict[str, jax.Array]


def causal_attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    by_position = (x.swapaxes(1, 2) for x in (query, key, value))
    output = jax.nn.dot_product_attention(*by_position, is_causal=True, implementation="cudnn")
    return output.swapaxes(1, 2)


def cross_entropy(scores: jax.Array, targets: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(scores.astype("float32"), targets).mean()


def encoder(parameters: Parameters, x: jax.Array, depth: int, heads: int) -> jax.Array:
    """``nn.TransformerEncoder`` with ``norm_first``, and with its names for the parameters."""

    def linear(name: str, x: jax.Array) -> jax.Array:
        weight, bias = (parameters[name + kind].astype("bfloat16") for kind in ("weight", "bias"))
        return x.astype("bfloat16") @ weight.T + bias

    def norm(name: str, x: jax.Array) -> jax.Array:
        return jax.nn.standardize(x) * parameters[name + "weight"] + parameters[name + "bias"]

    for at in (f"layers.{index}." for index in range(depth)):
        packed = linear(at + "self_attn.in_proj_", norm(at + "norm1.", x))
        parts = (part.reshape(*x.shape[:2], heads, -1) for part in jnp.split(packed, 3, -1))
        mixed = jax.nn.dot_product_attention(*parts, implementation="cudnn")
        x += linear(at + "self_attn.out_proj.", mixed.reshape(x.shape))
        x += linear(at + "linear2.", jax.nn.relu(linear(at + "linear1.", norm(at + "norm2.", x))))
    return x


def conv_net(parameters: Parameters, x: jax.Array, strides: tuple[int, ...]) -> Any:
    """Convolution, BatchNorm and ReLU for each stride. Returns the scores and the statistics."""
    x, statistics = x.astype("bfloat16"), []
    for index, stride in enumerate(strides):
        weight = parameters[f"{index}.0.0.weight"].astype("bfloat16")
        x = lax.conv_general_dilated(x, weight, (stride, stride), [(1, 1)] * 2).astype("float32")
        mean = x.mean((0, 2, 3))
        var = jnp.square(x).mean((0, 2, 3)) - mean * mean
        scale = (parameters[f"{index}.0.1.weight"] * lax.rsqrt(var + 1e-5))[:, None, None]
        x = (x - mean[:, None, None]) * scale + parameters[f"{index}.0.1.bias"][:, None, None]
        x = jax.nn.relu(x.astype("bfloat16"))
        statistics.append((mean, var))
    weight, bias = (parameters[f"{len(strides)}.2.{kind}"] for kind in ("weight", "bias"))
    return x.mean((2, 3)) @ weight.astype(x.dtype).T + bias.astype(x.dtype), statistics
