"""The comparison notices each kind of fault that it is there for."""

import jax
import jax.numpy as jnp
import pytest

import nnfront as nn

from . import layer, normal
from .libraries import Nnfront
from .running import assert_same, outcome_of

CASE = layer("BatchNorm1d", 2)(normal(3, 2))


def doubled_gradient(x):
    return 2 * x - jax.lax.stop_gradient(x)


def with_extra_count(module, x):
    module.num_batches_tracked += 1
    return x


@pytest.fixture(scope="module")
def right():
    return outcome_of(CASE, Nnfront())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda module, x: x * 1.001, "train: output"),
        (lambda module, x: x if module.training else x + 0.01, "eval: output"),
        (lambda module, x: x.astype(jnp.float16), "is float16"),
        (lambda module, x: doubled_gradient(x), "gradient of"),
        (with_extra_count, "change in num_batches_tracked"),
    ],
)
def test_a_fault_is_noticed(fault, message, right, monkeypatch):
    forward = nn.BatchNorm1d.forward
    monkeypatch.setattr(nn.BatchNorm1d, "forward", lambda self, x: fault(self, forward(self, x)))
    with pytest.raises(AssertionError, match=message):
        assert_same(outcome_of(CASE, Nnfront()), right, CASE.tolerance)
