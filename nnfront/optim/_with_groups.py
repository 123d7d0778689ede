"""What optimizers in torch's manner share: defaults, and groups of parameters."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax.numpy as jnp

from .._cells.cells import Parameter
from .._cells.moving import keep_beside_parameters
from .._module.module import Module
from .._state.iterators import drain
from .._state.slot import Slot
from .._state.stateful import ObservedDict, raw_attributes
from ._base import Key, OptimizerBase, keyed_parameters
from ._entries import MEMBERSHIP, Entries
from ._resuming import Resume, resumes

Group = TypeVar("Group", bound=Entries)
# All that exist, among which a wrapper and the optimizer inside it find each other.
_optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()


class WithGroups(OptimizerBase, Generic[Group]):
    """An optimizer with ``defaults`` and ``param_groups``."""

    _HAS_OWN_GROUPS: ClassVar[bool] = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        _optimizers[self] = None
        return self

    def __init__(self, params: Any, defaults: Mapping[str, Any]) -> None:
        self.defaults = ObservedDict(defaults)
        self.param_groups: tuple[Group, ...] = ()
        if isinstance(params, Parameter):
            raise TypeError(
                "An optimizer takes a module or a list of parameters, not a single one."
            )
        params = _listed(params)
        is_grouped = isinstance(params, list) and params and isinstance(params[0], Mapping)
        for group in params if is_grouped else [{"params": params}]:
            self.add_param_group(group)
        if not self._parameters:
            raise ValueError(
                f"{type(self).__name__} got no parameters. Layers in a plain list are not "
                "registered, and model.parameters() can be gone through only once."
            )
        keep_beside_parameters(self, now=False)

    @abstractmethod
    def _new_group(self, entries: dict[str, Any]) -> Group: ...

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        for group in self.param_groups:
            yield from group.state_slots()

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Start training more parameters, such as those of a layer that has just been unfrozen.

        Args:
            param_group: A dict whose entry ``"params"`` is a module or its parameters, none of
                which may be in an earlier group. Other entries, such as ``"lr"``, replace the
                optimizer's defaults for this group.
        """
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError(
                f"A parameter group is a dict with the entry 'params', but got {param_group!r}."
            )
        keyed = _group_members(param_group["params"])
        held = {parameter for group in self.param_groups for parameter in group["params"]}
        if repeated := [key for key, parameter in keyed.items() if parameter in held]:
            raise ValueError(
                f"Parameters {repeated} of group {len(self.param_groups)} are already in an "
                "earlier group. Each parameter belongs to one group."
            )
        sharers = self._sharing_groups()
        defaults = [raw_attributes(x).get("defaults", {}) for x in sharers if x is not self]
        entries = dict(ChainMap(dict(param_group), getattr(self, "defaults", {}), *defaults))
        entries["params"] = tuple(keyed.values())
        if keyed and 0 not in keyed:
            entries["param_names"] = tuple(keyed)
        if entries.get("differentiable"):
            raise NotImplementedError(
                "differentiable=True is not supported, as a step writes detached values. To "
                "differentiate through an update, use nn.functionalize with optax."
            )
        # A built-in optimizer, inside a wrapper, needs its own kind of group.
        group = max(sharers, key=lambda x: x._HAS_OWN_GROUPS)._new_group(entries)
        if group.schedule() is None and isinstance(lr := group.get("lr"), float) and lr < 0:
            raise ValueError(f"An optimizer's lr must be 0 or more, but got {lr}.")
        groups = (*self.param_groups, group)
        for optimizer in sharers:
            optimizer.param_groups = groups
            optimizer._parameters = ObservedDict(optimizer._keyed())

    def _sharing_groups(self) -> list[WithGroups[Any]]:
        """Those that hold these ``param_groups``, which in torch are one list that grows."""
        groups = self.param_groups
        alive = (reference() for reference in _optimizers.keyrefs()) if groups else ()
        holders = [
            x for x in alive if x is not None and raw_attributes(x).get("param_groups") is groups
        ]
        return holders or [self]

    def _keyed(self) -> dict[Key, Parameter]:
        """By name if every parameter has one of its own, and otherwise by position."""
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        names = [name for group in self.param_groups for name in group.get("param_names", ())]
        keys = names if len(set(names)) == len(parameters) else range(len(parameters))
        return dict(zip(keys, parameters, strict=True))

    def _saved_groups(self) -> list[dict[str, Any]]:
        """The groups as dicts, with the position of each parameter in its place."""
        groups, start = [], 0
        for group in self.param_groups:
            groups.append({**group, "params": list(range(start, start + len(group["params"])))})
            if "param_names" in group:
                groups[-1]["param_names"] = list(group["param_names"])
            start += len(group["params"])
        return groups

    def _load_settings(self, saved: Sequence[Mapping[str, Any]]) -> None:
        for group, settings in zip(self.param_groups, saved, strict=True):
            for name in group.keys() - {*settings, *MEMBERSHIP}:
                del group[name]
            schedule = group.schedule()
            group.restore(settings if schedule is None else {**settings, "lr": schedule})
        is_midway = any("initial_lr" in x and x["initial_lr"] != x["lr"] for x in saved)
        resumes[self.param_groups[0]] = Resume(is_midway)

    @contextmanager
    def _naming_the_class(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(
                f"Cannot load this state into {type(self).__name__}: {error}"
            ) from None

    def __repr__(self) -> str:
        groups = "".join(f"  {group!r},\n" for group in self.param_groups)
        return f"{type(self).__name__}(\n{groups})"


def refuse_complex(parameters: Iterable[Parameter]) -> None:
    for position, parameter in enumerate(parameters):
        if jnp.issubdtype(parameter.dtype, jnp.complexfloating):
            raise TypeError(
                f"nn.optim trains real parameters, but number {position} is {parameter.dtype}. "
                "Keep its real and imaginary parts in a real array."
            )


def _listed(params: Any) -> Any:
    """Parameters or groups as a list, unless their container gives them names or has no order."""
    return list(params) if isinstance(params, (Iterator, Sequence, ValuesView)) else params


def _group_members(params: Any) -> dict[Key, Parameter]:
    if isinstance(params, Iterator):
        params, begun = drain(params)
        if begun and not params:
            raise ValueError(
                "A parameter group got no parameters, as its iterator is used up. Call "
                "model.parameters() afresh for each group, or keep list(model.parameters())."
            )
    params = [params] if isinstance(params, Parameter) else _listed(params)
    if isinstance(params, Module):
        params = list(params.named_parameters())
    if not isinstance(params, list):
        return keyed_parameters(params)
    keyed = keyed_parameters(params) if params else {}
    if len(keyed) < len(params):
        raise ValueError(
            "A parameter group has duplicate parameters, as when two models that share a layer "
            "each give theirs. torch would update those twice in a step. List each once, as "
            "list(dict.fromkeys(params)) does."
        )
    return keyed
