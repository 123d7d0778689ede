"""``trace`` and ``lower`` show the program that a call would run, for any platform."""

import copy
import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import Traces, make_mesh

X = np.arange(32, dtype=np.float32).reshape(8, 4)


def shape_of(array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def make_step(**options):
    nn.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    optimizer = nn.Optimizer(model, optax.sgd(0.1, momentum=0.9))

    def step(batch, scale=1.0):
        loss = nn.backward(lambda: scale * (model(batch["x"]) ** 2).mean())
        optimizer.step()
        optimizer.zero_grad()
        model.last_loss = loss
        return loss

    return model, nn.jit(step, **options)


def test_lowering_changes_nothing_and_shows_the_program_that_runs():
    model, step = make_step()
    state, stream = jax.tree.map(np.array, model.state_dict()), nn.get_rng_state()
    from_shapes = step.lower({"x": shape_of(X)}, scale=2.0)
    from_arrays = step.lower({"x": X}, scale=2.0)
    assert isinstance(from_shapes, jax.stages.Lowered)
    jax.tree.map(np.testing.assert_array_equal, model.state_dict(), state)
    np.testing.assert_array_equal(nn.get_rng_state(), stream)
    assert not hasattr(model, "last_loss")
    assert all(parameter.grad is None for parameter in model.parameters())

    for _ in range(3):
        step({"x": X}, scale=2.0)
    assert model[1].num_batches_tracked == 3
    assert from_shapes.as_text() == from_arrays.as_text()
    assert from_shapes.as_text() == step.lower({"x": X}, scale=2.0).as_text()
    weights = sum(parameter.nbytes for parameter in model.parameters())
    assert from_shapes.compile().memory_analysis().alias_size_in_bytes >= 2 * weights


def test_no_donation_is_shown_as_none():
    _, step = make_step(donate=False)
    arguments = jax.tree.leaves(step.lower({"x": X}).args_info)
    assert arguments and not any(argument.donated for argument in arguments)


def test_a_compiled_program_is_not_traced_again():
    traces = Traces()
    double = nn.jit(lambda x: traces.note() or 2 * x)
    double(X)
    assert isinstance(double.trace(X), jax.stages.Traced)
    assert len(traces) == 1


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_shape_keeps_its_sharding(kind):
    rows = jax.NamedSharding(make_mesh((4,), ("data",), (kind,)), jax.P("data"))
    total = nn.jit(lambda x: x.sum())
    described = total.lower(jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=rows))
    assert described.as_text() == total.lower(jax.device_put(X, rows)).as_text()


def test_lowering_inside_a_transform_is_refused():
    inner = nn.jit(jnp.sin)
    with pytest.raises(RuntimeError, match="outermost compiled function"):
        nn.jit(lambda x: inner.lower(x))(X)


class Scaler(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
        self.callback = self.forward

    @nn.jit
    def forward(self, x):
        """Scales."""
        return self.factor * x


def test_a_method_lowers_for_its_instance():
    first, second = Scaler(3.0).forward, Scaler(5.0).forward
    assert "3.0" in first.lower(X).as_text()
    assert "5.0" in second.trace(x=shape_of(X)).lower().as_text()


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: jax.tree.map(abs, m)],
)
def test_a_compiled_method_is_still_a_method(duplicate):
    model = Scaler(3.0)
    method = model.forward
    assert inspect.ismethod(method)
    assert (method.__name__, method.__doc__) == ("forward", "Scales.")
    assert list(inspect.signature(method).parameters) == ["x"]
    assert {method} == {model.callback} != {Scaler(3.0).forward}
    twin = duplicate(model)
    twin.factor = 5.0
    assert "5.0" in twin.callback.lower(X).as_text()
    outer = nn.jit(lambda method, x: method(x))
    assert (outer(method, X)[0, 1], outer(twin.callback, X)[0, 1]) == (3, 5)


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.main = nn.Sequential(
            *(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()),
            *(nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)),
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(before, after, 1, stride)

    def forward(self, x):
        return F.relu(self.main(x) + self.shortcut(x))


def resnet():
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 7, 2, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(Block(4, 4, 1), Block(4, 8, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 10)),
    )
    optimizer = nn.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    return model, optimizer, jax.ShapeDtypeStruct((8, 3, 32, 32), "float32"), "convolution"


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, 8), nn.Linear(8, 10)
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, dropout=0.1, batch_first=True)

    def forward(self, tokens):
        x, mask = self.embed(tokens), nn.Transformer.generate_square_subsequent_mask(6)
        return self.head(
            self.transformer(x, x, tgt_mask=mask, src_key_padding_mask=tokens == 0)[:, -1]
        )


def transformer():
    model = Translator()
    optimizer = nn.Optimizer(model, optax.adamw(optax.cosine_decay_schedule(1e-3, 100)))
    return model, optimizer, jax.ShapeDtypeStruct((8, 6), "int32"), "dot_general"


@pytest.mark.exhaustive
@pytest.mark.parametrize("make", [resnet, transformer])
def test_a_training_step_lowers_for_gpu_and_tpu(make):
    model, optimizer, inputs, main_op = make()
    # Lowered text names no platform, so each leaves a constant of its own in it.
    marks = {"cpu": 70001, "cuda": 70002, "tpu": 70003}
    branches = {name: lambda y, mark=mark: y % mark for name, mark in marks.items()}

    @nn.jit
    def step(x, y):
        y = jax.lax.platform_dependent(y, **branches)
        loss = nn.backward(lambda: F.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
        return loss

    traced = step.trace(inputs, jax.ShapeDtypeStruct((8,), "int32"))
    for platform in ("cuda", "tpu"):
        lowered = traced.lower(lowering_platforms=(platform,))
        text = lowered.as_text()
        assert [name for name, mark in marks.items() if f"<{mark}>" in text] == [platform]
        assert f"stablehlo.{main_op}" in text and "threefry" in text
        assert "lapack" not in text and "callback" not in text
        donated = sum(argument.donated for argument in jax.tree.leaves(lowered.args_info))
        assert donated >= 2 * len(list(model.parameters()))


@pytest.mark.exhaustive
def test_lowering_leaves_no_tracer_in_a_hooks_list():
    model, seen = nn.ReLU(), []
    model.register_forward_hook(lambda module, inputs, output: seen.append(output))
    nn.jit(model).lower(jax.ShapeDtypeStruct((2,), "float32"))
    assert seen == []
