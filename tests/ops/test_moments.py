"""The accelerators' one-pass statistics, run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ops._moments import in_one_pass, in_passes, moments
from tests.helpers import close, close_to_scale, make_mesh, run

# A shape, the axes that are reduced in one go, and the others.
LAYOUTS = [((8, 3, 9, 11), (2, 3), (0,)), ((40, 5), (0,), ()), ((6, 300), (1,), ())]


@pytest.mark.parametrize(("shape", "together", "others"), LAYOUTS)
def test_it_is_accurate_far_from_zero_and_beside_an_outlier(shape, together, others):
    noise, axes = np.random.default_rng(0).normal(size=shape), others + together
    spiked = noise.copy()
    spiked[(0,) * len(shape)] = 1e6
    compiled = jax.jit(lambda x: in_one_pass(x, together, others))
    for values in (noise, noise + 1e3, noise - 1e6, spiked, 0 * noise + 1e20):
        exact = values.astype(np.float32).astype(np.float64)
        origin, offset, var = (np.float64(x) for x in compiled(exact.astype(np.float32)))
        close(var, exact.var(axes, keepdims=True), rtol=1e-5, atol=0)
        error = origin + offset - exact.mean(axes, keepdims=True)
        assert (abs(error) <= 1e-5 * exact.std(axes, keepdims=True)).all()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize(("shape", "together", "others"), LAYOUTS)
def test_it_has_the_values_and_derivatives_of_several_passes(shape, together, others, dtype):
    x, direction = np.random.default_rng(0).normal(3, size=(2, *shape)).astype(dtype)

    def derivatives(moments, x):
        def loss(x):
            found = moments(x)
            return jnp.sin(found.centered(x) / found.var + found.origin + found.offset).mean()

        return jax.jvp(jax.value_and_grad(loss), (x,), (direction,))

    found = run(lambda x: derivatives(lambda x: in_one_pass(x, together, others), x), x)
    expected = run(lambda x: derivatives(lambda x: in_passes(x, others + together), x), x)
    close_to_scale(found, expected, 1e-5 if dtype == jnp.float32 else 2**-8)


def test_a_nan_stays_in_its_channel():
    x = np.ones((4, 3, 20), np.float32)
    x[2, 1, 7] = np.nan
    assert np.isnan(in_one_pass(x, (2,), (0,)).var).ravel().tolist() == [False, True, False]


@pytest.mark.parametrize("split", [jax.P(None, None, "x"), jax.P(None, None, None, "x")])
def test_a_reduced_axis_may_be_split_over_an_explicit_mesh(split):
    mesh = make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 16)).astype(np.float32)
    var = run(lambda x: moments(x, (2, 3)).var, jax.device_put(x, jax.NamedSharding(mesh, split)))
    close_to_scale(var, x.var((2, 3), keepdims=True), 1e-5)
