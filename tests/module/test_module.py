import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, both_ways, close, mlp, told


def build(nn, zeros):
    """A tree that uses every container, for nnfront or for torch."""
    shared, model = nn.Linear(2, 2), nn.Module()
    model.own = nn.Parameter(zeros(2))
    model.register_buffer("scratch", zeros(1), persistent=False)
    model.register_parameter("absent", None)
    model.named = nn.Sequential(collections.OrderedDict(a=shared, b=nn.BatchNorm1d(2)))
    model.sliced = nn.Sequential(nn.ReLU(), nn.Linear(1, 1), nn.Tanh())[1:]
    model.layers = nn.ModuleList([nn.ReLU(), nn.ReLU(), shared, nn.Tanh()])
    model.layers.insert(0, nn.Linear(3, 1))
    del model.layers[-1]
    model.heads = nn.ModuleDict({"z": nn.Linear(1, 2), "a": nn.Sequential() + model.sliced * 2})
    model.weights = nn.ParameterList([nn.Parameter(zeros(3)), model.own])
    model.gains = nn.ParameterDict({"z": nn.Parameter(zeros(1)), "a": nn.Parameter(zeros(2))})
    return model


def test_names_order_and_repr_are_torchs():
    torch = pytest.importorskip("torch")
    ours, theirs = build(nn, jnp.zeros), build(torch.nn, torch.zeros)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for walk in ("named_parameters", "named_buffers", "named_modules"):
        for options in ({}, {"remove_duplicate": False, "prefix": "net"}):
            assert list(dict(getattr(ours, walk)(**options))) == list(
                dict(getattr(theirs, walk)(**options))
            )
    del ours.weights, ours.gains, theirs.weights, theirs.gains
    assert repr(ours) == repr(theirs)


def test_walks_count_shared_members_once():
    model = build(nn, jnp.zeros)
    assert len(list(model.parameters())) == 14 and len(model.state_dict()) == 24
    assert model.get_submodule("layers.3") is model.named.a
    assert model.get_parameter("weights.1") is model.own
    assert model.get_buffer("scratch") is model.scratch and "scratch" not in model.state_dict()
    assert "(1-2): 2 x ReLU()" in repr(model) and "own" in dir(model)


def test_assignment_updates_a_buffer_and_refuses_a_parameter():
    layer = nn.BatchNorm1d(2)
    mean = layer.running_mean
    layer.running_mean = np.ones(2)
    assert layer.running_mean.tolist() == [1, 1] and mean.tolist() == [0, 0]
    with pytest.raises(TypeError, match="set_data"):
        layer.weight = jnp.ones(2)
    layer.weight += 1
    layer.bias = None
    assert layer.weight.tolist() == [2, 2] and "bias" not in layer.state_dict()


class Forgetful(nn.Module):
    def __init__(self):
        self.layer = nn.Linear(1, 1)


class BrokenProperty(nn.Module):
    @property
    def width(self):
        return self.misspelt


@pytest.mark.parametrize(
    "action, message",
    [
        (Forgetful, r"super\(\).__init__"),
        (lambda: BrokenProperty().width, "misspelt"),
        (lambda: nn.Module()(X), "forward"),
        (lambda: nn.Module().add_module("a.b", None), "a.b"),
        (lambda: nn.Module().register_buffer("train", X), "already"),
        (lambda: setattr(mlp(), "0", 3), "nn.Module or None"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*modules"),
        (lambda: nn.ModuleList([jnp.tanh]), "nn.Module"),
        (lambda: nn.Sequential({"a": None}).insert(0, nn.ReLU()), "renumber"),
        (lambda: mlp().register_backward_hook(print), "register_full_backward_hook"),
        (lambda: mlp()[3], "out of range"),
        (lambda: mlp().train("eval"), "True or False"),
        (lambda: mlp().to(jnp.int32), "floating"),
        (lambda: mlp().to("cuda:99"), "no device"),
        (lambda: mlp().double(), "jax_enable_x64"),
    ],
)
def test_mistakes_are_explained(action, message):
    with pytest.raises(Exception, match=message):
        action()


def test_to_casts_floats_and_moves_everything():
    model = nn.BatchNorm1d(4)
    weight, device = model.weight, jax.devices("cpu")[1]
    weight.grad = jnp.ones(4)
    model.to(device, jnp.bfloat16).load_state_dict(nn.BatchNorm1d(4).state_dict())
    assert model.weight is weight and weight.dtype == weight.grad.dtype == jnp.bfloat16
    assert model.num_batches_tracked.dtype == jnp.int32
    assert all(array.device == device for array in model.state_dict().values())
    assert model.to("cpu").float().weight.device == jax.devices("cpu")[0]


@both_ways
def test_an_error_has_one_note_with_the_path_and_shapes(compile):
    model = nn.Sequential(collections.OrderedDict(body=mlp(), head=nn.Sequential(nn.Linear(7, 1))))
    with pytest.raises(ValueError) as error:
        compile(model)(X)
    assert told(error).count("  in ") == 1
    assert "in Sequential.head.0: Linear(in_features=7" in told(error)
    assert "called with float32 (6, 4)" in told(error)


def test_names_reach_the_terminal_as_text():
    assert "\x1b" not in repr(nn.ModuleDict({"\x1b[2J": nn.ReLU()}))


def test_a_load_reports_every_problem_at_once():
    model = mlp()
    state = {**mlp(1).state_dict(), "0.bias": np.zeros(5), "2.weight": "text", "1.x": 1, "y": 1}
    del state["2.bias"]
    with pytest.raises(RuntimeError) as error:
        model.load_state_dict(state)
    for part in ("Missing key(s) in state_dict: '2.bias'", "'y', '1.x'", "0.bias", "2.weight"):
        assert part in told(error)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state, strict=False)
    close(model[0].weight, mlp()[0].weight)
    result = model.load_state_dict({"0.bias": np.ones(4), "y": 1}, strict=False)
    assert result == (["0.weight", "2.weight", "2.bias"], ["y"]) and model[0].bias.sum() == 4


def test_state_dict_hooks_rename_keys_and_excuse_missing_ones():
    def rename(old, new):
        return lambda module, state, prefix, *_: state.update(
            {prefix + new: state.pop(prefix + old)}
        )

    model = mlp()
    model[0].register_state_dict_pre_hook(lambda module, *_: module.bias.fill_(3))
    model[0].register_state_dict_post_hook(rename("bias", "shift"))
    state = model.state_dict()
    del state["2.bias"]
    other = mlp(1)
    other[0].register_load_state_dict_pre_hook(rename("shift", "bias"))
    with other.register_load_state_dict_post_hook(lambda module, keys: None):
        with pytest.raises(RuntimeError, match=r"2\.bias"):
            other.load_state_dict(state)
        close(other[0].bias, mlp(1)[0].bias)
    other.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.clear())
    other.load_state_dict(state)
    close(other[0].bias, [3] * 4)


def test_extra_state_travels_with_the_state_dict():
    class Vocabulary(nn.Module):
        words = ()

        def get_extra_state(self):
            return self.words

        def set_extra_state(self, state):
            self.words = state

    source, target = nn.Sequential(Vocabulary()), nn.Sequential(Vocabulary())
    source[0].words = ("a", "b")
    target.load_state_dict(source.state_dict())
    assert target[0].words == ("a", "b")


def test_assigning_one_buffer_from_another_takes_its_value():
    model = nn.Module()
    model.register_buffer("initial", 0.0)
    model.register_buffer("previous", 5.0)
    model.state = model.previous = model.initial
    model.state, model.initial = model.state + 1, model.initial - 1
    assert model.state_dict() == {"initial": -1, "previous": 0} and model.state == 1
