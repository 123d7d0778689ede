"""Each kind of parallelism against the same training on one device."""

import contextlib
import functools
import re

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding

import nnfront as nn
from tests.helpers import make_mesh

from .models import BATCH, Joining, Recurrent, Transformer, batches, conv_net, make_step, mlp

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
# Adam would blow the rounding error in a zero gradient up to a whole step, but for a large eps.
OPTIMIZERS = {
    "torch": lambda model: nn.optim.Adam(model.parameters(), lr=0.01, eps=1e-3),
    "optax": lambda model: nn.Optimizer(model, optax.adam(0.01, eps=1e-3)),
}
RULES = {"0.weight": jax.P("model"), "4.weight": jax.P(None, "model")}


def distribute(model, kind, axis_type):
    if kind in ("data", "full"):
        mesh = make_mesh((4,), ("data",), (axis_type,))
    else:
        mesh = make_mesh((2, 2), ("data", "model"), (axis_type,) * 2)
    if kind == "data":
        model.to(NamedSharding(mesh, jax.P()))
    elif kind == "full":
        nn.shard(model, mesh)
    else:
        nn.shard(model, mesh, "data" if kind == "both" else None, RULES)
    return mesh


@functools.cache
def on_one_device(build, steps=10):
    nn.manual_seed(0)
    model = build()
    step = nn.jit(make_step(model, OPTIMIZERS["torch"](model)))
    return [float(step(*batch)) for batch in batches(build, steps)], model.state_dict()


def state_of(model, optimizer):
    return jax.tree.leaves((model.state_dict(), [s.array for s, _ in optimizer._state_slots()]))


@contextlib.contextmanager
def no_compiles():
    events = []

    def listener(event, *args, **kwargs):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert not [event for event in events if "compile" in event]


def gathered_activations(text):
    """The lines of a compiled program that hold the whole batch, or move parts of it about."""
    whole = re.compile(rf"\b(pred|[fsu]\d+)\[(\d+,)*({BATCH}|{BATCH * 5}|{BATCH * 6})(,\d+)*\]")
    return [line for line in text.splitlines() if whole.search(line) or "all-to-all(" in line]


def case(build, kind, axis_type, set_mesh, optimizer, optimizer_first, exhaustive=True):
    name = f"{build.__name__}-{kind}-{axis_type.name}-{set_mesh}-{optimizer}-{optimizer_first}"
    marks = [pytest.mark.exhaustive] if exhaustive else []
    arguments = (build, kind, axis_type, set_mesh, optimizer, optimizer_first)
    return pytest.param(*arguments, id=name, marks=marks)


@pytest.mark.parametrize(
    ("build", "kind", "axis_type", "set_mesh", "optimizer", "optimizer_first"),
    [
        case(mlp, "data", EXPLICIT, False, "optax", True, exhaustive=False),
        case(mlp, "full", AUTO, False, "torch", True, exhaustive=False),
        case(mlp, "both", EXPLICIT, True, "optax", False),
        case(mlp, "tensor", AUTO, True, "optax", True),
        case(Joining, "full", EXPLICIT, False, "torch", False),
        case(conv_net, "full", AUTO, True, "optax", False),
        case(Transformer, "data", EXPLICIT, True, "torch", True),
        case(Recurrent, "full", EXPLICIT, False, "torch", True),
    ],
)
def test_ten_steps_equal_one_device(build, kind, axis_type, set_mesh, optimizer, optimizer_first):
    expected_losses, expected_state = on_one_device(build)
    nn.manual_seed(0)
    model, make_optimizer = build(), OPTIMIZERS[optimizer]
    optimizer = make_optimizer(model) if optimizer_first else None
    mesh = distribute(model, kind, axis_type)
    first, *later = jax.device_put(list(batches(build, 10)), NamedSharding(mesh, jax.P("data")))
    with jax.set_mesh(mesh) if set_mesh else contextlib.nullcontext():
        optimizer = optimizer or make_optimizer(model)
        step = nn.jit(make_step(model, optimizer))
        shardings = [array.sharding for array in state_of(model, optimizer)]
        program = step.lower(*first).compile().as_text() if build is not mlp else None
        losses = [step(*first)]
        donated = [parameter._slot.array for parameter in model.parameters()]
        with no_compiles():
            losses += [step(*batch) for batch in later]

    assert all(array.is_deleted() for array in donated)
    assert [array.sharding for array in state_of(model, optimizer)] == shardings
    assert all(sharding.mesh == mesh for sharding in shardings)
    np.testing.assert_allclose(jax.device_get(losses), expected_losses, rtol=1e-5)
    for name, array in model.state_dict().items():
        np.testing.assert_allclose(array, expected_state[name], atol=1e-5, err_msg=name)
    if program is not None:
        assert not gathered_activations(program)
        assert "all-reduce" in program or "reduce-scatter" in program
        assert ("all-gather" in program) == (kind == "full")


@pytest.mark.exhaustive
def test_eager_steps_equal_one_device():
    expected_losses, _ = on_one_device(mlp)
    nn.manual_seed(0)
    model = mlp()
    mesh = distribute(model, "full", EXPLICIT)
    optimizer = OPTIMIZERS["torch"](model)
    before = state_of(model, optimizer)
    step = make_step(model, optimizer)
    split = jax.device_put(list(batches(mlp, 3)), NamedSharding(mesh, jax.P("data")))
    np.testing.assert_allclose([float(step(*b)) for b in split], expected_losses[:3], rtol=1e-5)
    for old, new in zip(before, state_of(model, optimizer), strict=True):
        assert new.sharding.is_equivalent_to(old.sharding, new.ndim)
