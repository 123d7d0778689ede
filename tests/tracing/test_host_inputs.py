"""Code that runs once for many results may take nothing from the host that changes."""

import datetime
import gc
import itertools
import logging
import random
import secrets
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optax
import pytest

import nnfront as nn

ONE = np.ones((), "float32")
GENERATOR, LEGACY, PYTHON = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
BURIED = {"data": [{"noise": np.random.default_rng(0)}]}
NO_SEED = None


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor()


RUN_ONCE = {
    "jit": lambda model: nn.jit(model)(ONE),
    "scan": lambda model: nn.scan(lambda x, _: (model(x), None), ONE, length=2),
    "vmap": lambda model: nn.vmap(model)(np.ones(2)),
    "export": lambda model: nn.export(model, ONE),
}


@pytest.mark.parametrize("run", RUN_ONCE.values(), ids=RUN_ONCE)
@pytest.mark.parametrize(
    "take, told",
    [
        (lambda: np.random.rand(), "drew from `np.random`.*next_key"),
        (np.random.rand, "drew from `np.random`"),
        (lambda: random.randint(1, 9), "drew from `random`.*test_host_inputs.py"),
        (lambda: GENERATOR.random(), "drew from GENERATOR"),
        (lambda: LEGACY.rand(), "drew from LEGACY"),
        (lambda: PYTHON.random(), "drew from PYTHON"),
        (lambda: np.random.default_rng().random(), "unseeded"),
        (lambda: np.random.RandomState().rand(), "unseeded"),
        (lambda: np.random.RandomState(NO_SEED).rand(), "unseeded"),
        (lambda: random.Random().random(), "unseeded"),
        (lambda: secrets.randbelow(9) + uuid.uuid4().int % 9, "unseeded"),
        (lambda: time.time(), "read the clock"),
        (lambda: time.perf_counter(), "read the clock"),
        (lambda: datetime.datetime.now().second, "read the clock"),
    ],
)
def test_a_draw_or_a_clock_is_refused(run, take, told):
    with pytest.raises(RuntimeError, match=told):
        run(Scaled(take))


def test_a_generator_at_any_depth_is_found():
    def noise(config):
        return config["data"][0]["noise"].random()

    with pytest.raises(RuntimeError, match=r"drew from BURIED\['data'\]"):
        nn.jit(lambda x: x * noise(BURIED))(ONE)


def forever():
    while True:
        yield 1


@pytest.mark.parametrize("run", RUN_ONCE.values(), ids=RUN_ONCE)
@pytest.mark.parametrize("take", [next, lambda numbers: sum(itertools.islice(numbers, 1))])
@pytest.mark.parametrize(
    "make", [itertools.count, forever, lambda: iter([1, 2, 3]), lambda: itertools.cycle([1])]
)
def test_an_iterator_is_refused(make, take, run):
    numbers = make()
    next(numbers)
    with pytest.raises(RuntimeError, match="drew from the iterator numbers"):
        run(Scaled(lambda: take(numbers)))


def test_a_generator_of_parameters_is_refused():
    layer = nn.Linear(1, 1)
    parameters = layer.parameters()
    nn.backward(lambda: layer(np.ones(1)).sum())
    with pytest.raises(RuntimeError, match=r"iterator parameters.*keep a list"):
        nn.jit(lambda: nn.utils.clip_grad_norm_(parameters, 1.0))()


def test_a_layer_called_in_a_worker_thread_is_refused():
    layer = nn.Linear(1, 1)

    def step(x):
        with ThreadPoolExecutor(1) as pool:
            return x * pool.submit(layer, np.ones(1, "float32")).result()

    with pytest.raises(RuntimeError, match="another thread"):
        nn.jit(step)(ONE)


def test_a_file_and_globals_are_refused(tmp_path):
    path = tmp_path / "beta"
    path.write_text("1")
    with pytest.raises(RuntimeError, match="read a file"):
        nn.jit(lambda x: x * float(path.read_text()))(ONE)
    with pytest.raises(RuntimeError, match=r"globals\(\)"):
        nn.jit(lambda x: x * globals()["ONE"])(ONE)


SEED = 3


@pytest.mark.parametrize(
    "constant",
    [
        lambda: np.random.default_rng(0).random(),
        lambda: np.random.RandomState(0).rand(),
        lambda: np.random.RandomState(seed=SEED).rand(),
        lambda: random.Random(0).random(),
        lambda: sum(next(iter([1, 2])) for _ in range(2)),
        lambda: logging.getLogger(__name__).error("with a time stamp") or 2,
        lambda: print(2) or time.sleep(0) or 2,
        lambda: 2 if BURIED else GENERATOR.random(),
    ],
)
def test_what_gives_the_same_each_time_is_let_through(constant):
    assert nn.jit(Scaled(constant))(ONE) == pytest.approx(constant())


def test_another_threads_draws_are_not_ours():
    wanted, drawn = threading.Semaphore(0), threading.Semaphore(0)

    def load_data():
        wanted.acquire()
        np.random.rand(), random.random()
        drawn.release()

    ask, wait = wanted.release, drawn.acquire
    loader = threading.Timer(0, load_data)
    loader.start()
    assert nn.jit(lambda x: [ask(), wait(), x * np.sqrt(4)][-1])(ONE) == 2
    loader.join()


def test_a_summary_may_draw():
    assert "Scaled" in str(nn.summary(Scaled(np.random.rand), ONE))


@pytest.mark.parametrize(
    "make",
    [
        lambda model, rate: nn.Optimizer(model, optax.sgd(rate)),
        lambda model, rate: nn.optim.SGD(model.parameters(), rate),
    ],
)
def test_a_schedule_that_reads_the_clock_is_refused(make):
    model = nn.Linear(1, 1)
    optimizer = make(model, lambda _: time.time() % 1)

    @nn.jit
    def step():
        nn.backward(lambda: model.bias.sum())
        optimizer.step()

    with pytest.raises(RuntimeError, match="read the clock"):
        step()


def test_a_library_that_draws_is_refused_beside_another_thread():
    beta = pytest.importorskip("scipy.stats").beta
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        with pytest.raises(RuntimeError, match=r"drew from `np\.random`"):
            nn.jit(lambda x: x * beta.rvs(1, 1))(ONE)
    finally:
        done.set()


def test_looking_for_a_file_is_refused(tmp_path):
    flag = tmp_path / "freeze"
    with pytest.raises(RuntimeError, match="looked at the file system"):
        nn.jit(lambda x: x * flag.exists())(ONE)


def test_a_callback_of_the_collector_may_read_the_clock():
    times = []

    def note_time(*_):
        times.append(time.time())

    gc.callbacks.append(note_time)
    try:
        assert nn.jit(lambda x: x + 0 * gc.collect(0))(ONE) == 1
    finally:
        gc.callbacks.remove(note_time)
    assert times
