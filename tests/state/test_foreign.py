"""torch's bfloat16 and float8 tensors, which NumPy cannot read, go wherever its others do."""

import sys
from types import ModuleType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import HAS_TORCH

VALUES = np.array([[1.5, -2.0], [0.25, 3.0]], jnp.bfloat16)


class Imitation:
    """As much of a torch tensor as there has to be, for runs without torch."""

    __slots__ = ("dtype", "shape", "view")
    device, layout, requires_grad = SimpleNamespace(type="cpu"), "strided", False

    def __init__(self, array):
        self.dtype, self.shape, self.view = f"torch.{array.dtype}", array.shape, array.view

    def __array__(self, *args, **kwargs):
        raise TypeError("Got unsupported ScalarType")

    def __dlpack__(self): ...

    def tolist(self):
        return self.view().tolist()

    @property
    def ndim(self):
        return len(self.shape)


@pytest.fixture
def tensor(monkeypatch):
    """Gives a tensor that shares a NumPy array's memory."""
    if HAS_TORCH:
        import torch

        return lambda x: torch.from_numpy(x.view(f"i{x.itemsize}")).view(
            getattr(torch, x.dtype.name)
        )
    torch = ModuleType("torch")
    vars(torch).update(Tensor=Imitation, strided="strided", int8=np.int8, int16=np.int16)
    monkeypatch.setitem(sys.modules, "torch", torch)
    return Imitation


def cell():
    return nn.Buffer(np.zeros((2, 2), np.float32))


def assigned(x):
    written = cell()
    written[:] = x
    return written


def loaded(x, assign=False):
    layer = nn.Linear(2, 2, bias=False)
    layer.load_state_dict({"weight": x}, assign=assign)
    return layer.weight


def as_gradient(x):
    weight = nn.Parameter(VALUES)
    weight.grad = x
    return weight.grad


def as_momentum(x):
    optimizer = nn.optim.SGD([nn.Parameter(VALUES)], lr=0.1, momentum=0.9)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: {"momentum_buffer": x}}})
    return optimizer.state_dict()["state"][0]["momentum_buffer"]


def as_state(x):
    weight = nn.Parameter(VALUES)
    optimizer = nn.optim.SGD([weight], lr=0.1, momentum=0.9)
    weight.grad = VALUES
    optimizer.step()
    optimizer.state[weight]["momentum_buffer"] = x
    return optimizer.state[weight]["momentum_buffer"]


ENTRIES = {
    "layer": lambda x: nn.ReLU()(x),
    "loss": lambda x: F.mse_loss(x, x),
    "jit": lambda x: nn.jit(lambda batch: batch["x"])({"x": x}),
    "grad": lambda x: nn.grad(lambda x: x.sum())(x),
    "vmap": lambda x: nn.vmap(lambda row: row)(x),
    "Parameter": lambda x: nn.Parameter(x),
    "copy_": lambda x: cell().copy_(x),
    "item": assigned,
    "grad=": as_gradient,
    "load_state_dict": loaded,
    "assign": lambda x: loaded(x, assign=True),
    "optimizer": as_momentum,
    "optimizer's state": as_state,
    "pad_sequence": lambda x: nn.utils.rnn.pad_sequence([x, x]),
    "export": lambda x: nn.export(nn.Identity(), x).call(VALUES),
}


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_bfloat16_tensor_counts_as_its_array(entry, tensor):
    found, expected = ENTRIES[entry](tensor(VALUES.T)), ENTRIES[entry](VALUES.T)
    np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)


def test_a_bfloat16_tensor_as_a_setting(tensor):
    half, x = tensor(np.array(0.5, jnp.bfloat16)), np.array([[[-2.0, 2.0]]], np.float32)
    assert F.softshrink(x, half).tolist() == [[[-1.5, 1.5]]]
    assert F.pad(x, (1, 0), value=half).tolist() == [[[0.5, -2, 2]]]
    assert nn.optim.SGD([nn.Parameter(x)], half).param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_saving(dtype, tensor, tmp_path):
    values = VALUES.astype(dtype).T
    nn.save({"x": tensor(values)}, tmp_path / "x")
    np.testing.assert_array_equal(nn.load(tmp_path / "x")["x"], values, strict=True)


def test_later_writes_to_a_tensor_reach_a_compiled_function_but_no_parameter(tensor):
    values = VALUES.copy()
    named = tensor(values)
    weight, read = nn.Parameter(named), nn.jit(lambda: F.relu(named))
    assert read()[0, 0] == 1.5
    values[0, 0] = 4
    assert (read()[0, 0], jax.device_get(weight.value)[0, 0]) == (4, 1.5)
