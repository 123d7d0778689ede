"""``optimizer.state``: torch's dict of dicts, as a view of what the groups hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import jax
import numpy as np

from .._arrays import as_array, cast_like
from .._cells import Data, Parameter
from ._group import ParamGroup
from ._saved import checked_count


class ParameterState(MutableMapping[str, Any]):
    """One parameter's ``"step"`` and running averages. As in torch, empty until its first step.

    An average is a writable view, like ``parameter.data``.
    """

    def __init__(self, group: ParamGroup, position: int) -> None:
        self._group, self._position = group, position
        self._parameter = group["params"][position]

    def _count(self) -> Any:
        steps = self._group._steps.read()
        return (steps if isinstance(steps, jax.core.Tracer) else np.asarray(steps))[self._position]

    def _set_count(self, count: Any) -> None:
        steps = self._group._steps
        steps.write(steps.read().at[self._position].set(count), "The optimizer's new state")

    def _names(self) -> list[str]:
        return ["step"] * self._group.rule().SAVES_STEP + self._group.held_moments(self._position)

    def __iter__(self) -> Iterator[str]:
        if isinstance(count := self._count(), jax.core.Tracer):
            raise RuntimeError(
                "Which parameters have state is not known in a compiled step. Read an entry by its "
                "name, as in optimizer.state[parameter]['exp_avg'], or list them outside."
            )
        return iter(self._names() if count else ())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if self.__contains__(name) else default

    def __getitem__(self, name: str) -> Any:
        count = self._count()
        if name not in self._names() or not (isinstance(count, jax.core.Tracer) or count):
            raise KeyError(name)
        if name == "step":
            return as_array(count)
        return Data(self._group._moments[self._position, name])

    def checked(self, name: str, value: Any) -> Any:
        """``value`` as it would be stored under ``name``."""
        rule = self._group.rule()
        names = ["step"] * rule.SAVES_STEP + list(rule.ALL_MOMENTS)
        if name not in names:
            raise KeyError(f"This optimizer's state holds only {names}. Keep {name!r} elsewhere.")
        if name == "step":
            return value.astype(int) if isinstance(value, jax.core.Tracer) else checked_count(value)
        if np.shape(value) != self._parameter.shape:
            raise ValueError(
                f"The {name} of a parameter of shape {self._parameter.shape} cannot have shape "
                f"{np.shape(value)}."
            )
        return jax.lax.stop_gradient(cast_like(value, self._parameter._slot.peek()))

    def __setitem__(self, name: str, value: Any) -> None:
        value = self.checked(name, value)
        if name == "step":
            self._set_count(value)
            return
        self._group._moments[self._position, name].write(value, "The optimizer's new state")
        if not self._group.rule().SAVES_STEP:
            self._set_count(1)

    def __delitem__(self, name: str) -> None:
        if list(self) != [name]:
            raise KeyError(f"{name!r} cannot be removed alone from {list(self)}. Use clear().")
        self.clear()

    def clear(self) -> None:
        self._set_count(0)
        for slot, array in self._group.plan_moments(self._position, self._group.rule(), {}):
            slot.write(array, "The optimizer's new state")

    def __repr__(self) -> str:
        return repr(dict(self))


class OptimizerState(MutableMapping[Parameter, Any]):
    """The state of each parameter. It lists those that have taken a step."""

    def __init__(self, groups: Sequence[ParamGroup]) -> None:
        self._groups = groups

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

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, parameter: Any) -> bool:
        return any(held is parameter for held in self._parameters()) and bool(self[parameter])

    def get(self, parameter: Parameter, default: Any = None) -> Any:
        return self[parameter] if self.__contains__(parameter) else default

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
        checked = self._checked({parameter: state})[parameter]
        del self[parameter]
        self[parameter].update(checked)

    def __delitem__(self, parameter: Parameter) -> None:
        self[parameter].clear()

    def clear(self) -> None:
        self.replace({})

    def replace(self, states: Mapping[Parameter, Any]) -> None:
        """Hold ``states`` and nothing else. If they do not fit, nothing changes."""
        checked = self._checked(states)
        for parameter in self._parameters():
            self[parameter] = checked.get(parameter, {})

    def __repr__(self) -> str:
        return repr(dict(self))
