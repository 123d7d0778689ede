"""Each op's first example compiles, forward and backward, on one device and on four."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType

from benchmarks.plans import h100
from tests.ops.test_every_pair import EXAMPLES, Call


@pytest.mark.parametrize(("devices", "dtype"), [(1, jnp.bfloat16), (4, jnp.float32)])
@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_compiles(name, devices, dtype):
    example = EXAMPLES[name][0]
    call = Call(example, dtype)
    mesh = h100.mesh((devices,), ("batch",), AxisType.Auto)
    batch = jax.tree.leaves(example.inputs)[0].shape[:1]

    def spec(i, array):
        batched = array.shape[:1] == batch if example.batched is None else i in example.batched
        sharding = jax.NamedSharding(mesh, jax.P("batch") if batched else jax.P())
        return h100.spec(array.shape, array.dtype, sharding)

    def both(inputs):
        call.inputs = inputs
        return call.both({i: inputs[i] for i in call.floats})

    inputs = call.inputs | call.floats
    specs = {i: jax.tree.map(lambda x, i=i: spec(i, x), item) for i, item in inputs.items()}
    plan = h100.plan(jax.jit(both).lower(specs))
    assert plan.launches > 0
    assert "callback" not in plan.text
    assert not plan.collectives.keys() & {"all-gather", "all-to-all"}
