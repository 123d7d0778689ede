"""The names that real projects use, those that are out of reach, and old versions' ways."""

import functools
from pathlib import Path

import pytest

import legacy_compat
from legacy_compat.torch._core import missing, versions
from tests.helpers import close, near
from tests.stand_in import torch

NAMES = Path(__file__).with_name("names.txt").read_text().split()
F = torch.nn.functional
LUA = Path(__file__).parents[1] / "checkpoints/corpus/written/synthesized_lua/convnet_long8.t7"


def exists(name):
    first, *path = name.split(".")
    if first == "Tensor":
        return hasattr(torch.Tensor, path[0]) or hasattr(torch.sparse.SparseTensor, path[0])
    try:
        return functools.reduce(getattr, path, torch) is not None
    except AttributeError:
        module, _, member = name.rpartition(".")
        return hasattr(missing.FILES.get(module), member)


def test_every_name_that_projects_use_is_there():
    assert [name for name in NAMES if not exists(name)] == []


def test_what_is_missing_says_so():
    assert not hasattr(torch, "vmap") and not hasattr(torch.ones(1), "names")
    assert not torch.distributed.is_available() and not torch.backends.mps.is_available()
    with pytest.raises(AttributeError, match=r"stand-in for torch lacks torch\.nn\.Nothing"):
        _ = torch.nn.Nothing
    with pytest.raises(NotImplementedError, match=r"lacks torch\.onnx\.export\. Use nnfront"):
        torch.onnx.export(torch.nn.ReLU())
    with pytest.raises(TypeError, match="fast"):
        F.relu(torch.ones(1), fast=True)


@pytest.fixture
def old(monkeypatch):
    monkeypatch.setattr(versions, "is_any_old", True)
    return lambda version: monkeypatch.setattr(versions, "default", version)


def test_torch_1_0_starts_a_schedule_at_the_first_step_and_keeps_zeros(old):
    old((1, 0))
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 1.0)
    scheduler, rates = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5), []
    for _ in range(5):
        scheduler.step()
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates == [1, 1, 0.5, 0.5, 0.25]
    weight.sum().backward()
    optimizer.zero_grad()
    assert weight.grad.tolist() == [0] and torch.__version__ < "1.1"


def test_a_scheduler_takes_verbose_where_it_used_to_be(capsys):
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], 1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, 0, True)
    for loss in 4, 3, 2, 5:
        scheduler.step(torch.tensor(loss))
    assert capsys.readouterr().out == "The learning rate of group 0 is now 5.0000e-01.\n"
    assert isinstance(scheduler, torch.optim.lr_scheduler._LRScheduler)


def test_torch_0_3_aligns_corners_and_does_not_drop_by_default(old):
    old((0, 3))
    x = torch.tensor([[[0.0, 3.0]]])
    close(torch.nn.Upsample(scale_factor=2, mode="linear")(x), [[[0, 1, 2, 3]]])
    assert F.dropout(x) is x


def test_a_function_that_calls_thnn_with_empty_tensors():
    class Deconvolve(torch.autograd.Function):
        def forward(self, x, weight):
            self._backend, output = torch._thnn.type2backend[type(x)], x.new()
            state, self.geometry = self._backend.library_state, (2, 2, 2, 2, 0, 0, 0, 0)
            self._backend.SpatialFullConvolution_updateOutput(
                state, x, output, weight, None, x.new(), x.new(), *self.geometry
            )
            self.save_for_backward(x, weight)
            return output

        def backward(self, grad):
            (x, weight), found = self.saved_tensors, grad.new()
            self._backend.SpatialFullConvolution_updateGradInput(
                self._backend.library_state, x, grad, found, weight, x.new(), *self.geometry
            )
            return found, None

    x, weight = torch.randn(1, 2, 2, 2, requires_grad=True), torch.randn(2, 1, 2, 2)
    found, expected = Deconvolve()(x, weight), F.conv_transpose2d(x, weight, stride=2)
    near(found.detach(), expected.detach())
    near(*(torch.autograd.grad(y.pow(2).sum(), x)[0] for y in (found, expected)))


def test_legacy_nn_trains_as_today():
    lua, x, y = torch.legacy.nn, torch.randn(2, 1, 3, 3), torch.randn(2, 2)
    model = lua.Sequential().add(lua.SpatialConvolution(1, 2, 3, 2)).add(lua.ReLU(True))
    model.add(lua.View(4)).add(lua.Linear(4, 2))
    convolution, linear, criterion = model.get(0), model.get(3), lua.MSECriterion()
    weight = convolution.weight.clone().requires_grad_()
    hidden = F.conv2d(x, weight, convolution.bias).relu().view(2, 4)
    (expected := F.mse_loss(F.linear(hidden, linear.weight, linear.bias), y)).backward()
    near(criterion.forward(model.forward(x), y), expected.item())
    model.backward(x, criterion.backward(model.output, y))
    model.updateParameters(0.5)
    near(convolution.weight, (weight - 0.5 * weight.grad).detach())
    assert (convolution.kW, convolution.kH, convolution.nOutputPlane) == (3, 2, 2)


def test_load_lua_gives_a_network_with_luas_methods():
    lua, native = torch.utils.serialization.load_lua(LUA), legacy_compat.load(LUA)
    lua.evaluate()
    first = lua.get(0)
    x = torch.randn(2, first.nInputPlane, 4, 7)
    near(lua.forward(x), native.eval()(x.numpy()))
    assert type(first).__name__.startswith("SpatialConvolution")
    assert first.output.size(1) == first.weight.size(0)
