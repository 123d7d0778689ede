"""What the scenarios cannot say about parametrizations."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront.utils import parametrize
from nnfront.utils.parametrizations import orthogonal, spectral_norm, weight_norm
from nnfront.utils.parametrize import cached, register_parametrization, remove_parametrizations
from tests.helpers import Traces, X, both_ways, close, total


class Scale(nn.Module):
    def __init__(self, factor=2.0):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return jax.lax.mul(x, self.factor)

    def right_inverse(self, x):
        return x / self.factor


def linear(parametrization=None, **options):
    nn.manual_seed(0)
    layer = nn.Linear(4, 4)
    if parametrization is None:
        return layer
    return register_parametrization(layer, "weight", parametrization, **options)


def test_a_compiled_call_sees_every_change():
    layer, call = linear(), nn.jit(total)
    parameter, weight, before = layer.weight, layer.weight.value, call(layer)
    register_parametrization(layer, "weight", Scale())
    assert layer.parametrizations.weight.original is parameter
    close(call(layer), before)
    layer.parametrizations.weight[0].factor = 4.0
    close(call(layer), (X @ (2 * weight).T + layer.bias).sum())
    nn.jit(lambda: setattr(layer, "weight", weight))()
    close(call(layer), before)
    remove_parametrizations(layer, "weight")
    assert layer.weight is parameter
    assert vars(layer).keys() == vars(linear()).keys() and type(layer) is nn.Linear
    close(call(layer), before)


@pytest.mark.exhaustive
def test_registering_and_removing_can_be_compiled():
    layer = linear()
    nn.jit(lambda: weight_norm(layer))()
    assert type(layer).__name__ == "ParametrizedLinear"
    close(layer.weight, linear().weight)
    nn.jit(lambda: remove_parametrizations(layer, "weight"))()
    assert type(layer) is nn.Linear and not layer._load_state_dict_pre_hooks
    close(layer.weight, linear().weight)


@pytest.mark.exhaustive
def test_a_copy_is_independent_and_only_the_parts_pickle():
    layer = spectral_norm(orthogonal(weight_norm(linear(), "bias"))).eval()
    other = copy.deepcopy(layer)
    remove_parametrizations(other, "weight").weight.zero_()
    close(other(X)[0], layer.bias)
    assert layer.weight.any()
    with pytest.raises(RuntimeError, match=r"state_dict\(\)"):
        pickle.dumps(nn.Sequential(layer))
    data = pickle.dumps(layer.parametrizations)
    assert b"nnfront.utils._" not in data
    close(pickle.loads(data).weight(), layer.weight)


@both_ways
def test_cached_shares_one_draw_and_its_gradient(compile):
    layer = linear(nn.Dropout())

    @compile
    def reads():
        def loss():
            with cached():
                first, second = layer.weight, layer.weight
            return (first + second).sum(), (first, second, layer.weight)

        return nn.backward(loss, has_aux=True)[1]

    first, second, outside = reads()
    close(first, second)
    assert (first != outside).any()
    close(layer.parametrizations.weight.original.grad, 4 * (first != 0))


@both_ways
def test_cached_is_never_stale_and_loses_no_gradient(compile):
    layer = linear(Scale())
    original = layer.parametrizations.weight.original

    @compile
    def run():
        with cached():
            before = layer.weight
            nn.backward(lambda: layer.weight.sum())
            original.mul_(3)
            return layer.weight / before

    close(run(), np.full((4, 4), 3))
    close(original.grad, np.full((4, 4), 2))


def test_cached_refuses_a_draw_that_each_run_would_repeat():
    layer, call = linear(nn.Dropout()), nn.jit(total)
    call(layer)
    with cached():
        with pytest.raises(RuntimeError, match=r"all runs of nn\.jit"):
            call(layer)
        with pytest.raises(RuntimeError, match=r"all runs of nn\.scan"):
            nn.scan(lambda x, _: (layer(x), None), X, jnp.arange(2))
        close(call(layer.eval()), total(linear()))


class Function(nn.Module):
    def __init__(self, forward, right_inverse=None):
        super().__init__()
        self.forward = forward
        if right_inverse:
            self.right_inverse = right_inverse


@pytest.mark.parametrize("earlier", [None, Scale()])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (Function(lambda x: x[0], lambda x: 2 * x), r"into float32 \(4,\).*unsafe=True"),
        (Function(lambda x: x.astype("float16")), "into float16"),
        (Function(lambda x: None), "must return an array"),
        (Function(lambda x: x, lambda x: "x"), "right_inverse must return an array"),
        (Function(lambda x: x, lambda x: x.astype("float16")), "right_inverse .*float16"),
        (jnp.tanh, r"needs an nn\.Module"),
    ],
)
def test_a_refused_parametrization_changes_nothing(earlier, wrong, message):
    layer = linear(earlier)
    with pytest.raises((TypeError, ValueError), match=message):
        register_parametrization(layer, "weight", wrong)
    assert repr(layer) == repr(linear(earlier))
    close(layer.weight, linear().weight)


def test_unsafe_allows_another_shape():
    layer = linear(Function(lambda x: x[:2]), unsafe=True)
    assert remove_parametrizations(layer, "weight").weight.shape == (2, 4)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda x: register_parametrization(x, "kernel", Scale()), "no parameter or buffer"),
        (lambda x: orthogonal(nn.utils.prune.identity(x, "weight")), "pruned"),
        (lambda x: remove_parametrizations(x, "weight"), "no parametrization"),
        (lambda x: remove_parametrizations(weight_norm(x), "weight", False), "2 originals"),
        (lambda x: setattr(linear(nn.Tanh()), "weight", X[:4]), "Tanh has no right_inverse"),
        (lambda x: setattr(linear(Scale()), "weight", X[:4].astype("float16")), "float16"),
        (lambda x: setattr(orthogonal(x), "weight", X), r"shape \(6, 4\)"),
        (lambda x: setattr(orthogonal(x, use_trivialization=False), "weight", X[:4]), "invert"),
        (lambda x: nn.init.zeros_(weight_norm(x).weight), r"parametrizations\.weight\.original"),
        (lambda x: orthogonal(nn.ParameterList([X]), "0"), "ParameterList holds directly"),
        (lambda x: orthogonal(x, "bias"), "needs a matrix"),
        (lambda x: orthogonal(x, orthogonal_map="qr"), "must be one of"),
        (lambda x: weight_norm(weight_norm(x)), "first parametrization"),
        (lambda x: weight_norm(x, dim=2), "no dimension 2"),
        (lambda x: spectral_norm(x, dim=2), "no dimension 2"),
        (lambda x: spectral_norm(x, n_power_iterations=0), "1 or more"),
        (lambda x: parametrize.ParametrizationList([], x.weight), "one or more"),
    ],
)
def test_slips_are_explained(slip, message):
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError), match=message):
        slip(linear())


def test_an_original_can_be_parametrized_or_pruned_itself():
    layer = linear(nn.Tanh())
    register_parametrization(layer.parametrizations.weight, "original", nn.ReLU())
    close(layer.weight, np.tanh(np.maximum(linear().weight.numpy(), 0)))
    nn.utils.prune.l1_unstructured(weight_norm(layer, "bias").parametrizations.bias, "original0", 1)
    assert np.count_nonzero(layer.bias) == 3
    with pytest.raises(RuntimeError, match="original0 is pruned"):
        remove_parametrizations(layer, "bias")


def test_a_transfer_leaves_the_source_as_it_was():
    source = orthogonal(linear())
    before = source.weight
    target = parametrize.transfer_parametrizations_and_params(source, nn.Linear(4, 4))
    close(source.weight, before)
    close(target.weight, before)


def gap_to_orthogonal(weight):
    weight = np.asarray(weight, np.complex128)
    return abs(weight.conj().T @ weight - np.eye(weight.shape[1])).max()


@pytest.mark.exhaustive
def test_householder_survives_weight_decay_and_a_weight_of_zeros():
    layer = nn.Linear(2, 4)
    layer.weight.zero_()
    optimizer = nn.optim.AdamW(orthogonal(layer).parameters())
    nn.backward(total, layer, X[:, :2])
    optimizer.step()
    assert gap_to_orthogonal(layer.weight) < 1e-6


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["matrix_exp", "cayley", "householder"])
def test_a_large_matrix_stays_orthogonal_far_from_its_start(name):
    nn.manual_seed(0)
    layer = orthogonal(nn.Linear(128, 128), orthogonal_map=name)
    for spread in (0.01, 0.05, 0.1, 0.5):
        layer.parametrizations.weight.original.normal_(0, spread)
        assert gap_to_orthogonal(layer.weight) < 1e-5


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [None, "cayley"])
def test_complex_matrices_become_unitary(name):
    layer = nn.Module()
    layer.weight = nn.Parameter(X + 1j * X[::-1] ** 2)
    orthogonal(layer, orthogonal_map=name).parametrizations.weight.original.add_(1j * X / 4)
    assert gap_to_orthogonal(layer.weight) < 1e-5
    other = nn.Module()
    other.weight = nn.Parameter(X + 1j * X[::-1] ** 2)
    close(np.linalg.norm(spectral_norm(other, n_power_iterations=50).weight, 2), 1)


def test_equal_models_share_a_program():
    traces = Traces()
    call = nn.jit(lambda layer: traces.note(layer(X)))
    for _ in range(2):
        call(spectral_norm(weight_norm(linear())))
    assert len(traces) == 1
