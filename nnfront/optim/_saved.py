"""Reading an optimizer's saved state, as any version of torch wrote it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._cells.cells import Parameter
from .._state.foreign import as_numpy
from ._entries import MEMBERSHIP, Entries
from ._group import Loads, ParamGroup
from ._rule import Rule
from ._settings import split_rate

SCHEDULE_STEP = "schedule_step"


class SavedGroup(NamedTuple):
    """One group of a saved state, checked and ready to write."""

    settings: dict[str, Any]
    writes: Loads
    # The number of steps that the optimizer had taken, if the state tells.
    steps_taken: int | None
    # The positions that have state, but a count of 0.
    given: frozenset[int]


def read_groups(
    state_dict: Any,
    groups: Sequence[ParamGroup],
    rule_type: type[Rule],
    newer_settings: Mapping[str, Any],
) -> list[SavedGroup]:
    """Checks everything, and changes nothing.

    ``newer_settings`` are those that an old state may lack, with the values that it stands for.
    """
    check_layout(state_dict, groups)
    if strays := [key for key in state_dict["state"] if not isinstance(key, int)]:
        raise ValueError(f"it has state for {strays}, which none of its groups lists.")
    return [
        _read_group({**newer_settings, **saved}, state_dict["state"], group, rule_type)
        for saved, group in zip(state_dict["param_groups"], groups, strict=True)
    ]


def check_layout(state_dict: Any, groups: Sequence[Entries]) -> None:
    """That it has groups of these sizes, and state only for their parameters."""
    if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
        found = list(state_dict) if isinstance(state_dict, Mapping) else type(state_dict).__name__
        raise ValueError(f"expected a dict with 'state' and 'param_groups', but got {found}.")
    saved_groups, states = state_dict["param_groups"], state_dict["state"]
    saved_sizes, sizes = ([len(x.get("params", ())) for x in xs] for xs in (saved_groups, groups))
    if saved_sizes != sizes:
        raise ValueError(f"its groups have {saved_sizes} parameters, but these have {sizes}.")
    listed = {key for saved in saved_groups for key in saved["params"]}
    if strays := [key for key in states if isinstance(key, int) and key not in listed]:
        raise ValueError(f"it has state for {strays}, which none of its groups lists.")


def settings_of(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in saved.items() if name not in (*MEMBERSHIP, SCHEDULE_STEP)}


def _read_group(
    saved: dict[str, Any], states: Mapping[Any, Any], group: ParamGroup, rule_type: type[Rule]
) -> SavedGroup:
    required = ["lr", *rule_type.setting_names()]
    if missing := [name for name in required if name not in saved]:
        raise ValueError(f"its groups lack {missing}, so it comes from another kind of optimizer.")
    settings = {name: rule_type.checked(name, value) for name, value in settings_of(saved).items()}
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
    # SGD saves no count, but momentum that has not begun shows that it has taken no step.
    has_not_begun = rule.moment_names(2) and steps and not any(states.values())
    count = max(steps, default=0) if rule.COUNTS or has_not_begun else None
    if SCHEDULE_STEP in saved:
        count = checked_count(saved[SCHEDULE_STEP])
    given = frozenset(i for i, state in enumerate(own_states) if state and not steps[i])
    return SavedGroup(settings, group.plan_load(rule, steps, own_states), count, given)


def _check_state(key: Any, state: dict[str, Any], parameter: Parameter, rule: Rule) -> None:
    needed = [*rule.COUNTS, *rule.moment_names(parameter.ndim)]
    if not set(needed) <= state.keys() <= {"step", *rule.ALL_MOMENTS}:
        raise ValueError(f"parameter {key!r} has {list(state)}, but its settings need {needed}.")
    for name, value in state.items():
        # An old torch kept a parameter's own numbers in Python.
        shape = () if isinstance(value, (int, float)) else getattr(value, "shape", None)
        if name != "step" and shape != rule.shape_of(name, parameter.shape):
            raise ValueError(
                f"the {name} of parameter {key!r} has shape {shape}, but the parameter in that "
                f"place has {parameter.shape}. Parameters are matched by their order."
            )


def checked_count(value: Any) -> int:
    array = as_numpy(value)
    number = array.item() if array.size == 1 and array.dtype.kind in "iufV" else -1
    if not (0 <= number < 2**31 and number == int(number)):
        raise ValueError(f"a step count must be a whole number, 0 or more, but got {value!r}.")
    return int(number)
