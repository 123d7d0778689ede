"""Compiles are listed, announced and kept few."""

import copy
import io
import os
import re
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn
from nnfront._jit import mappings, notice
from nnfront._tracing import new_shapes


def ones(*shape):
    return np.ones(shape, "float32")


def causes(compiled):
    return [entry.cause for entry in nn.compiles(compiled)]


def test_each_compile_is_listed_with_its_cause():
    model = nn.Dropout(0.5).eval()
    run = nn.jit(lambda x: model(x) * model.p)
    assert repr(nn.compiles(run)) == "no compiles"
    run(ones(2)), run(ones(3)), run(ones(3)), run.lower(ones(4))
    model.p = 0.25
    run(ones(3))
    with nn.no_grad():
        run(ones(3))
    with jax.default_matmul_precision("highest"):
        run(ones(3))
    assert causes(run) == [
        "first call",
        "x is now float32[3]",
        "model.p is now 0.25",
        "no_grad, or which arguments are passed, changed",
        "JAX's settings changed, or its caches were cleared",
    ]
    assert all(entry.seconds > 0 for entry in nn.compiles(run))


def test_another_device_is_a_cause():
    double = nn.jit(lambda x: 2 * x)
    for device in 2 * jax.devices("cpu")[:2]:
        double(jax.device_put(ones(2), device))
    assert causes(double) == ["first call", "the placement of an array changed"]


def test_methods_and_modules_list_their_compiles():
    class Model(nn.Module):
        @nn.jit
        def double(self, x):
            return 2 * x

    model, layer = Model(), nn.ReLU()
    with pytest.raises(TypeError, match="this ReLU is not compiled"):
        nn.compiles(layer)
    layer.compile()
    model.double(ones(2)), layer(ones(2))
    assert causes(model.double) == causes(layer) == ["first call"]


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.written.set()


class Notebook(Terminal):
    __module__ = "ipykernel.iostream"

    def isatty(self):
        return False


def watch(monkeypatch, stream, seconds):
    """Each trace starts once the notice is due."""
    start = notice.Notice.start

    def start_and_wait(self):
        start(self)
        if self._timer and not seconds:
            assert stream.written.wait(60)

    monkeypatch.delenv("NNFRONT_QUIET", raising=False)
    monkeypatch.setattr(notice, "SECONDS_UNANNOUNCED", seconds)
    monkeypatch.setattr(notice.Notice, "start", start_and_wait)
    monkeypatch.setattr(sys, "stderr", stream)
    return stream


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_compile_is_announced_as_plain_text(kind, monkeypatch):
    stream, threads = watch(monkeypatch, kind(), 0), set(threading.enumerate())

    def step(x):
        return 2 * x

    step.__name__ = "step\x1b[2J"
    compiled = nn.jit(step)
    compiled(ones(2)), compiled(ones(2))
    first, last = stream.getvalue().splitlines()
    assert first == r"nnfront: compiling step\x1b[2J (first call) ..."
    assert re.fullmatch(r"nnfront: compiled step\\x1b\[2J in \d+\.\d s", last)
    assert set(threading.enumerate()) <= threads


def test_an_interrupted_compile_ends_its_notice(monkeypatch):
    stream, threads = watch(monkeypatch, Terminal(), 0), set(threading.enumerate())

    @nn.jit
    def step():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        step()
    assert "stopped compiling step after" in stream.getvalue()
    assert set(threading.enumerate()) <= threads and causes(step) == []


@pytest.mark.parametrize("case", ["log", "quick", "quiet"])
def test_other_compiles_are_silent(case, monkeypatch):
    stream = io.StringIO() if case == "log" else Terminal()
    threads = set(threading.enumerate())
    watch(monkeypatch, stream, 600 if case == "quick" else 0)
    if case == "quiet":
        monkeypatch.setenv("NNFRONT_QUIET", "1")
    nn.jit(lambda x: 2 * x)(ones(2))
    assert stream.getvalue() == "" and set(threading.enumerate()) <= threads


@pytest.fixture
def _any_time_counts(monkeypatch):
    monkeypatch.setattr(new_shapes, "FEWEST_SECONDS", 0)
    monkeypatch.setattr(new_shapes, "FEWEST_CALLS", 2)
    monkeypatch.setattr(new_shapes, "_has_warned", False)


class Grow(nn.Module):
    def __init__(self):
        super().__init__()
        self.grow = jax.jit(lambda x: jnp.append(x, 1))

    def forward(self, x):
        return self.grow(x)


@pytest.mark.usefixtures("_any_time_counts")
def test_an_eager_loop_over_new_shapes_is_told_once():
    model, x = Grow(), ones(1)
    with pytest.warns(nn.EagerCompileWarning, match="Grow keeps meeting new shapes") as caught:
        for _ in range(5):
            x = model(x)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.usefixtures("_any_time_counts")
def test_deep_and_compiled_models_are_not_told():
    deep, compiled, x = nn.Sequential(*[Grow()] * 4), Grow(), ones(1)
    compiled.compile()
    with warnings.catch_warnings(action="error"):
        for size in range(1, 4):
            deep(ones(1))
            compiled(ones(size))
        for layer in Grow(), Grow(), Grow():
            x = layer(x)


def test_padding_to_a_bucket():
    lengths = [len(nn.pad_to_bucket([1] * n)) for n in (0, 1, 16, 17, 64, 65)]
    assert lengths == [16, 16, 16, 32, 64, 128]
    padded = nn.pad_to_bucket(np.int32([[1], [2]]), (8, 3), dim=0, value=-100)
    assert padded.dtype == "int32" and padded.tolist() == [[1], [2], [-100]]
    device = jax.devices("cpu")[1]
    moved = nn.pad_to_bucket(jax.device_put(ones(1).astype(jnp.bfloat16), device), [2], value=0.5)
    assert (moved.devices(), moved.dtype, moved.tolist()) == ({device}, jnp.bfloat16, [1, 0.5])
    assert jax.jit(jax.grad(lambda x: nn.pad_to_bucket(x).sum()))(ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [2]}, "fits none"),
        ({"sizes": 8}, "needs sizes"),
        ({"value": 0.5}, "cannot pad"),
        ({"value": -1}, "cannot pad"),
        ({"dim": 1}, "out of bounds"),
    ],
)
def test_padding_refuses(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nn.pad_to_bucket(np.uint8([1, 2, 3]), **options)


def test_the_programs_that_ran_longest_ago_go_when_mappings_are_short(monkeypatch):
    monkeypatch.setattr(mappings, "_holders", weakref.WeakSet())
    monkeypatch.setattr(mappings, "_FEWEST_PROGRAMS", 2)
    functions = [nn.jit(lambda x: 2 * x) for _ in range(5)]
    for function in *functions[:4], functions[0]:
        function(ones(2))
    with monkeypatch.context() as patch:
        patch.setattr(mappings, "_is_short", lambda: True)
        functions[4](ones(2))
    assert [len(function._programs) for function in functions] == [1, 0, 1, 1, 1]
    assert functions[1](ones(2)).tolist() == [2, 2]
    assert causes(functions[1]) == ["first call", "its programs were dropped"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits mappings")
def test_a_dropped_program_frees_its_mappings(monkeypatch):
    def code():
        return set(re.findall(r"(\S+) r-xp 0+ 00:00", Path("/proc/self/maps").read_text()))

    monkeypatch.setattr(mappings, "_holders", weakref.WeakSet())
    run, x = nn.jit(lambda x: jnp.tanh(x) * 3), jax.device_put(ones(5), jax.devices("cpu")[0])
    before = code()
    run(x).block_until_ready()
    added = code() - before
    run._holder.entries = []
    assert added and added.isdisjoint(code())


CACHED = """
import sys, jax, numpy as np, nnfront as nn
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
model = nn.Sequential(nn.Dropout(), nn.Linear(2, 3))
optimizer = nn.optim.Adam(model.parameters())

@nn.jit
def step(x, y):
    nn.backward(lambda: nn.functional.cross_entropy(model(x), y))
    optimizer.step()
    optimizer.zero_grad()

step(np.ones((4, 2), "float32"), np.zeros(4, "int32"))
print("cache_hits" in events, "cache_misses" in events, len(nn.compiles(step)))
"""


@pytest.mark.exhaustive
def test_a_second_process_finds_a_step_in_the_persistent_cache(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(nn.__file__).parents[1])}
    command = [sys.executable, "-c", CACHED, str(tmp_path)]
    runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert runs[0].endswith("True 1\n") and runs[1] == "True False 1\n"


def test_accumulating_in_a_scan_is_one_program_with_the_loops_numbers():
    looped = nn.Linear(2, 1)
    scanned, parts = copy.deepcopy(looped), np.arange(12, dtype="float32").reshape(3, 2, 2)

    def backward(model, x):
        return nn.backward(lambda: (model(x) ** 2).mean())

    @nn.jit
    def accumulate(parts):
        nn.scan(lambda _, x: (None, backward(scanned, x)), None, parts)

    for _ in range(2):
        scanned.zero_grad()
        accumulate(parts)
    for x in parts:
        nn.jit(backward)(looped, x)
    np.testing.assert_allclose(scanned.weight.grad, looped.weight.grad, rtol=1e-5)
    assert causes(accumulate) == ["first call"]


@pytest.mark.parametrize(("way", "programs"), [("MultiSteps", 1), ("zeros", 2), ("flag", 3)])
def test_the_programs_of_each_way_to_accumulate(way, programs):
    model, rule = nn.Linear(2, 1, bias=False), optax.sgd(0.1)
    optimizer = nn.Optimizer(model, optax.MultiSteps(rule, 3) if way == "MultiSteps" else rule)
    if way == "zeros":
        model.weight.grad = jnp.zeros(model.weight.shape)

    @nn.jit
    def step(x, is_last):
        nn.backward(lambda: model(x).sum())
        if is_last:
            optimizer.step()
            optimizer.zero_grad(set_to_none=way != "zeros")

    for i in range(7):
        step(ones(2), way == "MultiSteps" or i % 3 == 2)
    assert len(nn.compiles(step)) == programs
