import jax.numpy as jnp
import optax
import pytest

import nnfront as nn
from tests.helpers import both_ways, close, mlp, total


def train(model, optimizer, steps, compile=nn.jit):
    @compile
    def step():
        optimizer.step(nn.grad(total)(model))

    for _ in range(steps):
        step()


def test_steps_are_optaxs_on_a_dict_by_name():
    mask = lambda params: {name: name.endswith("weight") for name in params}  # noqa: E731
    tx = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, weight_decay=0.5, mask=mask))
    model, twin = mlp(), mlp()
    train(model, nn.Optimizer(model, tx), 3)
    params = dict(twin.state_dict())
    state = tx.init(params)
    for _ in range(3):
        updates, state = tx.update(nn.grad(total)(twin), state, params)
        params = optax.apply_updates(params, updates)
        twin.load_state_dict(params)
    close(model[0].weight, twin[0].weight)


@both_ways
def test_a_parameter_without_a_gradient_keeps_its_value_and_momentum(compile):
    first, second = nn.Parameter(0.0), nn.Parameter(0.0)
    optimizer = nn.Optimizer([first, second], optax.sgd(1.0, momentum=0.5))
    for grads in [(1.0, 1.0), (1.0, None), (1.0, 1.0)]:
        first.grad, second.grad = grads
        compile(optimizer.step)()
    assert (float(first), float(second)) == (-4.25, -2.5)


def test_extra_arguments_reach_optax_or_are_refused():
    weight = nn.Parameter(1.0)
    weight.grad = 2.0
    nn.Optimizer([weight], optax.polyak_sgd()).step(value=1.0)
    assert float(weight) == 0.5
    with pytest.raises(TypeError, match="value"):
        nn.Optimizer([weight], optax.identity()).step(value=1.0)


@pytest.mark.parametrize("tx", [optax.adam(0.1), optax.noisy_sgd(0.1, key=0)])
def test_training_continues_from_a_saved_state(tx, tmp_path):
    model = mlp()
    optimizer = nn.Optimizer(model, tx)
    train(model, optimizer, 2)
    nn.save({"model": model, "optimizer": optimizer}, tmp_path / "run")
    train(model, optimizer, 2)
    resumed, saved = mlp(1), nn.load(tmp_path / "run")
    optimizer = nn.Optimizer(resumed, tx)
    resumed.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    train(resumed, optimizer, 2)
    assert (resumed[0].weight == model[0].weight).all()


SGD = optax.sgd(0.1, momentum=0.9)


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda m: nn.Optimizer(m, SGD).step(), "nn.backward"),
        (lambda m: nn.Optimizer(m, optax.adam), "transformation"),
        (lambda m: nn.Optimizer([], SGD), "no parameters"),
        (lambda m: nn.Optimizer(m.state_dict(), SGD), "nn.Parameter"),
        (lambda m: nn.Optimizer(m[0].weight, SGD), "list of parameters"),
        (lambda m: nn.Optimizer(m.parameters(), SGD).step(nn.grad(total)(m)), "named_parameters"),
        (lambda m: nn.Optimizer(m[0], SGD).step(nn.grad(total)(m)), "does not hold"),
        (lambda m: nn.Optimizer(m, SGD).step({"0.bias": jnp.ones(1)}), r"\(1,\)"),
        (lambda m: nn.Optimizer(m, SGD).load_state_dict({"x": 1}), "missing.*'x' is unexpected"),
    ],
)
def test_mistakes_are_explained(action, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        action(mlp())


@both_ways
@pytest.mark.parametrize("accumulator", ["MultiSteps", "apply_every"])
def test_accumulated_gradients_reach_a_parameter_that_the_last_batch_skipped(compile, accumulator):
    tx = optax.MultiSteps(optax.chain(optax.add_decayed_weights(1.0), optax.sgd(1.0)), 2)
    if accumulator == "apply_every":
        tx = optax.chain(optax.apply_every(2), optax.sgd(1.0))
    always, once, never = (nn.Parameter(1.0) for _ in range(3))
    optimizer = nn.Optimizer([always, once, never], tx)
    step = compile(optimizer.step)
    for gradient in [4.0, None, None, None]:
        always.grad, once.grad = 1.0, gradient
        step()
    assert (float(once), float(never)) == (-2 if accumulator == "MultiSteps" else -3, 1)


def test_a_closure_is_not_dropped():
    weight = nn.Parameter(1.0)
    weight.grad = 1.0
    with pytest.raises(TypeError, match="closure"):
        nn.Optimizer([weight], optax.adam(0.1)).step(closure=print)
