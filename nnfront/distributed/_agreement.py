"""Finding what differs between processes that are meant to hold the same."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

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


def _differ(contents: list[bytes]) -> list[bool]:
    checksums = process_allgather(np.array([zlib.crc32(item) for item in contents], np.uint32))
    return [len(set(column)) > 1 for column in checksums.T]
