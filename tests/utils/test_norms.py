"""What the tables in tests/parity cannot say about weight_norm and spectral_norm."""

import copy
import pickle

import numpy as np
import pytest

import nnfront as nn
from nnfront import utils
from nnfront.utils._spectral_norm import attach_spectral_norm
from nnfront.utils._weight_norm import attach_weight_norm
from tests.helpers import close

X = np.float32([[1, 2, -1]])
both_norms = pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])


def linear(norm=None):
    nn.manual_seed(0)
    layer = nn.Linear(3, 4)
    return getattr(utils, norm)(layer) if norm else layer


def test_weight_norm_starts_from_the_same_weight_and_is_never_stale():
    layer, weight = linear("weight_norm"), linear().weight.value
    close(layer.weight, weight)
    layer.weight_g.mul_(2)
    close(layer.weight, 2 * weight)
    with pytest.raises(AttributeError, match="computed"):
        layer.weight = weight


def test_spectral_norm_converges_over_compiled_calls():
    layer = linear("spectral_norm")
    close([np.linalg.norm(layer.weight_u), np.linalg.norm(layer.weight_v)], 1)
    call = nn.jit(lambda: layer(X))
    for _ in range(100):
        call()
    close(np.linalg.norm(layer.weight, 2), 1)


@both_norms
def test_removal_keeps_the_output_and_leaves_nothing_behind(norm):
    layer = linear(norm)
    call = nn.jit(lambda: layer(X))
    before = call()
    assert getattr(utils, f"remove_{norm}")(layer) is layer
    assert list(layer.state_dict()) == ["bias", "weight"]
    close(call(), before)
    layer.weight.zero_()
    close(call()[0], layer.bias)


@both_norms
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent(norm, duplicate):
    layer = linear(norm)
    other = duplicate(layer)
    close(other(X), layer(X))
    before = layer.weight
    other.weight_v.neg_()
    close(other.weight, -before)
    close(layer.weight, before)
    assert getattr(utils, f"remove_{norm}")(other)(X).shape == (1, 4)


def as_unpickled(source, without=None):
    """A layer with the members of ``source``, and its weight as a plain attribute."""
    layer = linear()
    del layer.weight
    layer.weight = source.weight
    for name, cell in copy.deepcopy(source).state_dict(keep_vars=True).items():
        if name != without:
            setattr(layer, name, cell)
    return layer


@pytest.mark.parametrize(
    ("norm", "attach", "without"),
    [
        ("weight_norm", attach_weight_norm, None),
        ("spectral_norm", attach_spectral_norm, None),
        ("spectral_norm", attach_spectral_norm, "weight_v"),
    ],
)
def test_attaching_to_loaded_members(norm, attach, without):
    source = linear(norm)
    layer = as_unpickled(source, without)
    attach(layer)
    assert list(layer.state_dict()) == list(source.state_dict())
    close(layer.weight, source.weight)
    close(layer(X), source(X))


def test_spectral_norm_loads_the_keys_of_its_first_version():
    source = linear("spectral_norm")
    source(X)
    old = source.state_dict(prefix="0.") | {"0.weight": source.weight}
    del old["0.weight_v"]
    model = nn.Sequential(utils.spectral_norm(nn.Linear(3, 4))).eval()
    model.load_state_dict(old)
    close(model[0].weight, source.weight)
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight_u"):
        model.load_state_dict(old | {"0.weight_u": np.ones(2)})
