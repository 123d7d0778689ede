"""The calls whose result changed between versions of torch without an error."""

from __future__ import annotations

import re
import sys
import threading
from types import FrameType

NEWEST = (2, 13)
# The global of a module that has the stand-in. It holds the version that the module was given.
MARK = "__stand_in_for_torch__"

# Each old behaviour, and the first version that no longer had it.
ENDED_IN = {
    "upsampling aligns corners": (0, 4),
    "F.dropout is off by default": (1, 0),
    "a scheduler's first step is epoch 0": (1, 1),
    "a packed sequence is a pair": (1, 1),
    "comparisons give uint8": (1, 2),
    "~ on uint8 is logical": (1, 2),
    "grids align corners": (1, 3),
    "dividing integers truncates": (1, 6),
    "a scale factor only sets the size": (1, 6),
    "full gives floats": (1, 7),
    "// truncates": (1, 13),
    "zero_grad leaves zeros": (2, 0),
}

# That of code with no mark, such as the script under `nnfront run`.
default = NEWEST
is_any_old = False
# Whether all of the program is torch code, as under `nnfront run`.
is_everywhere = False


class _Local(threading.local):
    # That of the `as_torch` block that is running.
    version: tuple[int, int] | None = None


local = _Local()


def parse(version: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", str(version)) if version is not None else None
    if version is not None and (
        not match or not (0, 1) <= (int(match[1]), int(match[2])) <= NEWEST
    ):
        raise ValueError(f"Expected a version of torch from '0.1' to '2.13', but got {version!r}.")
    return (int(match[1]), int(match[2])) if match else NEWEST


def of_caller() -> tuple[int, int]:
    frame = sys._getframe(1) if is_any_old else None
    while frame is not None:
        if MARK in frame.f_globals:
            version: tuple[int, int] = frame.f_globals[MARK]
            return version
        frame = frame.f_back
    return local.version or default


def has(behaviour: str) -> bool:
    return is_any_old and of_caller() < ENDED_IN[behaviour]


def is_torch_code(frame: FrameType) -> bool:
    return is_everywhere or MARK in frame.f_globals


def sets_to_none(given: bool | None) -> bool:
    return not has("zero_grad leaves zeros") if given is None else given


def _numbers(version: object) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else re.findall(r"\d+", str(version))
    return (*map(int, parts), 0, 0)[:3]


class Version(str):
    """``torch.__version__``, which is ordered by its numbers, as torch's is."""

    @classmethod
    def of_caller(cls) -> Version:
        return cls("{}.{}.0".format(*of_caller()))

    def __lt__(self, other: object) -> bool:
        return _numbers(self) < _numbers(other)

    def __gt__(self, other: object) -> bool:
        return _numbers(self) > _numbers(other)

    def __le__(self, other: object) -> bool:
        return not self > other

    def __ge__(self, other: object) -> bool:
        return not self < other
