"""``optimizer.state``: torch's dict of dicts, as a view of what the groups hold."""

from __future__ import annotations

import weakref
from collections import UserDict
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np

from .._arrays.convert import as_array
from .._arrays.loading import made
from .._cells.cells import Parameter
from .._state.frames import is_eager, thread
from .._state.slot import Slot, aliased_slots
from .._state.stateful import require_writable
from ._group import Moment, ParamGroup, checked_moment
from ._saved import checked_count
from ._with_groups import WithGroups

_Key = TypeVar("_Key")
_Kind = TypeVar("_Kind", bound="_View[Any]")
# For each group, the views of it that someone still holds, by id.
_views: weakref.WeakKeyDictionary[ParamGroup, weakref.WeakValueDictionary[int, _View[Any]]]
_views = weakref.WeakKeyDictionary()


class _View(MutableMapping[_Key, Any]):
    """A mapping in which a key may be readable before it is listed, as in a ``defaultdict``."""

    def __init__(self, group: ParamGroup) -> None:
        self._frame = id(thread.frame)
        _views.setdefault(group, weakref.WeakValueDictionary())[id(self)] = self

    def copy(self) -> dict[_Key, Any]:
        return dict(self)

    def _become(self, contents: dict[_Key, Any]) -> None:
        """Stops being a view, as torch's dict does when another takes its place."""
        vars(self).clear()
        vars(self)["data"] = contents
        self.__class__ = UserDict  # type: ignore[assignment]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def get(self, key: _Key, default: Any = None) -> Any:
        return self[key] if self.__contains__(key) else default

    def __repr__(self) -> str:
        return repr(dict(self))


class ParameterState(_View[str]):
    """One parameter's ``"step"`` and running averages. As in torch, empty until its first step.

    An average is a writable view, like ``parameter.data``.
    """

    def __init__(self, group: ParamGroup, position: int) -> None:
        super().__init__(group)
        self._group, self._position = group, position
        self._parameter = group["params"][position]

    def _count(self) -> Any:
        steps = self._group._steps.read()
        return (steps if isinstance(steps, jax.core.Tracer) else np.asarray(steps))[self._position]

    def _set_count(self, count: Any) -> None:
        steps = self._group._steps
        steps.write(steps.read().at[self._position].set(count), "The optimizer's new state")

    def _names(self) -> list[str]:
        return [*self._group.rule().COUNTS, *self._group.held_moments(self._position)]

    def __iter__(self) -> Iterator[str]:
        if isinstance(count := self._count(), jax.core.Tracer):
            raise RuntimeError(
                "Which parameters have state is not known in a compiled step. Read an entry by its "
                "name, as in optimizer.state[parameter]['exp_avg'], or list them outside."
            )
        return iter(self._names() if self._group.has_state(self._position, count) else ())

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __getitem__(self, name: str) -> Any:
        count = self._count()
        if name not in self._names() or not (isinstance(count, jax.core.Tracer) or name in self):
            raise KeyError(name)
        if name == "step":
            return as_array(count)
        return self._group._moments[self._position, name]

    def _contents(self) -> dict[str, Any]:
        names = self._names() if isinstance(self._count(), jax.core.Tracer) else self
        return {name: self[name] for name in names}

    def checked(self, name: str, value: Any) -> Any:
        """``value`` as it would be stored under ``name``."""
        rule = self._group.rule()
        names = [*rule.COUNTS, *rule.ALL_MOMENTS]
        if name not in names:
            raise KeyError(f"This optimizer's state holds only {names}. Keep {name!r} elsewhere.")
        if name == "step":
            return value.astype(int) if isinstance(value, jax.core.Tracer) else checked_count(value)
        if np.shape(value) != rule.shape_of(name, self._parameter.shape):
            raise ValueError(
                f"The {name} of a parameter of shape {self._parameter.shape} cannot have shape "
                f"{np.shape(value)}."
            )
        return jax.lax.stop_gradient(made(checked_moment(rule, name, value, self._parameter)))

    def __setitem__(self, name: str, value: Any) -> None:
        group, position = self._group, self._position
        if isinstance(value, Moment) and value is group._moments.get((position, name)):
            return  # the end of `state["exp_avg"] *= 0.5`
        value = self.checked(name, value)
        require_writable(group, "state")
        if name == "step":
            self._set_count(value)
        else:
            group.place_of(position, name).assign(value)
            if not group.rule().COUNTS:
                self._set_count(1)
        count = self._count()
        if name == "step" if isinstance(count, jax.core.Tracer) else not count:
            group.note_given(group._given | {position})

    def __delitem__(self, name: str) -> None:
        if list(self) != [name]:
            raise KeyError(f"{name!r} cannot be removed alone from {list(self)}. Use clear().")
        self.clear()

    def clear(self) -> None:
        group, position, rule = self._group, self._position, self._group.rule()
        self._set_count(0)
        planned = group.plan_moments(position, rule, {})
        for name, (slot, new) in zip(rule.ALL_MOMENTS, planned, strict=True):
            if new is not None or slot.peek() is not None:
                group.place_of(position, name).assign(made(new))
        group.note_given(group._given - {position})


class OptimizerState(_View[Parameter]):
    """The state of each parameter. It lists those that have taken a step."""

    def __init__(self, optimizer: WithGroups[ParamGroup]) -> None:
        super().__init__(optimizer.param_groups[0])
        self._optimizer = optimizer

    @property
    def _groups(self) -> Sequence[ParamGroup]:
        return self._optimizer.param_groups

    def _parameters(self) -> Iterator[Parameter]:
        return (parameter for group in self._groups for parameter in group["params"])

    def __getitem__(self, parameter: Parameter) -> ParameterState:
        for group in self._groups:
            for position, held in enumerate(group["params"]):
                if held is parameter:
                    return ParameterState(group, position)
        raise KeyError("optimizer.state is indexed by the Parameters that the optimizer holds.")

    def __iter__(self) -> Iterator[Parameter]:
        return (parameter for parameter in self._parameters() if parameter in self)

    def __contains__(self, parameter: Any) -> bool:
        return any(held is parameter for held in self._parameters()) and bool(self[parameter])

    def pop(self, parameter: Parameter, *default: Any) -> Any:
        if default and parameter not in self:
            return default[0]
        state = self._checked({parameter: self[parameter]})[parameter]
        del self[parameter]
        return state

    def _checked(self, states: Mapping[Parameter, Any]) -> dict[Parameter, dict[str, Any]]:
        """A snapshot, since ``states`` may be a view of what is about to be overwritten."""
        return {
            parameter: {name: self[parameter].checked(name, x) for name, x in state.items()}
            for parameter, state in states.items()
        }

    def __setitem__(self, parameter: Parameter, state: Mapping[str, Any]) -> None:
        if isinstance(state, ParameterState) and _is_same(state, self[parameter]):
            return
        checked = self._checked({parameter: state})[parameter]
        del self[parameter]
        self[parameter].update(checked)

    def __delitem__(self, parameter: Parameter) -> None:
        group, position = self[parameter]._group, self[parameter]._position
        with leaving_views_behind([group], position):
            ParameterState(group, position).clear()

    def clear(self) -> None:
        self.replace({})

    def replace(self, states: Mapping[Parameter, Any]) -> None:
        """Hold ``states`` and nothing else. If they do not fit, nothing changes."""
        checked = self._checked(states)
        for parameter in self._parameters():
            is_view = isinstance(states.get(parameter), ParameterState)
            if not (is_view and _is_same(states[parameter], self[parameter])):
                self[parameter] = checked.get(parameter, {})


def _is_same(one: ParameterState, other: ParameterState) -> bool:
    return one._group is other._group and one._position == other._position


def _held_views(groups: Sequence[ParamGroup], kind: type[_Kind]) -> list[_Kind]:
    """Not those from outside a transform, which would be left with its tracers."""
    views = (view for group in groups for view in list(_views.get(group, {}).values()))
    return [view for view in views if isinstance(view, kind) and view._frame == id(thread.frame)]


@contextmanager
def leaving_views_behind(
    groups: Sequence[ParamGroup], position: int | None = None
) -> Iterator[None]:
    """For a block that replaces parameters' states. Whoever holds one keeps its contents."""
    views = _held_views(groups, ParameterState)
    earlier = [(view, view._contents()) for view in views if position in (None, view._position)]
    aliased = [group for group in groups if group._steps in aliased_slots and is_eager()]
    counts = [(group, group._steps, group._steps.read()) for group in aliased]
    yield
    for group, slot, array in counts:
        group._steps = Slot(slot.read())
        slot.write(array)
    for view, contents in earlier:
        view._become(contents)


def replace_state(optimizer: WithGroups[ParamGroup], states: Mapping[Parameter, Any]) -> None:
    """``optimizer.state = states``. Whoever holds the earlier state keeps its contents."""
    if isinstance(states, OptimizerState) and states._optimizer is optimizer:
        return
    views = _held_views(optimizer.param_groups, OptimizerState) if is_eager() else []
    earlier = [(view, dict(view)) for view in views]
    OptimizerState(optimizer).replace(states)
    for view, contents in earlier:
        view._become(contents)
