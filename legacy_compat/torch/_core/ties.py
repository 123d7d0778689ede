"""A parameter or buffer that was made from a view. It has its own array, so it is kept in step."""

from __future__ import annotations

import weakref
from typing import Any

from nnfront._state.frames import is_eager, thread
from nnfront._state.slot import Slot, aliased_slots

from . import steps
from .storage import keep_on_device, root_of, take_step, ties
from .tape import record

_ADVICE = "Keep one parameter, and take the view in forward."


class _Tie:
    """It ends when either side is gone, as the tensor that a buffer was cut from mostly is."""

    def __init__(self, base: Slot, path: steps.Path, part: Slot) -> None:
        self._base, self._path, self._part = weakref.ref(base), path, weakref.ref(part)
        self._last_use: tuple[Any, Any] = (lambda: None, None)
        self._note(base, part)

    def _note(self, base: Slot, part: Slot) -> None:
        self._whole, self._values = weakref.ref(base.share()), part.share()
        self._shape = base.array.shape

    def before_use(self, slot: Slot) -> None:
        base, part = self._base(), self._part()
        if base is None or part is None or base.array.shape != self._shape:
            ties[slot].remove(self)
        elif is_eager():
            is_part_new, is_base_new = (
                part.array is not self._values,
                base.array is not self._whole(),
            )
            if is_part_new if slot is base else is_base_new:
                self._settle(base, part, is_part_new)
        elif thread.frame is not None:
            frame, is_base = self._last_use
            if frame() is thread.frame and is_base != (slot is base):
                raise RuntimeError(
                    f"A transform cannot follow a parameter that is a view. {_ADVICE}"
                )
            self._last_use = weakref.ref(thread.frame), slot is base

    def _settle(self, base: Slot, part: Slot, is_part_new: bool) -> None:
        values: list[Any] = [(base.share(), None)]
        for step, starts in self._path:
            values.append(take_step(values[-1], step, starts))
        new, in_base = (part.share(), None), values.pop()[0]
        if not is_part_new:
            part.write(in_base)
        elif _are_equal(in_base, self._values):
            for (step, starts), old in zip(self._path[::-1], values[::-1], strict=True):
                new = record(steps.putter(step), [old, new, *[(x, None) for x in starts]])[0][0]  # type: ignore[assignment]
            base.write(new[0])
        elif not _are_equal(in_base, new[0]):
            raise RuntimeError(
                "A parameter is a view of another tensor, and both have been written, as when an "
                f"optimizer has both. {_ADVICE}"
            )
        self._note(base, part)


def _are_equal(first: Any, second: Any) -> bool:
    return bool(((first == second) | (first != first)).all())


def tie(cell: Any, source: Any) -> None:
    """``cell`` has just taken the values of ``source``."""
    if source._view is None or not is_eager():
        return
    root, path = root_of(source)
    keep_on_device(root._slot)
    aliased_slots.add(root._slot)
    made = _Tie(root._slot, path, cell._slot)
    for slot in (root._slot, cell._slot):
        ties.setdefault(slot, []).append(made)
    weakref.finalize(root._slot, _untie, weakref.ref(cell._slot), weakref.ref(made))


def _untie(part: Any, made: Any) -> None:
    if (slot := part()) is not None and made() in ties.get(slot, ()):
        ties[slot].remove(made())
        if not ties[slot]:
            del ties[slot]


def settle_all() -> None:
    """Before code that reads slots directly, such as an optimizer's step."""
    for slot, own in list(ties.items()) if ties and is_eager() else ():
        for each in list(own):
            each.before_use(slot)
