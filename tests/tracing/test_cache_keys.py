"""One trace reuses what JAX cached for the last, but never of the user's code."""

import types

import jax
import jax.numpy as jnp
import pytest

import nnfront as nn
from nnfront._tracing import cache_keys


def test_a_new_step_adds_no_key_to_jaxs_caches():
    def train(model, x):
        return nn.backward(lambda: model(x).sum())

    keys = []
    for _ in range(2):
        nn.jit(train).trace(nn.Linear(2, 2), jnp.ones(2))
        keys.append(list(cache_keys._spare[0]))
    assert keys[0] == keys[1] != []


@pytest.mark.parametrize("place", ["forward", "hook", "Function", "custom_vjp"])
def test_the_users_jitted_function_is_traced_again(place):
    settings, weight = types.SimpleNamespace(scale=1.0), nn.Parameter(1.0)
    scaled = jax.jit(lambda x: x * settings.scale)

    class Scaled(nn.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return scaled(grad)

    ruled = jax.custom_vjp(lambda x: x)
    ruled.defvjp(lambda x: (x, None), lambda _, grad: (scaled(grad),))

    if place == "hook":
        weight.register_hook(lambda grad: scaled(grad))
    function = {"forward": scaled, "Function": Scaled.apply, "custom_vjp": ruled}.get(place, abs)

    for scale in 2.0, 3.0:
        settings.scale, weight.grad = scale, None
        nn.jit(lambda: nn.backward(lambda: function(weight.value)))()
        assert weight.grad == settings.scale


def test_a_finalizer_may_run_while_jax_has_no_trace():
    class Garbage:
        def __del__(self):
            pass

    @nn.jit
    def double(x):
        garbage = Garbage()
        with jax.extend.core.take_current_trace():
            del garbage
        return 2 * x

    assert double(jnp.ones(())) == 2
