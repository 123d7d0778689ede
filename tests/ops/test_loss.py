"""THNN's losses against torch, on drawn shapes and settings, and THNN's own conventions."""

import math

import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ops
from tests.helpers import close_to_scale, run

drawn = settings(max_examples=5)
RNGS = st.integers(0, 2**16).map(np.random.default_rng)
REDUCTIONS = st.sampled_from(["mean", "sum", "none"])
SHAPES = st.lists(st.integers(1, 4), max_size=3).map(tuple)
BATCHES = st.sampled_from([(4,), (1,), (7,), ()])
CLASSES = st.integers(1, 6)


def scores(rng, shape):
    """Multiples of a half, which often land on a kink."""
    return np.asarray(rng.integers(-4, 5, shape) / 2)


def compare(name, moving, fixed, **options):
    """Both give the same loss, and the same gradients of the ``moving`` inputs."""
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in moving]
    named = {key: torch.tensor(array) for key, array in fixed.items()}
    expected = getattr(torch.nn.functional, name)(*tensors, **named, **options)
    cotangent = np.asarray(np.random.default_rng(0).standard_normal(expected.shape))
    grads = torch.autograd.grad(expected, tensors, torch.tensor(cotangent))

    def both(moving, fixed):
        def loss(*moving):
            return jax.tree.leaves(ops.get(name)(*moving, *fixed, **options))[0]

        output, pull_back = jax.vjp(loss, *moving)
        return output, pull_back(cotangent)

    with jax.enable_x64():
        actual = run(both, moving, list(fixed.values()))
    close_to_scale(actual, [x.detach().numpy() for x in (expected, *grads)], 1e-12)


@pytest.mark.parametrize("name", ["l1_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss"])
@drawn
@given(RNGS, SHAPES, REDUCTIONS, st.sampled_from([0.5, 1.0, 1.7]))
def test_elementwise(name, rng, shape, reduction, beta):
    input, target = scores(rng, shape), scores(rng, shape)
    options = {"beta": beta} if name == "smooth_l1_loss" else {}
    if name == "soft_margin_loss":
        compare(name, [input], {"target": target}, reduction=reduction)
    else:
        compare(name, [input, target], {}, reduction=reduction, **options)


@drawn
@given(RNGS, SHAPES, REDUCTIONS, st.integers(0, 3))
def test_binary_cross_entropy(rng, shape, reduction, broadcast_axes):
    input = np.asarray(rng.integers(0, 5, shape) / 4)
    fixed = {"target": rng.uniform(size=shape), "weight": rng.uniform(size=shape[broadcast_axes:])}
    compare("binary_cross_entropy", [input], fixed, reduction=reduction)


@settings(max_examples=10)
@given(RNGS, SHAPES, CLASSES, REDUCTIONS, st.booleans(), st.sampled_from([-100, 1, 9]))
def test_nll(rng, shape, classes, reduction, weighted, ignore_index):
    fixed = {"target": np.asarray(rng.choice([*range(classes), ignore_index], shape))}
    fixed["target"].flat[0] = 0
    if weighted:
        fixed["weight"] = rng.uniform(0.5, 2, classes)
    input = rng.standard_normal((*shape[:1], classes, *shape[1:]))
    compare("nll_loss", [input], fixed, reduction=reduction, ignore_index=ignore_index)


@drawn
@given(RNGS, BATCHES, CLASSES, REDUCTIONS, st.integers(1, 2), st.sampled_from([1.0, 0.0, 2.5]))
def test_multi_margin(rng, batch, classes, reduction, p, margin):
    fixed = {"target": rng.integers(classes, size=batch), "weight": rng.uniform(size=classes)}
    input = scores(rng, (*batch, classes))
    compare("multi_margin_loss", [input], fixed, reduction=reduction, p=p, margin=margin)


@drawn
@given(RNGS, BATCHES, CLASSES, REDUCTIONS)
def test_multilabel_margin(rng, batch, classes, reduction):
    shape = (*batch, classes)
    fixed = {"target": rng.integers(-1, classes, shape)}
    compare("multilabel_margin_loss", [scores(rng, shape)], fixed, reduction=reduction)


def test_thnn_l1_slope_at_zero():
    grad_input, _ = ops.l1_loss.backward(1.0, np.ones(2), np.ones(2), reduction="sum", thnn=True)
    np.testing.assert_array_equal(grad_input, [1, 1])


def test_thnn_binary_cross_entropy_at_certainty():
    arrays, options = (
        (np.array([0.0, 1.0]), np.array([1.0, 0.0])),
        {"reduction": "none", "thnn": True},
    )
    np.testing.assert_allclose(ops.binary_cross_entropy(*arrays, **options), -math.log(1e-12), 1e-6)
    grad_input, *_ = ops.binary_cross_entropy.backward(np.ones(2), *arrays, **options)
    np.testing.assert_allclose(grad_input, [-1e12, 1e12], 1e-6)


def test_thnn_nll_mean_of_no_weight():
    def loss(input):
        return ops.nll_loss(input, np.array([0, -100]), np.array([0.0, 1.0]), thnn=True)[0]

    value, gradient = run(jax.value_and_grad(loss), np.ones((2, 2)))
    assert value == 0
    np.testing.assert_array_equal(gradient, np.zeros((2, 2)))
