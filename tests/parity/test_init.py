"""``nn.init`` against ``torch.nn.init``."""

import jax
import numpy as np
import pytest

import nnfront as nn

from .distributions import assert_same_distribution

SHAPE = (40, 10, 3, 5)
RANDOM = [
    ("uniform_", SHAPE, {"a": -3, "b": 5}),
    ("normal_", SHAPE, {"mean": 2, "std": 0.1}),
    ("trunc_normal_", SHAPE, {}),
    ("trunc_normal_", SHAPE, {"std": 0.02}),
    ("trunc_normal_", SHAPE, {"mean": 1, "std": 2, "a": 2, "b": 7}),
    ("xavier_uniform_", SHAPE, {"gain": 2}),
    ("xavier_normal_", SHAPE, {}),
    ("kaiming_uniform_", SHAPE, {"a": 5**0.5}),
    ("kaiming_uniform_", SHAPE, {"mode": "fan_out", "nonlinearity": "tanh"}),
    ("kaiming_normal_", SHAPE, {}),
    ("kaiming_normal_", SHAPE, {"mode": "fan_out", "nonlinearity": "selu"}),
    ("orthogonal_", SHAPE, {"gain": 3}),
    ("sparse_", (50, 100), {"sparsity": 0.31, "std": 2}),
]
EXACT = [
    ("constant_", (2, 3), {"val": 0.3}),
    ("zeros_", (2,), {}),
    ("ones_", (), {}),
    ("eye_", (3, 5), {}),
    ("dirac_", (4, 3, 3), {}),
    ("dirac_", (6, 2, 2, 3), {"groups": 2}),
    ("dirac_", (4, 5, 3, 2, 1), {"groups": 2}),
]
REFUSED = [
    ("eye_", (2, 2, 2), {}),
    ("dirac_", (2, 2), {}),
    ("dirac_", (3, 2, 2), {"groups": 2}),
    ("xavier_normal_", (3,), {}),
    ("kaiming_normal_", (2, 2), {"mode": "fan_avg"}),
    ("kaiming_normal_", (2, 2), {"nonlinearity": "gelu"}),
    ("orthogonal_", (3,), {}),
    ("sparse_", (2, 2, 2), {"sparsity": 0.5}),
    ("uniform_", (2,), {"a": 1, "b": 0}),
    ("normal_", (2,), {"std": -1}),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def ours(name, shape, settings):
    nn.manual_seed(0)
    parameter = nn.Parameter(np.full(shape, 7.0))
    assert getattr(nn.init, name)(parameter, **settings) is parameter
    return np.asarray(parameter)


def theirs(torch, name, shape, settings):
    torch.manual_seed(0)
    return getattr(torch.nn.init, name)(torch.empty(shape), **settings).numpy()


@pytest.mark.parametrize("case", RANDOM, ids=str)
def test_distribution(torch, case):
    assert_same_distribution(ours(*case), theirs(torch, *case))


def test_a_scale_that_is_a_tenth_off_is_noticed():
    sample = ours("normal_", SHAPE, {})
    with pytest.raises(AssertionError, match="another"):
        assert_same_distribution(1.1 * sample, sample)


@pytest.mark.parametrize("case", EXACT, ids=str)
def test_values(torch, case):
    np.testing.assert_array_equal(ours(*case), theirs(torch, *case), strict=True)


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_refusals(torch, case):
    with pytest.raises(ValueError):
        ours(*case)
    with pytest.raises((ValueError, RuntimeError)):
        theirs(torch, *case)


@pytest.mark.parametrize(
    "arguments", [["conv_transpose2d"], ["sigmoid"], ["relu"], ["leaky_relu"], ["leaky_relu", 1]]
)
def test_gain(torch, arguments):
    assert nn.init.calculate_gain(*arguments) == torch.nn.init.calculate_gain(*arguments)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 2)])
def test_orthogonal(shape):
    matrix = ours("orthogonal_", shape, {"gain": 2}).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_sparse_zeroes_as_many_in_each_column():
    zeros = ours("sparse_", (10, 50), {"sparsity": 0.31}) == 0
    assert (zeros.sum(axis=0) == 4).all()
    assert zeros.any(axis=1).all()


def test_truncation_far_in_the_tail():
    values = ours("trunc_normal_", SHAPE, {"a": 6, "b": 8})
    assert 6 <= values.min() < values.max() <= 8
    assert values.mean() == pytest.approx(6.1585, abs=0.01)


def test_a_generator_takes_the_place_of_the_stream():
    first, same, other = (
        ours("normal_", (5,), {"generator": jax.random.key(n)}) for n in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, same)
    assert (first != other).all()


def test_a_plain_array_is_refused():
    with pytest.raises(TypeError, match="in place"):
        nn.init.zeros_(np.ones(2))
