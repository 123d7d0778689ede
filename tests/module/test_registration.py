"""Each layer that a model holds is registered, or is an error."""

import collections
import copy
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, both_ways, close

WRAPPERS = {"jit": nn.jit, "autocast": nn.autocast(), "both": lambda x: nn.jit(nn.no_grad(x))}


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.9))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_layer_is_a_child(wrap):
    model, layer = nn.Module(), block()
    model.a = wrapper = wrap(layer)
    assert list(model.state_dict()) == ["a.0.weight", "a.0.bias"]
    assert model.a is wrapper and model.get_submodule("a") is layer
    assert model.get_parameter("a.0.bias") is layer[0].bias
    assert (model.eval().a(X) != 0).all()
    model.a = layer
    assert model.a is layer
    model.a = wrapper
    del model.a
    assert not hasattr(model, "a") and not model.state_dict()


@both_ways
def test_a_compiled_child_trains(compile):
    model = nn.Module()
    model.a = nn.jit(nn.Linear(4, 1))
    optimizer, before = nn.optim.SGD(model, lr=1.0), np.array(model.a.bias)
    compile(lambda: (nn.backward(lambda: model.a(X).mean()), optimizer.step()))()
    close(model.a.bias, before - 1)


def test_a_compiled_layer_has_the_layers_attributes():
    compiled = nn.jit(nn.LeakyReLU(0.5))
    compiled.negative_slope *= 4
    assert compiled(-jnp.ones(())) == -2


@both_ways
def test_containers_hold_wrapped_layers(compile):
    layer = nn.Linear(4, 4)
    model = nn.Sequential(nn.Identity(), layer)
    run = compile(lambda x: model(x))
    assert run(X).dtype == jnp.float32
    model[1] = wrapper = nn.autocast()(layer)
    assert run(X).dtype == jnp.bfloat16
    del model[0]
    assert list(model) == list(model[:]) == [wrapper] and list(model.children()) == [layer]
    assert list(nn.ModuleDict({"a": wrapper}).values()) == [wrapper]


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: jax.tree.map(abs, m)],
)
def test_a_copy_compiles_its_own_child(clone):
    model = nn.Module()
    model.a = nn.jit(nn.Linear(4, 1))
    twin = clone(model)
    for parameter in twin.parameters():
        parameter.data.zero_()
    assert not twin.a(X).any() and model.a(X).any()


def test_a_pickle_with_an_unregistered_compiled_layer_opens_whole():
    model = nn.Module()
    vars(model)["a"] = nn.jit(nn.Linear(4, 1))
    assert list(pickle.loads(pickle.dumps(model)).state_dict()) == ["a.weight", "a.bias"]


def test_a_second_way_to_call_a_layer_adds_no_keys():
    model = nn.Module()
    model.body = block()
    model.fast, model.whole = nn.jit(model.body), nn.jit(model)
    assert list(model.state_dict()) == ["body.0.weight", "body.0.bias"]


@pytest.mark.parametrize(
    "use", [lambda m: list(m.parameters()), nn.Module.state_dict, nn.Module.eval]
)
@pytest.mark.parametrize(
    "make, remedy",
    [
        (lambda: [nn.ReLU(), nn.PReLU()], "nn.ModuleList"),
        (lambda: ([nn.Dropout()],), "nn.ModuleList"),
        (lambda: [nn.jit(nn.PReLU())], "nn.ModuleList"),
        (lambda: {"a": nn.PReLU()}, "nn.ModuleDict"),
        (lambda: collections.UserDict(a=nn.PReLU()), "nn.ModuleDict"),
        (lambda: {"a": [[[[[nn.PReLU()]]]]]}, "nn.ModuleDict"),
        (lambda: (nn.Parameter(np.ones(1)),), "nn.ParameterList"),
        (lambda: [nn.Buffer(np.ones(1))], "register_buffer"),
    ],
)
def test_state_in_a_plain_container_is_refused(use, make, remedy):
    model = nn.Module()
    model.parts = make()
    with pytest.raises(TypeError, match=rf"Module\.parts keeps .*{remedy}"):
        use(model)


def test_harmless_lists_pass_until_a_stray_is_appended():
    model, teacher = nn.Sequential(nn.PReLU(), nn.PReLU()), nn.PReLU()
    model[1].parts = [model[0], model[0].weight, nn.ReLU(), nn.Sequential(model[0])]
    model[0].parent, model.aside = [model], types.SimpleNamespace(teacher=teacher)
    assert len(list(model.eval().parameters())) == 2
    assert len(model[0].state_dict()) == len(model[1].state_dict()) == 1
    model[1].parts.append(nn.PReLU())
    with pytest.raises(TypeError, match=r"Sequential\.1\.parts .* not be trained"):
        nn.optim.SGD(model.parameters(), lr=0.1)
