"""What nnfront assumes of JAX beyond its stable API. A failure here names what JAX has changed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from nnfront._state import jax_internals
from nnfront._state.jax_internals import says

X = np.ones(4, "float32")


def on_two_devices():
    first, second = (jax.device_put(X, device) for device in jax.devices("cpu")[:2])
    jax.jit(jnp.add)(first, second)


def joins_sharded_to_whole():
    mesh = jax.make_mesh(
        (2,), ("data",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")
    )
    parts = [jax.device_put(X, jax.NamedSharding(mesh, spec)) for spec in (jax.P("data"), jax.P())]
    jax.eval_shape(jnp.concatenate, parts)


def exports_a_callback():
    jax.export.export(jax.jit(lambda x: jax.debug.callback(print, x)))(X)


ERRORS = {
    "DIFFERENT_DEVICES": on_two_devices,
    "ABOUT_SHARDING": joins_sharded_to_whole,
    "BATCHED_OUTPUT": lambda: jax.vmap(jnp.sin, out_axes=None)(X),
    "EXPORTED_CALLBACK": exports_a_callback,
}


@pytest.mark.parametrize("name", ERRORS)
def test_the_text_of_an_error(name):
    with pytest.raises(Exception) as caught:
        ERRORS[name]()
    assert [x for x in ERRORS if says(caught.value, getattr(jax_internals, x))][:1] == [name]


def with_custom_vjp(x):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, grad: (grad,))
    return identity(x)


def with_custom_vmap(x):
    sine = jax.custom_batching.custom_vmap(jnp.sin)
    sine.def_vmap(lambda size, batched, x: (jnp.sin(x), True))
    return sine(x)


def in_shard_map(x):
    mesh = jax.make_mesh((1,), ("data",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(jnp.sin, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(x)


# The primitives that the checks, the scratch plan and the count of FLOPs know by name.
PRIMITIVES = {
    "jit": jax.jit(jnp.sin),
    "remat2": jax.checkpoint(jnp.sin),
    "custom_jvp_call": jax.nn.relu,
    "custom_vjp_call": with_custom_vjp,
    "custom_vmap_call": with_custom_vmap,
    "cond": lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x),
    "scan": lambda x: lax.scan(lambda carry, item: (carry, item), 0.0, x),
    "while": lambda x: lax.while_loop(lambda x: x[0] < 0, jnp.sin, x),
    "shard_map": in_shard_map,
    "stop_gradient": lax.stop_gradient,
    "select_n": lambda x: lax.select(x > 0, x, x),
    "dynamic_update_slice": lambda x: lax.dynamic_update_slice(x, x[:1], (0,)),
    "scatter": lambda x: x.at[np.array([0])].set(1),
    "dot_general": lambda x: lax.dot(x, x),
    "pure_callback": lambda x: jax.pure_callback(np.sin, jax.typeof(x), x),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_name_of_a_primitive(name):
    assert name in [x.primitive.name for x in jax.make_jaxpr(PRIMITIVES[name])(X).eqns]


def test_a_trace_state_tells_transforms_apart():
    state = jax_internals.get_opaque_trace_state
    eager, inside = state(), []
    jax.make_jaxpr(lambda: inside.extend([state() == eager, state() == state()]))()
    assert inside == [False, True] and state() == eager


def test_an_equation_can_be_added_to_an_outer_trace():
    def outer():
        with jax_internals.take_current_trace() as trace:
            pass

        def inner():
            with jax_internals.set_current_trace(trace):
                return lax.iota("int32", 2)

        return jax.jit(inner)()

    assert [x.primitive.name for x in jax.make_jaxpr(outer)().eqns] == ["iota", "jit"]
