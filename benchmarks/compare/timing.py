"""Times contestants in turn, so that a noisy machine's drift reaches all of them alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

OURS = "nnfront"
_SECONDS_PER_TURN = 0.08


@dataclass
class Row:
    """One piece of work. ``speedup`` is a peer's time over ours: the median over the rounds."""

    section: str
    name: str
    milliseconds: dict[str, float]
    speedup: dict[str, float]
    first_call_seconds: dict[str, float] = field(default_factory=dict)
    peak_megabytes: dict[str, float] = field(default_factory=dict)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _turn(call: Callable[[], object]) -> float:
    # The median leaves out a first call that the last contestant's spinning threads slowed.
    times = [seconds(call)]
    while sum(times) < _SECONDS_PER_TURN:
        times.append(seconds(call))
    return statistics.median(times)


def take_turns(section: str, name: str, calls: dict[str, Callable[[], object]], rounds: int) -> Row:
    """Each call must wait for its result."""
    times: dict[str, list[float]] = {contestant: [] for contestant in calls}
    for _ in range(rounds):
        for contestant, call in calls.items():
            times[contestant].append(_turn(call))
    milliseconds = {key: 1e3 * statistics.median(found) for key, found in times.items()}
    speedup = {key: float(np.median(np.divide(times[key], times[OURS]))) for key in calls}
    return Row(section, name, milliseconds, speedup)


def check_agreement(name: str, results: dict[str, list[np.ndarray]], tolerance: float) -> None:
    """Refuse to time contestants whose results differ by more than this part of the largest."""
    for contestant, arrays in results.items():
        for found, ours in zip(arrays, results[OURS], strict=True):
            np.testing.assert_allclose(
                found,
                ours,
                rtol=0,
                atol=tolerance * np.abs(ours).max(),
                equal_nan=False,
                err_msg=f"{name}: {contestant} and {OURS} do not compute the same thing",
            )
