"""Optimizers in real use, against plain optax or torch."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import Traces, X, both_ways, close, mlp

from .record import tanh_net, torchs

exhaustive = pytest.mark.exhaustive
ways = pytest.mark.parametrize("compile", [nn.jit, pytest.param(lambda f: f, marks=exhaustive)])


def loss_of(model, x):
    return (model(x) ** 2).mean()


@jax.jit
@jax.value_and_grad
def plain_loss(params, x):
    return ((x @ params["weight"].T + params["bias"]) ** 2).mean()


def by_name():
    decayed = optax.adamw(
        optax.linear_schedule(0.0, 0.1, 4),
        weight_decay=0.5,
        mask=lambda params: {name: name.endswith("weight") for name in params},
    )
    labels = {"weight": "fast", "bias": "slow"}
    return optax.multi_transform({"fast": decayed, "slow": optax.sgd(0.01, 0.9)}, labels)


def on_plateau():
    # No loss is better by the whole of `rtol`, so the rate keeps falling.
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=1, rtol=0.9)
    return optax.chain(optax.sgd(0.1), plateau)


@exhaustive
@both_ways
@pytest.mark.parametrize("make", [by_name, lambda: optax.MultiSteps(on_plateau(), 2)])
def test_steps_equal_plain_optax(make, compile):
    model, tx, traces = nn.Linear(4, 2), make(), Traces()
    params, optimizer = dict(model.state_dict()), nn.Optimizer(model, tx)
    state, update = tx.init(params), jax.jit(tx.update)

    @compile
    def step(x):
        traces.note()
        optimizer.step(value=nn.backward(loss_of, model, x))
        optimizer.zero_grad()

    for x in np.asarray(X)[:, None]:
        step(x)
        value, grads = plain_loss(params, x)
        updates, state = update(grads, state, params, value=value)
        params = optax.apply_updates(params, updates)
    for name, parameter in model.named_parameters():
        close(parameter, params[name])
    assert len(traces) == (1 if compile is nn.jit else 6)


def image_loss(network, image):
    # Without the second term the minimum is flat, and the search magnifies rounding errors.
    return loss_of(network, image) + ((image - X / 2) ** 2).mean()


@exhaustive
@both_ways
def test_lbfgs_on_an_image_equals_plain_optax(compile):
    network, image, traces = mlp().requires_grad_(False), nn.Parameter(X), Traces()
    optimizer = nn.Optimizer([image], optax.lbfgs())

    def loss_fn():
        return image_loss(network, image)

    def value_fn(_):
        traces.note()
        return loss_fn()

    @compile
    def step():
        optimizer.step(value=nn.backward(loss_fn), value_fn=value_fn)
        optimizer.zero_grad()

    step()
    first = len(traces)
    step(), step(), step()
    assert len(traces) == first
    close(image, plain_lbfgs())


@jax.jit
def plain_lbfgs_step(network, x, state):
    value, grad = jax.value_and_grad(image_loss, 1)(network, x)
    search = {"value": value, "grad": grad, "value_fn": lambda x: image_loss(network, x)}
    change, state = optax.lbfgs().update(grad, state, x, **search)
    return x + change, state


def plain_lbfgs():
    x, state = X, jax.tree.map(np.asarray, optax.lbfgs().init(X))
    for _ in range(4):
        x, state = plain_lbfgs_step(mlp(), x, state)
    return x


@exhaustive
def test_a_line_search_may_use_the_values_and_arguments_that_it_is_given():
    weight = nn.Parameter(np.float32(3))
    tx = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9, decrease_factor=0.5))
    optimizer = nn.Optimizer({"weight": weight}, tx)

    def value_fn(values, target):
        return (values["weight"] - target) ** 2

    weight.grad = 4.0
    optimizer.step(value=4.0, value_fn=value_fn, target=1.0)
    close(weight, 1)


@ways
def test_gradients_accumulate_to_those_of_the_whole_batch(compile):
    model = nn.Linear(4, 2)
    _, grads = plain_loss(dict(model.state_dict()), X)
    expected, optimizer = model.weight - 0.5 * grads["weight"], nn.optim.SGD(model, lr=0.5)
    accumulate = compile(lambda x: nn.backward(loss_of, model, x, gradient=1 / 3))
    for x in np.split(np.asarray(X), 3):
        accumulate(x)
    compile(optimizer.step)()
    close(model.weight, expected)


@exhaustive
@both_ways
def test_a_gan_with_a_gradient_penalty_equals_torch(compile):
    generator, critic = tanh_net(nn, [4, 4]), tanh_net(nn, [4, 4, 4])
    for_generator = nn.optim.SGD(generator, lr=0.1, momentum=0.5)
    for_critic = nn.Optimizer(critic, optax.sgd(0.1, momentum=0.5))

    def critic_loss(real, noise):
        fake = generator(noise)
        slopes = nn.grad(lambda x: critic(x).sum())((real + fake) / 2)
        penalty = ((jnp.linalg.norm(slopes, axis=1) - 1) ** 2).mean()
        return critic(fake).mean() - critic(real).mean() + penalty

    @compile
    def step(real, noise):
        nn.backward(critic_loss, real, noise, wrt=critic)
        for_critic.step()
        for_critic.zero_grad()
        nn.backward(lambda: -critic(generator(noise)).mean(), wrt=generator)
        for_generator.step()
        for_generator.zero_grad()

    for _ in range(3):
        step(X, X[::-1])
    close([generator[0].weight, critic[0].weight], torchs("GAN"))


@both_ways
@pytest.mark.parametrize("make", [nn.optim.Adam, lambda m: nn.Optimizer(m, optax.sgd(0.1))])
def test_a_step_without_a_backward_says_what_to_do(make, compile):
    model = nn.Linear(4, 2)
    optimizer = make(model)
    with pytest.raises(RuntimeError, match=r"loss = nn\.backward\(loss_fn"):
        compile(lambda: (model(X), optimizer.step()))()


def test_scheduler_code_is_told_what_to_use():
    with pytest.raises(AttributeError, match=r"schedule.*nn\.optim"):
        _ = nn.Optimizer(nn.Linear(1, 1), optax.sgd(0.1)).param_groups
