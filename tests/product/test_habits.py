"""The promises about what `nn.jit` follows, and about PyTorch habits."""

import random
import types  # noqa: F401 (NOTEBOOK uses it)
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax  # noqa: F401 (NOTEBOOK uses it)
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import both_ways, eager, near

X = jnp.asarray(np.random.default_rng(0).normal(size=(16, 4)), jnp.float32)
Y = jnp.arange(16) % 3


def loss_fn(model, x, y):
    return F.cross_entropy(model(x), y)


# nn.jit(f) does what f does

NOTEBOOK = """
model, nets = nn.Linear(4, 3), {"teacher": nn.Linear(4, 3)}
optimizer = nn.Optimizer(model.parameters(), optax.sgd(0.1))
beta, target, args = 1.0, Y, types.SimpleNamespace(weight=1.0)

def objective(model, x):
    distance = ((model(x) - nets["teacher"](x)) ** 2).mean()
    return beta * loss_fn(model, x, target) + args.weight * distance

@compile
def step(x):
    optimizer.zero_grad()
    loss = nn.backward(objective, model, x)
    optimizer.step()
    return loss

class Trainer:
    @compile
    def score(self):
        return self.net(self.batch).sum()

trainer = Trainer()
trainer.net, trainer.batch = nn.Linear(4, 3), X
"""


@pytest.mark.parametrize(
    "call, edit",
    [
        ("step(X)", "beta = 0.25"),
        ("step(X)", "target = (Y + 1) % 3"),
        ("step(X)", "args.weight = 5.0"),
        ("step(X)", "nets['teacher'] = nn.Linear(4, 3)"),
        ("step(X)", "optimizer = nn.Optimizer(model.parameters(), optax.sgd(0.0))"),
        ("trainer.score()", "trainer.net = nn.Linear(4, 3)"),
        ("trainer.score()", "trainer.batch = X + 1"),
    ],
)
def test_what_a_function_or_its_helpers_name_is_followed(call, edit):
    def run(compile):
        nn.manual_seed(0)
        cells = {**globals(), "compile": compile}
        exec(NOTEBOOK, cells)
        results = [eval(call, cells) for _ in range(3)]
        exec(edit, cells)
        return results + [eval(call, cells) for _ in range(2)]

    near(run(nn.jit), run(eager))


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta, self.scales, self.weights = 1.0, [1.0], {"kl": 1.0}

    def penalty(self, x):  # Reached without __call__, as vae.decode(z) and net.forward(x) are.
        return x * self.beta * self.scales[0] * self.weights["kl"]


@pytest.mark.parametrize("edit", ["m.beta = 2.0", "m.scales[0] = 2.0", "m.weights['kl'] = 2.0"])
def test_edits_inside_attributes_are_seen_by_any_method(edit):
    model = Weighted()
    compiled = nn.jit(lambda x: model.penalty(x))
    for _ in range(2):
        near(compiled(X), X)
    exec(edit, {"m": model})
    near(compiled(X), 2 * X)


def test_a_hidden_state_kept_on_the_module_carries_over():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden = (jnp.zeros(4), jnp.zeros(4))

        def forward(self, x):
            h, c = self.hidden
            self.hidden = (h + x.mean(0), c + 1)
            return h + c

    model, twin = Recurrent(), Recurrent()
    compiled = nn.jit(lambda x: model(x))
    for shift in range(3):
        near(compiled(X + shift), twin(X + shift))
    near(model.hidden, twin.hidden)


@pytest.mark.filterwarnings("ignore")  # It may warn of retracing.
def test_a_python_counter_counts_calls():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    model = Counting()
    compiled = nn.jit(lambda x: model(x))
    near([compiled(X) for _ in range(3)], [X, 2 * X, 3 * X])
    assert model.calls == 3


def test_a_mode_set_inside_is_set_on_every_call():
    model = nn.Dropout(0.5)
    evaluate = nn.jit(lambda x: model.eval()(x))
    for _ in range(3):
        model.train()
        near(evaluate(X), X)
        assert not model.training


@pytest.mark.parametrize("draw", [np.random.rand, random.random], ids=["numpy", "stdlib"])
def test_a_draw_that_would_be_frozen_raises(draw):
    with pytest.raises(RuntimeError, match="next_key"):
        nn.jit(lambda x: x * draw())(X)


@pytest.mark.parametrize("transform", [jax.checkpoint, jax.jit])
def test_a_cached_jax_trace_never_hides_a_parameter(transform):
    layer = nn.Linear(4, 3)
    expected = nn.grad(loss_fn)(layer, X, Y)
    wrapped = transform(lambda x: layer(x))
    wrapped(X)
    actual = nn.grad(lambda _: F.cross_entropy(wrapped(X), Y))(layer)
    near(actual["weight"], expected["weight"])


def test_separate_models_run_in_separate_threads():
    models = [nn.BatchNorm1d(4) for _ in range(4)]

    def run(model):
        compiled = nn.jit(lambda m, x: m(x))
        for _ in range(5):
            compiled(model, X)
        return int(model.num_batches_tracked)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, models)) == [5] * 4


@both_ways
def test_a_compiled_function_can_be_called_inside_another_transform(compile):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))
    expected = nn.grad(loss_fn)(model, X, Y)
    predict = nn.jit(lambda m, x: m(x))
    for _ in range(2):
        predict(model, X)
    gradient = compile(nn.grad(lambda m, x: F.cross_entropy(predict(m, x), Y)))
    for _ in range(2):
        near(gradient(model, X)["1.weight"], expected["1.weight"])
    assert int(model[0].num_batches_tracked) == 5


# PyTorch habits


@both_ways
def test_writing_through_data_changes_the_parameter(compile):
    layer = nn.Linear(4, 3)
    layer.weight.data.normal_(5.0, 0.01)
    assert abs(np.asarray(layer.weight).mean() - 5.0) < 0.1
    nn.init.zeros_(layer.weight.data)
    layer.bias.data.zero_()
    gradient = nn.grad(loss_fn)(layer, X, Y)

    def descend(layer, lr):
        nn.backward(loss_fn, layer, X, Y)
        for p in layer.parameters():
            p.data -= lr * p.grad

    compile(descend)(layer, 0.5)
    near(layer.weight, -0.5 * gradient["weight"])


@both_ways
def test_no_grad_stops_gradients_and_an_image_can_be_the_parameter(compile):
    net, image = nn.Linear(4, 3), nn.Parameter(X)

    def objective(image):
        with nn.no_grad():
            target = net(image)
        return (net(image) - 2 * target).sum()

    compile(lambda: nn.backward(objective, image, wrt=image))()
    near(image.grad, jnp.ones((16, 3)) @ net.weight.value)
    assert net.weight.grad is None


@both_ways
def test_backward_reaches_exactly_the_parameters_that_are_read(compile):
    model, head = nn.Linear(4, 3), nn.Linear(3, 3)
    model.unused = nn.Linear(4, 3)
    expected = nn.grad(loss_fn)(head, model(X), Y)
    compile(lambda: nn.backward(lambda m: F.cross_entropy(head(m(X)), Y), model))()
    near(head.weight.grad, expected["weight"])
    assert model.weight.grad is not None
    assert model.unused.weight.grad is None  # As in torch: weight decay must leave it alone.


@both_ways
def test_a_forward_pass_left_outside_backward_is_refused(compile):
    model = nn.Linear(4, 3)
    logits = model(X)
    with pytest.raises(RuntimeError):
        compile(lambda: nn.backward(lambda m: F.cross_entropy(logits, Y), model))()
