"""Assigning to a buffer's name changes no earlier reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import Traces, both_ways

ONE = np.float32(1)


class Total(nn.Module):
    """Returns the change of its total, which it gets only if `old` stays as it was."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", jnp.zeros(()))

    def forward(self, x):
        old = self.total
        self.total = self.total + x
        return self.total - old


@both_ways
@pytest.mark.parametrize(
    "take", [lambda m: m.total, lambda m: m.total.data, lambda m: next(m.buffers())]
)
def test_references_keep_their_values(compile, take):
    model, held, traces = Total(), [], Traces()
    step = compile(lambda x: traces.note() or model(x))
    for turn in range(6):
        if turn % 2:
            held.append(take(model))
        assert step(ONE) == 1
    assert [float(x) for x in held] == [1, 3, 5] and model.total == 6
    held[-1].zero_()
    assert model.state_dict()["total"] == 6 and len(traces) == (1 if compile is nn.jit else 6)


def test_a_compiled_assignment_is_in_place_if_nothing_holds_the_buffer():
    model = Total()
    step = nn.jit(lambda x: model(x))
    for _ in range(3):
        step(ONE)
    binding, array = step._programs[0][1].binding, model.total._slot.array
    step(ONE)
    assert step._programs[0][1].binding is binding and array.is_deleted()


@both_ways
def test_an_assignment_ends_a_tie_and_a_write_in_place_does_not(compile):
    first, second = Total(), Total()
    second.total = first.total
    compile(lambda: first.total.add_(1))()
    assert compile(lambda x: first(x) + second.total)(ONE) == 2
    assert (first.total, second.total) == (2, 1)


@both_ways
def test_a_returned_buffer_keeps_its_value(compile):
    model = Total()
    step = compile(lambda x: (model(x), model.total)[1])
    assert [float(total) for total in [step(ONE) for _ in range(3)]] == [1, 2, 3]


def test_the_new_buffer_is_as_persistent_as_the_old():
    model = nn.Module()
    model.register_buffer("cache", jnp.zeros(1), persistent=False)
    model.cache = np.ones(2)
    assert not model.state_dict() and not model.cache.persistent and model.cache.shape == (2,)


@both_ways
@pytest.mark.parametrize(
    "run, expected",
    [
        (lambda m: nn.scan(lambda _, x: (None, m(x)), None, jnp.ones(3))[1].sum(), 3),
        (lambda m: nn.cond(jnp.array(True), m, lambda x: x, ONE), 1),
        (lambda m: nn.value_and_grad(lambda x: nn.checkpoint(m, x))(ONE)[1], 1),
    ],
    ids=["scan", "cond", "checkpoint"],
)
def test_under_a_transform(compile, run, expected):
    model = Total()
    old = model.total
    assert compile(run)(model) == expected
    assert (old, model.total) == (0, expected)


@both_ways
@pytest.mark.parametrize("gather", [nn.ModuleList, nn.stack])
def test_each_scanned_layer_gets_its_own(compile, gather):
    layers = gather([Total(), Total()])
    old = list(layers.buffers())
    compile(lambda: nn.scan(lambda x, layer: (2 * layer(x), None), ONE, layers))()
    assert np.ravel([x.value for x in layers.buffers()]).tolist() == [1, 2]
    assert not np.any([x.value for x in old])


def test_functionalize_returns_it_and_plain_jit_refuses_it():
    apply, params, buffers = nn.functionalize(Total())
    assert jax.jit(apply)(params, buffers, ONE) == (1, {"total": 1})
    with pytest.raises(RuntimeError, match=r"Total\.total would be lost"):
        jax.jit(lambda model: model(ONE))(Total())
