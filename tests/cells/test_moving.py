"""A move or a cast never holds the state twice, and a failure takes it back."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import make_mesh
from tests.peaks import bytes_of, contents, fail_once, growth, many_arrays, out_of_memory

VALUES = list(range(24))


def cpu(number):
    return jax.devices("cpu")[number]


def test_a_move_goes_piece_by_piece_with_gradients_and_optimizer_state():
    model = many_arrays()
    optimizer = nn.optim.SGD(model, lr=0.0, momentum=0.9)
    for parameter in model:
        parameter.grad = parameter + 1
    optimizer.step()
    assert growth(lambda: model.to(cpu(1))) <= 0.1 * 3 * bytes_of(model)
    assert contents(model) == VALUES
    for value, parameter in enumerate(model, start=1):
        for array in (parameter.grad, optimizer.state[parameter]["momentum_buffer"]):
            assert array.devices() == parameter.devices() == {cpu(1)}
            assert (np.asarray(array) == value).all()


def test_a_cast_goes_piece_by_piece():
    model = many_arrays()
    size = bytes_of(model)
    assert growth(model.bfloat16) <= 0.1 * size
    assert growth(model.float) <= 0.6 * size
    assert contents(model) == VALUES


TARGETS = {
    "a device": lambda: (cpu(1),),
    "a mesh": lambda: (jax.NamedSharding(make_mesh((2,), ("data",)), jax.P("data")),),
    "widened": lambda: (cpu(1), jnp.float32),
    "rounded": lambda: (cpu(1), jnp.float8_e4m3fn),
}


@pytest.mark.parametrize("start", [None, 2])
@pytest.mark.parametrize("target", TARGETS)
def test_a_target_that_fills_up_leaves_all_as_it_was(target, start, monkeypatch):
    model = many_arrays(dtype=jnp.float16).to(start and cpu(start))
    types = [(x.dtype, x.sharding, x.committed) for x in model]
    fail_once(monkeypatch, 15, out_of_memory)
    with pytest.raises(jax.errors.JaxRuntimeError):
        model.to(*TARGETS[target]())
    assert [(x.dtype, x.sharding, x.committed) for x in model] == types
    assert contents(model) == VALUES


def test_an_interrupt_waits_for_the_end(monkeypatch):
    model = many_arrays()
    held = model[3].value
    fail_once(monkeypatch, 9, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.to(cpu(1))
    assert all(x.devices() == {cpu(1)} for x in model)
    assert contents(model) == VALUES
    assert (held == 3).all()
