"""A parameter group of a built-in optimizer: its rule, and the state of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .._arrays.convert import placement_of
from .._arrays.loading import Checked, checked_like, made
from .._arrays.views import known_item, view_of
from .._cells.cells import Data, Parameter
from .._cells.uninitialized import is_lazy
from .._state.cell_kinds import BufferName, Reassignable
from .._state.foreign import as_numpy
from .._state.slot import Slot
from .._state.stateful import ObservedDict, raw_attributes
from .._state.values import is_host_array
from .._tracing.listening import library_only
from ._entries import Entries, checked_rate, rate_at
from ._rows import rows_of
from ._rule import Moments, Rule
from ._settings import join, split_rate

Writes = list[tuple[Slot, jax.Array | None]]
Loads = list[tuple[Slot, Checked | jax.Array | None]]


class Moment(Data, Reassignable):
    """The cell of one running average. As with a buffer, an assignment puts in a new one."""


class ParamGroup(Entries):
    """The entries that a ``Rule`` is made from, with what it keeps for each parameter."""

    # The positions that have been given state, and so have it even with a count of 0.
    _given: frozenset[int] = frozenset()

    def __init__(self, entries: Mapping[str, Any], rule_type: type[Rule], count: Slot) -> None:
        # The count is the optimizer's, for a schedule.
        self._rule_type, self._count = rule_type, count
        super().__init__(entries)
        self._steps = Slot(counter(np.zeros(len(self["params"])), self["params"]))
        self._moments = ObservedDict()
        for position, parameter in enumerate(self["params"]):
            rule_type.check_parameter(parameter._peek().shape)  # which a lazy one has too
            for name in rule_type.ALL_MOMENTS:
                self._moments[position, name] = Moment(Slot())
            # Made now, since state that appears in the first step would cause a second compile.
            for slot, new in self.plan_moments(position, self.rule(), {}):
                slot.write(made(new))

    def __getitem__(self, name: str) -> Any:
        if name == "lr" and (schedule := self.schedule()) is not None:
            return rate_at(schedule, self._count.read())
        return super().__getitem__(name)

    def _checked(self, name: str, value: Any) -> Any:
        if name == "lr":
            return checked_rate(value, self.schedule() is not None)
        return self._rule_type.checked(name, value)

    def _needed(self) -> tuple[str, ...]:
        return ("lr", *self._rule_type.setting_names())

    def rule(self) -> Rule:
        return self._rule_type.of(self._entries)

    def state_slots(self) -> Iterator[tuple[Slot, Parameter]]:
        yield from super().state_slots()
        parameters = self["params"]
        if parameters:
            yield self._steps, parameters[0]
        for (position, _), moment in self._moments.items():
            yield moment._slot, parameters[position]

    def place_of(self, position: int, name: str) -> BufferName:
        return BufferName(self._moments, cast(str, (position, name)))

    def _slot_at(self, position: int, name: str) -> Slot:
        return self.place_of(position, name).slot

    def referenced_moments(self) -> list[tuple[BufferName, Any]]:
        """Those that an earlier reference leads to, each with its array."""
        places = [self.place_of(*key) for key in self._moments]
        return [(place, place.slot.read()) for place in places if place.is_held(0)]

    def has_state(self, position: int, count: Any) -> bool:
        return bool(count) or position in self._given or self._rule_type.STARTS_WITH_STATE

    def note_given(self, positions: frozenset[int]) -> None:
        # Past the transforms, since no step depends on it.
        raw_attributes(self)["_given"] = positions

    def _needed_moments(self, position: int, names: list[str]) -> Moments:
        parameter, moments = self["params"][position], {}
        for name in names:
            held = self._slot_at(position, name).read()
            if held is not None and held.shape != self._rule_type.shape_of(name, parameter.shape):
                raise RuntimeError(
                    f"A parameter's shape went to {parameter.shape} after the optimizer was given "
                    f"it, and made its {name} of shape {held.shape}. Make a new optimizer."
                )
            moments[name] = made(_initial(self.rule(), name, parameter)) if held is None else held
        return moments

    def plan_step(self, gradients: Mapping[Parameter, jax.Array], count: jax.Array) -> Writes:
        """The writes that make up one step, for the parameters that have a gradient."""
        moving = {i: p for i, p in enumerate(self["params"]) if p in gradients}
        if not moving:
            return []
        schedule = self.schedule()
        rate = self._rate.read() if schedule is None else split_rate(schedule(count))
        with library_only():
            return self._plan_at(rate, moving, gradients)

    def _plan_at(
        self,
        rate: jax.Array,
        moving: dict[int, Parameter],
        gradients: Mapping[Parameter, jax.Array],
    ) -> Writes:
        rule = self.rule()
        names = {i: rule.moment_names(parameter.ndim) for i, parameter in moving.items()}
        stepped, steps = _step(
            rule,
            tuple(moving),
            rate,
            self.inputs(),
            [parameter.detach() for parameter in moving.values()],
            [gradients[parameter] for parameter in moving.values()],
            self._steps.read(),
            [self._needed_moments(i, names[i]) for i in moving],
        )
        # Plain SGD does not count, so that momentum can start later as it would in torch.
        writes: Writes = [(self._steps, steps)] if any(names.values()) else []
        for (position, parameter), (value, new) in zip(moving.items(), stepped, strict=True):
            writes.append((parameter._slot, value))
            writes.extend((self._slot_at(position, name), array) for name, array in new.items())
        return writes

    def held_moments(self, position: int) -> list[str]:
        names = self._rule_type.ALL_MOMENTS
        return [name for name in names if self._slot_at(position, name).peek() is not None]

    def saved_states(self) -> Iterator[tuple[int, dict[str, jax.Array]]]:
        """The positions and states of the parameters that have any."""
        rule = self.rule()
        label = "a value of an optimizer's state_dict()"
        steps = view_of(self._steps, self._steps.read(), label, detached=True)
        # Indexed on the host, as JAX refuses that on explicit mesh axes.
        counts = np.asarray(steps)
        for position in [i for i, count in enumerate(counts) if self.has_state(i, count)]:
            count = known_item(steps, position, jnp.asarray(counts[position]))
            state = dict.fromkeys(rule.COUNTS, count)
            names = self.held_moments(position) + rule.moment_names(self["params"][position].ndim)
            for name, array in self._needed_moments(position, names).items():
                slot = self._slot_at(position, name)
                is_held = slot.peek() is not None
                state[name] = view_of(slot, array, label, detached=True) if is_held else array
            yield position, state

    def plan_load(self, rule: Rule, steps: list[int], states: list[dict[str, Any]]) -> Loads:
        """The writes that put checked step counts and averages in place."""
        writes: Loads = [(self._steps, counter(steps, self["params"]))]
        for position, state in enumerate(states):
            writes += self.plan_moments(position, rule, state)
        return writes

    def plan_moments(self, position: int, rule: Rule, state: Mapping[str, Any]) -> Loads:
        """The writes that give one parameter these averages, and start its others afresh."""
        parameter = self["params"][position]
        writes: Loads = []
        for name in rule.ALL_MOMENTS:
            slot = self._slot_at(position, name)
            if name in state:
                writes.append((slot, checked_moment(rule, name, state[name], parameter)))
            else:
                is_due = parameter.requires_grad or rule.STARTS_WITH_STATE
                is_due &= not is_lazy(parameter)  # Its first step makes them.
                is_needed = is_due and name in rule.moment_names(parameter.ndim)
                writes.append((slot, _initial(rule, name, parameter) if is_needed else None))
        return writes


def checked_moment(rule: Rule, name: str, value: Any, parameter: Parameter) -> Checked | jax.Array:
    """``value``, which has the right shape, with the dtype and placement of its kind."""
    like = parameter._slot.peek()
    if name not in rule.SCALARS and np.shape(value) == like.shape:
        return checked_like(value, like)
    dtype = rule.dtype_of(name, like.dtype)
    value = as_numpy(value) if is_host_array(value) else value
    if isinstance(like, jax.core.Tracer):
        return jnp.asarray(value, dtype)
    return Checked(np.asarray(value), dtype, _whole_beside(like))


def _initial(rule: Rule, name: str, parameter: Parameter) -> Checked | jax.Array:
    like = parameter._slot.peek()
    shape, dtype = rule.shape_of(name, like.shape), rule.dtype_of(name, like.dtype)
    value = np.array(rule.initial_value(), dtype)
    if isinstance(like, jax.core.Tracer):
        return jnp.full_like(like, value, dtype, None if shape == like.shape else shape)
    placement = placement_of(like) if shape == like.shape else _whole_beside(like)
    return Checked(np.broadcast_to(value, shape), dtype, placement)


def _whole_beside(like: Any) -> Any:
    """The placement on the devices of ``like`` that splits nothing."""
    placement = None if like is None or isinstance(like, jax.core.Tracer) else placement_of(like)
    if isinstance(placement, NamedSharding):
        return NamedSharding(placement.mesh, PartitionSpec())
    return placement


def counter(counts: Any, parameters: tuple[Parameter, ...]) -> jax.Array:
    """``counts``, placed where a step on these parameters will leave them."""
    like = parameters[0]._slot.peek() if parameters else None
    placed: jax.Array = jax.device_put(np.asarray(counts, np.int32), _whole_beside(like))
    return placed


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    rule: Rule,
    positions: tuple[int, ...],
    rate: jax.Array,
    inputs: dict[str, jax.Array],
    values: list[jax.Array],
    grads: list[jax.Array],
    steps: jax.Array,
    moments: list[Moments],
) -> tuple[list[tuple[jax.Array, Moments]], jax.Array]:
    """The new value and averages of each parameter at ``positions``, and the group's new counts.

    ``steps`` covers the whole group, and the lists only those parameters.
    """
    lr, rule = jnp.asarray(join(rate)), rule.given(inputs)
    counts = (steps[np.array(positions)] + 1).astype(lr.dtype)
    columns = [jnp.broadcast_to(x, counts.shape).astype(lr.dtype) for x in rule.factors(counts, lr)]
    factors = jnp.stack(columns, 1) if columns else jnp.zeros((len(counts), 0), lr.dtype)

    # Traced and lowered once for each shape.
    @jax.jit
    def step_one(*arrays: Any) -> Any:
        return jax.lax.stop_gradient(rule.step(*arrays))

    each = zip(values, grads, moments, rows_of(factors), strict=True)
    stepped = [step_one(value, grad, held, lr, row) for value, grad, held, row in each]
    increments = np.zeros(len(steps), np.int32)
    increments[list(positions)] = 1
    return stepped, steps + increments
