"""Gradients of complex values are torch's, the conjugates of JAX's: ``z - lr * grad`` descends."""

import jax.numpy as jnp
import numpy as np

import nnfront as nn
from tests.helpers import both_ways

Z = np.array([1 + 2j], np.complex64)


def squared(z):
    return (z * z.conj()).real.sum()


@both_ways
def test_parameters_and_inputs(compile):
    weight = nn.Parameter(Z)
    compile(lambda: nn.backward(squared, weight))()
    assert weight.grad == compile(nn.grad(squared))(Z) == 2 + 4j
    weight.grad = None
    compile(lambda: nn.backward(lambda: weight * 1j, gradient=Z))()
    assert weight.grad == 2 - 1j


def test_a_backward_written_for_torch():
    class Turn(nn.Function):
        @staticmethod
        def forward(ctx, z):
            return z * 1j

        @staticmethod
        def backward(ctx, grad):
            return grad * -1j

    assert nn.grad(lambda z: squared(Turn.apply(z)))(Z) == 2 + 4j


def test_hooks_see_and_return_them():
    layer, seen = nn.Identity(), []

    def hook(module, grad_input, grad_output):
        seen.extend([*grad_input, *grad_output])
        return (grad_input[0] + 1j,)

    layer.register_full_backward_hook(hook)
    assert nn.grad(lambda z: squared(layer(z)))(jnp.asarray(Z)) == 2 + 5j
    assert seen == [2 + 4j, 2 + 4j]
