"""``Module.compile``, ``type`` and ``to_empty``."""

import copy
import gc
import pickle
import weakref

import jax
import jax.numpy as jnp
import pytest

import nnfront as nn
from tests.helpers import Traces, X, close, mlp, total


def test_a_compiled_module_is_traced_once_and_follows_its_state():
    model, traces = nn.Sequential(nn.LazyBatchNorm1d()), Traces()
    model(X)
    model.register_forward_hook(traces.note)
    assert model.compile() is None
    model(X), model(X)
    model[0].bias.fill_(3)
    close(model(X).mean(), 3)
    assert (len(traces), int(model[0].num_batches_tracked)) == (1, 4)
    model.compile(disable=True)
    model(X), model(X)
    assert len(traces) == 3


def test_a_compiled_module_is_the_same_to_all_else():
    model, plain = mlp(), mlp()
    model.compile(fullgraph=True, mode="default", donate=False)
    close(model(input=X), plain(X))
    close(nn.grad(total)(model)["0.weight"], nn.grad(total)(plain)["0.weight"])
    assert jax.tree.structure(model) == jax.tree.structure(plain)
    assert pickle.dumps(model) == pickle.dumps(plain)
    other = copy.deepcopy(model)
    other[2].weight.zero_()
    close(other(X)[0], other[2].bias)
    with jax.disable_jit():
        close(model(X), plain(X))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_compiled_module_keeps_the_checks_on_its_caller():
    layer = nn.ReLU(inplace=True)
    layer.compile()
    x = X + 0
    with pytest.raises(RuntimeError, match="used again"):
        layer(x) + x

    def train_the_head_alone(model):
        optimizer = nn.optim.SGD(model.parameters(), lr=0.1)
        model[0].compile()
        hidden = model[0](X)
        nn.backward(lambda: model[2](hidden).sum())
        optimizer.step()

    with pytest.raises(RuntimeError, match="would never train"):
        train_the_head_alone(mlp())


@pytest.mark.parametrize(
    "option",
    [
        {"mode": "max-autotune"},
        {"dynamic": True},
        {"backend": "eager"},
        {"static_argnums": 0},
        {"x": 1},
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        nn.ReLU().compile(**option)


def test_type_makes_integers_only_of_what_is_frozen():
    norm = nn.BatchNorm1d(2)
    with pytest.raises(TypeError, match="weight is trained"):
        norm.type(jnp.int32)
    assert norm.running_mean.dtype == jnp.float32
    norm.requires_grad_(False).type(jnp.int32)
    assert {str(x.dtype) for x in norm.state_dict().values()} == {"int32"}
    with pytest.raises(TypeError, match=r"such as jnp\.float16"):
        norm.type("torch.sparse.FloatTensor")


def test_to_empty_moves_as_far_as_it_is_told():
    model, device = nn.Sequential(nn.Linear(2, 2)), jax.devices("cpu")[1]
    model.own = nn.Parameter(jnp.ones(1))
    assert model.to_empty(device=device, recurse=False) is model
    assert (model.own.device, model[0].bias.device == device) == (device, False)
    assert model.to_empty(device=device)[0].bias.device == device
