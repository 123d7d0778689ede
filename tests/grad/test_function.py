import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, both_ways, close


class Affine(nn.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        ctx.save_for_backward(x, weight)
        return x @ weight + bias

    @staticmethod
    def backward(ctx, grad):
        x, _ = ctx.saved_tensors
        assert ctx.needs_input_grad == (False, True, True)
        return None, 2 * x.T @ grad, grad


class Exp(nn.Function):
    @staticmethod
    def forward(x):
        return jnp.round(jnp.exp(x), 5)  # differentiating this would give zero

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


@both_ways
def test_parameters_get_the_gradients_of_backward(compile):
    weight, bias = nn.Parameter(jnp.ones((4, 2))), nn.Parameter(jnp.ones(2))
    compile(lambda x: nn.backward(lambda: Affine.apply(x, weight, bias).sum()))(X)
    close(weight.grad, 2 * X.T @ jnp.ones((6, 2)))
    close(bias.grad, [6, 6])


def test_second_derivatives_vmap_and_checkpoint_use_backward():
    second = jax.jit(jax.vmap(jax.grad(jax.grad(jax.checkpoint(Exp.apply)))))
    close(second(X[0]), jnp.round(jnp.exp(X[0]), 5))


@both_ways
def test_forward_may_draw_and_write_buffers(compile):
    class Noisy(nn.Function):
        @staticmethod
        def forward(ctx, x, calls):
            calls.add_(1)
            ctx.noise = jax.random.normal(nn.next_key(), x.shape)
            return x * ctx.noise

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.noise, None

    calls = nn.Buffer(0)
    run = compile(nn.value_and_grad(lambda x: Noisy.apply(x, calls).sum()))
    (first, grad), (second, _) = run(X), run(X)
    close((grad * X).sum(), first)
    assert first != second and int(calls) == 2


@pytest.mark.parametrize("materialize", [True, False])
def test_outputs_without_a_gradient(materialize):
    class Three(nn.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(materialize)
            outputs = x + 1, x + 2, x + 3, "name"
            ctx.mark_non_differentiable(outputs[2])
            return outputs

        @staticmethod
        def backward(ctx, used, unused, marked, name):
            assert name is None and (unused is not None) == (marked is not None) == materialize
            return 5 * used

    assert jax.grad(lambda x: sum(Three.apply(x)[::2]))(1.0) == 5


@pytest.mark.parametrize("result, message", [((X, X), "2 gradients"), (X[:2], r"\(6, 4\)")])
def test_a_backward_that_does_not_fit_is_refused(result, message):
    class Wrong(Exp):
        @staticmethod
        def backward(ctx, grad):
            return result

    with pytest.raises(RuntimeError, match=rf"Wrong\.backward.*{message}"):
        jax.grad(lambda x: Wrong.apply(x).sum())(X)


def test_a_forward_in_numpy_is_differentiated_eagerly():
    class Sine(nn.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = np.asarray(x)
            return np.sin(ctx.x)

        @staticmethod
        def backward(ctx, grad):
            return np.asarray(grad) * np.cos(ctx.x)

    close(jax.grad(lambda x: Sine.apply(x).sum())(X), np.cos(X))
