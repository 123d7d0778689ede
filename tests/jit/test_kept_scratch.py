"""On one CPU, a compiled function keeps its scratch memory from call to call."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront._jit import scratch
from tests.helpers import X, close, mlp, total


@pytest.fixture(autouse=True)
def _kept_for_tiny_programs(monkeypatch):
    monkeypatch.setattr(scratch, "_is_on_one_cpu", lambda: True)
    monkeypatch.setattr(scratch, "SMALLEST_ARRAY", X.nbytes)
    monkeypatch.setattr(scratch, "FEWEST_BYTES", X.nbytes)


def kept_bytes():
    return sum(x.nbytes for x in jax.live_arrays() if x.dtype == np.uint8 and x.size >= X.nbytes)


@pytest.fixture
def kept():
    """The bytes of scratch arrays that have appeared since the test began."""
    nn.jit(total)(mlp())
    gc.collect()
    before = kept_bytes()
    return lambda: kept_bytes() - before


def trainer():
    model = nn.Sequential(mlp(), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    optimizer = nn.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(x):
        loss = nn.backward(lambda: jnp.square(model(x)).mean())
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return model, step


def test_training_is_as_without_it(kept):
    runs = []
    for donate in (False, True):
        model, step = trainer()
        step = nn.jit(step, donate=donate)
        runs.append([*(step(X * i) for i in range(1, 5)), *model.state_dict().values()])
        assert (kept() > 0) == donate
    for with_it, without in zip(*runs, strict=True):
        close(with_it, without)


@pytest.mark.parametrize(
    "x", [X, np.asarray(X), jax.device_put(X, jax.devices()[0])], ids=["JAX", "NumPy", "committed"]
)
def test_later_calls_neither_compile_nor_allocate(x, caplog):
    model, forward = mlp(), nn.jit(total)
    expected = float(forward(model, x))
    with jax.log_compiles(), mock.patch.object(scratch, "_blanks") as blanks:
        assert [float(forward(model, x)) for _ in range(3)] == [expected] * 3
    assert not blanks.called
    assert not caplog.records


def test_a_result_is_committed_only_if_an_input_is():
    model, forward = mlp(), nn.jit(total)
    inputs = [X, jax.device_put(X, jax.devices()[0])] * 2
    with jax.transfer_guard("disallow_explicit"):
        assert [forward(model, x).committed for x in inputs] == [False, True] * 2


def test_only_the_last_function_keeps_any(kept):
    model, functions = mlp(), [nn.jit(total) for _ in range(3)]
    found = set()
    for function in functions * 2:
        close(function(model), total(model))
        found.add(kept())
    assert len(found) == 1
    assert found.pop() > 0


@pytest.mark.parametrize("dropped", ["model", "function"])
def test_it_goes_with_its_owner(dropped, kept):
    owners = {"model": mlp(), "function": nn.jit(total)}
    owners["function"](owners["model"])
    assert kept() > 0
    del owners[dropped]
    gc.collect()
    assert kept() == 0


def test_it_stays_under_its_limit(kept, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_BYTES", X.nbytes + 1)
    step = nn.jit(trainer()[1])
    step(X)
    assert kept() == X.nbytes


def unused_product(x):
    jnp.tanh(x @ x.T) @ x
    return x.sum()


@pytest.mark.parametrize("function", [lambda x: jnp.tanh(x * 2).sum(), unused_product])
def test_what_xla_never_stores_needs_none(function, kept):
    compiled = nn.jit(function)
    close(compiled(X), function(X))
    assert kept() == 0


def test_results_need_not_be_computed_floats(kept):
    model = mlp()

    @nn.jit
    def compiled(x):
        return model(x).argmax(1), jnp.zeros(0), jax.random.key(0), jnp.array(0.5), jnp.array(True)

    for _ in range(2):
        np.testing.assert_array_equal(compiled(X)[0], model(X).argmax(1))
    assert kept() > 0


def test_other_settings_still_compile_again():
    model, forward = mlp(), nn.jit(lambda model: model(X))
    assert forward(model).dtype == jnp.float32
    with nn.autocast(jnp.bfloat16):
        assert forward(model).dtype == jnp.bfloat16
    close(forward(model), model(X))


def test_threads_do_not_share_it():
    model, forward = mlp(), nn.jit(total)
    expected = [forward(model, X * i) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: forward(model, X * i), range(40))) == expected


def test_a_failed_call_does_not_spoil_the_next():
    model, forward = mlp(), nn.jit(total)
    expected = forward(model)
    error = jax.errors.JaxRuntimeError("out of memory")
    failed = mock.Mock(**{"block_until_ready.side_effect": error})
    forward._programs[0][1].with_scratch._idle = {False: [failed]}
    assert forward(model) == expected


def test_the_lowered_program_is_without_it():
    model, forward = mlp(), nn.jit(total)
    forward(model)
    assert "ui8" not in forward.lower(model).as_text()


COUNT_PAGE_FAULTS = """
import resource, jax.numpy as jnp, nnfront as nn

def products(x, w):
    return jnp.sort(jnp.tanh(x @ w), 0) @ w.T

arguments = jnp.ones((2, 4)), jnp.ones((4, 2**23))
for donate in (False, True):
    compiled = nn.jit(products, donate=donate)
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        compiled(*arguments).block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps scratch memory")
def test_xla_really_works_in_it():
    root = str(Path(nn.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": root, "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS], env=environment)
    without, with_it = map(int, printed.split())
    assert with_it < without
