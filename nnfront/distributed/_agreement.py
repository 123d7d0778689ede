"""Finding what differs between processes that are meant to hold the same."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def differing(contents: Mapping[str, bytes]) -> list[str]:
    """The names whose contents are not the same in all processes. Each gets the same answer."""
    if jax.process_count() == 1:
        return []
    if any(_differ([repr(list(contents)).encode()])):
        return ["the names of the entries and their arrays"]
    flags = _differ(list(contents.values()))
    return [name for name, differs in zip(contents, flags, strict=True) if differs]


@contextmanager
def failing_together(problem: str) -> Iterator[None]:
    """Waits for all processes. If the block fails in one, the others raise too, and do not hang."""
    try:
        yield
    except Exception:
        _any_process(True)
        raise
    if _any_process(False):
        raise RuntimeError(f"{problem}: another process failed. Its error says why.")


def checksums_by_process(contents: list[bytes]) -> np.ndarray[Any, Any]:
    """A row for each process, with a checksum of each of its ``contents``."""
    return np.asarray(process_allgather(np.array([zlib.crc32(x) for x in contents], np.uint32)))


def _any_process(flag: bool) -> bool:
    return flag if jax.process_count() == 1 else bool(process_allgather(np.array(flag)).any())


def _differ(contents: list[bytes]) -> list[bool]:
    return [len(set(column)) > 1 for column in checksums_by_process(contents).T]
