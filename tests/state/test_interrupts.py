"""A signal's handler waits for a compiled call, but not for a trace, and sees whole state."""

import faulthandler
import signal
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from nnfront._state.interrupts import HeldInterrupts


@pytest.fixture(autouse=True)
def interrupts_raise():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("cached", ["typeof", "device_put"])
@pytest.mark.parametrize("size", [2, 3], ids=["earlier program", "latest program"])
def test_an_interrupt_inside_a_cache_of_jax_stays_an_interrupt(monkeypatch, cached, size):
    total = nn.Buffer(0.0)

    @nn.jit
    def add(x):
        total.add_(x.sum())

    add(jnp.ones(2))
    add(jnp.ones(3))
    x, held, original = np.ones(size, "float32"), total.value, getattr(jax, cached)

    def interrupted(*args, **kwargs):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ValueError("what JAX's caches make of any exception") from None
        return original(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jax, cached, interrupted)
        add(x)
    assert (float(held), float(total)) == (5, 5 + size)


def test_an_interrupt_stops_a_trace_at_once_and_changes_nothing():
    count, reached = nn.Buffer(0), []

    @nn.jit
    def tick():
        count.add_(1)
        signal.raise_signal(signal.SIGINT)
        reached.append(True)

    with pytest.raises(KeyboardInterrupt):
        tick()
    assert (int(count), reached) == (0, [])


@pytest.fixture
def handle():
    before = {}

    def install(number, handler):
        before.setdefault(number, signal.signal(number, handler))

    yield install
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
def test_a_handler_that_was_installed_between_calls_sees_the_new_state(handle, number):
    count, seen = nn.Buffer(0), []
    tick = nn.jit(lambda: count.add_(1) is None)
    tick()
    program = tick._programs[0][1]
    function = program.function

    def signalled(*arguments):
        outputs = function(*arguments)  # The old count is gone now, and the new one not in place.
        signal.raise_signal(number)
        return outputs

    def handler(*_):
        seen.append(int(count))

    program.function = signalled
    handle(number, handler)
    tick()
    assert seen == [2]
    assert signal.getsignal(number) is handler


def test_a_handler_sees_the_state_from_before_a_trace(handle):
    count, seen = nn.Buffer(0), []
    handle(signal.SIGTERM, lambda *_: seen.append(int(count + 10)))

    @nn.jit
    def tick():
        count.add_(1)
        signal.raise_signal(signal.SIGTERM)

    tick()
    assert (seen, int(count)) == ([10], 1)


def test_each_held_handler_runs_though_one_raises(handle):
    seen = []
    handle(signal.SIGTERM, lambda number, _: seen.append(number))
    with pytest.raises(KeyboardInterrupt), HeldInterrupts():
        with HeldInterrupts():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGTERM)
        seen.append("held")
    assert seen == ["held", signal.SIGTERM]


def test_a_handler_that_is_installed_meanwhile_stays():
    with HeldInterrupts():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_a_handler_from_c_survives(handle, tmp_path):
    seen = []
    handle(signal.SIGUSR1, lambda *_: seen.append(True))
    with open(tmp_path / "stacks", "w") as file:
        faulthandler.register(signal.SIGUSR1, file, all_threads=False, chain=True)
        try:
            with HeldInterrupts():
                signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
    assert (tmp_path / "stacks").read_text().count("most recent call first") == len(seen) == 2


def test_an_event_loop_hears_of_a_signal_once(handle):
    handle(signal.SIGUSR1, lambda *_: None)
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            with HeldInterrupts():
                signal.raise_signal(signal.SIGUSR1)
        finally:
            signal.set_wakeup_fd(before)
        assert list(reader.recv(8)) == [signal.SIGUSR1]
