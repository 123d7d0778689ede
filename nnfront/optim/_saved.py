"""Reading an optimizer's saved state, as any version of torch wrote it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._cells import Parameter
from ._group import MEMBERSHIP, ParamGroup, Writes
from ._rules import Rule
from ._settings import checked_setting, split_rate

SCHEDULE_STEP = "schedule_step"


class SavedGroup(NamedTuple):
    settings: dict[str, Any]
    writes: Writes
    # The number of steps that the optimizer had taken, if the state tells.
    steps_taken: int | None


def read_groups(
    state_dict: Any,
    groups: Sequence[ParamGroup],
    rule_type: type[Rule],
    newer_settings: Mapping[str, Any],
) -> list[SavedGroup]:
    """Checks and converts everything, and changes nothing.

    ``newer_settings`` are those that an old state may lack, with the values that it stands for.
    """
    if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
        found = list(state_dict) if isinstance(state_dict, Mapping) else type(state_dict).__name__
        raise ValueError(f"expected a dict with 'state' and 'param_groups', but got {found}.")
    saved_groups, states = state_dict["param_groups"], state_dict["state"]
    saved_sizes, sizes = ([len(x.get("params", ())) for x in xs] for xs in (saved_groups, groups))
    if saved_sizes != sizes:
        raise ValueError(f"its groups have {saved_sizes} parameters, but these have {sizes}.")
    listed = {key for saved in saved_groups for key in saved["params"]}
    if strays := [key for key in states if key not in listed]:
        raise ValueError(f"it has state for {strays}, which none of its groups lists.")
    return [
        _read_group({**newer_settings, **saved}, states, group, rule_type)
        for saved, group in zip(saved_groups, groups, strict=True)
    ]


def _read_group(
    saved: dict[str, Any], states: Mapping[Any, Any], group: ParamGroup, rule_type: type[Rule]
) -> SavedGroup:
    required = ["lr", *(field.name for field in dataclasses.fields(rule_type))]
    if missing := [name for name in required if name not in saved]:
        raise ValueError(f"its groups lack {missing}, so it comes from another kind of optimizer.")
    settings = {
        name: checked_setting(name, value)
        for name, value in saved.items()
        if name not in (*MEMBERSHIP, SCHEDULE_STEP)
    }
    split_rate(settings["lr"])
    rule = rule_type.of(settings)
    steps, own_states = [], []
    # Old keys are memory addresses, so only their order says which parameter they mean.
    for key, parameter in zip(saved["params"], group["params"], strict=True):
        state = {name: value for name, value in states.get(key, {}).items() if value is not None}
        if state:
            _check_state(key, state, parameter, rule)
        steps.append(checked_count(state.get("step", 1)) if state else 0)
        own_states.append(state)
    count = max(steps, default=0) if rule.SAVES_STEP else None
    if SCHEDULE_STEP in saved:
        count = checked_count(saved[SCHEDULE_STEP])
    return SavedGroup(settings, group.plan_load(rule, steps, own_states), count)


def _check_state(key: Any, state: dict[str, Any], parameter: Parameter, rule: Rule) -> None:
    needed = ["step"] * rule.SAVES_STEP + rule.moment_names()
    if not set(needed) <= state.keys() <= {"step", *rule.ALL_MOMENTS}:
        raise ValueError(f"parameter {key!r} has {list(state)}, but its settings need {needed}.")
    for name, value in state.items():
        shape = getattr(value, "shape", None)
        if name != "step" and shape != parameter.shape:
            raise ValueError(
                f"the {name} of parameter {key!r} has shape {shape}, but the parameter in that "
                f"place has {parameter.shape}. Parameters are matched by their order."
            )


def checked_count(value: Any) -> int:
    array = np.asarray(value)
    number = array.item() if array.size == 1 and array.dtype.kind in "iuf" else -1
    if not (0 <= number < 2**31 and number == int(number)):
        raise ValueError(f"a step count must be a whole number, 0 or more, but got {value!r}.")
    return int(number)
