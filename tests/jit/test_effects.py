"""Only a real callback makes a step keep its old state, and wait."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback, pallas as pl
from jax.experimental.pallas import tpu as pltpu

import nnfront as nn
from nnfront._checks.equations import calls_python
from nnfront._state import pending
from tests.helpers import X, close, make_mesh, mlp

F = nn.functional
LABELS = np.array([0, 1, 2, 3, 0, 1])


def kernel(x, prints=False, interpret=True):
    def double(source, target):
        if prints:
            pl.debug_print("in the kernel")
        target[...] = 2 * source[...]

    return pl.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=interpret)(x)


def collective(x):
    mesh = make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))
    summed = jax.shard_map(
        lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=jax.P(), out_specs=jax.P()
    )
    return summed(x)


def local_ref(x):
    ref = jax.new_ref(x)
    ref[...] *= 2
    return ref[...]


def printing(x):
    jax.debug.print("{}", x)
    return x


CALLBACKS = {
    "print": printing,
    "debug": lambda x: jax.debug.callback(print, x, ordered=True),
    "pure": lambda x: jax.pure_callback(np.sin, x, x),
    "io": lambda x: io_callback(np.sin, x, x),
    "nested": lambda x: jax.lax.map(jax.jit(printing), x),
    "interpreted print": lambda x: kernel(x, prints=True),
    "simulated kernel": lambda x: kernel(x, interpret=pltpu.InterpretParams()),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_callbacks_are_found(name):
    assert calls_python(jax.make_jaxpr(CALLBACKS[name])(X).jaxpr, set())


def test_a_compiled_kernel_prints_without_python():
    traced = jax.make_jaxpr(jax.jit(lambda x: kernel(x, prints=True, interpret=False)))(X)
    assert not calls_python(traced.jaxpr, set())


def trainer(before=lambda x: x, after=lambda loss: None):
    model = mlp()
    optimizer = nn.optim.SGD(model, lr=0.1)

    @nn.jit
    def step(x, labels, *arguments):
        x = before(x)
        optimizer.zero_grad()
        loss = nn.backward(lambda: F.cross_entropy(model(x), labels))
        optimizer.step()
        after(loss, *arguments)
        return loss

    return model, step


def donates_and_runs_ahead(model, step, *arguments):
    for _ in range(2):
        step(X, LABELS, *arguments)
    old = model[0].weight._peek()
    step(X, LABELS, *arguments)
    return old.is_deleted() and bool(pending.steps)


@pytest.mark.parametrize("double", [kernel, collective, local_ref])
def test_other_effects_leave_a_step_as_it_is(double):
    (model, step), (plain, plain_step) = trainer(double), trainer(lambda x: 2 * x)
    assert donates_and_runs_ahead(model, step)
    for _ in range(3):
        plain_step(X, LABELS)
    close(model[0].weight, plain[0].weight)


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_ref_from_outside_is_written_by_each_good_step_and_no_bad_one(is_passed):
    total = jax.new_ref(jnp.zeros(2))
    arguments = [total] if is_passed else []

    def add(loss, ref=total):
        ref[...] += jnp.stack([1, loss])

    model, step = trainer(after=add)
    assert donates_and_runs_ahead(model, step, *arguments)
    before = np.array(total[...])
    assert before[0] == 3
    with pytest.raises(IndexError):
        step(X, LABELS + 9, *arguments)
        model.state_dict()
    close(total[...], before)
    loss = step(X, LABELS, *arguments)
    close(total[...], before + np.array([1, loss]))
