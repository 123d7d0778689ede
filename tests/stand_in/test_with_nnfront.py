"""A module of the stand-in is one of nnfront's."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import legacy_compat
import nnfront as nn
from tests.helpers import X, both_ways, close, near
from tests.stand_in import torch

LABELS = np.array([0, 1, 2, 0, 1, 2])


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * grad * x.sigmoid()  # Not the true one, to show that this runs.


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = torch.nn.Linear(4, 8)
        self.norm = torch.nn.BatchNorm1d(8)
        self.relu = torch.nn.ReLU(inplace=True)
        self.head = torch.nn.Linear(8, 3)
        self.scale = torch.nn.Parameter(torch.ones(3))
        self.offset = torch.arange(3.0)

    def forward(self, x):
        h = self.norm(Swish.apply(self.hidden(x.view(x.size(0), -1))))
        self.relu(h)
        h[:, 0] = 0
        return self.head(h) * self.scale + self.offset


def net():
    torch.manual_seed(0)
    return Net()


def on_tape(model):
    loss = torch.nn.functional.cross_entropy(model(torch.tensor(X)), torch.tensor(LABELS))
    loss.backward()
    return loss.item(), {name: np.array(p.grad) for name, p in model.named_parameters()}


def loss_of(model, x):
    return nn.functional.cross_entropy(model(x), LABELS)


@both_ways
def test_nn_backward_gives_the_tapes_gradients(compile):
    taped, model = net(), net()
    loss, grads = on_tape(taped)
    near(compile(lambda: nn.backward(loss_of, model, X))(), loss)
    for name, parameter in model.named_parameters():
        near(parameter.grad, grads[name])
    near(model.norm.running_var, taped.norm.running_var)
    assert model.norm.num_batches_tracked.dtype == torch.int64


def test_arrays_give_arrays_and_tensors_tensors():
    model = net().eval()
    assert isinstance(model, nn.Module) and isinstance(model.scale, nn.Parameter)
    expected = model(torch.tensor(X))
    assert isinstance(expected, torch.Tensor)
    for call in model, nn.jit(model), jax.jit(lambda x: model(x)):
        for x in X, np.asarray(X):
            found = call(x)
            assert isinstance(found, jax.Array)
            near(found, expected.detach())


def test_integers_are_jaxs_outside_and_torchs_inside():
    class Best(torch.nn.Module):
        def forward(self, ids):
            assert ids.dtype == torch.int64
            return ids.argmax()

    assert Best()(jnp.arange(3)).dtype == jnp.int32
    assert jnp.arange(3).dtype == jnp.int32 and jnp.asarray(np.ones(2)).dtype == jnp.float32


def test_optax_trains_it():
    model = net()
    optimizer = nn.Optimizer(model, optax.adam(0.05))

    @nn.jit
    def step(x):
        optimizer.zero_grad()
        loss = nn.backward(loss_of, model, x)
        optimizer.step()
        return loss

    losses = [step(X) for _ in range(20)]
    assert losses[-1] < losses[0] / 2


def test_on_a_mesh():
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    _, grads = on_tape(net())
    model = nn.shard(net(), mesh)
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("data")))
    nn.jit(lambda x: nn.backward(loss_of, model, x))(x)
    assert len(model.scale.sharding.device_set) == 2
    near(model.hidden.weight.grad, grads["hidden.weight"])


def test_autocast_summary_and_export():
    model = net().eval()
    with nn.autocast(jnp.bfloat16):
        assert model.hidden(X).dtype == jnp.bfloat16
    rows = {x.path: x for x in nn.summary(model, X).layers}
    assert rows["head"].outputs[0].shape == (6, 3) and rows["head"].flops == 2 * 6 * 8 * 3
    near(nn.export(model, X).call(X), model(X))


def test_nn_save_and_load_into(tmp_path):
    model, fresh = net(), Net()
    on_tape(model)
    nn.save(model.state_dict(), tmp_path / "a.safetensors")
    fresh.load_state_dict(nn.load(tmp_path / "a.safetensors"))
    close(fresh.eval()(X), model.eval()(X))
    torch.save(model.state_dict(), tmp_path / "a.pth")
    legacy_compat.load_into(fresh := Net(), tmp_path / "a.pth")
    close(fresh.eval()(X), model(X))
    assert fresh.norm.num_batches_tracked.dtype == torch.int64


def test_load_binds_its_class(tmp_path):
    torch.save(model := net().eval(), tmp_path / "whole.pth")
    loaded = legacy_compat.load(tmp_path / "whole.pth", classes={f"{__name__}.Net": Net})
    close(loaded(X), model(X))
    assert loaded.hidden.weight.size(0) == 8


class Native(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.gain = inner, nn.Parameter(jnp.full(3, 2.0))

    def forward(self, x):
        assert isinstance(x, jax.Array)
        return jnp.tanh(self.inner(x)) * self.gain


@pytest.mark.parametrize("compile", [lambda x: x, torch.compile], ids=["eager", "compiled"])
def test_they_nest_either_way(compile):
    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(4, 4), Native(Net()), torch.nn.Tanh())

    taped, model = build(), build()
    loss, _ = on_tape(compile(taped))
    near(nn.backward(loss_of, model, X), loss)
    for ours, theirs in zip(taped.parameters(), model.parameters(), strict=True):
        near(ours.grad, theirs.grad)
    assert "1.gain" in taped.state_dict() and "inner.scale" in taped[1].state_dict()


def test_a_native_layer_writes_a_tensor_in_place():
    nn.ReLU(inplace=True)(x := torch.tensor([-1.0, 1.0]))
    assert x.tolist() == [0, 1]


def test_jax_code_cannot_drop_a_gradient_unseen():
    x = torch.ones(2, requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="gradient would be lost"):
        nn.functional.relu(x)
    weight = nn.Parameter(jnp.ones(2))
    (x * weight).sum().backward()
    close(weight.grad, [2, 2])


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(twin_of):
    model = net().eval()
    twin = twin_of(model)
    close(twin(X), model(X))
    twin.scale.data.zero_()
    assert model.scale.sum() == 3 and isinstance(twin.scale, torch.nn.Parameter)


def test_hooks_run_under_nn_backward_or_raise():
    model = net()
    model.scale.register_hook(lambda grad: grad.clamp(min=7))
    nn.backward(loss_of, model, X)
    assert model.scale.grad.tolist() == [7] * 3
    model.head.register_forward_hook(lambda m, x, y: y.requires_grad and y.register_hook(print))
    with pytest.raises(NotImplementedError, match="would not run under JAX"):
        nn.backward(loss_of, model, X)


def test_torch_code_trains_a_native_layers_parameters():
    model = torch.nn.Sequential(native := nn.Linear(4, 1, bias=False))
    before = native.weight.value
    penalty = sum(p.pow(2).sum() for p in model.parameters())
    (model(torch.ones(4)).sum() + penalty).backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    close(native.weight, before - 0.5 * (1 + 2 * before))


def test_a_nan_in_a_large_tensor_is_its_maximum():
    x = torch.arange(2.0**13)
    x[8000] = np.nan
    assert all(y.isnan() for y in (x.max(), x.min(), x.max(0).values, x.norm(np.inf)))
    assert x.argmin() == 8000
