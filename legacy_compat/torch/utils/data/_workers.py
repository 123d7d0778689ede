"""A loader's workers. A process that runs JAX cannot safely fork, so they are threads.

Threads share what processes would not. So each worker has copies of the dataset's small arrays, and
where that is not enough, the workers take turns in the loop's own thread.
"""

from __future__ import annotations

import copy
import random
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from nnfront._state.frames import thread
from nnfront._state.stream import Stream, initial_state

from ..._core.tensor import Tensor
from ._datasets import Dataset

# In bytes. A larger array is taken to be the data, and no scratch space.
_LARGEST_COPIED = 2**24
# The first items of a list show whether it holds datasets or files.
_ITEMS_SEARCHED = 4
_local = threading.local()


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


def get_worker_info() -> WorkerInfo | None:
    return getattr(_local, "info", None)


def _own_copy(value: Any, files: list[Any], memo: dict[int, Any]) -> Any:
    """A dataset for one worker. The open files that it has to share go into ``files``."""
    if id(value) in memo:
        return memo[id(value)]
    if hasattr(type(value), "seek"):
        files.append(value)
    elif type(value) in (np.ndarray, Tensor) and value.nbytes <= _LARGEST_COPIED:
        return value.copy() if type(value) is np.ndarray else value.detach().clone()
    elif isinstance(value, Dataset) or not memo:
        twin = memo[id(value)] = copy.copy(value)
        if twin is not value and hasattr(twin, "__dict__"):
            vars(twin).update({k: _own_copy(x, files, memo) for k, x in vars(twin).items()})
        return twin
    elif type(value) in (list, tuple) and any(map(_may_be_shared, value[:_ITEMS_SEARCHED])):
        return type(value)(_own_copy(item, files, memo) for item in value)
    return value


def _may_be_shared(value: Any) -> bool:
    return isinstance(value, Dataset) or hasattr(type(value), "seek")


def _host_generators() -> tuple[Any, ...]:
    state: Any = np.random.get_state()
    return random.getstate(), (state[0], tuple(state[1].tolist()), *state[2:])


def _set_host_generators(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


class Worker:
    """A copy of the dataset, with random generators and a thread of its own."""

    def __init__(self, dataset: Any, number: int, count: int, seed: int) -> None:
        files: list[Any] = []
        self.info = WorkerInfo(number, count, seed, _own_copy(dataset, files, {}))
        # Whether it uses what all threads share: a file's position, or a global generator.
        self.needs_turns = bool(files)
        self._stream = Stream(lambda: initial_state(seed))
        self._generators = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed % 2**32).get_state(),
        )
        self._thread = ThreadPoolExecutor(1, f"DataLoader worker {number}")
        weakref.finalize(self, self._thread.shutdown, wait=False, cancel_futures=True)

    def in_turn(self, function: Callable[..., Any], *args: Any, is_start: bool = False) -> Any:
        """Runs it now, with the worker's own states in the global generators."""
        programs = _host_generators()
        _set_host_generators(self._generators)
        before = _host_generators()
        try:
            return _as_worker(self.info, self._stream, function, *args)
        finally:
            self._generators = _host_generators()
            self.needs_turns |= self._generators != before and not is_start
            _set_host_generators(programs)

    def ahead(self, function: Callable[..., Any], *args: Any) -> Any:
        """Runs it in the worker's thread, and gives the future."""
        return self._thread.submit(_as_worker, self.info, self._stream, function, *args)


def _as_worker(info: WorkerInfo, stream: Stream, function: Callable[..., Any], *args: Any) -> Any:
    earlier = get_worker_info(), thread.stream
    _local.info, thread.stream = info, stream
    try:
        return function(*args)
    finally:
        _local.info, thread.stream = earlier
