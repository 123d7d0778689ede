import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn

X = jnp.asarray(np.random.default_rng(0).normal(size=(6, 4)), jnp.float32)

both_ways = pytest.mark.parametrize("compile", [lambda f: f, nn.jit], ids=["eager", "jit"])


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-5, atol=1e-6)


def told(error):
    return "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])


def mlp(seed=0):
    nn.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))


def total(model, x=X):
    return model(x).sum()
