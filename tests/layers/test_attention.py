"""What the comparison with torch cannot show: dropout, initial weights, and transforms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import nnfront as nn
import nnfront.functional as F
from tests.helpers import make_mesh

X = np.random.default_rng(0).standard_normal((4, 2, 3, 4))


@pytest.fixture(autouse=True)
def _seed():
    nn.manual_seed(0)


def test_dropout_drops_single_weights_and_rescales_the_rest():
    zeros, identity = np.zeros((10, 20, 20), np.float32), np.eye(20, dtype=np.float32)
    run = nn.jit(lambda: F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.25))
    weights = np.asarray(run())
    np.testing.assert_allclose(np.unique(weights), [0, 1 / 15], rtol=1e-6)
    assert (weights == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert (weights[0] != weights[1]).any() and (weights != run()).any()


def test_the_weights_returned_are_those_used():
    attention = nn.MultiheadAttention(4, 1, dropout=0.5, bias=False)
    attention.in_proj_weight.data[8:] = attention.out_proj.weight.data[:] = np.eye(4)
    x = X.reshape(-1, 4).astype(np.float32)
    output, weights = jax.device_get(nn.jit(attention)(x, x, x))
    assert (weights == 0).mean() == pytest.approx(0.5, abs=0.07)
    np.testing.assert_allclose(output, weights @ x, atol=1e-5)


def test_float64_keeps_its_precision():
    scores = np.exp(X @ X.swapaxes(2, 3) / 2)
    with jax.enable_x64():
        output = F.scaled_dot_product_attention(X, X, X)
    np.testing.assert_allclose(output, scores / scores.sum(-1, keepdims=True) @ X, atol=1e-13)


def test_float16_scores_do_not_overflow():
    large = np.full((1, 1, 2, 4), 1000, np.float16)
    np.testing.assert_array_equal(F.scaled_dot_product_attention(large, large, large), large)


def test_initial_weights():
    def assert_uniform(weight, bound):
        assert 0.97 * bound < np.abs(np.asarray(weight)).max() <= bound

    attention = nn.MultiheadAttention(64, 2, add_bias_kv=True)
    assert_uniform(attention.in_proj_weight, math.sqrt(6 / 256))
    assert_uniform(attention.out_proj.weight, 1 / 8)
    assert_uniform(nn.MultiheadAttention(64, 2, kdim=32).k_proj_weight, math.sqrt(6 / 96))
    assert not np.asarray(attention.in_proj_bias).any()
    assert not np.asarray(attention.out_proj.bias).any()
    assert np.asarray(attention.bias_k).std() == pytest.approx(1 / 8, rel=0.3)

    first, second = nn.Transformer(64, 2, 2, 1, 32).encoder.layers
    assert_uniform(second.linear1.weight, math.sqrt(6 / 96))
    assert not np.array_equal(first.linear1.weight, second.linear1.weight)
    assert first.linear1.bias is not second.linear1.bias
    np.testing.assert_array_equal(first.linear1.bias, second.linear1.bias)


def test_a_subclass_can_replace_a_block():
    class WithoutAttention(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return jnp.zeros_like(x)

    layer = WithoutAttention(4, 2, 6, dropout=0.0, norm_first=True)
    x = X[0].astype(np.float32)
    expected = nn.jit(lambda x: x + layer.linear2(F.relu(layer.linear1(layer.norm2(x)))))(x)
    np.testing.assert_allclose(nn.jit(layer)(x), expected, atol=1e-6)


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sharded_batch_gives_the_same_gradient(need_weights):
    apply, parameters, buffers = nn.functionalize(nn.MultiheadAttention(4, 2, batch_first=True))

    def loss(parameters, x, padding):
        (output, _), _ = apply(parameters, buffers, x, x, x, padding, need_weights)
        return jnp.square(output).sum()

    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    arguments = parameters, X[:, 0].astype(np.float32), np.eye(4, 3, dtype=bool)
    shardings = tuple(NamedSharding(mesh, spec) for spec in (P(), P("batch"), P("batch")))
    gradient = jax.jit(jax.grad(loss))
    expected = gradient(*arguments)
    with jax.set_mesh(mesh):
        for name, actual in gradient(*jax.device_put(arguments, shardings)).items():
            np.testing.assert_allclose(actual, expected[name], atol=1e-5)


def test_the_added_key_and_value_need_no_leading_axes():
    x, weight = X[0, :, :, :2].astype(np.float32), X.reshape(-1, 2)[:6].astype(np.float32)

    def attend(*shape):
        key, value = weight[0].reshape(shape), weight[1].reshape(shape)
        settings = weight, None, key, value, False, 0.0, weight[:2], None
        return F.multi_head_attention_forward(x, x, x, 2, 1, *settings)[0]

    np.testing.assert_array_equal(attend(2), attend(1, 1, 2))
    with pytest.raises(ValueError, match=r"bias_k must have shape \(1, 1, 2\), got \(2, 1\)"):
        attend(2, 1)
