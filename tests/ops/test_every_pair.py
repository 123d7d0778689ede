"""Holds every op in the registry to the same promises. The calls come from `examples/`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import ops
from tests.helpers import close_to_scale, make_mesh, random_like, run

from .examples import all_examples

EXAMPLES = all_examples()
BUILT_IN = sorted(op.name for op in vars(ops).values() if isinstance(op, ops.Op))
STEP = 1e-6

every_op = pytest.mark.parametrize("name", sorted(EXAMPLES))


def is_float(value):
    return any(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(value))


class Call:
    """An example as a function of `floats`, its floating-point inputs by position."""

    def __init__(self, example, dtype=np.float64):
        self.op = ops.get(example.name)
        self.schema = self.op._schema
        self.settings = example.settings
        self.inputs = dict.fromkeys(range(len(self.schema.inputs))) | dict(
            enumerate(example.inputs)
        )
        floats = {i: x for i, x in self.inputs.items() if is_float(x)}
        self.floats = jax.tree.map(lambda x: x.astype(dtype), floats)

    @functools.cached_property
    def cotangents(self):
        return random_like(jax.eval_shape(self.outputs, self.floats), seed=1)

    def results(self, floats):
        return jax.tree.leaves(self.op(*(self.inputs | floats).values(), **self.settings))

    def outputs(self, floats):
        return self.results(floats)[: len(self.schema.outputs)]

    def gradients(self, floats):
        outputs, pull_back = jax.vjp(self.outputs, floats)
        pairs = zip(self.cotangents, outputs, strict=True)
        # Adding zeros gives a cotangent its output's sharding.
        return pull_back([jnp.zeros_like(y) + c.astype(y.dtype) for c, y in pairs])[0]

    def both(self, floats):
        return self.outputs(floats), self.gradients(floats)

    def lone_backward(self, floats):
        values = [*(self.inputs | floats).values(), *self.results(floats)]
        known = dict(zip(self.schema.inputs + self.schema.results, values, strict=True))
        needs = [known[need] for need in self.schema.needs]
        shapes = {
            need: jax.tree.map(np.shape, known[key])
            for need, key in self.schema.shape_needs.items()
        }
        wanted = [self.schema.inputs[i] for i in floats]
        grads = self.op.backward(*self.cotangents, *needs, **self.settings, **shapes, wanted=wanted)
        grads = [grads] if len(self.schema.inputs) == 1 else grads
        return {i: grads[i] for i in floats if grads[i] is not None}


def dot(left, right):
    pairs = zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True)
    return sum(np.vdot(x, y) for x, y in pairs)


def finite_difference(function, point, direction):
    ahead = function(jax.tree.map(lambda x, d: x + STEP * d, point, direction))
    behind = function(jax.tree.map(lambda x, d: x - STEP * d, point, direction))
    return jax.tree.map(lambda a, b: (np.asarray(a) - np.asarray(b)) / (2 * STEP), ahead, behind)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


@functools.cache
def reference(name):
    """The first example's outputs and gradients, as a compiled function."""
    return functools.partial(run, Call(EXAMPLES[name][0]).both)


def test_every_built_in_op_has_an_example():
    assert set(BUILT_IN) <= set(EXAMPLES)


@every_op
def test_backward_matches_finite_differences(name):
    for example in EXAMPLES[name]:
        call = Call(example)
        outputs = functools.partial(run, call.outputs)
        gradients, alone = run(lambda x, c=call: (c.gradients(x), c.lone_backward(x)), call.floats)
        assert alone, "the backward returned no gradient"
        close_to_scale(alone, {i: gradients[i] for i in alone}, 1e-12)
        for i in call.floats:
            direction = jax.tree.map(np.zeros_like, call.floats)
            direction[i] = random_like(direction[i], seed=2)
            expected = dot(finite_difference(outputs, call.floats, direction), call.cotangents)
            assert dot(gradients, direction) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@every_op
def test_grad_runs_the_backward(name, monkeypatch):
    class BackwardRan(Exception):
        pass

    def backward(*arrays, settings):
        raise BackwardRan

    call = Call(EXAMPLES[name][0])
    monkeypatch.setattr(call.op._kernels, "backward", backward)
    call.op._program.cache_clear()
    with pytest.raises(BackwardRan):
        jax.eval_shape(call.gradients, call.floats)


@pytest.mark.exhaustive
@every_op
def test_jvp_and_second_derivative(name):
    call = Call(EXAMPLES[name][0])
    direction = random_like(call.floats, seed=2)

    def derivatives(floats):
        _, tangents = jax.jvp(call.outputs, (floats,), (direction,))
        (hessian_product,) = jax.vjp(call.gradients, floats)[1](direction)
        return tangents, hessian_product

    expected = finite_difference(reference(name), call.floats, direction)
    close_to_scale(run(derivatives, call.floats), expected, 1e-6)


@every_op
def test_vmap(name):
    call = Call(EXAMPLES[name][0])
    points = [call.floats, jax.tree.map(lambda x: 0.9 * x, call.floats)]

    def stack(trees):
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)

    def grad_of_vmap(floats):
        outputs, pull_back = jax.vjp(jax.vmap(call.outputs), floats)
        return outputs, pull_back(stack([call.cotangents] * 2))[0]

    close_to_scale(run(grad_of_vmap, stack(points)), stack(map(reference(name), points)), 1e-10)


@every_op
def test_sharded_batch(name):
    example = EXAMPLES[name][0]
    call = Call(example)
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    batch = jax.tree.leaves(example.inputs)[0].shape[:1]

    def place(i, array):
        batched = array.shape[:1] == batch if example.batched is None else i in example.batched
        return jax.device_put(array, NamedSharding(mesh, P("batch") if batched else P()))

    inputs = call.inputs | call.floats
    sharded = {i: jax.tree.map(functools.partial(place, i), x) for i, x in inputs.items()}
    expected = reference(name)(call.floats)

    def both(inputs):
        call.inputs = inputs
        return call.both({i: inputs[i] for i in call.floats})

    with jax.set_mesh(mesh):
        close_to_scale(run(both, sharded), expected, 1e-10)


@every_op
def test_bfloat16(name):
    call = Call(EXAMPLES[name][0], jnp.bfloat16)
    actual = run(call.both, call.floats)
    assert {leaf.dtype for leaf in jax.tree.leaves(actual)} == {np.dtype(jnp.bfloat16)}
    expected = reference(name)(jax.tree.map(lambda x: x.astype(np.float64), call.floats))
    close_to_scale(actual, expected, 2**-6)


@every_op
def test_lowers_for_accelerators(name):
    with jax.enable_x64(False):
        call = Call(EXAMPLES[name][0], np.float32)
        exported = jax.export.export(jax.jit(call.both), platforms=("cuda", "tpu"))(call.floats)
    assert {result.dtype for result in exported.out_avals} == {np.dtype(np.float32)}
