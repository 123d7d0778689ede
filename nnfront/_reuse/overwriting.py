"""Refuses ``inplace=True`` on an array where the program could tell that nothing was written."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from .._state.authors import expects_plain_arrays
from .._state.frames import thread
from .search import Target, drops_result, holds, next_read

_FUNCTIONS_AND_LAYERS = ("nnfront.functional.", "nnfront._layers.", "nnfront._reuse.")
# `Module` adds the code of its `__call__`, whose `args` and `kwargs` are the caller's arrays.
module_calls: set[CodeType] = set()


def require_unobserved(where: str, array: object) -> None:
    """Raises if a caller drops the result of ``where``, or will read ``array`` again."""
    if thread.frame is not None and (tracing := thread.frame.compiling):
        tracing.note_inplace(where, array)
    _check_callers(where, array, in_the_call=True)


def require_not_read_again(where: str, array: object) -> None:
    """For an input of a compiled call that has just ended, and that gave it to ``where``."""
    _check_callers(where, array, in_the_call=False)


def _check_callers(where: str, array: object, in_the_call: bool) -> None:
    replaced: set[Target] = set()
    frame: FrameType | None = sys._getframe(1)
    depth, is_direct, is_first = 0, True, in_the_call
    while frame is not None:
        if not expects_plain_arrays(frame):
            if is_first and is_direct and drops_result(frame):
                raise _dropped(where, frame)
            if read := next_read(frame, array, replaced):
                raise _read_again(where, read.text, _location(frame, read.line))
            if frame.f_code.co_name == "<module>":
                break
            is_first = False
        elif frame.f_code in module_calls:
            names = frame.f_locals
            # An array that a module made itself is known to none of its callers.
            if not (holds(names["args"], array) or holds(names["kwargs"], array)):
                return
            depth += 1
            is_direct = depth == 1
        else:
            # Whether the user's call is the one that returns this result, less a module's hooks.
            is_direct = str(frame.f_globals["__name__"]).startswith(_FUNCTIONS_AND_LAYERS)
        frame = frame.f_back


def _location(frame: FrameType, line: int | None) -> str:
    return f"{frame.f_code.co_qualname} ({frame.f_code.co_filename}:{line})"


def _dropped(where: str, frame: FrameType) -> RuntimeError:
    return RuntimeError(
        f"{where}: inplace=True cannot change an array, and {_location(frame, frame.f_lineno)} "
        "drops the result. Assign it, as in `x = F.relu(x)`."
    )


def _read_again(where: str, text: str, location: str) -> RuntimeError:
    return RuntimeError(
        f"{where}: inplace=True cannot change an array, and its input is used again, as `{text}` "
        f"in {location}. There torch would see the result. For torch's network, use the result in "
        "that place, as in `x = F.relu(x)`. To see the input as it was, pass inplace=False."
    )
