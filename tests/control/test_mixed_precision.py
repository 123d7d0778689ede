"""The transforms under autocast, which chooses types that the user never wrote."""

import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn

from .models import X, loop, through

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: nn.Linear(4, 4), jnp.float32),
        (lambda: nn.LayerNorm(4), jnp.bfloat16),
    ],
    ids=["narrowing", "widening"],
)
def test_a_carry_that_autocast_changes_is_float32(make, dtype):
    layers = nn.ModuleList([make(), make()])

    @nn.jit
    @nn.autocast(jnp.bfloat16)
    def both(x):
        return nn.scan(through, x, layers)[0], loop(through, x, layers)[0]

    scanned, looped = both(X.astype(dtype))
    assert scanned.dtype == jnp.float32
    np.testing.assert_allclose(scanned, np.asarray(looped, np.float32), rtol=2**-7, atol=2**-7)


def test_a_layer_can_be_skipped_under_autocast():
    layer = nn.Linear(4, 4)

    @nn.jit
    @nn.autocast(jnp.bfloat16)
    def maybe(pred, x):
        return nn.cond(pred, layer, lambda x: x, x), layer(x)

    taken, expected = maybe(np.array(True), X)
    np.testing.assert_allclose(taken, np.asarray(expected, np.float32), rtol=2**-7, atol=2**-7)
    np.testing.assert_array_equal(maybe(np.array(False), X)[0], X)


def test_autocast_refuses_a_class():
    with pytest.raises(TypeError, match="Decorate its forward"):
        nn.autocast()(nn.Linear)
