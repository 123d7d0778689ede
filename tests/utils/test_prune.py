"""What the scenarios cannot say about pruning."""

import copy
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.utils.prune as prune
from tests.helpers import Traces, X, both_ways, close, total


def linear():
    nn.manual_seed(0)
    return nn.Linear(4, 5)


def test_pruning_further_between_compiled_steps_compiles_nothing():
    layer, traces = prune.identity(linear(), "weight"), Traces()
    optimizer = nn.optim.SGD(layer.parameters(), lr=0.1)

    @nn.jit
    def step():
        traces.note(optimizer.zero_grad(), nn.backward(total, layer), optimizer.step())

    step(), step()
    traces.clear()
    for left in (10, 5, 3):
        prune.l1_unstructured(layer, "weight", 0.5)
        step()
        assert np.count_nonzero(layer.weight) == left
        close(layer.weight_orig.grad, X.sum(0) * layer.weight_mask)
    assert not traces


def test_the_random_methods_take_from_what_is_left_and_follow_the_seed():
    def pruned():
        layer = prune.random_structured(linear(), "weight", 0.4, 0)
        prune.random_structured(layer, "weight", 1, 0)
        assert sorted(layer.weight_mask.sum(1).tolist()) == [0, 0, 0, 4, 4]
        return prune.random_unstructured(layer, "weight", 0.25).weight_mask.value

    assert pruned().sum() == 6
    close(pruned(), pruned())
    draws = [prune.RandomUnstructured(1).prune(jnp.ones(3)).argmin() for _ in range(30)]
    assert set(map(int, draws)) == {0, 1, 2}


@both_ways
def test_ties_and_nans_do_not_change_the_count(compile):
    scores = jnp.array([1, jnp.nan, 1, 0, 1, jnp.nan])
    for count, kept in (3, [0, 1, 0, 0, 1, 1]), (5, [0, 0, 0, 0, 0, 1]):
        close(compile(prune.L1Unstructured(count).prune)(jnp.ones(6), None, scores), kept)


def test_a_first_pruning_can_be_compiled_and_a_second_says_why_not():
    layer = linear()
    cut = nn.jit(lambda: prune.ln_structured(layer, "weight", 2, 1, 0))
    cut()
    close(layer.weight, prune.ln_structured(linear(), "weight", 2, 1, 0).weight)
    with pytest.raises(RuntimeError, match="Prune between the steps"):
        cut()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent(duplicate):
    layer = prune.l1_unstructured(linear(), "weight", 4)
    prune.global_unstructured([(layer, "weight")], prune.L1Unstructured, amount=4)
    assert b"nnfront.utils._" not in pickle.dumps(layer)
    other = duplicate(layer)
    assert len(prune.L1Unstructured.apply(other, "weight", 4)) == 3
    assert not prune.is_pruned(prune.remove(other, "weight")) and prune.is_pruned(layer)
    assert [np.count_nonzero(x.weight) for x in (layer, other)] == [12, 8]


class Soft(prune.BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, leak):
        self.leak = leak

    def compute_mask(self, t, default_mask):
        return default_mask * (t > 0)

    def apply_mask(self, module):
        return module.bias_orig * jnp.maximum(module.bias_mask, self.leak)

    def __call__(self, module, inputs):
        module.calls += 1


@both_ways
def test_a_users_method_has_its_overrides_honoured(compile):
    layer, bias = linear(), linear().bias.value
    layer.calls, method = nn.Buffer(0), Soft.apply(layer, "bias", 0.5)
    call = compile(lambda: layer(jnp.zeros(4)))
    for method.leak in (0.5, 0.25):
        close(call(), np.where(bias > 0, bias, method.leak * bias))
    prune.remove(layer, "bias")
    close(call(), np.where(bias > 0, bias, 0.25 * bias))
    assert layer.calls == 2


def everywhere(layer, method=prune.L1Unstructured, *more, **options):
    prune.global_unstructured([(layer, "weight"), *more], method, amount=1, **options)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda x: prune.l1_unstructured(x, "weight", 21), "more than the 20"),
        (lambda x: prune.l1_unstructured(x, "weight", 1.5), "fraction from 0.0 to 1.0"),
        (lambda x: prune.l1_unstructured(x, "weight", -1), "0 or more"),
        (lambda x: prune.l1_unstructured(x, "weight", float("nan")), "nan"),
        (lambda x: prune.l1_unstructured(x, "weight", "1"), "an int or a float"),
        (lambda x: prune.l1_unstructured(x, "weight", 1, X), r"importance_scores has shape \(6"),
        (lambda x: prune.l1_unstructured(x, "kernel", 1), "no parameter 'kernel'"),
        (lambda x: prune.ln_structured(x, "bias", 1, 2, 0), "2 or more dimensions"),
        (lambda x: prune.ln_structured(x, "weight", 1, 2, -3), "no dimension -3"),
        (lambda x: prune.ln_structured(x, "weight", 1, "max", 0), "n must be"),
        (lambda x: prune.ln_structured(x, "weight", 1, "nuc", 0), "matrices"),
        (lambda x: prune.custom_from_mask(x, "weight", X[0]), r"mask has shape \(4,\)"),
        (lambda x: prune.identity(nn.ParameterDict({"a": X}), "a"), "holds directly"),
        (lambda x: prune.remove(x, "weight"), "not pruned"),
        (lambda x: everywhere(x, prune.RandomStructured), "needs an unstructured"),
        (lambda x: everywhere(x, prune.L1Unstructured, (x, "kernel")), "no parameter"),
        (lambda x: everywhere(x, importance_scores={(x, "weight"): X[:4, :1]}), "has shape"),
        (lambda x: everywhere(x, importance_scores={"weight": X}), "dict from pairs"),
        (lambda x: prune.global_unstructured(x.parameters(), prune.Identity), "pairs such as"),
        (lambda x: nn.jit(everywhere)(x), "between the steps"),
        (lambda x: prune.PruningContainer(1), "holds pruning methods"),
    ],
)
def test_a_slip_is_explained_and_changes_nothing(slip, message):
    layer = linear()
    with pytest.raises((IndexError, RuntimeError, TypeError, ValueError), match=message):
        slip(layer)
    assert list(layer.state_dict()) == ["weight", "bias"]
