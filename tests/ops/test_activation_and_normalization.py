"""Activations and normalisation against torch, on drawn shapes and settings."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import nnfront as nn
import ops
from tests.helpers import close_to_scale, random_like, run

SHAPES = st.lists(st.integers(0, 4), max_size=3).map(tuple)
CHANNELS = st.tuples(st.integers(2, 3), st.integers(1, 8), st.integers(1, 3))
# Inputs and settings share a grid, so that inputs land on the kinks.
GRID = st.integers(-8, 8).map(lambda n: n / 4)
POSITIVE = st.integers(1, 8).map(lambda n: n / 4)

ACTIVATIONS = {
    "celu": st.tuples(GRID.filter(bool)),
    "elu": st.tuples(GRID),
    "hardtanh": st.tuples(GRID, GRID).map(sorted),
    "leaky_relu": st.tuples(GRID),
    "logsigmoid": st.just(()),
    "rrelu": st.tuples(GRID, GRID).map(sorted),
    "sigmoid": st.just(()),
    "softplus": st.tuples(GRID.filter(bool), GRID),
    "softshrink": st.tuples(POSITIVE),
    "tanh": st.just(()),
    "threshold": st.tuples(GRID, GRID),
}


def on_grid(*shape):
    return np.asarray(np.random.default_rng(0).integers(-9, 10, shape) / 4)


def compare(call, *arrays):
    """``call(nn, *arrays)`` gives the same output and gradients in both libraries."""
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = call(torch.nn, *tensors)
    cotangent = np.asarray(random_like(expected.detach().numpy(), seed=1))
    grads = torch.autograd.grad(expected, tensors, torch.tensor(cotangent))

    def both(*arrays):
        output, pull_back = jax.vjp(lambda *arrays: call(nn, *arrays), *arrays)
        return output, pull_back(cotangent)

    with jax.enable_x64():
        close_to_scale(run(both, *arrays), [x.detach().numpy() for x in (expected, *grads)], 1e-12)


@pytest.mark.parametrize("name", ACTIVATIONS)
@settings(max_examples=5)
@given(shape=SHAPES, data=st.data())
def test_activation(name, shape, data):
    options = data.draw(ACTIVATIONS[name])
    compare(lambda nn, x: getattr(nn.functional, name)(x, *options), on_grid(*shape, 30))


@settings(max_examples=8)
@given(shape=CHANNELS, dim=st.integers(-3, 2))
def test_glu(shape, dim):
    compare(lambda nn, x: nn.functional.glu(x, dim), on_grid(*(2 * size for size in shape)))


@settings(max_examples=10)
@given(shape=CHANNELS, extra=SHAPES, eps=POSITIVE)
def test_batch_norm(shape, extra, eps):
    def call(nn, x, weight, bias):
        return nn.functional.batch_norm(x, None, None, weight, bias, training=True, eps=eps)

    compare(call, on_grid(*shape, *(size + 1 for size in extra)), *on_grid(2, shape[1]))


@pytest.mark.parametrize("name", ["LocalResponseNorm", "CrossMapLRN2d"])
@settings(max_examples=12)
@given(shape=CHANNELS, size=st.integers(2, 9), options=st.tuples(POSITIVE, GRID, POSITIVE))
def test_local_response_norm(name, shape, size, options):
    compare(lambda nn, x: getattr(nn, name)(size, *options)(x), on_grid(*shape, 2))


def test_thnn_elu_scales_positive_input_and_goes_back_from_the_output_alone():
    options = {"alpha": 2, "scale": 3, "input_scale": 0.5, "thnn": True}
    output = ops.elu(np.float32([-2, 4]), **options)
    np.testing.assert_allclose(output, [6 * np.expm1(-1), 6], rtol=1e-6)
    grad = ops.elu.backward(np.ones(2, np.float32), output, output, **options)
    np.testing.assert_allclose(grad, [3 * np.exp(-1), 1.5], rtol=1e-6)


def test_cross_map_lrn_of_one_channel_has_no_gradient_as_in_torch():
    with pytest.raises(ValueError, match="no gradient for size=1"):
        jax.grad(lambda x: ops.cross_map_lrn(x, size=1, thnn=True).sum())(on_grid(1, 2, 1, 1))
