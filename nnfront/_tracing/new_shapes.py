"""Notices a model whose eager calls keep compiling, as those of a ``generate`` loop do.

Calls are counted, not compiles: the first pass through a deep model compiles for long, but once.
"""

from __future__ import annotations

import sys
import warnings
import weakref
from dataclasses import dataclass
from types import FrameType

from .._state.authors import author_of

# So many calls of one model from one line must compile, and for so long, after that line's first.
FEWEST_CALLS = 5
FEWEST_SECONDS = 4.0


class EagerCompileWarning(UserWarning):
    """Says once that a model outside ``nn.jit`` keeps meeting new shapes, and so keeps compiling.

    To silence it, use ``warnings.simplefilter("ignore", nn.EagerCompileWarning)``.

    Args:
        message: The text of the warning.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


@dataclass
class _Tally:
    calls: int = 0
    seconds: float = 0.0


# By the id of each model, and then by the file and the line that call it.
_tallies: dict[int, dict[tuple[str, int], _Tally]] = {}
_has_warned = False


def note_compiling_call(model: object, seconds: float) -> None:
    """For an outermost call of ``model`` in which XLA has compiled for ``seconds``."""
    global _has_warned
    if _has_warned:
        return
    caller: FrameType = sys._getframe()
    level = 1
    while caller.f_back is not None and author_of(caller.f_globals).is_library:
        caller, level = caller.f_back, level + 1
    if id(model) not in _tallies:
        weakref.finalize(model, _tallies.pop, id(model), None)
    lines, line = _tallies.setdefault(id(model), {}), (caller.f_code.co_filename, caller.f_lineno)
    if (tally := lines.get(line)) is None:
        lines[line] = _Tally()
        return
    tally.calls += 1
    tally.seconds += seconds
    if tally.calls >= FEWEST_CALLS and tally.seconds >= FEWEST_SECONDS:
        _has_warned = True
        warnings.warn(
            f"{type(model).__name__} keeps meeting new shapes here: {tally.calls} calls after the "
            f"first have spent {tally.seconds:.0f} s compiling. Outside nn.jit, JAX compiles each "
            "op again for each new shape. Pad the inputs to a few sizes with nn.pad_to_bucket, "
            "give any cache a fixed size, and compile the call with nn.jit. See 'Varying lengths' "
            "in docs/compilation.md.",
            EagerCompileWarning,
            stacklevel=level,
        )
