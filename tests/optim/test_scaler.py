import copy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding

import nnfront as nn
from tests.helpers import Traces, both_ways, close, eager, make_mesh

from .record import BAD, GOOD, START, scaled_steps, torchs

exhaustive = pytest.mark.exhaustive
OPTIMIZERS = {
    "nn.optim": lambda p: nn.optim.Adam([p], lr=optax.linear_schedule(0.1, 0.0, 5)),
    "optax": lambda p: nn.Optimizer([p], optax.adam(optax.linear_schedule(0.1, 0.0, 5))),
}


def loss_of(weight, x):
    return (weight * weight * x).sum()


@pytest.mark.parametrize("compile", [nn.jit, pytest.param(eager, marks=exhaustive)])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_bad_step_is_as_if_it_had_never_been(kind, compile):
    weight, scaler, traces = nn.Parameter(START), nn.GradScaler(growth_interval=2), Traces()
    optimizer = OPTIMIZERS[kind](weight)

    @compile
    def step(scaler, x):
        traces.note()
        loss = scaler.backward(loss_of, weight, x)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss

    scales = []
    for x in [BAD, GOOD, BAD, GOOD, GOOD]:
        before, expected = jax.tree.leaves(optimizer.state_dict()), loss_of(np.array(weight), x)
        close(step(scaler, x), expected)
        scales.append(scaler.get_scale())
        if x is BAD:
            np.testing.assert_equal(jax.device_get(jax.tree.leaves(optimizer.state_dict())), before)
    assert scales == [2**15, 2**15, 2**14, 2**14, 2**15]
    assert len(traces) == (1 if compile is nn.jit else 5)

    value, mean, square = START.astype(float), 0, 0
    for count, rate in enumerate([0.1, 0.08, 0.06], start=1):
        grad = 2 * value * GOOD
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        value = value - rate * mean / (1 - 0.9**count) / np.sqrt(square / (1 - 0.999**count))
    close(weight, value)


@exhaustive
@both_ways
def test_two_optimizers_with_clipping_equal_torch(compile):
    found = scaled_steps(nn, nn.GradScaler, jnp.asarray, nn.backward, compile)
    for (state, weights), expected in zip(found, torchs("scaler"), strict=True):
        assert state == expected[0]
        close(weights, expected[1])


@exhaustive
def test_scaling_keeps_a_gradient_that_float16_would_lose():
    def gradient(scaler):
        layer = nn.Linear(1, 1, bias=False)
        with nn.autocast(jnp.float16):
            scaler.backward(lambda: 1e-8 * layer(jnp.ones(1)).astype(jnp.float32))
        scaler.unscale_(nn.optim.SGD(layer.parameters()))
        return layer.weight.grad.item()

    assert gradient(nn.GradScaler(enabled=False)) == 0
    assert gradient(nn.GradScaler()) == pytest.approx(1e-8, rel=1e-3, abs=0)


@exhaustive
def test_an_iteration_may_be_spread_over_compiled_and_eager_calls():
    weight, scaler, traces = nn.Parameter(START), nn.GradScaler(init_scale=4.0), Traces()
    optimizer = nn.optim.SGD([weight], lr=0.5)

    @nn.jit
    def accumulate(x):
        traces.note()
        nn.backward(lambda: (weight * x).sum(), gradient=scaler.scale(1.0))

    @nn.jit
    def apply():
        traces.note()
        scaler.step(optimizer)

    for x in [GOOD, BAD, GOOD]:
        accumulate(GOOD)
        accumulate(x)
        apply()
        scaler.update()
        optimizer.zero_grad()
    close(weight, START - 2 * GOOD)
    assert (scaler.get_scale(), len(traces)) == (2, 3)


@exhaustive
def test_a_dict_of_gradients_and_a_subclass_with_its_own_state():
    class Counting(nn.Optimizer):
        def step(self, grads=None):
            super().step(grads)
            self.steps.add_(1)

    weight, scaler = nn.Parameter(START), nn.GradScaler()
    optimizer = Counting({"weight": weight}, optax.sgd(optax.cosine_decay_schedule(1.0, 9)))
    optimizer.steps = nn.Buffer(0)

    @nn.jit
    def step(x):
        scaler.step(optimizer, {"weight": scaler.scale(x)})
        scaler.update()

    step(GOOD), step(BAD)
    close(weight, START - GOOD)
    assert optimizer.steps == 1


def test_an_optimizer_with_no_state_can_be_skipped():
    weight, scaler = nn.Parameter(START), nn.GradScaler()
    optimizer = nn.Optimizer([weight], optax.sgd(1.0))
    nn.jit(lambda: (scaler.backward(loss_of, weight, BAD), scaler.step(optimizer)))()
    close(weight, START)


def test_python_state_that_cannot_be_skipped_is_refused():
    class Counting(nn.Optimizer):
        steps = 0

        def step(self):
            self.steps += 1

    weight, scaler = nn.Parameter(START), nn.GradScaler()
    optimizer = Counting([weight], optax.sgd(1.0))
    with pytest.raises(RuntimeError, match=r"steps.*nn\.Buffer"):
        nn.jit(lambda: (scaler.backward(weight.__getitem__, 0), scaler.step(optimizer)))()
    assert optimizer.steps == 0


def test_state_is_saved_and_a_bad_one_changes_nothing(tmp_path):
    saved = {"scale": 8.0, "growth_factor": 3.0, "backoff_factor": 0.25, "growth_interval": 5}
    saved["_growth_tracker"] = 4
    nn.save(saved, tmp_path / "scaler")
    scaler = nn.GradScaler()
    scaler.load_state_dict(nn.load(tmp_path / "scaler"))
    for bad in [{}, saved | {"scale": np.nan, "growth_factor": 9.0}]:
        with pytest.raises(ValueError, match="GradScaler"):
            scaler.load_state_dict(bad)
    assert scaler.state_dict() == saved
    scaler.update(2.0)
    assert scaler.get_scale() == 2


@both_ways
@pytest.mark.parametrize("good_steps", [0, 2])
def test_reading_leaves_the_scaler_on_guard(compile, good_steps):
    weight, scaler = nn.Parameter(START), nn.GradScaler()
    optimizer = nn.optim.SGD([weight], lr=0.01)

    @compile
    def step(backward):
        backward(lambda: loss_of(weight, GOOD) + 0 * scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    for _ in range(good_steps):
        step(scaler.backward)
    scaler.get_scale(), scaler.state_dict(), repr(scaler)
    before = np.array(weight)
    with pytest.raises(RuntimeError, match=r"scaler\.backward"):
        step(nn.backward)
    close(weight, before)


@pytest.mark.parametrize("transform", [nn.jit, jax.jit, nn.checkpoint])
def test_scaling_in_a_function_that_is_traced_once(transform):
    weight, scaler = nn.Parameter(START), nn.GradScaler()
    optimizer = nn.optim.SGD([weight], lr=1.0)

    @transform
    def scaled_gradient(x):
        return scaler.scale(x)

    for _ in range(3):
        weight.grad = scaled_gradient(GOOD)
        scaler.step(optimizer)
        scaler.update()
    close(weight, START - 3 * GOOD)


def scaled(scaler, optimizer, dtype=np.float32):
    scaler.scale(1.0)
    (weight,) = optimizer.param_groups[0]["params"]
    weight.set_data(START.astype(dtype))
    weight.grad = BAD.astype(dtype)
    return scaler


def unscaled(optimizer):
    optimizer.param_groups[0]["params"][0].grad = GOOD
    return optimizer


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda s, o: s.step(o), "nn.backward"),
        (lambda s, o: s.step(unscaled(o)), "scaler.backward"),
        (lambda s, o: s.backward(jnp.ones(())), "function that computes"),
        (lambda s, o: s.update(), "scaler.step"),
        (lambda s, o: s.step(optax.sgd(1.0)), "nn.Optimizer"),
        (lambda s, o: s.step(o, print), "closure"),
        (lambda s, o: (scaled(s, o).step(o), s.step(o)), "scaler.update"),
        (lambda s, o: (scaled(s, o).unscale_(o), s.unscale_(o)), "already"),
        (lambda s, o: scaled(s, o, np.float16).step(o), "float32"),
        (lambda s, o: nn.GradScaler(1024.0), "init_scale"),
        (lambda s, o: nn.GradScaler(init_scale=0), "positive"),
        (lambda s, o: nn.GradScaler(growth_factor=1), "above 1"),
        (lambda s, o: nn.GradScaler(growth_interval=0.5), "whole number"),
    ],
)
def test_mistakes_are_explained(action, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        action(nn.GradScaler(), nn.optim.SGD([nn.Parameter(START)]))


@exhaustive
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_one_bad_sample_stops_the_step_on_every_device(axis_type):
    mesh = make_mesh((4,), ("data",), (axis_type,))
    replicated, traces = NamedSharding(mesh, jax.P()), Traces()
    layer = nn.Linear(1, 1, bias=False).to(replicated)
    start = layer.weight.item()
    optimizer, scaler = nn.optim.SGD(layer), nn.GradScaler(replicated, init_scale=8)

    @nn.jit
    def step(x):
        traces.note()
        with nn.autocast(jnp.float16):
            scaler.backward(lambda: layer(x).sum())
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    for last in [1e6, 1]:
        x = np.array([[1], [1], [1], [last]], np.float32)
        step(jax.device_put(x, NamedSharding(mesh, jax.P("data"))))
    close(layer.weight, start - 4e-3)
    assert (scaler.get_scale(), len(traces)) == (4, 1)


@both_ways
def test_it_follows_every_move_of_the_model(compile):
    mesh = make_mesh((2,), ("data",))
    layer = nn.Linear(1, 1, bias=False)
    start = layer.weight.item()
    optimizer = nn.optim.SGD(layer, lr=0.5)
    scaler = copy.deepcopy(nn.GradScaler(init_scale=8, growth_interval=2))

    @compile
    def step():
        optimizer.zero_grad()
        scaler.backward(lambda: layer.weight.sum())
        scaler.step(optimizer)
        scaler.update()

    first, *_, last = jax.devices("cpu")
    for place in [last, first, NamedSharding(mesh, jax.P()), last]:
        layer.to(place)
        step()
    close(layer.weight, start - 2)
    assert scaler.get_scale() == 32
