"""A step gets arrays to donate without holding the state twice, or deleting the user's."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import make_mesh
from tests.peaks import (
    bytes_of,
    contents,
    fail_once,
    growth,
    many_arrays,
    one_large_array,
    out_of_memory,
)


@pytest.fixture
def add_one():
    @nn.jit
    def step(model):
        for parameter in model:
            parameter.set_data(parameter + 1)

    return step


@pytest.mark.parametrize("build", [many_arrays, one_large_array])
def test_the_first_step_and_the_first_after_a_save_or_a_move(build, add_one, tmp_path):
    model = build()
    start = contents(model)
    for before in [
        lambda: None,
        lambda: nn.save(model, tmp_path / "model"),
        lambda: model.to(jax.devices("cpu")[1]),
    ]:
        before()
        assert growth(lambda: add_one(model)) <= 0.1 * bytes_of(model)
    assert contents(model) == [x + 3 for x in start]


@pytest.mark.parametrize("make", [nn.optim.Adam, lambda x: nn.Optimizer(x, optax.adam(0.1))])
def test_a_new_optimizers_state_is_not_copied(make):
    model = one_large_array()
    optimizer = make(model)
    step = nn.jit(lambda: optimizer.step({"0": jnp.ones(model[0].shape)}))
    assert growth(step) <= 0.1 * bytes_of(model)


def placed(where):
    model = one_large_array()
    if where == "device":
        return model.to(jax.devices("cpu")[1])
    if where == "default":
        return model
    spec = jax.P() if where == "replicated" else jax.P(None, "data")
    return model.to(jax.NamedSharding(make_mesh((2,), ("data",)), spec))


PLACES = ["default", "device", "replicated", "split"]
HOLDERS = {
    "the array": lambda p: p.value,
    "a view": lambda p: p.detach(),
    "a shard": lambda p: p.addressable_shards[-1].data,
    "the local data": lambda p: p.addressable_data(0),
    "an alias": lambda p: jax.device_put(p.value, p.sharding, may_alias=True),
    "a replica": lambda p: jax.device_put(
        p.value, jax.NamedSharding(make_mesh((4,), ("all",)), jax.P())
    ),
    "numpy": jax.device_get,
    "dlpack": lambda p: jnp.from_dlpack(p.addressable_shards[0].data),
    "a tied parameter": nn.Parameter,
}


@pytest.mark.parametrize("where", PLACES)
def test_whatever_holds_a_large_array_keeps_it(where, add_one):
    model = placed(where)
    for count, (name, hold) in enumerate(HOLDERS.items(), start=1):
        held = hold(model[0])
        add_one(model)
        assert (np.asarray(jax.tree.leaves(held)[0]) == count).all(), name


@pytest.mark.parametrize("where", PLACES[1:])
def test_a_large_array_that_was_only_looked_at_is_overwritten(where, add_one):
    def address():
        return model[0].addressable_shards[0].data.unsafe_buffer_pointer()

    model = placed(where)
    add_one(model)
    before = address()
    add_one(model)
    assert address() == before
    assert contents(model) == [3]


def test_memory_that_another_library_lent_is_not_overwritten(add_one):
    theirs = np.from_dlpack(jnp.ones((1024, 1024)))
    model = nn.ParameterList([nn.Parameter(jax.device_put(theirs))])
    assert growth(lambda: add_one(model)) >= theirs.nbytes
    assert (theirs == 1).all()


def test_a_copy_that_fails_leaves_the_model_as_it_was(add_one, monkeypatch):
    model = many_arrays()
    fail_once(monkeypatch, 3, out_of_memory)
    with pytest.raises(jax.errors.JaxRuntimeError):
        add_one(model)
    assert contents(model) == list(range(24))
    add_one(model)
    assert contents(model) == list(range(1, 25))
