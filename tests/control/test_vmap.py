import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import eager, near_trees

from .models import XS, Block, X, blocks, each, outcome, stacked, weighed

exhaustive = pytest.mark.exhaustive


def call(member, x):
    return member(x)


@pytest.mark.parametrize("compile", [nn.jit, pytest.param(eager, marks=exhaustive)])
def test_an_ensemble_equals_the_loop(compile):
    members = blocks()
    expected = outcome(lambda m: each(call)(m, XS), members)
    near_trees(outcome(lambda m: nn.vmap(call)(list(m), XS), members, compile), expected)
    expected |= {key: stacked(expected[key]) for key in ("grads", "state")}
    near_trees(outcome(lambda m: nn.vmap(call)(m, XS), nn.stack(members), compile), expected)


def test_per_sample_gradients():
    layer = nn.Linear(4, 1)
    per_sample = nn.vmap(nn.grad(lambda m, x, y: (m(x) * y).sum()), in_axes=(None, 0, 0))
    y = X[:, :1]
    near_trees(nn.jit(per_sample)(layer, X, y), {"weight": (X * y)[:, None], "bias": y})
    assert layer.weight.grad is None


@exhaustive
def test_backward_inside_gives_each_member_its_gradient():
    def run(vmap, members):
        nn.manual_seed(0)
        members[1].weight.grad = X
        nn.jit(vmap(lambda m, x: nn.backward(lambda: weighed(m(x)))))(members, XS)
        return [member.weight.grad for member in members]

    members = blocks()
    near_trees(run(nn.vmap, copy.deepcopy(members)), run(each, members))


def test_randomness_can_be_the_same():
    def draw():
        return jax.random.key_data(nn.next_key())

    keys = nn.jit(nn.vmap(draw, axis_size=3, randomness="same"))()
    assert len(np.unique(keys, axis=0)) == 1


def test_axes_and_collectives_are_those_of_jax():
    def fn(pair, scale):
        return pair["a"] * pair["b"] * scale, jax.lax.psum(pair["a"], "rows")

    options = {"in_axes": ({"a": -1, "b": None},), "out_axes": (1, None), "axis_name": "rows"}
    results = [
        nn.jit(vmap(fn, **options))({"a": X, "b": X[0]}, scale=X[1]) for vmap in (nn.vmap, jax.vmap)
    ]
    near_trees(*results)


def test_a_batched_write_to_shared_state_is_refused():
    norm = nn.BatchNorm1d(4)
    with pytest.raises(RuntimeError, match=r"own value to BatchNorm1d\.running_mean"):
        nn.jit(nn.vmap(norm))(XS)
    weight = nn.Parameter(1.0)
    with pytest.raises(RuntimeError, match=r"own value to weight\.grad"):
        nn.jit(nn.vmap(lambda x: nn.backward(lambda: weight * x)))(X[0])
    assert norm.num_batches_tracked == 0


def test_bad_use_is_refused():
    with pytest.raises(TypeError, match="in_axes=None"):
        nn.vmap(call)(Block(), XS)
    with pytest.raises(ValueError, match="2 positional arguments"):
        nn.vmap(call, in_axes=(0,))(blocks(), XS)
    with pytest.raises(ValueError, match="axis 0, not 1"):
        nn.vmap(call, in_axes=1)(blocks(), XS)
    with pytest.raises(ValueError, match="randomness"):
        nn.vmap(jnp.sum, randomness="error")


@pytest.mark.exhaustive
def test_a_model_that_holds_a_mapped_module_trains_it():
    model = nn.Sequential(nn.vmap(nn.Linear(4, 2), in_axes=1))
    assert list(model.state_dict()) == ["0.module.weight", "0.module.bias"]
    nn.jit(lambda: nn.backward(lambda: model(np.ones((4, 3), np.float32)).sum()))()
    np.testing.assert_array_equal(model[0].module.bias.grad, [3, 3])
    assert not model.eval()[0].module.training
