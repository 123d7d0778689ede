"""``inplace=True`` writes to a cell, and on an array raises where that would show."""

import inspect
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from tests.helpers import both_ways, close, told

from .inplace_programs import FREE, REFUSED

START = np.float32([[[-7, 0.5], [2, 8]]])


def defined(body, **names):
    exec(f"def forward(self, x):\n{textwrap.indent(body, '    ')}", names)
    return names["forward"]


def network(body, inplace):
    class Net(nn.Module):
        forward = defined(body, jnp=jnp, nn=nn, relu=nn.ReLU(inplace))

    net = Net()
    net.relu, net.block = nn.ReLU(inplace), nn.Sequential(nn.ReLU(inplace), nn.Tanh())
    net.f, net.yes, net.no, net.count, net.down = nn.Tanh(), True, False, 2, None
    return net


@both_ways
@pytest.mark.parametrize("body", REFUSED)
def test_an_input_that_is_used_again_raises(compile, body):
    with pytest.raises(RuntimeError, match="relu: inplace=True cannot change an array"):
        compile(network(body, True))(jnp.asarray(START))


@both_ways
@pytest.mark.parametrize("body", FREE)
def test_ordinary_code_is_free(compile, body):
    close(compile(network(body, True))(jnp.asarray(START)), network(body, False)(START))


def test_the_error_names_the_layer_and_the_use():
    with pytest.raises(RuntimeError) as error:
        network("skip = x\nx = self.block(x)\nreturn x + skip", True)(START)
    assert "as `skip` in forward (<string>:4)" in told(error) and "Net.block.0" in told(error)


def test_the_assertions_of_pytest_are_free():
    x = jnp.array([-1.0, 1.0])
    assert F.relu(x, inplace=True).tolist() == [0, 1]


def test_a_script_is_read_like_a_function():
    names = {"F": F, "x": jnp.asarray(START)}
    exec("x = F.relu(x, inplace=True)\ny = x + 1", names)
    with pytest.raises(RuntimeError, match="used again"):
        exec("y = F.relu(x, inplace=True)\ny = y + x", names)


def takes_inplace(namespace):
    members = (getattr(namespace, name) for name in namespace.__all__)
    functions = [x for x in members if inspect.isfunction(x) or inspect.isclass(x)]
    return [x for x in functions if "inplace" in inspect.signature(x).parameters]


@pytest.mark.filterwarnings("ignore:dropout.d. expected input")
@pytest.mark.parametrize("kind", takes_inplace(F) + takes_inplace(nn), ids=lambda x: x.__name__)
def test_all_that_takes_inplace_honours_or_refuses_it(kind):
    options = {"threshold": 1.0, "value": 3.0, "training": True}
    options = {k: v for k, v in options.items() if k in inspect.signature(kind).parameters}

    def call(x, inplace):
        nn.manual_seed(0)
        if inspect.isclass(kind):
            return kind(inplace=inplace, **options)(x)
        return kind(x, inplace=inplace, **options)

    buffer = nn.Buffer(START)
    close([call(buffer, True), buffer], [call(START, False)] * 2)
    with pytest.raises(RuntimeError, match="used again"):
        call(START, True) + START


@both_ways
def test_parameters_are_written_as_in_torch(compile):
    p = nn.Parameter(START)
    for target in (lambda: p, lambda: p[0]):
        with pytest.raises(RuntimeError, match="requires grad"):
            compile(lambda: F.relu(target(), inplace=True))()  # noqa: B023
    compile(lambda: F.relu(p.data, inplace=True).mul_(2))()
    compile(nn.no_grad()(lambda: F.relu6(p, inplace=True)))()
    close(p, [[[0, 1], [4, 6]]])


@both_ways
def test_a_call_that_changes_nothing_is_free(compile):
    off = nn.Dropout(inplace=True).eval()
    close(compile(lambda x: off(x) + F.dropout(x, 0.0, inplace=True) + x)(START), 3 * START)


@both_ways
def test_hooks_and_inspection_are_free(compile):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True))
    outputs = {}
    for name, layer in model.named_children():
        layer.register_forward_hook(lambda _, x, y, name=name: outputs.update({name: (x, y)}))

    def step(x):
        model(x)
        with nn.capture(model, grad=True) as seen:
            nn.backward(lambda: model(x).sum())
        return seen["0"], outputs["0"][1]

    close(*compile(step)(START))
    x = jnp.asarray(START)
    nn.summary(model[1], x)
    nn.jit(model[1]).lower(x)
    close(x, START)


def test_a_plain_jax_transform_sees_the_same():
    with pytest.raises(RuntimeError, match="used again"):
        jax.grad(lambda x: (F.relu(x, inplace=True) + x).sum())(START)


@pytest.mark.parametrize("x", [START.copy(), jnp.asarray(START)], ids=["NumPy", "JAX"])
def test_each_caller_of_a_compiled_function_is_checked(x):
    relu = nn.jit(nn.ReLU(inplace=True))
    close(relu(x + 0), START.clip(0))
    with pytest.raises(RuntimeError, match="used again"):
        relu(x) + x

    @nn.jit
    def edit(batch):
        batch["x"] = relu(batch["x"])

    batch = {"x": x}
    edit(batch)
    close(batch["x"], START.clip(0))


def test_the_last_item_after_an_append_is_the_result():
    outputs = [np.array([-1.0, 2.0])]

    def last():
        outputs.append(nn.ReLU(inplace=True)(outputs[-1]))
        return outputs[-1]

    assert last().tolist() == [0, 2]
