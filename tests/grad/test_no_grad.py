"""`no_grad` detaches everything that is computed in its block."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import X, both_ways, close, make_mesh

doubled_by_rule = jax.custom_vjp(lambda h: 2 * h)
doubled_by_rule.defvjp(lambda h: (2 * h, None), lambda _, grad: (2 * grad,))

DOUBLINGS = {
    "arithmetic": lambda h: 2 * h,
    "functional": lambda h: F.relu(h) + jax.nn.relu(h),
    "custom_vjp": doubled_by_rule,
    "jit": lambda h: jax.jit(lambda: 2 * h)(),
    "vmap": lambda h: jax.vmap(lambda one: one * h)(jnp.ones(2)).sum(),
    "scan": lambda h: jax.lax.scan(lambda total, _: (total + h, None), h, length=1)[0],
    "cond": lambda h: jax.lax.cond(h > 0, lambda: 2 * h, lambda: h),
    "checkpoint": lambda h: jax.checkpoint(lambda: 2 * h)(),
    "grad": lambda h: jax.grad(lambda h: h**2)(h),
    "nn.scan": lambda h: nn.scan(lambda total, _: (total + h, None), h, length=1)[0],
    "nn.checkpoint": lambda h: nn.checkpoint(lambda h: 2 * h, h),
    "nn.grad": lambda h: nn.grad(lambda h: h**2)(h),
}


def distance_to(double):
    def loss(h):
        with nn.no_grad():
            target = double(h)
        return (h - target) ** 2

    return loss


@both_ways
@pytest.mark.parametrize("double", DOUBLINGS.values(), ids=DOUBLINGS)
def test_what_is_computed_in_the_block_has_no_gradient(compile, double):
    weight = nn.Parameter(3.0)
    compile(lambda: nn.backward(lambda: distance_to(double)(weight * 1)))()
    assert weight.grad == -6


@pytest.mark.parametrize(
    "around",
    [
        lambda loss: loss,
        jax.jit,
        jax.checkpoint,
        nn.checkpoint,
        lambda loss: lambda h: jax.vmap(loss)(h[None])[0],
        lambda loss: lambda h: jax.lax.map(loss, h[None])[0],
        lambda loss: lambda h: nn.cond(h > 0, loss, loss, h),
    ],
)
def test_under_each_transform(around):
    loss, h = around(distance_to(DOUBLINGS["arithmetic"])), jnp.float32(3)
    assert jax.grad(loss)(h) == jax.jvp(loss, (h,), (jnp.float32(1),))[1] == -6
    assert jax.grad(jax.grad(loss))(h) == 2


def test_around_shard_map():
    mesh = make_mesh((2,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    rows = jax.P("rows")
    double = jax.shard_map(lambda h: 2 * h, mesh=mesh, in_specs=rows, out_specs=rows)
    gradient = jax.jit(jax.grad(lambda h: distance_to(double)(h).sum()))(jnp.full(2, 3.0))
    assert gradient.tolist() == [-6, -6]


@both_ways
def test_modules_keep_their_state_in_the_block(compile):
    teacher, student = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5)), nn.Linear(4, 4)

    def loss():
        output = student(X)
        with nn.no_grad():
            target = teacher(output) + output
            teacher[0].bias.add_(1)
        return (output * target).sum(), target

    _, target = compile(lambda: nn.backward(loss, has_aux=True))()
    close(student.bias.grad, target.sum(0))
    assert teacher[0].num_batches_tracked == 1 and teacher[0].bias.tolist() == [1] * 4
    assert teacher[0].weight.grad is None


def test_the_block_ends_with_an_error_too():
    def loss(h):
        with pytest.raises(KeyError), nn.no_grad():
            raise KeyError
        return 2 * h

    assert nn.grad(loss)(1.0) == 2


Base = dataclasses.make_dataclass("Base", ["first"], slots=True)
Derived = dataclasses.make_dataclass("Derived", ["second"], bases=(Base,), slots=True)


@pytest.mark.parametrize(
    "pack, unpack",
    [
        (lambda x: Derived(x, x), lambda record: record.first),
        (lambda x: collections.deque([x]), lambda items: items[0]),
        (lambda x: collections.Counter(a=x), lambda counts: counts["a"]),
        (lambda x: collections.ChainMap({"a": [x]}), lambda maps: maps["a"][0]),
    ],
)
def test_an_input_that_is_handed_back_is_detached(pack, unpack):
    assert nn.grad(lambda x: x + 2 * unpack(nn.no_grad()(pack)(x)))(np.float32(1)) == 1


def test_a_container_with_no_gradient_keeps_its_identity():
    @nn.no_grad()
    def fill(cache, x):
        cache.append(2 * x)
        return cache

    def loss(x):
        cache = []
        assert fill(cache, x) is cache
        return x + cache[0]

    assert nn.jit(nn.grad(loss))(np.float32(1)) == 1


@pytest.mark.parametrize("transform", [lambda f: f, nn.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("length", [3, 4])
def test_a_slice_or_reshape_that_changes_nothing_is_detached(transform, length):
    p = nn.Parameter(jnp.ones(4))

    def loss():
        y = same = p * 1
        with nn.no_grad():
            sliced, alias = None, y
            head = y[:length]
            flat = y.reshape(-1)
            cast = y.astype(jnp.float32)
            if sliced:
                same = same[:length]
            for each in [y]:
                total = each.sum()
        return (alias + same + each).sum() - 10 * (head.sum() + flat.sum() + cast.sum() + total)

    transform(lambda: nn.backward(loss))()
    assert p.grad.tolist() == [3, 3, 3, 3]
