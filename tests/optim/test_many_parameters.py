"""What a step gives XLA to compile does not grow with parameters that have the same shape."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from nnfront.optim._rows import rows_of

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads a CPU's plan")


def lowered_step(name, count):
    parameters = nn.ParameterList(nn.Parameter(jnp.ones((2, 5))) for _ in range(count))
    optimizer = getattr(nn.optim, name)(parameters.parameters())

    @nn.jit
    def step(grads, labels):
        loss = F.cross_entropy(grads[0], labels)
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step.lower([jnp.ones((2, 5)) for _ in range(count)], jnp.zeros(2, int))


@pytest.mark.parametrize("name", ["Adam", "Adagrad"])
def test_parameters_of_one_shape_share_a_kernel(name):
    lowered = lowered_step(name, 6)
    assert lowered.as_text().count("stablehlo.sqrt") == 1
    computations = lowered.compile().as_text().split("\n\n")
    updates = [x for x in computations if re.search(r"f32\[2,5\]\S* r?sqrt\(", x)]
    assert len(updates) == 6
    # The first position may be made inside its kernel.
    assert len({re.sub(r"%[\w.-]+|param_[\d.]+|, metadata=.*", "", x) for x in updates}) <= 2


@pytest.mark.parametrize("corner", [-1, 1, np.nan])
def test_rows_are_those_of_the_table(corner):
    table = np.array([[corner, 2], [3, 4], [5, 6]], np.float32)
    np.testing.assert_array_equal(jax.jit(rows_of)(table), table)
