"""The state of an optimizer whose step the user has written."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, ClassVar

import jax
import numpy as np

from .._arrays.convert import as_array, detach, is_inexact, placement_of
from .._arrays.placement import place, state_sharding
from .._arrays.writable import unwrap
from .._cells.cells import Buffer, Parameter, storable, zero_gradients
from .._cells.moving import keep_beside_parameters
from .._state.cell_kinds import BufferName
from .._state.frames import is_eager
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from .._state.stateful import ObservedDict, Stateful, is_stateful, require_writable
from ._entries import Entries
from ._saved import check_layout, settings_of
from ._with_groups import WithGroups


class State(Stateful, MutableMapping[Any, Any]):
    """A dict that keeps each array in a ``Buffer``."""

    _labels: ClassVar[Mapping[str, str]] = {"_items": ""}
    __hash__ = object.__hash__

    def __init__(self, items: Mapping[Any, Any] | None = None) -> None:
        self._items = ObservedDict()
        self.update(items or {})

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        old = self._items.get(key)
        if value is old and key in self._items:  # as after `state["step"] += 1`
            return
        require_writable(self, "state")
        # A buffer stays itself, so that writes to it arrive, unless it has a name here already.
        is_new_buffer = isinstance(value, Buffer) and all(value is not x for x in self.values())
        if is_new_buffer or not _is_array(value):
            self._items[key] = value
        elif isinstance(old, Buffer):
            BufferName(self._items, key).assign(detach(storable(value)))
        else:
            self._items[key] = Buffer(detach(storable(value)))

    def __delitem__(self, key: Any) -> None:
        require_writable(self, "state")
        del self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._items else default

    def pop(self, key: Any, *default: Any) -> Any:
        require_writable(self, "state")
        return self._items.pop(key, *default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self._items:
            self[key] = default
        return self[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(dict(self._items))


class States(State):
    """``optimizer.state``, which has a ``State`` for any key."""

    def __getitem__(self, key: Any) -> Any:
        if key not in self._items or type(self._items[key]) is dict:
            self[key] = State(self._items.get(key))
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) is dict and sys.getrefcount(value) > _UNSHARED:
            # After `state = self.state[p] = {}`, writes go to this dict until it is looked up.
            value.update(State(value))
        elif isinstance(value, Mapping) and not isinstance(value, State):
            value = State(value)
        super().__setitem__(key, value)


class _Probe:
    def __setitem__(self, counts: list[int], value: object) -> None:
        counts.append(sys.getrefcount(value))


def _references_to_a_literal() -> int:
    counts: list[int] = []
    _Probe()[counts] = {}
    return counts[0]


_UNSHARED = _references_to_a_literal()


def _is_array(value: Any) -> bool:
    return isinstance(unwrap(value), (jax.Array, np.ndarray))


class Handwritten(WithGroups[Entries]):
    """Groups and a free ``state``, with their saving. A subclass adds the step."""

    _HAS_OWN_GROUPS = False

    def __init__(self, params: Any, defaults: Mapping[str, Any]) -> None:
        self.state = States()
        super().__init__(params, defaults)

    def __setattr__(self, name: str, value: Any) -> None:
        # torch code starts afresh with `self.state = defaultdict(dict)`.
        is_plain_state = name == "state" and isinstance(value, dict) and self._has_own_step()
        super().__setattr__(name, States(value) if is_plain_state else value)
        if is_plain_state:  # A wrapper may never call __init__.
            keep_beside_parameters(self, now=False)

    def _has_own_step(self) -> bool:
        return getattr(self, "tx", None) is None

    def _new_group(self, entries: dict[str, Any]) -> Entries:
        return Entries(entries)

    def _listed_parameters(self) -> list[Parameter]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients of this optimizer's parameters, which ``nn.backward`` adds up.

        Args:
            set_to_none: If True, each ``.grad`` becomes None. If False, existing gradients are
                filled with zeros.
        """
        if self._has_own_step():  # A wrapper takes over the groups of another optimizer.
            zero_gradients(self._listed_parameters(), set_to_none)
        else:
            super().zero_grad(set_to_none)

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        if not hasattr(self, "param_groups"):  # Its __init__ has failed.
            return
        yield from super()._state_slots()
        # Any other kind of state is that of an optimizer inside this one.
        for key, state in self.state.items() if isinstance(self.state, State) else ():
            is_own = isinstance(key, Parameter)
            for value in state.values() if isinstance(state, State) else [state]:
                if isinstance(value, Buffer):
                    yield value._slot, key if is_own else self._listed_parameters()[0]

    def state_dict(self) -> dict[str, Any]:
        positions = {parameter: i for i, parameter in enumerate(self._listed_parameters())}
        states = {positions.get(key, key): _snapshot(state) for key, state in self.state.items()}
        return {"state": states, "param_groups": self._saved_groups()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        with self._naming_the_class():
            check_layout(state_dict, self.param_groups)
        groups = state_dict["param_groups"]
        keys = (key for group in groups for key in group["params"])
        parameters = dict(zip(keys, self._listed_parameters(), strict=True))
        state = States()
        for key, saved in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = {
                    n: _loaded(x, n, parameters[key]) for n, x in saved.items()
                }
            else:
                state[key] = _loaded(saved, "step", self._listed_parameters()[0])
        with HeldInterrupts():
            self._load_settings(list(map(_loaded_settings, groups, self.param_groups)))
            self.state = state
            # As in torch, where a subclass fills in what an older state lacks.
            self.__setstate__({"state": state, "param_groups": self.param_groups})


def _snapshot(value: Any) -> Any:
    if isinstance(value, State):
        return {name: _snapshot(item) for name, item in value.items()}
    return jax.tree.map(unwrap, value, is_leaf=is_stateful)


def _loaded_settings(saved: Mapping[str, Any], group: Entries) -> dict[str, Any]:
    """An array that steps keep in a group would, in NumPy, compile each of them again."""
    settings = settings_of(saved)
    for name, value in settings.items():
        is_kept = name not in group or isinstance(group[name], jax.Array)
        if is_kept and isinstance(value, np.ndarray) and value.dtype != np.float64:
            settings[name] = as_array(value)
    return settings


def _loaded(saved: Any, name: str, parameter: Parameter) -> Any:
    """As in torch, floats take the parameter's dtype, unless they count steps."""

    def load(leaf: Any) -> Any:
        if not hasattr(leaf, "__array__") or isinstance(leaf, np.generic):
            return leaf
        array, like = as_array(leaf), parameter._slot.peek()
        if name != "step" and is_inexact(array) and is_inexact(like):
            array = array.astype(like.dtype)
        if not is_eager() or placement_of(like) is None:
            return array
        return place(array, state_sharding(array.shape, like.shape, like.sharding))

    return jax.tree.map(load, saved, is_leaf=is_stateful)
