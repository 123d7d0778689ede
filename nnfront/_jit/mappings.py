"""Keeps the programs of all functions together from using up the process's memory mappings.

Each kernel of a CPU program has mappings of its own, and XLA aborts if Linux refuses one.
"""

from __future__ import annotations

import gc
import threading
import weakref
from pathlib import Path

from .program import Program

_LIMIT = Path("/proc/sys/vm/max_map_count")
_MAPPINGS = Path("/proc/self/maps")
# The rest is for the next program, for eager code and for other libraries.
_SHARE = 0.6
# If the mappings are someone else's, a loop's few functions must not keep evicting each other.
_FEWEST_PROGRAMS = 8

Entries = list[tuple[object, Program]]


class Holder:
    """The programs of one function, each with its key, most recently used first."""

    def __init__(self) -> None:
        self.entries: Entries = []
        with _lock:
            _holders.add(self)


_holders: weakref.WeakSet[Holder] = weakref.WeakSet()
# A signal's handler may compile too.
_lock = threading.RLock()


def _is_short() -> bool:
    try:
        return _MAPPINGS.read_bytes().count(b"\n") > _SHARE * int(_LIMIT.read_text())
    except (OSError, ValueError):  # Only Linux has such a limit.
        return False


def _drop_oldest() -> bool:
    """Drops a quarter of all programs. False if none can be spared."""
    with _lock:
        holders = list(_holders)
    times = sorted(program.last_run for holder in holders for _, program in holder.entries)
    count = min(len(times) // 4, len(times) - _FEWEST_PROGRAMS)
    if count <= 0:
        return False
    for holder in holders:
        holder.entries = [entry for entry in holder.entries if entry[1].last_run >= times[count]]
    return True


def make_room() -> None:
    """Before a compile, drops the programs that ran longest ago while mappings are short."""
    while _is_short() and _drop_oldest():
        if _is_short():
            gc.collect()  # A program that is in a cycle keeps its mappings until then.
