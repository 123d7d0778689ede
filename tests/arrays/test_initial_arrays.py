"""Initial values that are made on a device are those that the host would get."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront._arrays import convert, random
from tests.helpers import make_mesh

INITIALISERS = [
    lambda x: nn.init.uniform_(x, -0.3, 0.7),
    lambda x: nn.init.normal_(x, 0.1, 0.02),
    lambda x: nn.init.trunc_normal_(x, 0.1, 0.5),
    lambda x: nn.init.normal_(x, generator=jax.random.key(3, impl="rbg")),
    lambda x: nn.init.constant_(x, 0.1),
]


def as_on_an_accelerator(monkeypatch):
    for module in (convert, random):
        monkeypatch.setattr(module, "is_accelerator", lambda placement: True)
    monkeypatch.setattr(random, "sample_on_host", None)


def filled(initialise, shape, dtype=jnp.float32, device=None):
    nn.manual_seed(5)
    return initialise(nn.Parameter(convert.full(shape, 0, device, dtype))).value


@pytest.mark.parametrize("initialise", INITIALISERS)
def test_a_seed_gives_the_same_values(initialise, monkeypatch):
    cases = [((), jnp.float32), ((3, 5), jnp.float16), ((1025, 1031), jnp.float32)]
    cases.append(((2, 2**20), jnp.bfloat16))
    expected = [filled(initialise, *case) for case in cases]
    as_on_an_accelerator(monkeypatch)
    for case, values in zip(cases, expected, strict=True):
        array = filled(initialise, *case)
        assert (array.dtype, array.committed, array.weak_type) == (values.dtype, False, False)
        assert np.array_equal(array, values)


def test_a_large_array_on_a_cpu_does_not_pass_through_numpy(monkeypatch):
    put = jax.device_put

    def device_put(value, *args, **kwargs):
        assert not isinstance(value, np.ndarray) or value.size < 100
        return put(value, *args, **kwargs)

    monkeypatch.setattr(jax, "device_put", device_put)
    layer = nn.Embedding(4096, 1024)
    nn.optim.Adam(layer)
    assert abs(layer.weight.std() - 1) < 0.01
    assert not nn.init.zeros_(layer.weight).any()


@pytest.mark.parametrize("has_context", [False, True])
@pytest.mark.parametrize("where", ["default", "device", "mesh"])
def test_they_are_placed_as_the_hosts_are(where, has_context, monkeypatch):
    mesh = make_mesh((2,), ("data",))
    split = jax.NamedSharding(mesh, jax.P("data"))
    place = {"default": None, "device": jax.devices("cpu")[3], "mesh": split}[where]

    def arrays():
        with jax.set_mesh(mesh if has_context else None):
            return [filled(x, (512, 256), device=place) for x in INITIALISERS[::4]]

    expected = arrays()
    as_on_an_accelerator(monkeypatch)
    for array, values in zip(arrays(), expected, strict=True):
        assert (array.sharding, array.committed) == (values.sharding, values.committed)
        assert np.array_equal(array, values)
