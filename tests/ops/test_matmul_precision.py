"""Products have torch's precision, or the one set around the forward, in every derivative."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest

import nnfront as nn
import nnfront.functional as F


def through(layer):
    """The layer's first result, as a function of its input."""

    def function(x):
        inputs = (x, x, x) if isinstance(layer, nn.MultiheadAttention) else (x,)
        return jax.tree.leaves(layer(*inputs))[0]

    return function


# A function, the shapes of its arrays, and XLA's name for its precision. HIGH is TF32 on a GPU.
CASES = {
    "linear": (F.linear, [(2, 3), (4, 3)], "HIGHEST"),
    "bilinear": (F.bilinear, [(2, 3), (2, 4), (5, 3, 4)], "HIGHEST"),
    "conv": (F.conv1d, [(2, 3, 5), (4, 3, 2)], "HIGH"),
    "grouped conv": (partial(F.conv1d, groups=2), [(2, 4, 5), (4, 2, 2)], "HIGH"),
    "transposed conv": (F.conv_transpose1d, [(2, 3, 5), (3, 4, 2)], "HIGH"),
    "recurrent": (through(nn.LSTM(2, 3, proj_size=2)), [(3, 1, 2)], "HIGH"),
    "cell": (through(nn.GRUCell(2, 3)), [(1, 2)], "HIGHEST"),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 3, 4)] * 3, "HIGHEST"),
    "attention's weights": (through(nn.MultiheadAttention(4, 2)), [(3, 1, 4)], "HIGHEST"),
}


def derivatives(loss, arrays):
    def size_of_gradient(arrays):
        return sum(jnp.square(x).sum() for x in jax.grad(loss)(arrays))

    pairs = [jnp.stack([x, x]) for x in arrays]
    return (
        jax.jvp(loss, (arrays,), (arrays,)),
        jax.jvp(jax.grad(loss), (arrays,), (arrays,)),
        jax.grad(size_of_gradient)(arrays),
        jax.vmap(jax.grad(jax.checkpoint(loss)))(pairs),
    )


def precisions(name, inside, outside, dtype=jnp.float32):
    function, shapes, _ = CASES[name]

    @jax.jit
    def loss(arrays):
        with jax.default_matmul_precision(inside):
            return jnp.sin(function(*arrays)).sum()

    arrays = [jnp.ones(shape, dtype) for shape in shapes]
    with jax.default_matmul_precision(outside):
        traced = jax.jit(derivatives, static_argnums=0).trace(loss, arrays)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    return {word for line in products for word in re.findall("HIGHEST|HIGH", line) or ["DEFAULT"]}


@pytest.mark.parametrize("name", CASES)
def test_the_default_is_torchs(name):
    assert precisions(name, None, None) == {CASES[name][2]}


@pytest.mark.parametrize("name", ["linear", "conv", "attention"])
def test_half_types_are_not_slowed(name):
    assert precisions(name, None, None, jnp.bfloat16) == {"DEFAULT"}


@pytest.mark.parametrize("name", ["linear", "grouped conv", "recurrent", "attention"])
def test_the_users_setting_around_the_forward_wins(name):
    assert precisions(name, "default", "highest") == {"DEFAULT"}
    assert precisions(name, "highest", None) == {"HIGHEST"}
