"""The settings of a parameter group, of which some are inputs of a compiled step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, ClassVar

import jax
import numpy as np
import optax

from .._cells.cells import Parameter
from .._state.frames import is_eager
from .._state.slot import Slot
from .._state.stateful import ObservedDict, Stateful, require_writable
from ._settings import join, split, split_rate

MEMBERSHIP = ("params", "param_names")
# Besides the rate, what training varies. A constant at first, since an input costs time.
_VARIABLE = ("momentum", "betas", "weight_decay")


class Entries(Stateful, MutableMapping[str, Any]):
    """An item of ``optimizer.param_groups``. It is read and edited like a dict.

    A number under ``"lr"`` is kept in an array, and so is an input of a compiled step. So are
    ``"momentum"``, ``"betas"`` and ``"weight_decay"``, once a scheduler cycles them or they have
    changed twice. All other entries are constants of that step.
    """

    _labels: ClassVar[Mapping[str, str]] = {"_entries": ""}
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, entries: Mapping[str, Any]) -> None:
        # An entry is None while its number is in its slot.
        self._entries = ObservedDict(
            {name: entries[name] for name in MEMBERSHIP if name in entries}
        )
        self._rate = Slot(split_rate(0))
        self._inputs = ObservedDict()
        self._changed: tuple[str, ...] = ()
        self.restore({name: value for name, value in entries.items() if name not in MEMBERSHIP})

    def _slot_of(self, name: str) -> Slot | None:
        if self._entries[name] is not None:
            return None
        return self._rate if name == "lr" else self._inputs.get(name)

    def __getitem__(self, name: str) -> Any:
        if (slot := self._slot_of(name)) is None:
            return self._entries[name]
        return None if (terms := slot.read()) is None else join(terms)

    def __setitem__(self, name: str, value: Any) -> None:
        if name in MEMBERSHIP:
            raise TypeError(f"A group's {name!r} cannot change. Use optimizer.add_param_group.")
        require_writable(self, name)
        value = self._checked(name, value)
        is_constant = name in _VARIABLE and name in self._entries and name not in self._inputs
        if is_constant and is_eager() and _is_numeric(value) and value != self._entries[name]:
            if name in self._changed:
                self._inputs[name] = Slot()
            self._changed += (name,)
        self._store(name, value)

    def _checked(self, name: str, value: Any) -> Any:
        if name == "lr" and callable(value):
            raise TypeError(
                "This optimizer takes a number as its lr, not a schedule. Use a scheduler from "
                "nn.optim.lr_scheduler."
            )
        return value

    def _store(self, name: str, value: Any) -> None:
        if name == "lr" and not callable(value):
            self._rate.write(None if value is None else split_rate(value), "The new learning rate")
        # A 0 stays a constant, since it switches a part of the step off.
        elif name in self._inputs and (value is None or (_is_numeric(value) and value != 0)):
            self._inputs[name].write(None if value is None else split(value), f"The new {name}")
        else:
            self._entries[name] = value
            return
        if name not in self._entries or self._entries[name] is not None:
            self._entries[name] = None

    def restore(self, settings: Mapping[str, Any]) -> None:
        """``update`` that is no sign that a setting will go on changing."""
        for name, value in settings.items():
            self._store(name, self._checked(name, value))

    def vary(self, name: str) -> None:
        """Makes a setting an input of compiled steps from now on."""
        if name not in self._inputs:
            value, self._inputs[name] = self[name], Slot()
            self._store(name, value)

    def __delitem__(self, name: str) -> None:
        if name in (*MEMBERSHIP, *self._needed()):
            raise TypeError(f"The optimizer needs the group's {name!r}, so it cannot be deleted.")
        require_writable(self, name)
        del self._entries[name]

    def _needed(self) -> tuple[str, ...]:
        return ()

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {value!r}" for name, value in self.settings().items()]
        return f"{{'params': <{len(self['params'])} parameters>, {', '.join(shown)}}}"

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in MEMBERSHIP}

    def schedule(self) -> optax.Schedule | None:
        return self._entries.get("lr")

    def inputs(self) -> dict[str, jax.Array]:
        """The split numbers of the settings, other than the rate, that are in slots."""
        return {name: slot.read() for name, slot in self._inputs.items() if self._slot_of(name)}

    def state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array that has to move when a parameter does, with that parameter."""
        for slot in (self._rate, *self._inputs.values()):
            # Only a number that a step has written is tied to a device.
            if self["params"] and getattr(slot.peek(), "committed", False):
                yield slot, self["params"][0]


def _is_numeric(value: Any) -> bool:
    numbers = value if isinstance(value, tuple) else (value,)
    return all(isinstance(x, (int, float, np.floating)) and np.isfinite(x) for x in numbers)


class _FromSchedule(float):
    """Worked out from a schedule's rate. Assigned to the group, it would end the schedule."""

    def __add__(self, term: Any) -> Any:
        return _marked(super().__add__(term))

    def __sub__(self, term: Any) -> Any:
        return _marked(super().__sub__(term))

    def __mul__(self, factor: Any) -> Any:
        return _marked(super().__mul__(factor))

    def __truediv__(self, divisor: Any) -> Any:
        return _marked(super().__truediv__(divisor))

    __radd__, __rmul__ = __add__, __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)


def _marked(result: Any) -> Any:
    return result if result is NotImplemented else _FromSchedule(result)


class ScheduledRate(_FromSchedule):
    """A schedule's current rate. It can also be called, and assigned, as the schedule itself."""

    schedule: optax.Schedule

    def __call__(self, step: Any) -> Any:
        return self.schedule(step)


def rate_at(schedule: optax.Schedule, count: jax.Array) -> Any:
    current = schedule(count)
    if isinstance(count, jax.core.Tracer) or isinstance(current, jax.core.Tracer):
        return current
    rate = ScheduledRate(current)
    rate.schedule = schedule
    return rate


def checked_rate(lr: Any, has_schedule: bool) -> Any:
    if isinstance(lr, ScheduledRate):
        return lr.schedule
    if has_schedule and isinstance(lr, (_FromSchedule, jax.core.Tracer)):
        raise TypeError(
            "This group's lr is a schedule, which a rate that is worked out from it would replace "
            "for good. Assign another schedule, or float(rate) to keep the rate fixed."
        )
    if lr is None:
        raise TypeError("An optimizer's lr must be a number or a schedule, but got None.")
    return lr
