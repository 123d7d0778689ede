"""Finds out whether a program's memory can be had, before it is given the state to overwrite."""

from __future__ import annotations

import gc
import mmap
from pathlib import Path
from typing import Any

import jax

# In bytes. A process that cannot have this much is past saving.
_FEWEST_BYTES = 2**24
_MEMORY_INFO = Path("/proc/meminfo")
_CONTROL_GROUP = Path("/sys/fs/cgroup")


def require_room(function: Any, *arguments: Any) -> None:
    """Compiles the jitted ``function``, and raises if it could not run on ``arguments``.

    JAX's caches keep the program for the call.
    """
    compiled = function.lower(*arguments).compile()
    # An argument may itself have failed to fit, and earlier calls free their memory as they end.
    jax.block_until_ready(arguments)
    plan = compiled.memory_analysis()
    if plan is None:
        return
    needed = plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    if needed < _FEWEST_BYTES:
        return
    shardings = jax.tree.leaves(compiled.output_shardings)
    devices = list({device for sharding in shardings for device in sharding.addressable_devices})
    if _fits(needed, devices):
        return
    gc.collect()
    if not _fits(needed, devices):
        # JAX's type and first words, so that code which catches its error catches this too.
        raise jax.errors.JaxRuntimeError(
            f"RESOURCE_EXHAUSTED: Out of memory: {function.__name__} needs {needed / 2**30:.2f} "
            "GiB more on each device, which cannot be had. It did not run, so the model and the "
            "optimizer are as they were. Use a smaller batch, or nn.checkpoint."
        )


def _fits(needed: int, devices: list[Any]) -> bool:
    if all(device.platform == "cpu" for device in devices):
        return _fits_on_host(needed * len(devices))
    for device in devices:
        stats = device.memory_stats() or {}
        # An allocator with no pool of its own states no limit.
        if stats.get("bytes_limit") and needed > stats["bytes_limit"] - stats["bytes_in_use"]:
            return False
    return True


def _fits_on_host(needed: int) -> bool:
    try:
        # It costs nothing, as no page is touched.
        mmap.mmap(-1, max(needed, 1), access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError):
        return False
    # Linux also promises memory that it does not have, and then kills the process that uses it.
    machine = _figures(_MEMORY_INFO)
    if "MemAvailable:" not in machine:
        return True
    free = machine["MemAvailable:"] * 1024
    if limit := _container_limit():
        free = min(free, limit - _figures(_CONTROL_GROUP / "memory.stat").get("anon", 0))
    return needed <= free + machine.get("SwapFree:", 0) * 1024


def _container_limit() -> int | None:
    try:
        return int((_CONTROL_GROUP / "memory.max").read_text())
    except (OSError, ValueError):  # No limit is written "max".
        return None


def _figures(path: Path) -> dict[str, int]:
    """The name and the number on each line of one of Linux's files."""
    try:
        return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
    except (OSError, ValueError, IndexError):
        return {}
