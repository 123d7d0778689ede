"""Ops with a weight give what plain JAX gives, under each transform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

import ops
from tests.helpers import close_to_scale, make_mesh, random_like, run

ARRAYS = random_like([np.empty(s, np.float32) for s in [(8, 4, 5, 5), (4, 2, 3, 3), (4,)]], seed=0)
DIRECTION = random_like(ARRAYS, seed=1)


def ours(x, w, b):
    return ops.convolution(x, w, b, stride=2, padding=1, groups=2)


def plain(x, w, b):
    y = lax.conv_general_dilated(x, w, (2, 2), [(1, 1)] * 2, feature_group_count=2)
    return y + b[None, :, None, None]


def loss(layer):
    return lambda *arrays: jnp.sin(layer(*arrays)).sum()


def grad(layer):
    return jax.grad(loss(layer), argnums=(0, 1, 2))


def jvp(layer):
    return lambda *arrays: jax.jvp(layer, list(arrays), DIRECTION)[1]


def flat(function):
    return lambda *arrays: jnp.concatenate([x.ravel() for x in function(*arrays)])


def over_examples(function):
    return lambda x, w, b: jax.vmap(function, (0, None, None))(x[:, None], w, b)


def over_weights(function):
    return lambda x, w, b: jax.vmap(function, (None, 2, None))(x, jnp.stack([w, -w], axis=2), b)


def scanned(layer):
    def step(total, scale, x, w, b):
        return total + layer(x * scale, w, b).mean(), None

    return lambda *arrays: lax.scan(lambda *s: step(*s, *arrays), 0.0, jnp.arange(3.0))[0]


TRANSFORMS = {
    "jvp": jvp,
    "jvp of jvp": lambda layer: jvp(jvp(layer)),
    "grad of jvp": lambda layer: grad(jvp(layer)),
    "jvp of grad": lambda layer: jvp(grad(layer)),
    "grad of grad": lambda layer: grad(flat(grad(layer))),
    "hessian": lambda layer: jax.hessian(loss(layer), argnums=2),
    "jacfwd": lambda layer: jax.jacfwd(layer, argnums=2),
    "linearize": lambda layer: lambda *arrays: jax.linearize(layer, *arrays)[1](*DIRECTION),
    "vmap of grad": lambda layer: over_examples(grad(layer)),
    "grad of vmap": lambda layer: grad(over_examples(layer)),
    "grad of vmap over weights": lambda layer: grad(over_weights(layer)),
    "grad of checkpoint": lambda layer: grad(jax.checkpoint(layer)),
    "grad of scan": lambda layer: grad(scanned(layer)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    transform = TRANSFORMS[name]
    close_to_scale(run(transform(ours), *ARRAYS), run(transform(plain), *ARRAYS), 2e-5)


def test_without_jit():
    with jax.disable_jit():
        actual = grad(ours)(*ARRAYS), jvp(ours)(*ARRAYS)
    close_to_scale(actual, (run(grad(plain), *ARRAYS), run(jvp(plain), *ARRAYS)), 2e-5)


def sharded(mesh, *specs):
    pairs = zip(ARRAYS, specs, strict=True)
    return [jax.device_put(array, NamedSharding(mesh, spec)) for array, spec in pairs]


@pytest.mark.exhaustive
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    "name", ["grad", "jvp", "jvp of grad", "vmap of grad", "grad of vmap", "grad of checkpoint"]
)
def test_sharded_batch(axis_type, name):
    transform = TRANSFORMS.get(name, grad)
    mesh = make_mesh((4,), ("batch",), axis_types=(axis_type,))
    expected = run(transform(plain), *ARRAYS)
    with jax.set_mesh(mesh):
        if "jvp" in name:  # A tangent must have its primal's sharding.
            inner = ours if name == "jvp" else grad(ours)

            def function(*arrays):
                direction = [jnp.zeros_like(x) + d for x, d in zip(arrays, DIRECTION, strict=True)]
                return jax.jvp(inner, list(arrays), direction)[1]
        else:
            function = transform(ours)
        close_to_scale(run(function, *sharded(mesh, P("batch"), P(), P())), expected, 2e-5)


@pytest.mark.parametrize("weight_spec", [P(), P("model")])
def test_gradients_are_sharded_like_their_inputs(weight_spec):
    mesh = make_mesh((2, 2), ("batch", "model"), axis_types=(AxisType.Explicit,) * 2)
    arrays = sharded(mesh, P("batch"), weight_spec, P())
    assert ours(*arrays).sharding.spec[0] == "batch"
    with jax.set_mesh(mesh):
        grads = grad(ours)(*arrays)
    assert list(map(jax.typeof, grads)) == list(map(jax.typeof, arrays))
    close_to_scale(grads, run(grad(plain), *ARRAYS), 2e-5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_vmap_that_is_split_over_an_axis_of_the_mesh(axis_type):
    mesh = make_mesh((2, 2), ("batch", "member"), axis_types=(axis_type,) * 2)
    x, w, b = ARRAYS
    members, axes = np.stack([x, -2 * x]), (0, None, None)
    name = "member" if axis_type == AxisType.Auto else None
    split = jax.device_put(members, NamedSharding(mesh, P("member", "batch")))
    mapped = jax.vmap(grad(ours), axes, spmd_axis_name=name)
    found = run(mapped, split, *sharded(mesh, P(), P(), P())[1:])
    close_to_scale(found, run(jax.vmap(grad(plain), axes), members, w, b), 2e-5)


def test_the_gradient_for_a_symbolic_batch():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4, 5, 5"), np.float32)
    exported = jax.export.export(jax.jit(grad(ours)))(x, *ARRAYS[1:])
    close_to_scale(exported.call(*ARRAYS), run(grad(plain), *ARRAYS), 2e-5)


def test_lone_backward_on_an_explicit_mesh():
    mesh = make_mesh((4,), ("batch",), axis_types=(AxisType.Explicit,))
    x, w, b = sharded(mesh, P("batch"), P(), P())
    y = ours(x, w, b)
    grads = ops.convolution.backward(y, x, w, stride=2, padding=1, groups=2)
    close_to_scale(grads, jax.vjp(plain, *ARRAYS)[1](np.asarray(y)), 2e-5)


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_shard_map(axis_type, check_vma):
    mesh = make_mesh((4,), ("batch",), axis_types=(axis_type,))
    specs = (P("batch"), P(), P())
    expected = run(grad(plain), *ARRAYS)
    with jax.set_mesh(mesh):
        arrays = sharded(mesh, *specs)
        mapped = jax.shard_map(ours, in_specs=specs, out_specs=P("batch"), check_vma=check_vma)
        close_to_scale(run(grad(mapped), *arrays), expected, 2e-5)
        if check_vma:
            inside = jax.shard_map(grad(ours), in_specs=specs, out_specs=specs)
            close_to_scale(run(inside, *arrays), expected, 2e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_dtypes_add_in_float32(dtype):
    x, w = np.ones((1, 4096, 1), dtype), np.ones((1, 4096, 1), dtype)
    assert run(ops.convolution, x, w).item() == 4096
    assert run(ops.linear, x[..., 0], w[..., 0]).item() == 4096


def test_second_derivative_in_bfloat16():
    arrays = [x.astype(jnp.bfloat16) for x in ARRAYS]
    grads = run(TRANSFORMS["grad of grad"](ours), *arrays)
    assert [(g.shape, g.dtype) for g in grads] == [(x.shape, x.dtype) for x in arrays]
