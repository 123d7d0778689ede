"""A training step with a bad value changes nothing, and raises once, now or later."""

import gc
import pickle
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
import nnfront.functional as F
from nnfront._jit import program
from nnfront._state import pending

GOOD = np.array([0, 1, 2, 1]), np.array([0, 1, 1, 0])
BAD_TOKEN = np.array([0, 3, 2, 1]), GOOD[1]
BAD_LABEL = GOOD[0], np.array([0, 1, 5, 0])


@pytest.fixture(autouse=True)
def calls_return_early(monkeypatch):
    """As on a device that is still busy when a call returns."""
    monkeypatch.setattr(program, "_is_known", lambda report: False)
    yield
    pending.steps.clear()


class Trainer:
    def __init__(self):
        nn.manual_seed(0)
        self.log = []
        self.model = nn.Sequential(nn.Embedding(3, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
        self.optimizer = nn.optim.Adam(self.model, lr=0.1)

    def backward(self, x, y):
        return nn.backward(lambda: F.cross_entropy(self.model(x), y))

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step(self, x, y):
        loss = self.backward(x, y)
        self.update()
        return loss

    def zero_first(self, x, y):
        self.optimizer.zero_grad()
        self.backward(x, y)
        self.optimizer.step()

    def zeroed_outside(self, x, y):
        self.backward(x, y)
        self.optimizer.step()

    def logged(self, x, y):
        self.log.append(self.step(x, y))

    def state(self):
        state = self.model.state_dict(), self.optimizer.state_dict()["state"]
        return [np.array(leaf) for leaf in jax.tree.leaves(state)]


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)


def warmed(name):
    trainer = Trainer()
    step = nn.jit(getattr(trainer, name))
    step(*GOOD), step(*GOOD), step(*GOOD)
    return trainer, step


@pytest.mark.parametrize("donate", [True, False])
@pytest.mark.parametrize("batch", [BAD_TOKEN, BAD_LABEL])
def test_a_first_call_raises_itself(batch, donate):
    trainer = Trainer()
    before = trainer.state()
    with pytest.raises(IndexError):
        nn.jit(trainer.step, donate=donate)(*batch)
    assert_same(trainer.state(), before)


def test_a_run_of_tiny_steps_skips_only_the_bad_one(monkeypatch):
    monkeypatch.setattr(pending, "_SECONDS_UNSEEN", 1000)
    (trainer, step), (twin, twins_step) = warmed("step"), warmed("step")
    jax.block_until_ready([step(*BAD_LABEL), step(*GOOD), twins_step(*GOOD)])
    with pytest.raises(IndexError, match="target holds 5"):
        trainer.state()
    assert_same(trainer.state(), twin.state())


@pytest.mark.parametrize("name", ["step", "zero_first"])
def test_the_next_call_raises_and_does_nothing(name, monkeypatch):
    monkeypatch.setattr(pending, "_SECONDS_UNSEEN", 0)
    trainer, step = warmed(name)
    before = trainer.state()
    jax.block_until_ready([step(*BAD_LABEL), [x.report for x in pending.steps]])
    with pytest.raises(IndexError, match=rf"target holds 5(.|\n)*earlier call of {name}"):
        step(*GOOD)
    assert_same(trainer.state(), before)
    assert all(p.grad is None for p in trainer.model.parameters())


@pytest.mark.parametrize(
    "use",
    [
        lambda trainer: np.asarray(trainer.model[2].weight),
        lambda trainer: trainer.model.state_dict(),
        lambda trainer: trainer.optimizer.state_dict(),
        lambda trainer: pickle.dumps(trainer.model),
        lambda trainer: trainer.model(GOOD[0]),
        lambda trainer: jax.tree.leaves(trainer.model),
    ],
)
def test_a_read_raises_once(use):
    trainer, step = warmed("step")
    assert np.isnan(step(*BAD_TOKEN))
    with pytest.raises(IndexError, match=r"index 3 (.|\n)*in Sequential\.0"):
        use(trainer)
    use(trainer)


def test_only_the_bad_steps_are_skipped(monkeypatch):
    (trainer, step), (twin, twin_step) = warmed("step"), warmed("step")
    with monkeypatch.context() as patch:  # All four are in the queue at once.
        patch.setattr(pending, "before_call", lambda use: None)
        step(*BAD_TOKEN), step(*GOOD), step(*BAD_LABEL), step(*GOOD)
    twin_step(*GOOD), twin_step(*GOOD)
    for message in ("index 3 ", "holds 5"):
        with pytest.raises(IndexError, match=message):
            trainer.state()
    assert_same(trainer.state(), twin.state())


def test_another_model_is_not_blamed():
    (trainer, step), (other, other_step) = warmed("step"), warmed("step")
    step(*BAD_TOKEN).block_until_ready()
    thread = threading.Thread(target=lambda: other_step(*GOOD))
    thread.start(), thread.join()
    other_step(*GOOD), other.state()
    with pytest.raises(IndexError):
        trainer.state()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_separate_update_does_not_take_a_bad_step(set_to_none, compiled):
    trainer = Trainer()

    def update():
        trainer.optimizer.step()
        trainer.optimizer.zero_grad(set_to_none)

    backward, update = nn.jit(trainer.backward), nn.jit(update) if compiled else update
    for _ in range(2):
        backward(*GOOD), update()
    before = trainer.state()
    backward(*BAD_LABEL)
    with pytest.raises(IndexError):
        update()
    assert_same(trainer.state(), before)
    grad = trainer.model[2].weight.grad
    assert grad is None if set_to_none else not np.any(grad)


def test_gradients_from_earlier_batches_survive_a_bad_step():
    trainer = Trainer()
    backward, step = nn.jit(trainer.backward), nn.jit(trainer.step)
    backward(*GOOD), step(*GOOD), backward(*GOOD)
    before = np.array(trainer.model[2].weight.grad)
    step(*BAD_LABEL)
    with pytest.raises(IndexError):
        backward(*GOOD)
    np.testing.assert_array_equal(trainer.model[2].weight.grad, before)


def test_attributes_keep_their_values():
    class Net(nn.Module):
        def forward(self, x):
            self.calls.add_(1)
            self.hidden = tuple(part + F.one_hot(x, 3) for part in self.hidden)

    net = Net()
    net.calls, net.hidden = nn.Buffer(0), (jnp.zeros(3, int), jnp.ones(3, int))
    step = nn.jit(net)
    for index in (0, 0, 0, 3):
        step(np.array(index))
    assert [part.tolist() for part in net.hidden] == [[3, 0, 0], [4, 1, 1]]
    with pytest.raises(ValueError, match="got 3"):
        int(net.calls)
    assert net.calls == 3


WRITES = {
    "set": lambda cache, at, row: cache.at[at].set(row),
    "clipped": lambda cache, at, row: cache.at[at + 9999, 1:].set(row[1:], mode="clip"),
    "twice": lambda cache, at, row: cache.at[at].add(row).at[at + jnp.arange(2)].add(1),
    "slice": lambda cache, at, row: jax.lax.dynamic_update_slice(cache, row[None], (at, 0)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_a_cache_is_skipped_without_a_copy(write):
    cache, table = nn.Buffer(jnp.zeros((4096, 3))), jnp.ones((2, 3))

    @nn.jit
    def step(at, token, label):
        cache.copy_(write(cache.value, at, F.embedding(token, table)))
        return cache[at] + F.one_hot(label, 3)

    good = np.array(1), np.array(1), np.array(1)
    step(*good)
    step(np.array(2), np.array(1), np.array(3))
    with pytest.raises(ValueError, match="got 3"):
        cache.numpy()
    np.testing.assert_array_equal(cache, write(jnp.zeros((4096, 3)), 1, table[0]))
    assert step.lower(*good).compile().memory_analysis().temp_size_in_bytes < 4096


def test_two_buffers_that_get_one_array_keep_their_own():
    first, second = nn.Buffer(jnp.zeros(3, int)), nn.Buffer(jnp.ones(3, int))

    @nn.jit
    def step(x):
        both = first.value.at[0].set(F.one_hot(x, 3)[0])
        second.copy_(both), first.copy_(both.at[1].set(5))

    with pytest.raises(ValueError, match="got 3"):
        step(np.array(3))
    assert (first.tolist(), second.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_change_that_cannot_be_taken_back_waits():
    net, count = nn.Module(), nn.Buffer(0)

    @nn.jit
    def step(x):
        count.add_(F.one_hot(x, 3).sum())
        net.status = "ran"

    step(np.array(0))
    net.status = "idle"
    with pytest.raises(ValueError, match="got 3"):
        step(np.array(3))
    assert (net.status, int(count)) == ("idle", 1)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_bad_step_on_a_mesh(kind):
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType[kind],))
    trainer, split = Trainer(), jax.NamedSharding(mesh, jax.P("data"))
    trainer.model.to(jax.NamedSharding(mesh, jax.P()))
    step = nn.jit(trainer.step)
    step(*jax.device_put(GOOD, split)), step(*jax.device_put(GOOD, split))
    before = trainer.state()
    step(*jax.device_put(BAD_LABEL, split))
    with pytest.raises(IndexError, match="holds 5"):
        trainer.state()
    assert_same(trainer.state(), before)


@pytest.mark.parametrize("name", ["step", "zero_first", "backward", "zeroed_outside", "logged"])
def test_steps_do_not_wait_for_the_device(name, monkeypatch):
    trainer, step = warmed(name)
    zero_grad = trainer.optimizer.zero_grad if name == "zeroed_outside" else lambda: None
    zero_grad(), step(*GOOD)

    class Busy:
        is_fully_addressable = True

        def is_ready(self):
            return False

    for _ in range(3):
        for queued in pending.steps:
            queued.report = Busy()
        with monkeypatch.context() as patch:
            patch.setattr(pending.PendingStep, "finish", lambda _: pytest.fail("waited"))
            patch.setattr(program.Program, "_error_in", lambda *_: pytest.fail("waited"))
            zero_grad(), step(*GOOD)
    assert len(pending.steps) >= 4


def test_a_queued_step_keeps_no_model_alive():
    trainer, step = warmed("step")
    slot = weakref.ref(trainer.model[2].weight._slot)
    del trainer, step
    gc.collect()
    assert slot() is None


SCRIPT = """
import numpy as np, nnfront as nn
count = nn.Buffer(0)
step = nn.jit(lambda x: count.add_(nn.functional.one_hot(x, 3).sum()) is None)
step(np.array(0)), step(np.array(4))
"""


def test_an_error_that_nothing_raised_is_shown_at_exit():
    finished = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert "classes run from 0 to 2, got 4" in finished.stderr
