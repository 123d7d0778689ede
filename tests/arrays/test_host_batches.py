"""A batch in host memory can be filled again as soon as a call has returned."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from nnfront import ops

SIDE = 256


class Tensor:
    """Lends its memory as a torch tensor does."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def aligned():
    """JAX takes such memory without a copy."""
    return ops.private_copy(np.zeros((SIDE, SIDE), "float32"))


def after_a_while(weight):
    """An identity matrix that is not ready yet, so that what uses it has to queue."""
    return jnp.linalg.matrix_power(weight, 2**20)


def results_with_refills(batch, call):
    results, eye = [], jnp.eye(SIDE)
    for value in range(1, 5):
        batch[:] = value
        results.append(call(after_a_while(eye)))
    batch[:] = 0
    return [float(np.mean(result)) for result in results]


@pytest.mark.parametrize("kind", ["array", "view", "tensor", "memmap"])
def test_a_compiled_call(kind, tmp_path):
    batch = aligned()
    if kind == "memmap":
        batch = np.memmap(tmp_path / "batch", "float32", "w+", shape=batch.shape)
    given = {"view": np.broadcast_to(batch, batch.shape), "tensor": Tensor(batch)}.get(kind, batch)
    step = nn.jit(lambda weight, inputs: inputs["x"][0] @ weight)
    assert results_with_refills(batch, lambda weight: step(weight, {"x": [given]})) == [1, 2, 3, 4]


@pytest.mark.parametrize("function", [F.linear, ops.linear, nn.jit(F.linear)])
def test_a_function_or_an_op(function):
    batch = aligned()
    assert results_with_refills(batch, lambda weight: function(batch, weight)) == [1, 2, 3, 4]


def test_loading_and_copying():
    batch, layer = aligned(), nn.Linear(SIDE, SIDE, bias=False)
    buffer = nn.Buffer(jnp.ones((SIDE, SIDE)))
    layer.load_state_dict({"weight": batch}), buffer.copy_(batch)
    batch[:] = 1
    assert not np.any(layer.weight.numpy()) and not np.any(buffer.numpy())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_jax_needs_no_second_copy(dtype):
    copy = ops.private_copy(np.ones((SIDE, SIDE), dtype).T)
    assert jax.device_put(copy).unsafe_buffer_pointer() == copy.ctypes.data


@pytest.mark.parametrize("use", [lambda x, cell: x @ cell, lambda x, cell: cell.mul_(0).add_(x)])
def test_arithmetic_with_a_cell(use):
    batch = aligned()
    assert results_with_refills(batch, lambda eye: use(batch, nn.Buffer(eye))[:]) == [1, 2, 3, 4]
