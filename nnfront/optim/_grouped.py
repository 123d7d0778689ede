"""What torch's optimizers share: parameter groups, the step, and saving."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, ClassVar

import jax.numpy as jnp

from .._cells import Parameter
from .._module import Module
from .._moving import follow
from .._optimizer import Key, Optimizer, keyed_parameters
from .._state.interrupts import HeldInterrupts
from .._state.slot import Slot
from .._state.stateful import Registry
from .._transforms.grad_mode import grad_mode
from ._group import MEMBERSHIP, ParamGroup, Writes, counter
from ._rules import Rule
from ._saved import SCHEDULE_STEP, read_groups
from ._state_view import OptimizerState


class GroupedOptimizer(Optimizer):
    """An optimizer that makes a transformation from each group's settings, on every step."""

    _RULE: ClassVar[type[Rule]]
    # Settings that old saved states lack, with the values that they then stand for.
    _NEWER_SETTINGS: ClassVar[Mapping[str, Any]]

    def __init__(self, params: Any, **defaults: Any) -> None:
        self.defaults = Registry(defaults)
        self.param_groups: tuple[ParamGroup, ...] = ()
        if isinstance(params, Parameter):
            raise TypeError(
                "An optimizer takes a module or a list of parameters, not a single one."
            )
        params = _listed(params)
        grouped = isinstance(params, list) and params and isinstance(params[0], Mapping)
        for group in params if grouped else [{"params": params}]:
            self.add_param_group(group)
        if not self._parameters:
            raise ValueError(
                f"{type(self).__name__} got no parameters. Layers in a plain list are not "
                "registered, and model.parameters() can be gone through only once."
            )
        # What a schedule is given: the steps of the optimizer, not those of any one parameter.
        self._count = Slot(counter(0, tuple(self._parameters.values())))
        follow(self, now=False)

    def _state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        yield self._count, next(iter(self._parameters.values()))
        for group in self.param_groups:
            yield from group.state_slots()

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters: ``{"params": ...}``, with any settings of their own."""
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
        entries = {**self.defaults, **param_group, "params": tuple(keyed.values())}
        if keyed and 0 not in keyed:
            entries["param_names"] = tuple(keyed)
        group = ParamGroup(entries, self._RULE)
        if isinstance(lr := group["lr"], float) and lr < 0:
            raise ValueError(f"An optimizer's lr must be 0 or more, but got {lr}.")
        self.param_groups = (*self.param_groups, group)
        self._parameters = Registry(self._keyed())

    def _keyed(self) -> dict[Key, Parameter]:
        """By name if every parameter has one of its own, and otherwise by position."""
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        names = [name for group in self.param_groups for name in group.get("param_names", ())]
        keys = names if len(set(names)) == len(parameters) else range(len(parameters))
        return dict(zip(keys, parameters, strict=True))

    @property
    def state(self) -> OptimizerState:
        """Each parameter's step count and running averages, to read and edit as in torch."""
        return OptimizerState(self.param_groups)

    @state.setter
    def state(self, states: Mapping[Parameter, Any]) -> None:
        self.state.replace(states)

    def step(self, grads: Mapping[str, Any] | Callable[[], Any] | None = None, **extra: Any) -> Any:
        """Update the parameters from their ``.grad``, or from the dict that ``nn.grad`` returned.

        A parameter with no gradient does not move, and its state and step count stay as they are.
        A function, passed first or as ``closure``, is called to set the gradients, and its result
        is returned.
        """
        closure = extra.pop("closure", None)
        if callable(grads):
            closure, grads = grads, None
        if extra:
            raise TypeError(f"{type(self).__name__}.step takes no {list(extra)}.")
        with grad_mode(True):
            loss = None if closure is None else closure()
        parameters, count = self._parameters, self._count.read()
        gradients = {parameters[key]: grad for key, grad in self._gradients(grads).items()}
        writes: Writes = [(self._count, count + 1)]
        for group in self.param_groups:
            writes += group.plan_step(gradients, count)
        with HeldInterrupts():
            for slot, array in writes:
                slot.write(array, "The optimizer's step")
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A snapshot in torch's layout: ``"state"`` by position, and ``"param_groups"``.

        A schedule is saved as its current rate, with its position under ``"schedule_step"``.
        """
        states: dict[int, Any] = {}
        groups, start = [], 0
        for group in self.param_groups:
            states |= {start + position: state for position, state in group.saved_states()}
            saved = {**group, "params": list(range(start, start + len(group["params"])))}
            if "param_names" in group:
                saved["param_names"] = list(group["param_names"])
            if (schedule := group.schedule()) is not None:
                count = self._count.read()
                saved |= {"lr": float(schedule(count)), SCHEDULE_STEP: int(count)}
            groups.append(saved)
            start += len(group["params"])
        return {"state": states, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a state that this class, or its namesake in any torch, has saved.

        Parameters are matched by position, and the saved settings replace the current ones, except
        that a schedule stays. If anything does not fit, nothing changes.
        """
        try:
            loaded = read_groups(state_dict, self.param_groups, self._RULE, self._NEWER_SETTINGS)
        except ValueError as error:
            raise ValueError(
                f"Cannot load this state into {type(self).__name__}: {error}"
            ) from None
        counts = [saved.steps_taken for saved in loaded if saved.steps_taken is not None]
        if not counts and any(group.schedule() for group in self.param_groups):
            warnings.warn(
                "The saved state does not say how many steps were taken, so the learning rate "
                f"schedule starts from 0. Put the number under {SCHEDULE_STEP!r} in a saved group.",
                stacklevel=2,
            )
        count = counter(max(counts, default=0), tuple(self._parameters.values()))
        with HeldInterrupts():
            self._count.write(count, "The optimizer's new state")
            for group, saved in zip(self.param_groups, loaded, strict=True):
                for name in group.keys() - {*saved.settings, *MEMBERSHIP}:
                    del group[name]
                group.update(saved.settings, lr=group.schedule() or saved.settings["lr"])
                for slot, array in saved.writes:
                    slot.write(array)

    def __repr__(self) -> str:
        groups = "".join(f"  {group!r},\n" for group in self.param_groups)
        return f"{type(self).__name__}(\n{groups})"


def _listed(params: Any) -> Any:
    """Parameters or groups as a list, unless their container gives them names or has no order."""
    return list(params) if isinstance(params, (Iterator, Sequence, ValuesView)) else params


def _group_members(params: Any) -> dict[Key, Parameter]:
    params = [params] if isinstance(params, Parameter) else _listed(params)
    if isinstance(params, Module):
        params = list(params.named_parameters())
    keyed = {} if isinstance(params, list) and not params else keyed_parameters(params)
    for key, parameter in keyed.items():
        if jnp.issubdtype(parameter.dtype, jnp.complexfloating):
            raise TypeError(
                f"nn.optim trains real parameters, but {key!r} is {parameter.dtype}. Keep its real "
                "and imaginary parts in a real array."
            )
    return keyed
