"""Modules under JAX's own transforms: right, or an error that points to nnfront's."""

import collections
import dataclasses
import types

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront._state import invalidation
from tests.helpers import Traces, X, both_ways, close, mlp, told, total


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("shift", jnp.ones(4))
        self.extras = {"gain": jnp.full(4, 2.0), "name": "a"}
        self.through = lambda x: self.layer(x)

    def forward(self, x):
        return self.through(x) * self.extras["gain"] + self.shift


def test_the_leaves_are_the_arrays_by_path_and_never_gradients():
    model = Mixed()
    nn.backward(total, model)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)]
    assert paths == [".shift", ".layer.weight", ".layer.bias", ".extras.gain"]
    copy = jax.tree.map(lambda x: x, model)
    chex.assert_trees_all_equal(copy, model)
    assert copy.layer.weight.grad is None and copy.extras is not model.extras


def test_jax_grad_and_vmap_take_a_module_and_its_closures():
    model = Mixed()
    expected = nn.grad(total)(model)["layer.weight"]
    close(jax.jit(jax.grad(total))(model).layer.weight, expected)
    stacked = jax.tree.map(lambda x: jnp.stack([x, 0 * x]), model)
    axes = jax.tree.map(lambda _: 0, model)
    close(jax.vmap(total, in_axes=(axes,))(stacked), [total(model), 0])


def test_a_frozen_parameter_has_no_gradient_under_jax_grad():
    model = mlp()
    model[0].requires_grad_(False)
    grads = jax.grad(total)(model)
    assert not grads[0].weight.any() and grads[2].weight.any()


def test_jax_jit_traces_again_for_other_settings_only():
    traces = Traces()
    compiled = jax.jit(lambda model: traces.note() or total(model))
    first, second = mlp(0), mlp(1)
    close([compiled(first), compiled(second)], [total(first), total(second)])
    assert len(traces) == 1
    second.register_forward_hook(lambda module, args, out: 2 * out)
    close(compiled(second), total(second))


def test_a_trace_made_under_no_grad_is_not_reused_outside():
    layer, compiled = nn.Linear(4, 4), jax.jit(lambda layer, x: layer(x).sum())
    with nn.no_grad():
        compiled(layer, X), jnp.exp(layer.weight)
    nn.backward(lambda: compiled(layer, X) + jnp.exp(layer.weight).sum())
    close(layer.weight.grad, X.sum(0) + jnp.exp(layer.weight))


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: nn.init.ones_(model[0].weight),
        lambda model: model.append(nn.Tanh()),
        lambda model: model[1].register_forward_hook(lambda module, args, out: 2 * out),
        lambda model: setattr(model[1], "forward", jnp.sin),
        nn.jit(lambda model: model[2].bias.add_(1)),
    ],
)
def test_a_module_that_jax_jit_closes_over_never_goes_stale(edit):
    model = mlp()
    compiled = jax.jit(lambda x: model(x))
    compiled(X)
    edit(model)
    close(compiled(X), model(X))


def test_a_closed_over_attribute_that_can_change_unseen_is_refused():
    model = Mixed()
    with pytest.raises(RuntimeError, match=r"Mixed\.extras.*nn\.jit"):
        jax.jit(lambda x: model(x))(X)


def test_closing_over_a_module_that_keeps_changing_warns(monkeypatch):
    monkeypatch.setattr(invalidation, "_CLEARS_BEFORE_WARNING", 1)
    weight = nn.Parameter(1.0)
    jax.jit(lambda: weight + 1)()
    with pytest.warns(UserWarning, match="nn.jit"):
        weight.zero_()


@both_ways
def test_scan_and_checkpoint_over_closed_over_layers_train(compile):
    def train(wrap):
        model = mlp()
        body = wrap(model)

        def step():
            with nn.no_grad():
                target = body(X)
            nn.backward(lambda: (body(X) * target).sum())
            model[0].weight.data -= 0.1 * model[0].weight.grad
            return body(X)

        step = step if wrap is twice else compile(step)
        return [step(), step()]

    def twice(model):
        return lambda x: model(model(x))

    def scanned(model):
        cell = jax.checkpoint(lambda x, _: (model(x), None))
        return lambda x: jax.lax.scan(cell, x, length=2)[0]

    np.testing.assert_allclose(train(scanned), train(twice), rtol=1e-4, atol=1e-5)


class Writer(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.register_buffer("count", jnp.zeros(()))
        self.log, self.write = [], write

    def forward(self, x):
        self.write(self, x)
        return x


@pytest.mark.parametrize(
    "write, name",
    [
        (lambda m, x: m.count.add_(1), "count"),
        (lambda m, x: setattr(m, "last", x), "last"),
        (lambda m, x: m.log.append(x), "log"),
        (lambda m, x: m.register_buffer("more", x), "more"),
        (lambda m, x: nn.next_key(), "random"),
    ],
)
@pytest.mark.parametrize(
    "run",
    [
        lambda model: jax.jit(total)(model),
        lambda model: jax.grad(total)(model),
        lambda model: jax.vmap(model)(X),
        nn.jit(lambda model: jax.lax.map(model, X)),
    ],
)
def test_a_write_that_would_be_lost_is_refused(write, name, run):
    model = nn.Sequential(Writer(write))
    with pytest.raises(RuntimeError, match=r"nn\.jit") as error:
        run(model)
    assert name in told(error) and "Sequential.0" in told(error)
    assert model[0].log == [] and float(model[0].count) == 0


def test_nn_grad_works_under_plain_transforms():
    model = mlp()
    per_sample = jax.jit(jax.vmap(nn.grad(total), in_axes=(None, 0)))(model, X)
    close(per_sample["0.weight"].sum(0), nn.grad(total)(model)["0.weight"])


def test_jax_grad_refuses_to_skip_a_parameter_hook():
    model = mlp()
    model[0].weight.register_hook(lambda grad: 2 * grad)
    close(jax.jit(total)(model), total(model))
    with pytest.raises(RuntimeError, match="hook"):
        jax.grad(total)(model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: collections.Counter(calls=0),
        lambda: collections.OrderedDict(calls=0),
        lambda: collections.UserDict(calls=0),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_write_to_any_container_is_refused(make, nested):
    class Net(nn.Module):
        def forward(self, x):
            (self.counts[0].inner if nested else self.counts)["calls"] += 1
            return x

    model, counts = Net(), make()
    model.counts = (types.SimpleNamespace(inner=counts),) if nested else counts
    for run in (lambda: jax.jit(total)(model), lambda: jax.vmap(model)(X)):
        with pytest.raises(RuntimeError, match=r"Net\.counts would be lost"):
            run()
    assert counts["calls"] == 0


def test_a_closed_over_record_is_refused_unless_it_is_frozen():
    class Net(nn.Module):
        def forward(self, x):
            return x * self.config.scale

    model = Net()
    run = jax.jit(lambda x: model(x))
    model.config = dataclasses.make_dataclass("Config", ["scale"], frozen=True)(2.0)
    close(run(X), 2 * X)
    model.config = dataclasses.make_dataclass("Config", ["scale"])(2.0)
    with pytest.raises(RuntimeError, match=r"Net\.config can be edited in place"):
        run(X)
