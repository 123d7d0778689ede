"""What a compiled function appends to a list, it appends on every call."""

import collections

import jax
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import Traces

VALUES = [np.float32(value) for value in (1, 2, 3, 4, 5)]

SOURCE = """
import collections, types
import nnfront as nn

class Net(nn.Module):
    def forward(self, x):
        self.log.append(2 * x)

class Extending(nn.Module):
    def forward(self, x):
        self.log += [2 * x]

class Trainer:
    def record(self, x):
        self.log.append(2 * x)

def record_on(owner, x):
    owner.log.append(2 * x)

net, extending, trainer, hooked = Net(), Extending(), Trainer(), nn.Identity()
log = net.log = extending.log = trainer.log = []
history, name, append = {"loss": log}, "loss", log.append
grouped = collections.defaultdict(list, loss=log)
hooked.register_forward_hook(lambda module, args, output: log.append(2 * output))
"""


@pytest.mark.parametrize(
    "body",
    [
        "log.append(2 * x)",
        "log.extend([2 * x])",
        "append(2 * x)",
        "net(x)",
        "extending(x)",
        "hooked(x)",
        "trainer.record(x)",
        "record_on(trainer, x)",
        "history['loss'].append(2 * x)",
        "grouped[name].append(2 * x)",
        "history.setdefault(name, []).append(2 * x)",
        "nn.grad(lambda x: log.append(2 * x) or x)(x)",
        "nn.checkpoint(lambda x: log.append(2 * x), x)",
    ],
)
def test_a_log_gets_each_value_with_one_trace(body):
    cells = {"__name__": "notebook", "traces": Traces()}
    exec(SOURCE + f"step = nn.jit(lambda x: traces.note() or ({body}))", cells)
    for value in VALUES:
        cells["step"](value)
    assert not any(isinstance(item, jax.core.Tracer) for item in cells["log"])
    assert cells["log"] == [2, 4, 6, 8, 10] and len(cells["traces"]) == 1


def test_a_log_may_be_an_argument_and_be_emptied_or_replaced():
    traces, first, second = Traces(), [], ["earlier"]

    @nn.jit
    def step(x, log):
        traces.note()
        log.append({"loss": 2 * x, "phase": "train"})

    step(VALUES[0], first), step(VALUES[1], second), first.clear(), step(VALUES[2], first)
    assert first == [{"loss": 6, "phase": "train"}]
    assert second == ["earlier", {"loss": 4, "phase": "train"}] and len(traces) == 1


def test_a_full_deque_moves_on():
    recent, traces = collections.deque([None] * 3, maxlen=3), Traces()
    step = nn.jit(lambda x: traces.note() or recent.extend([None, x]))
    for value in VALUES:
        step(value)
    assert list(recent) == [4, None, 5] and len(traces) == 1


def test_lists_that_a_defaultdict_makes():
    history = collections.defaultdict(list)

    @nn.jit
    def step(x):
        for name, value in {"loss": x, "double": 2 * x}.items():
            history[name].append(value)

    for value in VALUES:
        step(value)
    assert history == {"loss": [1, 2, 3, 4, 5], "double": [2, 4, 6, 8, 10]}


@pytest.mark.parametrize("read", ["len(log)", "sum(log)", "log[-1] * len(log)", "size(log)"])
def test_a_list_that_is_also_read_is_state(read):
    cells = {"nn": nn, "log": [], "size": len}
    exec(f"step = nn.jit(lambda x: log.append(1) or x * {read})", cells)
    assert [cells["step"](VALUES[0]) for _ in range(3)] == [1, 2, 3]


def test_a_log_that_turns_out_to_be_read_late():
    class Net(nn.Module):
        def forward(self, x):
            self.log.append(x)
            return sum(self.log)

    model = Net()
    model.log = []
    step = nn.jit(model)
    assert [step(value) for value in VALUES[:3]] == [1, 3, 6] and model.log == [1, 2, 3]


def test_no_call_means_no_item():
    log = ["kept"]

    @nn.jit
    def step(x, fail):
        log.append(x)
        assert not fail

    with pytest.raises(AssertionError):
        step(VALUES[0], True)
    step.lower(VALUES[0], False)
    assert log == ["kept"]


def test_a_loop_refuses_to_append_once_for_all_steps():
    log = []
    with pytest.raises(RuntimeError, match=r"nn\.scan cannot carry the change to log"):
        nn.scan(lambda carry, _: (carry, log.append("step")), 0.0, length=3)
    assert log == []


def test_an_optional_log_compiles_once():
    class Trainer:
        log = None

        def step(self, x):
            if self.log is not None:
                self.log.append(x + 1)

    trainer = Trainer()
    trainer.log, step = [], nn.jit(trainer.step)
    for value in range(3):
        step(np.float32(value))
    assert (trainer.log, len(step._programs)) == ([1, 2, 3], 1)
    log, trainer.log = trainer.log, None
    step(np.float32(0))
    assert len(log) == 3
