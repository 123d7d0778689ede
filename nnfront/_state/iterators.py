"""Telling whether something has already been taken from an iterator of parameters."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterator
from typing import Any

_OVER_SEQUENCES: tuple[type, ...] = (type(iter([])), type(iter(())))


def drain(iterator: Iterator[Any]) -> tuple[list[Any], bool]:
    """The items that are left, and whether earlier ones may be gone."""
    sources = _sources(iterator)
    begun = any(map(_has_begun, sources))
    items = list(iterator)
    # A spent `itertools.chain`, for one, has let go of its sources, and shows only by being empty.
    is_opaque = len(sources) == 1 and not inspect.isgenerator(iterator)
    return items, begun or (is_opaque and not items)


def _sources(iterator: Iterator[Any]) -> list[Iterator[Any]]:
    """``iterator``, and those that it draws from, as a ``filter`` does."""
    found = [iterator]
    for source in found:
        for held in _held_by(source):
            if isinstance(held, Iterator) and not any(held is other for other in found):
                found.append(held)
    return found


def _held_by(iterator: Iterator[Any]) -> list[Any]:
    if inspect.isgenerator(iterator):
        return list(inspect.getgeneratorlocals(iterator).values())
    held = gc.get_referents(iterator)
    # `chain` and `zip` keep their sources in a tuple.
    return [item for part in held for item in (part if type(part) is tuple else [part])]


def _has_begun(iterator: Iterator[Any]) -> bool:
    if inspect.isgenerator(iterator):
        return inspect.getgeneratorstate(iterator) != inspect.GEN_CREATED
    # An unused iterator's `__reduce__` ends with the position 0. A spent one's has no position.
    return isinstance(iterator, _OVER_SEQUENCES) and iterator.__reduce__()[2:] != (0,)
