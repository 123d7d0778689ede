"""The entries of a checkpoint: what each kind saves, where it wants it back, and how it loads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._cells.base import CellBase
from .._io.saving import fields_of, split_structure
from .._module.module import Module
from .._state.interrupts import HeldInterrupts
from ..optim._grouped import GroupedOptimizer
from ..optim._optimizer import Optimizer

Shapes = Mapping[str, tuple[int, ...]]


def loads_in_place(value: object) -> bool:
    has_methods = hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")
    return has_methods or isinstance(value, CellBase)


def _has_groups(value: object) -> bool:
    """Whether it is an optimizer in torch's manner, whose state grows as it steps."""
    return isinstance(value, Optimizer) and hasattr(value, "param_groups")


def snapshot(value: Any) -> Any:
    if isinstance(value, CellBase):
        return value.detach()
    return value.state_dict() if loads_in_place(value) else value


def split(name: str, value: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """An entry's arrays by their paths, and the metadata from which to put it together."""
    parts = split_structure({name: snapshot(value)})
    if not loads_in_place(value):
        _refuse_nested(name, value)
    return parts


def _refuse_nested(name: str, value: Any) -> None:
    if loads_in_place(value):
        raise TypeError(
            f"The entry {name!r} has a {type(value).__name__} inside, which would not be loaded in "
            "place. Give that an entry of its own."
        )
    value = fields_of(value) or value
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            _refuse_nested(name, item)


def destinations(name: str, value: Any) -> dict[str, Any]:
    """By path, the arrays whose placement the saved ones are to take."""
    if not isinstance(value, GroupedOptimizer):
        return split(name, value)[0]
    # Before its first step, such an optimizer's state_dict lists no averages.
    rule = value._RULE
    averages = [
        {name: p for name in rule.ALL_MOMENTS if rule.shape_of(name, p.shape) == p.shape}
        for p in value._parameters.values()
    ]
    return split_structure({name: {"state": averages}})[0]


def sharding_of(destination: Any) -> jax.sharding.Sharding | None:
    """The sharding to read a saved array into, or None to read it whole into NumPy."""
    is_placed = isinstance(destination, jax.Array) and destination.committed
    if not is_placed or (jax.process_count() > 1 and destination.is_fully_addressable):
        return None
    sharding: jax.sharding.Sharding = destination.sharding
    return sharding


def mismatches(value: Any, present: Mapping[str, Any], saved: Shapes) -> list[str]:
    """What can be told before any array is read. ``load_state_dict`` checks the rest."""
    if not isinstance(value, (Module, Optimizer, CellBase)) or (
        _has_groups(value) and not isinstance(value, GroupedOptimizer)
    ):
        return []
    problems = []
    for path in {**present, **saved}:
        if "._extra_state" in path:
            continue
        if path in present and path in saved:
            if (shape := np.shape(present[path])) != saved[path]:
                problems.append(f"{path!r} has shape {shape}, but {saved[path]} was saved")
        elif not _has_groups(value):
            problems.append(f"{path!r} is {'unexpected' if path in saved else 'missing'}")
    return problems


def load_all(targets: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    """Loads every target or, if one refuses, none."""
    before = {}
    with HeldInterrupts():
        try:
            for name, target in targets.items():
                earlier = snapshot(target)
                _require_same_names(target, earlier, saved[name])
                _load(target, saved[name])
                before[name] = earlier
        except Exception as error:
            for loaded, earlier in reversed(before.items()):
                _load(targets[loaded], earlier)
            error.add_note(f"  in the checkpoint's entry {name!r}; nothing changed")
            raise


def _load(target: Any, state: Any) -> None:
    if isinstance(target, CellBase):
        target.copy_(state)
    else:
        target.load_state_dict(state)


def _require_same_names(target: Any, present: Any, saved: Any) -> None:
    """These optimizers match by position, so parameters in a new order would swap their state."""
    if not _has_groups(target) or not isinstance(saved, Mapping):
        return
    for group, saved_group in zip(
        present["param_groups"], saved.get("param_groups", ()), strict=False
    ):
        names = group.get("param_names", ()), saved_group.get("param_names", ())
        for name, saved_name in zip(*names, strict=False):
            if name != saved_name:
                raise ValueError(
                    f"The optimizer has the parameter {name!r} where the saved one had "
                    f"{saved_name!r}. Give it the same parameters in the same order."
                )
