"""Random generators, iterators, clocks and the like, which a trace would read just once."""

from __future__ import annotations

import datetime
import io
import itertools
import operator
import random
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType, GeneratorType
from typing import Any, NamedTuple

import numpy as np

from .._state.foreign import imported_torch
from .bytecode import passes_a_value


class HostInput(NamedTuple):
    """What a function did, as in "drew from `np.random`", and what to do in its place."""

    deed: str
    remedy: str

    def at(self, frame: FrameType) -> HostInput:
        return self._replace(deed=f"{self.deed} ({frame.f_code.co_filename}:{frame.f_lineno})")


_DRAW = "Pass the values in as an argument, or draw with jax.random and nn.next_key()."
_TAKE = "Take the item outside, and pass it in. To go over all items each time, keep a list."
_PASS_IN = "Do that outside, and pass the value in as an array."

_ENTROPY = HostInput("drew from a new, unseeded random generator", _DRAW)
_CLOCK = HostInput("read the clock", f"{_PASS_IN} To time a step, do it around the call.")
_THREAD = HostInput(
    "handed work to another thread or process", "Do it in this thread, or outside the function."
)
_FILE = HostInput("read a file", "Read it beforehand.")
_FILES = HostInput("looked at the file system", _PASS_IN)
_LOOKS_AT_FILES = ("access", "listdir", "lstat", "scandir", "stat", "_path_exists", "_path_isfile")
_BY_BUILTIN = {
    ("posix", "urandom"): _ENTROPY,
    ("nt", "urandom"): _ENTROPY,
    **{(system, name): _FILES for system in ("posix", "nt") for name in _LOOKS_AT_FILES},
    ("builtins", "input"): HostInput("read from the terminal", _PASS_IN),
    ("builtins", "globals"): HostInput(
        "looked a name up in globals()", "Name the variable itself, or keep the choices in a dict."
    ),
}
_BY_FUNCTION = {
    ("threading", "Thread.start"): _THREAD,
    ("concurrent.futures.thread", "ThreadPoolExecutor.submit"): _THREAD,
    ("concurrent.futures.process", "ProcessPoolExecutor.submit"): _THREAD,
    ("multiprocessing.pool", "ApplyResult.get"): _THREAD,
    ("subprocess", "Popen.__init__"): _THREAD,
    ("queue", "Queue.get"): HostInput("took an item from a queue", _TAKE),
    ("multiprocessing.queues", "Queue.get"): HostInput("took an item from a queue", _TAKE),
}


def input_by_builtin(function: Any, caller: FrameType) -> HostInput | None:
    """What a call of a function that is written in C takes from the host, if anything."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    module = getattr(function, "__module__", None)
    if module == "time":
        return None if name == "sleep" else _CLOCK
    if isinstance(owner, type) and issubclass(owner, datetime.date):
        return _CLOCK if name in ("now", "utcnow", "today") else None
    if owner is getattr(random.random, "__self__", None):
        return HostInput("drew from `random`", _DRAW)
    if isinstance(owner, io.IOBase) and not isinstance(owner, (io.StringIO, io.BytesIO)):
        return _FILE if name.startswith("read") and name != "readable" else None
    found = _BY_BUILTIN.get((str(module), name))
    return None if found is _ENTROPY and _seeds_random_state(caller) else found


def _seeds_random_state(caller: FrameType) -> bool:
    """``np.random.RandomState(seed)`` asks for entropy too, and then overwrites it."""
    return "RandomState" in caller.f_code.co_names and passes_a_value(caller)


def input_by_function(frame: FrameType) -> HostInput | None:
    """What the library function that starts in ``frame`` takes from the host, if anything."""
    key = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
    if key == ("random", "Random.seed") and frame.f_locals["a"] is None:
        return _ENTROPY
    return _BY_FUNCTION.get(key)


def _state_of(generator: Any) -> object:
    """Something that changes with each draw."""
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        return _comparable(generator.state)
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _comparable(generator.get_state(legacy=False))
    return bytes(generator.get_state().numpy())


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [*map(_comparable, state.values())]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def is_generator(value: object) -> bool:
    kinds = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
    is_torchs = isinstance(value, getattr(imported_torch(), "Generator", ()))
    return (isinstance(value, kinds) or is_torchs) and not isinstance(value, random.SystemRandom)


def _progress_of(iterator: Any) -> object:
    """Something that changes as an iterator advances, or None if it has no such thing."""
    if isinstance(iterator, GeneratorType):
        return (iterator.gi_frame.f_lasti,) if iterator.gi_frame else ()
    if isinstance(iterator, itertools.count):
        return repr(iterator)
    if isinstance(iterator, io.IOBase):
        return ()  # print writes to it, and reading shows as a call
    return operator.length_hint(iterator) if hasattr(iterator, "__length_hint__") else None


class _Source(NamedTuple):
    value: Any
    taking: HostInput
    state: Callable[[], object]
    before: object


class HostSources:
    """The generators and iterators that a function can reach, with their states before it ran."""

    def __init__(self) -> None:
        self._sources: dict[int, _Source] = {}
        # Another thread, such as a data loader's, may draw from these meanwhile. So beside other
        # threads they count only once a name has led to them, or their library has run.
        self._shared: dict[int, _Source] = {}
        self._hidden_progress: list[tuple[Any, HostInput]] = []
        self.resumed: set[FrameType] = set()

    def add_global_generators(self) -> None:
        generators = {"`np.random`": np.random.rand.__self__}  # type: ignore[attr-defined]
        if hasattr(imported_torch(), "default_generator"):
            generators["torch's generator"] = imported_torch().default_generator
        for label, generator in generators.items():
            self._shared[id(generator)] = _generator_source(generator, label)
            if id(generator) in self._sources or threading.active_count() == 1:
                self._sources[id(generator)] = self._shared[id(generator)]

    def library_runs(self, module: str) -> None:
        """A function of this module runs for the user, and may draw from a global generator."""
        package = module.partition(".")[0]
        if package in ("scipy", "pandas", "torch"):
            self.add(imported_torch() if package == "torch" else np.random, package)

    def add(self, value: Any, label: str) -> None:
        """Takes note of a generator, an iterator, or a library module that has a generator."""
        if value is np.random:
            value = value.rand.__self__
        elif value is imported_torch():
            value = getattr(value, "default_generator", None)
        if id(value) in self._sources:
            return
        if is_generator(value):
            self._sources[id(value)] = self._shared.get(id(value)) or _generator_source(
                value, label
            )
        elif isinstance(value, Iterator):
            taking = HostInput(f"drew from the iterator {label}", _TAKE)
            progress = partial(_progress_of, value)
            if progress() is None:
                self._hidden_progress.append((value, taking))
            else:
                self._sources[id(value)] = _Source(value, taking, progress, progress())

    def has_advanced(self) -> bool:
        """Whether an iterator is seen to have given an item."""
        return any(taking.remedy is _TAKE for taking in self.taken(lambda _: False))

    def taken(self, may_advance: Callable[[Any], bool]) -> Iterator[HostInput]:
        """What was drawn from. ``may_advance`` judges the iterators that do not show it."""
        for source in self._sources.values():
            frame = source.value.gi_frame if isinstance(source.value, GeneratorType) else None
            if source.state() != source.before or frame in self.resumed:
                yield source.taking
        yield from (taking for value, taking in self._hidden_progress if may_advance(value))


def _generator_source(generator: Any, label: str) -> _Source:
    state = partial(_state_of, generator)
    return _Source(generator, HostInput(f"drew from {label}", _DRAW), state, state())
