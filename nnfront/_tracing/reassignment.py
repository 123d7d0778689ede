"""Assigning an array to a buffer's name, which gives the module a new cell, as in torch.

Earlier references keep the old cell, and so the old values. But a loop cannot carry a new Python
object, and a compiled step would be slow to make one on each call. So a transform turns the
assignment back into a write to the old cell, and whoever runs it makes the new cell afterwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._state import accessors
from .._state.cell_kinds import BufferName, Reassignable, slot_of
from .._state.frames import Frame
from .._state.slot import Slot
from .._state.stateful import ObservedDict, origin_of, raw_attributes
from .staging import RecordingFrame


def as_writes(
    frame: RecordingFrame, is_needed: Callable[[Reassignable], bool] = lambda _: False
) -> dict[Slot, BufferName]:
    """Turns the frame's assignments into writes, and returns where each slot was assigned.

    It leaves those whose old cell is also reached in another way, or either cell ``is_needed``.
    """
    graph, converted = frame.recorder.graph, {}
    for entry in list(graph.journal.changes()):
        if entry.access is not accessors.CONTENTS or not isinstance(entry.owner, ObservedDict):
            continue
        count = len(entry.before) // 2
        for name, old in zip(entry.before[:count], entry.before[count:], strict=True):
            new: Any = entry.owner.get(name)
            if not _took_the_place(new, old, frame) or is_needed(old) or is_needed(new):
                continue
            slot = old._slot
            if all(graph.by_id[id(x)].ways == 1 for x in (old, slot)):
                frame.written[slot] = frame.read(new._slot)
                entry.owner[name] = old
                converted[slot] = BufferName(entry.owner, name)
    return converted


def _took_the_place(new: Any, old: Any, frame: Frame) -> bool:
    if not isinstance(old, Reassignable) or type(new) is not type(old):
        return False
    ours, theirs = raw_attributes(new), raw_attributes(old)
    is_alike = ours.keys() == theirs.keys() and all(
        value is theirs[key] for key, value in ours.items() if value is not slot_of(new)
    )
    return is_alike and origin_of(new).frame is frame
