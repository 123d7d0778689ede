"""The random functions, whose numbers cannot be torch's, have the right distributions."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from tests.stand_in import torch

COUNT = 4000
WEIGHTS = [0.1, 0.0, 0.6, 0.3]


# Each distribution is given as the chance of a value up to x.


def flat(low, high):
    return lambda x: (x - low) / (high - low)


def counting(chances, first=0):
    return lambda x: sum(chances[: int(x) - first + 1])


def bell(mean=0, std=1):
    return NormalDist(mean, std).cdf


BY_WEIGHT = counting(WEIGHTS)
POISSON = counting([3**k / math.factorial(k) / math.exp(3) for k in range(30)])


def empty(dtype=torch.float32):
    return torch.empty(COUNT, dtype=dtype)


def weights():
    return 5 * torch.tensor(WEIGHTS)


CASES = {
    "rand": (lambda: torch.rand(COUNT), "float32", flat(0, 1)),
    "rand_like": (lambda: torch.rand_like(empty(torch.double)), "float64", flat(0, 1)),
    "randn": (lambda: torch.randn(COUNT, dtype=torch.half), "float16", bell()),
    "randn_like": (lambda: torch.randn_like(empty()), "float32", bell()),
    "randint": (lambda: torch.randint(-2, 5, (COUNT,)), "int64", counting([1 / 7] * 7, -2)),
    "randint_like": (lambda: torch.randint_like(empty(), 3), "float32", counting([1 / 3] * 3)),
    "randperm": (lambda: torch.randperm(2 * COUNT)[:COUNT], "int64", flat(0, 2 * COUNT)),
    "normal": (lambda: torch.normal(empty() + 2, 3), "float32", bell(2, 3)),
    "bernoulli": (lambda: torch.bernoulli(empty() + 0.2), "float32", counting([0.8, 0.2])),
    "poisson": (lambda: torch.poisson(empty() + 3), "float32", POISSON),
    "multinomial": (lambda: weights().multinomial(COUNT, True), "int64", BY_WEIGHT),
    "multinomial, first of two": (
        lambda: weights().expand(COUNT, 4).multinomial(2)[:, 0],
        "int64",
        BY_WEIGHT,
    ),
    "uniform_": (lambda: empty().uniform_(-1, 3), "float32", flat(-1, 3)),
    "normal_": (lambda: empty().normal_(1, 2), "float32", bell(1, 2)),
    "random_": (lambda: empty(torch.uint8).random_(), "uint8", flat(-1, 255)),
    "random_, to": (lambda: empty().random_(4), "float32", counting([1 / 4] * 4)),
    "bernoulli_": (lambda: empty(torch.bool).bernoulli_(0.7), "bool", counting([0.3, 0.7])),
    "exponential_": (lambda: empty().exponential_(2), "float32", lambda x: 1 - math.exp(-2 * x)),
    "geometric_": (lambda: empty(torch.long).geometric_(0.3), "int64", lambda x: 1 - 0.7**x),
    "log_normal_": (
        lambda: empty().log_normal_(0, 0.5),
        "float32",
        lambda x: bell(0, 0.5)(math.log(x)),
    ),
    "cauchy_": (
        lambda: empty().cauchy_(1, 2),
        "float32",
        lambda x: 0.5 + math.atan((x - 1) / 2) / math.pi,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_distribution(name):
    draw, dtype, expected = CASES[name]
    torch.manual_seed(0)
    values = draw().numpy()
    assert (values.dtype, values.shape) == (dtype, (COUNT,))
    points, counts = np.unique(values.astype(float), return_counts=True)
    # Kolmogorov and Smirnov's bound, which one seed in a thousand exceeds.
    assert np.abs(counts.cumsum() / COUNT - list(map(expected, points))).max() < 1.95 / COUNT**0.5


def test_a_seed_or_a_state_repeats_the_numbers():
    seed = torch.seed()
    assert torch.initial_seed() == seed
    state, first = torch.get_rng_state(), torch.rand(COUNT)
    assert not torch.rand(COUNT).equal(first)
    torch.set_rng_state(state)
    assert torch.rand(COUNT).equal(first)
    torch.manual_seed(seed)
    assert torch.rand(COUNT).equal(first)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: empty().uniform_(1, 0),
        lambda: empty().normal_(0, -1),
        lambda: empty().exponential_(0),
        lambda: empty().geometric_(1),
        lambda: empty().cauchy_(0, 0),
        lambda: empty().bernoulli_(2),
        lambda: torch.bernoulli(empty() + 2),
        lambda: torch.poisson(empty() - 1),
        lambda: torch.normal(0, empty() - 1),
        lambda: torch.randint(3, 3, (2,)),
        lambda: (-weights()).multinomial(COUNT, True),
        lambda: weights().multinomial(5),
    ],
)
def test_a_bad_parameter_raises(draw):
    with pytest.raises(RuntimeError):
        draw()
