"""Makes a program give its state the old contents again, if a check finds a bad value.

It comes to ``where(is_good, new, old)``. But that, done last, would have XLA copy each array that
it updates in place: a moment that the parameter's update also reads, or a cache of which one row
is written. So the checks come first, and the choice is made where the new array is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Sharding

from .._state.jax_internals import Jaxpr, JaxprEqn, Var
from .._state.values import is_constant, same
from .equations import Values, as_traced, bind, called_with
from .evaluation import Checked, Checks

_COPIES = ("copy", "device_put", "stop_gradient")


def evaluate_or_skip(checks: Checks, values: Values, old: Mapping[int, jax.Array]) -> Checked:
    """The outputs and the report. After a bad value, ``old`` has the outputs at its positions."""
    early, late = _split_after_checks(values.jaxpr, checks)
    report = checks.evaluate(values, early)
    return _finish(values, late, old, report[0] == 0), report


def new_if_good(is_good: jax.Array, new: Any, old: jax.Array) -> jax.Array:
    sharding = jax.typeof(old).sharding
    if sharding.mesh.explicit_axes and jax.typeof(new).sharding != sharding:
        new = jax.sharding.reshard(new, sharding)
    return lax.select(is_good, new, old)


def _split_after_checks(jaxpr: Jaxpr, checks: Checks) -> tuple[list[JaxprEqn], list[JaxprEqn]]:
    """The equations up to the last check, and the others. Partial writes go last if they can."""
    keeps_order = jaxpr.effects or not any(map(_is_partial_write, jaxpr.eqns))
    early: list[JaxprEqn] = []
    late: list[JaxprEqn] = []
    needed: set[Var] = set()
    for equation in reversed(jaxpr.eqns):
        is_needed = bool(early) if keeps_order else not needed.isdisjoint(equation.outvars)
        if is_needed or checks.is_checked(equation):
            early.append(equation)
            needed.update(x for x in equation.invars if isinstance(x, Var))
        else:
            late.append(equation)
    return early[::-1], late[::-1]


class _Plan:
    """How each output gets its old contents."""

    def __init__(
        self, values: Values, equations: Sequence[JaxprEqn], old: Mapping[int, jax.Array]
    ) -> None:
        self._makers = {var: equation for equation in equations for var in equation.outvars}
        # Partial writes that are switched off, and variables that are chosen as they are made.
        self.switched: set[JaxprEqn] = set()
        self.chosen: dict[Var, jax.Array] = {}
        # The positions of the outputs that are chosen at the end.
        self.others: list[int] = []
        rest = []
        for position, array in old.items():
            start, steps = self._origin(values.jaxpr.outvars[position], through_writes=True)
            if isinstance(start, Var) and values.get(start) is array:
                self.switched.update(filter(_is_partial_write, steps))
            else:
                rest.append(position)
        for position in rest:
            var, _ = self._origin(values.jaxpr.outvars[position], through_writes=False)
            maker = self._makers.get(var) if isinstance(var, Var) else None
            is_free = maker and maker not in self.switched and var not in self.chosen
            if is_free and var.aval == jax.typeof(old[position]):
                self.chosen[var] = old[position]
            else:
                self.others.append(position)

    def _origin(self, var: Any, through_writes: bool) -> tuple[Any, list[JaxprEqn]]:
        """What ``var`` is a copy of, and the equations on the way."""
        steps = []
        while isinstance(var, Var) and (maker := self._makers.get(var)):
            is_copy = maker.primitive.name in _COPIES and len(maker.outvars) == 1
            if not (is_copy or (through_writes and _is_partial_write(maker))):
                break
            var = maker.invars[0]
            steps.append(maker)
        return var, steps


def _finish(
    values: Values, equations: Sequence[JaxprEqn], old: Mapping[int, jax.Array], is_good: jax.Array
) -> list[Any]:
    plan, calls = _Plan(values, equations, old), _Calls(equations)
    for equation in equations:
        operands = values.read(equation.invars)
        chosen = {i: plan.chosen[x] for i, x in enumerate(equation.outvars) if x in plan.chosen}
        with as_traced(equation):
            if equation in plan.switched:
                results = [_write_if(is_good, equation, operands)]
            elif chosen and _is_plain_jit(equation):
                results, chosen = calls.finish(equation, operands, chosen, is_good), {}
            else:
                results = bind(equation, operands)
        for position, array in chosen.items():
            results[position] = new_if_good(is_good, results[position], array)
        values.write(equation, results)
    outputs = values.read(values.jaxpr.outvars)
    for position in plan.others:
        outputs[position] = new_if_good(is_good, outputs[position], old[position])
    return outputs


class _Calls:
    """Makes the choice inside jitted calls. One that is repeated is traced and lowered once."""

    def __init__(self, equations: Sequence[JaxprEqn]) -> None:
        self._uses = Counter(x.params["jaxpr"] for x in equations if x.primitive.name == "jit")
        self._shared: dict[Any, Callable[..., list[Any]]] = {}

    def finish(
        self,
        equation: JaxprEqn,
        operands: list[Any],
        old: Mapping[int, jax.Array],
        is_good: jax.Array,
    ) -> list[Any]:
        jaxpr, count = equation.params["jaxpr"], len(operands)
        # An old array that is an operand has to stay the same object, as the plan looks for that.
        places = {id(x): place for place, x in enumerate(operands)}
        arrays = [*operands, *(x for x in old.values() if id(x) not in places)]
        places = {id(x): place for place, x in enumerate(arrays)}
        old_at = tuple((position, places[id(x)]) for position, x in old.items())

        def call(arrays: list[Any], is_good: jax.Array) -> list[Any]:
            inner = called_with(jaxpr, arrays[:count])
            return _finish(inner, inner.jaxpr.eqns, {i: arrays[at] for i, at in old_at}, is_good)

        call.__name__ = equation.params["name"]
        if self._uses[jaxpr] > 1 and len(places) == len(arrays):
            return self._shared.setdefault((jaxpr, old_at), jax.jit(call))(arrays, is_good)
        with jax.named_scope(f"jit({call.__name__})"):
            return call(arrays, is_good)


def _is_plain_jit(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "jit":
        return False
    shardings = *equation.params["in_shardings"], *equation.params["out_shardings"]
    return not any(isinstance(sharding, Sharding) for sharding in shardings)


def _is_partial_write(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name.startswith("scatter"):
        return bool(equation.params["dimension_numbers"].scatter_dims_to_operand_dims)
    return name == "dynamic_update_slice"


def _write_if(is_good: jax.Array, equation: JaxprEqn, operands: list[Any]) -> jax.Array:
    """The equation's result, or else its first operand."""
    if equation.primitive.name == "dynamic_update_slice":
        array, update, *start = operands
        before = lax.dynamic_slice(array, start, update.shape, allow_negative_indices=False)
        operands, params = [array, jnp.where(is_good, update, before), *start], equation.params
    else:
        array, indices, updates = operands
        indices = indices.astype(int)
        if equation.params["mode"] == lax.GatherScatterMode.CLIP:
            last = _last_start(array.shape, updates.shape, equation.params["dimension_numbers"])
            indices = jnp.clip(indices, 0, np.broadcast_to(last, indices.shape))
        operands = [array, jnp.where(is_good, indices, -1), updates]
        params = equation.params | {"mode": lax.GatherScatterMode.FILL_OR_DROP}
    result: jax.Array = equation.primitive.bind(*operands, **params)
    return result


def _last_start(shape: tuple[int, ...], updates: tuple[int, ...], axes: Any) -> list[int]:
    """The highest index, on each axis that a scatter indexes, at which its window fits."""
    single = {*axes.inserted_window_dims, *axes.operand_batching_dims}
    sizes = iter(updates[axis] for axis in axes.update_window_dims)
    window = [1 if axis in single else next(sizes) for axis in range(len(shape))]
    return [shape[axis] - window[axis] for axis in axes.scatter_dims_to_operand_dims]


@jax.jit
def _choose(report: jax.Array, new: list[jax.Array], old: list[jax.Array]) -> list[jax.Array]:
    return [new_if_good(report[0] == 0, *pair) for pair in zip(new, old, strict=True)]


def undoable(report: jax.Array, new: list[Any], old: list[Any]) -> list[Any] | None:
    """Values that equal ``new`` after a good call, and ``old`` after a bad one.

    It is None unless they differ only in the contents of arrays, alone or in tuples.
    """
    (leaves, structure), (old_leaves, old_structure) = (
        jax.tree.flatten(tuple(values), lambda x: not isinstance(x, tuple)) for values in (new, old)
    )
    if structure != old_structure:  # type: ignore[operator]
        return None
    changed = []
    for position, (after, before) in enumerate(zip(leaves, old_leaves, strict=True)):
        if after is before or (is_constant(after) and same(after, before)):
            continue
        if not _are_alike(after, before):
            return None
        changed.append(position)
    if changed:
        choices = [leaves[i] for i in changed], [old_leaves[i] for i in changed]
        for position, array in zip(changed, _choose(report, *choices), strict=True):
            leaves[position] = array
    return list(jax.tree.unflatten(structure, leaves))


def _are_alike(first: object, second: object) -> bool:
    return (
        isinstance(first, jax.Array)
        and isinstance(second, jax.Array)
        and jax.typeof(first) == jax.typeof(second)
        and not second.is_deleted()
        and first.sharding == second.sharding
    )
