import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces, eager, near_trees

from .models import X, blocks, outcome, rng_state


@pytest.mark.parametrize(
    ("compile", "pred"), [(nn.jit, True), pytest.param(eager, False, marks=pytest.mark.exhaustive)]
)
def test_it_equals_the_branch_taken(compile, pred):
    model = blocks(2)
    expected = outcome(lambda m: m[not pred](X), model)
    expected["grads"][f"{int(pred)}.weight"] = 0 * X
    near_trees(outcome(lambda m: nn.cond(jnp.array(pred), m[0], m[1], X), model, compile), expected)


def test_one_program_serves_both_branches_and_never_repeats_a_key():
    count = nn.Buffer(0)

    def draw():
        count.add_(1)
        nn.next_key()

    step = nn.jit(lambda pred: nn.cond(pred, draw, lambda: None))
    nn.manual_seed(0)
    for pred in (True, False, True):
        step(np.array(pred))
    assert (int(count), rng_state()[3]) == (2, 3)


def test_an_optimizer_can_step_in_a_branch():
    weight = nn.Parameter(1.0)
    optimizer = nn.Optimizer([weight], optax.sgd(1.0))

    def update():
        optimizer.step()
        optimizer.zero_grad()

    @nn.jit
    def step(is_due):
        nn.backward(lambda: weight * 2)
        nn.cond(is_due, update, lambda: None)

    step(np.False_)
    assert (weight, weight.grad) == (1, 2)
    step(np.True_)
    assert (weight, weight.grad) == (-3, 0)


def test_a_python_bool_runs_one_branch():
    assert nn.cond(False, pytest.fail, str.upper, "a") == "A"


def test_bad_use_is_refused():
    level, pred = nn.Buffer(X), np.True_
    with pytest.raises(ValueError, match=r"shape \(4, 4\)"):
        nn.cond(X > 0, abs, abs, X)
    with pytest.raises(TypeError, match=r"false_fn's result is float32 \(\)"):
        nn.cond(pred, abs, jnp.sum, X)
    with pytest.raises(TypeError, match=r"level is float32 \(4,\) after true_fn"):
        nn.cond(pred, lambda: level.set_data(X[0]), lambda: None)
    assert level.shape == (4, 4)


def test_a_schedule_that_converts_its_own_settings_changes_nothing():
    schedule, traces = optax.cosine_decay_schedule(1.0, 6), Traces()

    @nn.jit
    def rate(count):
        traces.note()
        return nn.cond(count < 6, schedule, lambda _: 0.0, count)

    near_trees([rate(np.int32(0)), rate(np.int32(3))], [1, 0.5])
    assert len(traces) == 1
