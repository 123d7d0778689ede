import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import eager, near_trees

from .models import Block, X, blocks, outcome, real_block, rng_state, weighed

exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("make", "compile"), [(real_block, nn.jit), pytest.param(Block, eager, marks=exhaustive)]
)
def test_it_changes_no_number(make, compile):
    model = make()
    expected = outcome(lambda m: m(m(X)), model)
    near_trees(outcome(lambda m: nn.checkpoint(m)(nn.checkpoint(m, X)), model, compile), expected)


@exhaustive
def test_decorated_methods_nest_and_take_static_arguments():
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block()

        def plain(self, x, times):
            for _ in range(times):
                x = self.block(x)
            return x

        inner = nn.checkpoint(policy=jax.checkpoint_policies.dots_saveable)(plain)

        @nn.checkpoint
        def forward(self, x):
            return nn.checkpoint(self.inner, x, times=2, use_reentrant=False)

    model = Outer()
    near_trees(outcome(lambda m: m(X), model), outcome(lambda m: m.plain(X, 2), model))


def test_a_wrapped_module_is_part_of_its_model():
    model = nn.Sequential(nn.checkpoint(Block())).eval()
    assert [name for name, _ in model.named_parameters()] == ["0.module.weight"]
    assert not model[0].module.training
    assert copy.deepcopy(model)[0].module is not model[0].module


def test_attributes_and_captured_gradients_get_out():
    class Keeps(Block):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = super().forward(x)
            return self.last

    def run(wrap, model):
        @nn.jit
        def step():
            with nn.capture(model, "0", grad=True) as seen:
                nn.backward(lambda: weighed(wrap(wrap(model))(X)))
            return seen["0"], seen.grads["0"]

        nn.manual_seed(0)
        return step(), model[0].last, model[0].calls

    model = nn.Sequential(Keeps(), nn.Tanh())
    near_trees(run(nn.checkpoint, copy.deepcopy(model)), run(eager, model))


@exhaustive
def test_hooks_ties_frozen_and_overwritten_parameters():
    model = blocks(4)
    model[1].weight = model[0].weight
    model[2].requires_grad_(False)
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    model[1].register_full_backward_hook(lambda module, given, _: (given[0] * 3,))

    def forward(m):
        y = m[2](m[1](m[0](X)))
        m[0].weight.data.clamp_(-0.1, 0.1)
        return m[0](y)

    expected = outcome(forward, model)
    assert expected["grads"]["3.weight"] is None
    near_trees(outcome(lambda m: nn.checkpoint(forward, m), model), expected)


@exhaustive
def test_a_gradient_penalty_goes_through_it():
    def penalty(layer):
        return nn.grad(lambda x: weighed(layer(x)))(jnp.asarray(X)) ** 2

    model = Block()
    expected = outcome(penalty, model)
    near_trees(outcome(lambda m: penalty(nn.checkpoint(m)), model), expected)
    near_trees(outcome(nn.checkpoint(penalty), model), expected)


def test_a_seed_inside_takes_effect():
    def reseed():
        nn.next_key()
        nn.manual_seed(5)
        nn.next_key()

    nn.jit(nn.checkpoint(reseed))()
    assert rng_state().tolist() == [0, 5, 0, 1]


def test_a_compiled_step_sees_what_the_function_names():
    settings = {"scale": 2.0}
    scaled = nn.checkpoint(lambda x: x * settings["scale"])
    step = nn.jit(lambda: scaled(np.float32(1)))
    assert step() == 2
    settings["scale"] = 3.0
    assert step() == 3


def test_bad_use_is_refused():
    with pytest.raises(TypeError, match="function or a module"):
        nn.checkpoint(X)
    with pytest.raises(TypeError, match="checkpoint_policies"):
        nn.checkpoint(abs, policy="dots")
    with pytest.raises(RuntimeError, match=r"made inside nn\.checkpoint"):
        nn.backward(nn.checkpoint(lambda: nn.Parameter(X).sum()))
    with pytest.raises(RuntimeError, match=r"nn\.checkpoint, nn\.scan, nn\.cond or nn\.vmap"):
        jax.checkpoint(lambda x: nn.Dropout()(x))(X)
