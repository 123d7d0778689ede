"""Measures the memory that arrays take, at each moment when more has just been taken."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront._state.frames import is_eager
from nnfront._state.slot import Slot


def live_bytes():
    """Of the arrays that are each on one device. Those that share memory count once."""
    arrays = (x for x in jax.live_arrays() if x.sharding.num_devices == 1)
    return sum({x.unsafe_buffer_pointer(): x.nbytes for x in arrays}.values())


def growth(action):
    """The most bytes that there were during ``action``, beyond those at its start."""
    put, write = jax.device_put, Slot.write

    def look():
        if is_eager():  # nn.jit would follow this code, and keep what it had seen
            seen.append(live_bytes())

    def device_put(*args, **kwargs):
        placed = put(*args, **kwargs)
        look()
        return placed

    def slot_write(*args, **kwargs):
        look()
        write(*args, **kwargs)

    seen = [live_bytes()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "device_put", device_put)
        patch.setattr(Slot, "write", slot_write)
        action()
    return max(seen) - seen[0]


def fail_once(monkeypatch, after, failure):
    """Calls ``failure`` before the transfer that follows ``after`` others."""
    put, calls = jax.device_put, iter(range(10**6))

    def device_put(*args, **kwargs):
        if next(calls) == after:
            failure()
        return put(*args, **kwargs)

    monkeypatch.setattr(jax, "device_put", device_put)


def out_of_memory():
    raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")


def many_arrays(start=0.0, dtype=jnp.float32):
    """12 MiB in float32, in 24 parameters that hold ``start``, ``start + 1`` and so on."""
    arrays = (np.full((256, 512), start + i, dtype) for i in range(24))
    return nn.ParameterList(map(nn.Parameter, arrays))


def one_large_array():
    """16 MiB, all 1."""
    embedding = nn.Embedding(4099, 1024)
    nn.init.ones_(embedding.weight)
    return nn.ParameterList([embedding.weight])


def bytes_of(model):
    return sum(parameter.size * parameter.dtype.itemsize for parameter in model.parameters())


def contents(model):
    """The one value that each parameter holds."""
    arrays = (np.array(parameter, np.float32) for parameter in model.parameters())
    return [x.flat[0] if (x == x.flat[0]).all() else None for x in arrays]
