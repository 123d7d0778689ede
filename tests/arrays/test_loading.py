"""Loading checks everything first, and never holds the state twice."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from tests.helpers import make_mesh, told
from tests.peaks import (
    bytes_of,
    contents,
    fail_once,
    growth,
    many_arrays,
    one_large_array,
    out_of_memory,
)

OLD, NEW = list(range(24)), list(range(100, 124))


def saved(dtype=np.float32):
    return {str(i): np.full((256, 512), value, dtype) for i, value in enumerate(NEW)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, jnp.bfloat16])
def test_a_model_is_loaded_piece_by_piece(dtype):
    model, state = many_arrays(), saved(dtype)
    assert growth(lambda: model.load_state_dict(state)) <= 0.1 * bytes_of(model)
    state["0"][:] = -1
    assert contents(model) == NEW
    assert model[0].dtype == np.float32


@pytest.mark.parametrize("device", [None, 1])
def test_a_large_array_is_loaded_in_place_unless_it_is_held(device):
    model = one_large_array().to(device and jax.devices("cpu")[device])
    sharding, values = model[0].sharding, np.arange(4099.0 * 1024).reshape(4099, 1024)
    assert growth(lambda: model.load_state_dict({"0": values})) <= 0.1 * bytes_of(model)
    assert (np.array(model[0]) == values).all()
    assert (model[0].sharding, model[0].committed) == (sharding, bool(device))
    for hold in (lambda p: p.value, lambda p: p.addressable_shards[0].data, np.asarray):
        model.load_state_dict({"0": values})
        held = hold(model[0])
        model.load_state_dict({"0": -values})
        assert (np.asarray(held) == values).all()
        assert (np.array(model[0]) == -values).all()


def on_explicit_mesh():
    return jax.NamedSharding(make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,)), jax.P())


def offloaded():
    return jax.sharding.make_single_device_sharding(jax.devices()[0], memory_kind="pinned_host")


@pytest.mark.parametrize("place", [on_explicit_mesh, offloaded])
def test_a_large_array_keeps_its_place(place):
    model = one_large_array().to(jax.devices("cpu")[3]).to(place())
    model.load_state_dict({"0": np.full((4099, 1024), 7, np.float32)})
    assert contents(model) == [7]
    assert model[0].sharding == place()


def test_a_load_repairs_a_large_array_that_is_gone():
    model = one_large_array()
    model[0].value.delete()
    model.load_state_dict({"0": np.full((4099, 1024), 7, np.float32)})
    assert contents(model) == [7]


@pytest.mark.parametrize("make", [nn.optim.Adam, lambda x: nn.Optimizer(x, optax.adam(0.1))])
def test_an_optimizer_is_loaded_piece_by_piece(make, tmp_path):
    model = many_arrays()
    optimizer, fresh = make(model), make(model)
    nn.save(fresh, tmp_path / "fresh")
    optimizer.step(dict(model.named_parameters()))
    nn.save(optimizer, tmp_path / "stepped")
    for name in ("stepped", "fresh"):
        state = nn.load(tmp_path / name)
        assert growth(lambda state=state: fresh.load_state_dict(state)) <= 0.2 * bytes_of(model)
        np.testing.assert_equal(jax.tree.map(np.array, fresh.state_dict()), state)


@pytest.mark.parametrize("in_a_hook", [True, False])
def test_a_value_is_loaded_as_it_was_when_its_layer_took_it(in_a_hook):
    def double(module, state, prefix, *rest):
        state[f"{prefix}weight"] *= 2

    class Doubling(nn.Linear):
        def _load_from_state_dict(self, *arguments):
            double(self, *arguments)
            super()._load_from_state_dict(*arguments)

    model = nn.Sequential(
        *(kind(2, 2, False) for kind in (nn.Linear, nn.Linear if in_a_hook else Doubling))
    )
    if in_a_hook:
        model[1].register_load_state_dict_pre_hook(double)
    model.load_state_dict(dict.fromkeys(["0.weight", "1.weight"], np.ones((2, 2), np.float32)))
    assert contents(model) == [1, 2]


def deleted():
    array = jnp.zeros((256, 512))
    array.delete()
    return array


@pytest.mark.parametrize("bad", [lambda: np.zeros(3), lambda: np.full((256, 512), "a"), deleted])
def test_a_bad_last_value_changes_nothing(bad):
    model = many_arrays()
    with pytest.raises(RuntimeError):
        model.load_state_dict(saved() | {"23": bad()})
    assert contents(model) == OLD


def test_arrays_that_would_stay_alive_are_all_made_before_any_write(monkeypatch):
    model = many_arrays()
    snapshot = model.state_dict()
    fail_once(monkeypatch, 20, out_of_memory)
    with pytest.raises(jax.errors.JaxRuntimeError):
        model.load_state_dict(saved())
    assert contents(model) == OLD
    assert (snapshot["5"] == 5).all()


def test_a_device_that_fails_midway_leaves_whole_arrays_and_says_so(monkeypatch):
    model = many_arrays()
    fail_once(monkeypatch, 9, out_of_memory)
    with pytest.raises(jax.errors.JaxRuntimeError) as error:
        model.load_state_dict(saved())
    assert "Only a part" in told(error)
    assert contents(model) == NEW[:8] + OLD[8:]


def test_an_interrupt_waits_for_the_end(monkeypatch):
    model = many_arrays()
    fail_once(monkeypatch, 9, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.load_state_dict(saved())
    assert contents(model) == NEW
