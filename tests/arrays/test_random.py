import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import both_ways, close


def draw():
    return jax.random.bits(nn.next_key(), (2,))


@pytest.mark.parametrize("count", [0, 2**32 - 3])
def test_compiled_and_eager_draws_are_one_stream(count):
    def sequence(compile):
        nn.set_rng_state(np.array([1, 2, 0, count], np.uint32))
        pair = compile(lambda: jnp.stack([draw(), draw()]))
        return np.concatenate([draw()[None], pair(), pair(), draw()[None]]), nn.get_rng_state()

    (eager, eager_state), (compiled, state) = sequence(lambda f: f), sequence(nn.jit)
    assert np.array_equal(eager, compiled) and np.array_equal(eager_state, state)
    assert len(np.unique(eager, axis=0)) == 6


@both_ways
def test_the_stream_can_be_set_inside_a_function(compile):
    @compile
    def repeat():
        state, first = nn.get_rng_state(), draw()
        nn.set_rng_state(state)
        return first, draw()

    nn.manual_seed(3)
    expected = [draw() for _ in range(3)]
    nn.manual_seed(3)
    assert np.array_equal([*repeat(), *repeat()], np.repeat(expected[:2], 2, axis=0))
    seeded = compile(lambda: (nn.manual_seed(3), draw())[1])
    assert np.array_equal([seeded(), seeded(), draw()], [expected[0], *expected[:2]])


def test_every_bit_of_the_seed_counts():
    draws = [(nn.manual_seed(seed), tuple(draw().tolist())) for seed in (1, 2**32 + 1, -1)]
    assert len(set(draws)) == 3


def test_initialisers_give_the_same_values_compiled():
    weights = [nn.Parameter(jnp.zeros((300, 100))) for _ in range(2)]
    for weight, fill in zip(weights, [nn.init.normal_, nn.jit(nn.init.normal_)], strict=True):
        nn.manual_seed(0)
        fill(weight)
    close(*weights)


def test_a_foreign_state_is_refused():
    with pytest.raises(ValueError, match="get_rng_state"):
        nn.set_rng_state(np.zeros(5056, np.uint8))
