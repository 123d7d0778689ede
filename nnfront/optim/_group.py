"""A parameter group: its settings, and the state of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

from .._arrays import cast_like
from .._cells import Parameter
from .._state.slot import Slot
from .._state.stateful import Registry, Stateful, require_writable
from ._rules import Moments, Rule, State
from ._settings import checked_setting, join_rate, split_rate

MEMBERSHIP = ("params", "param_names")
Writes = list[tuple[Slot, jax.Array | None]]


class ParamGroup(Stateful, MutableMapping[str, Any]):
    """An item of ``optimizer.param_groups``. It is read and edited like a dict.

    A number under ``"lr"`` is kept in an array, and so is an input of a compiled step. All other
    entries are constants of that step.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, entries: Mapping[str, Any], rule_type: type[Rule]) -> None:
        self._rule_type = rule_type
        # Under "lr" is the schedule, or None while the rate is in its slot.
        self._entries = Registry({name: entries[name] for name in MEMBERSHIP if name in entries})
        self._rate = Slot(split_rate(0))
        self.update({name: value for name, value in entries.items() if name not in MEMBERSHIP})
        self._steps = Slot(counter(np.zeros(len(self["params"])), self["params"]))
        self._moments = Registry()
        for position, parameter in enumerate(self["params"]):
            # Made now, since state that appears in the first step would cause a second compile.
            needed = self.rule().moment_names() if parameter.requires_grad else []
            for name in rule_type.ALL_MOMENTS:
                self._moments[position, name] = Slot(_zeros(parameter) if name in needed else None)

    def __getitem__(self, name: str) -> Any:
        value = self._entries[name]
        return join_rate(self._rate.read()) if name == "lr" and value is None else value

    def __setitem__(self, name: str, value: Any) -> None:
        if name in MEMBERSHIP:
            raise TypeError(f"A group's {name!r} cannot change. Use optimizer.add_param_group.")
        require_writable(self, name)
        if name != "lr":
            self._entries[name] = checked_setting(name, value)
        elif callable(value):
            self._entries[name] = value
        else:
            self._rate.write(split_rate(value), "The new learning rate")
            if name not in self._entries or self._entries[name] is not None:
                self._entries[name] = None

    def __delitem__(self, name: str) -> None:
        if name in (*MEMBERSHIP, "lr", *vars(self.rule())):
            raise TypeError(f"The optimizer needs the group's {name!r}, so it cannot be deleted.")
        require_writable(self, name)
        del self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        shown = [f"{name!r}: {value!r}" for name, value in self.items() if name not in MEMBERSHIP]
        return f"{{'params': <{len(self['params'])} parameters>, {', '.join(shown)}}}"

    def rule(self) -> Rule:
        return self._rule_type.of(self._entries)

    def schedule(self) -> optax.Schedule | None:
        return self._entries["lr"]

    def state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        """Each array that has to move when a parameter does, with that parameter."""
        parameters = self["params"]
        if parameters:
            yield self._steps, parameters[0]
            # A rate from Python is on no device in particular, unlike one that a step worked out.
            if self._rate.peek().committed:
                yield self._rate, parameters[0]
        for (position, _), slot in self._moments.items():
            yield slot, parameters[position]

    def _needed_moments(self, position: int, names: list[str]) -> Moments:
        parameter, moments = self["params"][position], {}
        for name in names:
            held = self._moments[position, name].read()
            if held is not None and held.shape != parameter.shape:
                raise RuntimeError(
                    f"A parameter's shape went from {held.shape} to {parameter.shape} after the "
                    "optimizer was given it. Make a new optimizer."
                )
            moments[name] = _zeros(parameter) if held is None else held
        return moments

    def plan_step(self, gradients: Mapping[Parameter, jax.Array], count: jax.Array) -> Writes:
        """The writes that make up one step, for the parameters that have a gradient."""
        moving = {i: p for i, p in enumerate(self["params"]) if p in gradients}
        if not moving:
            return []
        rule, schedule = self.rule(), self.schedule()
        names = rule.moment_names()
        values, moments, steps = _step(
            rule,
            tuple(moving),
            self._rate.read() if schedule is None else split_rate(schedule(count)),
            [parameter.detach() for parameter in moving.values()],
            [gradients[parameter] for parameter in moving.values()],
            State(self._steps.read(), [self._needed_moments(i, names) for i in moving]),
        )
        # Plain SGD does not count, so that momentum can start later as it would in torch.
        writes: Writes = [(self._steps, steps)] if names else []
        for (position, parameter), value, new in zip(moving.items(), values, moments, strict=True):
            writes.append((parameter._slot, value))
            writes.extend((self._moments[position, name], new[name]) for name in names)
        return writes

    def held_moments(self, position: int) -> list[str]:
        names = self._rule_type.ALL_MOMENTS
        return [name for name in names if self._moments[position, name].peek() is not None]

    def saved_states(self) -> Iterator[tuple[int, dict[str, jax.Array]]]:
        """The positions and states of the parameters that have taken a step."""
        rule = self.rule()
        for position, step in enumerate(np.asarray(self._steps.read())):
            if step:
                names = self.held_moments(position) + rule.moment_names()
                moments = self._needed_moments(position, names)
                yield position, ({"step": jnp.asarray(step)} if rule.SAVES_STEP else {}) | moments

    def plan_load(self, rule: Rule, steps: list[int], states: list[dict[str, Any]]) -> Writes:
        """The writes that put checked step counts and averages in place."""
        writes: Writes = [(self._steps, counter(steps, self["params"]))]
        for position, state in enumerate(states):
            writes += self.plan_moments(position, rule, state)
        return writes

    def plan_moments(self, position: int, rule: Rule, state: Mapping[str, Any]) -> Writes:
        """The writes that give one parameter these averages, and start its others afresh."""
        parameter = self["params"][position]
        writes: Writes = []
        for name in rule.ALL_MOMENTS:
            slot = self._moments[position, name]
            if name in state:
                writes.append((slot, cast_like(state[name], parameter._slot.peek())))
            else:
                needed = parameter.requires_grad and name in rule.moment_names()
                writes.append((slot, _zeros(parameter) if needed else None))
        return writes


def _zeros(parameter: Parameter) -> jax.Array:
    like = parameter._slot.peek()
    if isinstance(like, jax.core.Tracer):
        return jnp.zeros_like(like)
    return cast_like(np.zeros(like.shape, like.dtype), like)


def counter(counts: Any, parameters: tuple[Parameter, ...]) -> jax.Array:
    """``counts``, placed where a step on these parameters will leave them."""
    like = parameters[0]._slot.peek() if parameters else None
    placement = None
    if like is not None and not isinstance(like, jax.core.Tracer) and like.committed:
        placement = like.sharding
        if isinstance(placement, NamedSharding):
            placement = NamedSharding(placement.mesh, PartitionSpec())
    placed: jax.Array = jax.device_put(np.asarray(counts, np.int32), placement)
    return placed


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    rule: Rule,
    positions: tuple[int, ...],
    rate: jax.Array,
    values: list[jax.Array],
    grads: list[jax.Array],
    state: State,
) -> tuple[list[jax.Array], list[Moments], jax.Array]:
    """``state`` has the whole group's step counts, and the averages of those at ``positions``."""
    own_steps = state.steps[np.array(positions)]
    tx = rule.transformation(jnp.asarray(join_rate(rate)))
    changes, new = tx.update(grads, State(own_steps, state.moments), values)
    steps = state.steps + np.isin(np.arange(len(state.steps)), positions).astype(np.int32)
    return jax.lax.stop_gradient((optax.apply_updates(values, changes), new.moments, steps))
