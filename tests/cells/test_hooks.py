import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import Traces, X, both_ways, close, mlp, total


class Shift(nn.Module):
    def forward(self, x, by=0):
        return x + by


@both_ways
def test_forward_hooks_replace_values_in_order(compile):
    layer = Shift()
    layer.register_forward_pre_hook(lambda m, args: 2 * args[0])
    layer.register_forward_pre_hook(
        lambda m, args, kwargs: ((args[0] + 1,), {"by": 10}), with_kwargs=True, prepend=True
    )
    layer.register_forward_hook(lambda m, args, kwargs, out: out * kwargs["by"], with_kwargs=True)
    call = compile(lambda x: layer(x))
    with layer.register_forward_hook(lambda m, args, out: out - 1, prepend=True):
        close(call(X), (2 * (X + 1) + 10 - 1) * 10)
    close(call(X), (2 * (X + 1) + 10) * 10)


def test_a_handle_removes_only_its_own_hook():
    layer = Shift()
    first = layer.register_forward_hook(lambda m, args, out: out + 1)
    first.remove()
    layer.register_forward_hook(lambda m, args, out: out + 2)
    first.remove()
    assert layer(0) == 2
    cleared = layer.register_forward_pre_hook(print)
    layer._forward_pre_hooks.clear()
    layer.register_forward_pre_hook(lambda m, args: 1)
    cleared.remove()
    assert layer(0) == 3


def test_always_call_runs_after_an_error():
    layer, calls = Shift(), []
    layer.register_forward_hook(lambda m, args, out: calls.append("usual"))
    layer.register_forward_hook(lambda m, args, out: calls.append(out), always_call=True)
    with pytest.raises(TypeError):
        layer("text")
    assert calls == [None]


@both_ways
def test_hooks_can_fill_a_dict_of_activations_and_gradients(compile):
    model, seen = mlp(), {}
    model[0].register_forward_hook(lambda m, args, out: seen.update(out=out))
    model[0].register_full_backward_hook(
        lambda m, inputs, outputs: seen.update(grads=(inputs, outputs))
    )
    step = compile(lambda x: nn.backward(total, model, x))
    for x in (X, X + 1, X + 2):
        step(x)
        close(seen["out"], model[0].forward(x))
        assert seen["grads"][0] == (None,)
        close(seen["grads"][1][0], jax.grad(lambda h: total(model[1:], h))(seen["out"]))


@both_ways
def test_backward_hooks_with_several_inputs_and_outputs(compile):
    class Pair(nn.Module):
        def forward(self, x, factor, unused):
            return x * factor, x + 1

    pair, seen = Pair(), []
    pair.register_full_backward_pre_hook(lambda m, outputs: (2 * outputs[0], outputs[1]))
    pair.register_full_backward_hook(lambda m, *grads: seen.append(grads), host=True)
    close(compile(nn.grad(lambda x: pair(x, 3, x)[0].sum()))(X), jnp.full(X.shape, 6))
    ((inputs, outputs),) = seen
    assert [None if g is None else g.mean() for g in inputs + outputs] == [6, None, 0, 2, None]


@both_ways
def test_a_backward_hook_fires_for_each_use_of_a_layer(compile):
    layer = Shift()
    layer.register_full_backward_hook(lambda m, inputs, outputs: (3 * inputs[0],))
    assert compile(nn.grad(lambda x: layer(layer(x))))(jnp.ones(())) == 9


def test_a_backward_hook_of_the_wrong_form_is_refused():
    for result, message in [((X[:1],), r"\(6, 4\)"), ((X, X), "tuple of 1")]:
        layer = Shift()
        layer.register_full_backward_hook(lambda m, inputs, outputs, result=result: result)
        with pytest.raises(RuntimeError, match=message):
            jax.grad(lambda x, layer=layer: layer(x).sum())(X)


@both_ways
def test_a_parameter_hook_sees_the_whole_gradient_once(compile):
    weight, seen = nn.Parameter(1.0), []
    weight.register_hook(lambda grad: seen.append(float(grad)), host=True)
    handle = weight.register_hook(lambda grad: jnp.minimum(grad, 4.0))
    step = compile(lambda: nn.backward(lambda: 3 * weight + 2 * jnp.abs(weight)))
    step(), step()
    handle.remove()
    step()
    assert seen == [5, 5, 5] and weight.grad == 13


def test_a_host_hook_gets_the_module_that_ran():
    seen, compiled = [], nn.jit(total)
    first = mlp()
    first.register_forward_pre_hook(lambda module, args: seen.append(module), host=True)
    second = jax.tree.map(lambda x: x, first)
    compiled(first), compiled(second)
    assert seen == [first, second]


def test_an_error_in_a_host_hook_comes_after_the_state_is_written_back():
    layer = nn.BatchNorm1d(4)

    def check(module, args, out):
        if np.isnan(out).any():
            raise FloatingPointError

    layer.register_forward_hook(check, host=True)
    compiled = nn.jit(layer)
    compiled(X)
    with pytest.raises(FloatingPointError):
        compiled(X * np.nan)
    compiled(X)
    assert int(layer.num_batches_tracked) == 3


@both_ways
def test_a_host_hook_cannot_replace_a_value(compile):
    layer = Shift()
    layer.register_forward_hook(lambda m, args, out: out, host=True)
    with pytest.raises(TypeError, match="observe"):
        compile(layer)(X)


@both_ways
@pytest.mark.parametrize("inside", [True, False])
def test_capture_collects_activations_and_gradients_of_a_frozen_model(compile, inside):
    model, traces = mlp().requires_grad_(False), Traces()

    def run(x):
        traces.note()
        nn.backward(total, model, x)

    def capturing(run, x):
        with nn.capture(model, "0", "1", grad=True) as seen:
            run(x)
        return seen

    collect = compile(lambda x: capturing(run, x)) if inside else None
    compiled_run = compile(run)
    for x in (X, X + 1, X + 2):
        seen = collect(x) if inside else capturing(compiled_run, x)
        assert list(seen) == ["0", "1"] and not model[0]._forward_hooks
        close(seen["1"], model[:2](x))
        close(seen.grads["0"], jax.grad(lambda h: total(model[1:], h))(seen["0"]))
    assert len(traces) == (1 if compile is nn.jit else 3)


@both_ways
def test_a_loss_can_use_captured_activations(compile):
    model = mlp()

    def loss():
        with nn.capture(model) as seen:
            model(X)
        return seen["0"].sum()

    compile(lambda: nn.backward(loss))()
    close(model[0].bias.grad, [6] * 4)
    assert model[2].bias.grad is None


def test_capture_keeps_the_last_use_of_a_layer():
    model = nn.Sequential(Shift())
    with nn.capture(model, "0", grad=True) as seen:
        nn.grad(lambda x: 5 * model(3 * model(x)))(1.0)
    assert (seen["0"], seen.grads["0"]) == (3, 5)


def test_capture_names_the_layers_there_are():
    with pytest.raises(AttributeError, match=r"'head'.*\['0', '1', '2'\]"):
        nn.capture(mlp(), "head")


def test_a_backward_hook_sees_nested_outputs():
    class Nested(nn.Module):
        def forward(self, x):
            return x, {"state": (2 * x, 3 * x)}

    layer, seen = Nested(), []
    layer.register_full_backward_hook(lambda m, *grads: seen.append(grads))
    assert jax.grad(lambda x: 5 * layer(x)[1]["state"][1])(1.0) == 15
    assert seen == [((15,), (None, {"state": (None, 5)}))]
