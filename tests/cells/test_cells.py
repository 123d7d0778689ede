import copy
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import both_ways, close

VALUES = np.array([[1.0, -2.0], [3.0, 4.0]], np.float32)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "matmul", "eq", "lt", "mod"])
def test_operators_work_from_either_side(name):
    function, cell = getattr(operator, name), nn.Parameter(VALUES)
    for other in (VALUES.T, jnp.asarray(VALUES.T), nn.Buffer(VALUES.T)):
        assert isinstance(function(other, cell), jax.Array)
        close(function(cell, other), function(VALUES, VALUES.T))
        close(function(other, cell), function(VALUES.T, VALUES))


def test_jax_functions_take_a_parameter_and_pass_its_gradient():
    weight = nn.Parameter(VALUES)

    def loss(w):
        parts = [jnp.concatenate([w, w]), jnp.einsum("ij,jk", w, w), jnp.where(w > 0, w, 0), w[0]]
        return sum(part.sum() for part in parts) + jnp.linalg.norm(w) + w.reshape(-1).max()

    nn.backward(loss, weight)
    close(weight.grad, jax.grad(loss)(jnp.asarray(VALUES)))


@both_ways
def test_in_place_methods_keep_shape_and_dtype(compile):
    def edit(cell):
        cell.data.mul_(2).add_(VALUES, alpha=-1).clamp_(-1, 3).lerp_(1.0, 0.5)
        cell.data[0, 0] = 7
        cell.masked_fill_(VALUES == 4, 0)
        cell /= jnp.float32(2)

    cell = nn.Parameter(jnp.asarray(VALUES, jnp.bfloat16))
    compile(edit)(cell)
    assert cell.dtype == jnp.bfloat16 and cell.tolist() == [[3.5, 0], [1, 0]]


@both_ways
def test_data_can_be_swapped_out_and_back(compile):
    def with_zeros(weight):
        backup = weight.data
        weight.data = jnp.zeros((2, 2))
        total = weight.sum()
        weight.data = backup
        return total

    weight = nn.Parameter(VALUES)
    assert compile(with_zeros)(weight) == 0
    close(weight, VALUES)


def test_a_cell_does_not_share_memory_with_numpy():
    source = np.zeros(1024, np.float32)
    first, second = nn.Buffer(source), nn.Buffer(source).copy_(source)
    source += 1
    assert not first.any() and not second.any()


def test_a_copy_has_no_gradient_and_its_own_identity():
    weight = nn.Parameter(VALUES)
    weight.grad, weight.tag = VALUES, "decay"
    twin = copy.deepcopy(weight).zero_()
    assert twin.grad is None and twin.tag == "decay" and len({weight, twin, weight}) == 2
    close(weight, VALUES)


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda: nn.Parameter(jnp.arange(2)), "requires_grad=False"),
        (lambda: nn.Parameter([1.0]), "jnp.asarray"),
        (lambda: nn.Buffer(VALUES).copy_(np.ones(3)), r"\(3,\).*\(2, 2\)"),
        (lambda: nn.Buffer(0).add_(0.5), "int32"),
        (lambda: operator.setitem(nn.Buffer(VALUES), 2, 0), "out of bounds"),
        (lambda: setattr(nn.Parameter(VALUES), "grad", jnp.ones(2)), r"\(2,\)"),
        (lambda: nn.Parameter(VALUES).view_as, "view_as"),
        (lambda: nn.init.zeros_(jnp.ones(2)), "Parameter"),
    ],
)
def test_mistakes_are_explained(edit, message):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError), match=message):
        edit()
