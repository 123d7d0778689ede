import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import X, both_ways, close, mlp, total


def reference(model, loss):
    """Gradients by name, from plain JAX."""

    def forward(p, x):
        return jnp.tanh(x @ p["0.weight"].T + p["0.bias"]) @ p["2.weight"].T + p["2.bias"]

    return jax.grad(lambda p: loss(lambda x: forward(p, x)))(dict(model.state_dict()))


def test_eager_backward_runs_the_function_once_on_real_values():
    weight, calls = nn.Parameter(2.0), []

    def loss():
        calls.append(weight**2)
        return weight**3 if weight > 0 else -weight

    assert nn.backward(loss) == 8 and weight.grad == 12
    assert [float(value) for value in calls] == [4.0]


@both_ways
def test_aux_gradient_and_keywords(compile):
    model = mlp()

    def outputs(x, *, name):
        out = model(x)
        return out, {"name": name, "mean": out.mean()}

    run = compile(lambda: nn.backward(outputs, X, name="a", gradient=X, has_aux=True))
    out, aux = run()
    assert aux["name"] == "a"
    close(aux["mean"], out.mean())
    close(model[0].weight.grad, reference(model, lambda f: (f(X) * X).sum())["0.weight"])


@both_ways
def test_a_gradient_penalty(compile):
    def penalty(forward, grad):
        return (grad(lambda x: forward(x).sum())(X) ** 2).sum()

    model = mlp()
    compile(lambda: nn.backward(penalty, model, nn.grad))()
    close(model[0].weight.grad, reference(model, lambda f: penalty(f, jax.grad))["0.weight"])
    assert model[2].bias.grad is None


def test_a_gradient_of_parameter_gradients():
    weight = nn.Parameter(2.0)
    nn.backward(lambda: nn.grad(lambda w: w**3)(weight) ** 2)
    close(weight.grad, 36 * 2.0**3)


@both_ways
def test_a_cast_copy_leads_back_to_the_original(compile):
    model = mlp()
    compile(lambda: nn.backward(lambda: total(jax.tree.map(lambda w: w * 1.0, model))))()
    close(model[0].weight.grad, reference(model, total)["0.weight"])


@both_ways
def test_a_parameter_written_during_the_forward_pass(compile):
    weight = nn.Parameter(5.0)

    def loss():
        before = 1 * weight
        weight.data.clamp_(max=3.0)
        return before + weight**2

    assert compile(lambda: nn.backward(loss))() == 14
    assert (float(weight), float(weight.grad)) == (3, 7)


def test_grad_follows_the_structure_of_its_argument():
    model, scale = mlp(), nn.Parameter(2.0)
    model[0].bias.requires_grad = False
    model.unused = nn.Parameter(jnp.ones(2))

    def loss(parts, x):
        return total(parts["model"], x) * parts["scale"], "aux"

    gradient = nn.value_and_grad(loss, has_aux=True, argnums=(0, 1))
    (value, aux), (parts, x) = gradient({"model": model, "scale": scale}, np.asarray(X))
    assert aux == "aux" and x.shape == X.shape and scale.grad is None
    assert list(parts["model"]) == ["unused", "0.weight", "2.weight", "2.bias"]
    close(parts["model"]["unused"], [0, 0])
    close(parts["scale"], value / 2)


def used_up(iterator):
    list(iterator)
    return iterator


def test_wrt_takes_modules_and_iterables():
    model = mlp()
    nn.backward(total, model, wrt=[model[2], iter([model[0].bias])])
    assert [p.grad is not None for p in model.parameters()] == [False, True, True, True]


def test_no_grad_decorates_functions_and_generators():
    model = mlp()

    @nn.no_grad()
    def plain(x):
        return model(x)

    @nn.no_grad
    def generate(x):
        yield model(x)

    def loss(x):
        generator = generate(x)
        return plain(x).sum() + next(generator).sum() + model[2].bias.sum()

    assert not jax.grad(loss)(X).any()
    nn.backward(loss, X)
    assert [p.grad is not None for p in model.parameters()] == [False, False, False, True]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: nn.backward(total(m)), "function that computes"),
        (lambda m: nn.backward(m, X), "mean or sum"),
        (lambda m: nn.backward(lambda: (total(m), 1)), "has_aux"),
        (lambda m: nn.backward(total, m, has_aux=True), r"\(loss, aux\)"),
        (lambda m: nn.backward(m, X, gradient=X[:2]), r"\(2, 4\)"),
        (lambda m: nn.backward(total, m, wrt=X), "wrt"),
        (lambda m: nn.backward(total, m, wrt=[m[0], used_up(m[2].parameters())]), "used up"),
        (lambda m: nn.backward(total, m, wrt=mlp()), "no trainable"),
        (lambda m: nn.no_grad(nn.backward)(total, m), "no_grad"),
        (lambda m: nn.grad(jnp.sum)(jnp.arange(2)), "int32"),
    ],
)
def test_mistakes_are_explained(call, message):
    model = mlp()
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call(model)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_no_grad_detaches_outputs_of_any_structure():
    @dataclasses.dataclass(frozen=True)
    class Output:
        parts: dict

    class Wrap(nn.Module):
        def forward(self, x):
            return Output({"b": [2 * x], 0: None})

    def loss(x):
        with nn.no_grad():
            target = Wrap()(x).parts["b"][0]
        return x + target + nn.no_grad(jnp.sin)(x)

    assert jax.grad(loss)(1.0) == 1


def test_eager_backward_leaves_real_values_in_nested_logs():
    weight, logs, split = nn.Parameter(2.0), {"train": {"loss": []}}, "train"
    nn.backward(lambda: logs[split]["loss"].append(3 * weight) or weight**2)
    assert float(logs["train"]["loss"][0]) == 6
