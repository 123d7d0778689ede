"""Optimizer state stays with its parameters."""

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, make_single_device_sharding

import nnfront as nn
from tests.helpers import close, make_mesh

pytestmark = pytest.mark.exhaustive
KINDS = {"nn.optim": nn.optim.Adam, "optax": lambda model: nn.Optimizer(model, optax.adam(1e-3))}


def four_of_four():
    """As many parameters as each has elements, so that the step counts have their shape."""
    return nn.ParameterList(nn.Parameter(np.ones(4, np.float32)) for _ in range(4))


def moments(optimizer):
    return [x for x in jax.tree.leaves(optimizer.state_dict()) if np.shape(x) == (4,)]


def step(model, optimizer):
    for parameter in model:
        parameter.grad = parameter.detach()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("kind", KINDS)
def test_state_follows_a_later_sharding_a_load_and_a_move(kind, axis_type):
    model, compiled = four_of_four(), nn.jit(step)
    optimizer = KINDS[kind](model)
    compiled(model, optimizer)
    saved, mesh = optimizer.state_dict(), make_mesh((4,), ("data",), (axis_type,))
    last = mesh.devices[-1]
    for change in [
        lambda: nn.shard(model, mesh),
        lambda: optimizer.load_state_dict(saved),
        lambda: compiled(model, optimizer),
        lambda: model.to(make_single_device_sharding(last)),
        lambda: compiled(model, optimizer),
    ]:
        change()
        beside = [x.sharding.is_equivalent_to(model[0].sharding, 1) for x in moments(optimizer)]
        assert beside == [True] * 8
    assert model[0].devices() == {last}
    close(model[3], 0.997)


def test_a_rate_that_a_step_assigned_moves_too():
    first, *_, last = make_mesh((4,), ("data",)).devices
    model = four_of_four().to(first)
    optimizer = nn.optim.SGD(model, lr=0.5)

    @nn.jit
    def step_and_decay():
        step(model, optimizer)
        optimizer.param_groups[0]["lr"] *= 0.5

    step_and_decay()
    model.to(last)
    step_and_decay()
    close(model[0], 0.5 * 0.75)
