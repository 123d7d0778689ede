"""Limits that keep a small file from costing much time or memory."""

import sys
from collections import Counter
from collections.abc import Collection, Generator
from typing import Any, TypeAlias, TypeVar

from .errors import CheckpointError

MAX_NESTING = 10_000
MAX_MODULE_NESTING = 100
MAX_DIMENSIONS = 32
MAX_KEY_PARTS = 256
MAX_NAME_LENGTH = 1000
MAX_FOLDER_ENTRIES = 1_000_000
_PART_BYTES = 1024  # A long string or number counts as several parts of a key.
_MAX_EQUAL_HASHES = 64

T = TypeVar("T")

# A recursive function that yields its recursive calls, and is sent their results.
Recursion: TypeAlias = Generator[Any, Any, T]


class Allowance:
    """An amount that one stage of reading may use up."""

    def __init__(self, limit: int, unit: str) -> None:
        self.limit = self.left = limit
        self._unit = unit

    def check(self, amount: int, what: str) -> None:
        if amount > self.left:
            raise CheckpointError(
                f"{what} expands past {self.limit:,} {self._unit}, "
                "the limit for a file of this size"
            )

    def spend(self, amount: int, what: str) -> None:
        self.check(amount, what)
        self.left -= amount


def byte_allowance(file_size: int) -> Allowance:
    return Allowance(256 * 2**20 + 100 * file_size, "bytes")


def value_allowance(file_size: int) -> Allowance:
    return Allowance(1_000_000 + 4 * file_size, "values")


def too_deep(what: str, limit: int) -> CheckpointError:
    return CheckpointError(f"{what} are nested more than {limit:,} deep, which is the limit")


def unwind(call: Recursion[T]) -> T:
    """Run a recursion off Python's stack: a Lua graph nests several levels for each node."""
    calls = [call]
    result: Any = None
    while calls:
        try:
            calls.append(calls[-1].send(result))
            result = None
        except StopIteration as finished:
            calls.pop()
            result = finished.value
        if len(calls) > MAX_NESTING:
            raise too_deep("its values", MAX_NESTING)
    return result  # type: ignore[no-any-return]


class KeyGuard:
    """Refuses keys that would overflow the stack, or take for ever, when hashed or compared."""

    def __init__(self, values: Allowance) -> None:
        self._values = values
        self._seen: set[Any] = set()
        self._hashes: Counter[int] = Counter()

    def check(self, keys: Collection[Any]) -> None:
        for key in keys:
            if type(key) is str and len(key) < _PART_BYTES:
                continue
            self._values.spend(_count_parts(key), "the set of keys")
            if key not in self._seen:
                self._seen.add(key)
                self._hashes[hash(key)] += 1
                if self._hashes[hash(key)] > _MAX_EQUAL_HASHES:
                    raise CheckpointError(
                        f"over {_MAX_EQUAL_HASHES} of its keys have one hash, which is the limit"
                    )


def _count_parts(key: Any) -> int:
    pending, count = [key], 0
    while pending:
        part = pending.pop()
        count += 1
        if isinstance(part, tuple | frozenset):
            pending.extend(part)
        elif isinstance(part, int | str | bytes):
            count += sys.getsizeof(part) // _PART_BYTES
        if count + len(pending) > MAX_KEY_PARTS:
            raise CheckpointError(f"a key has over {MAX_KEY_PARTS} parts, which is the limit")
    return count
