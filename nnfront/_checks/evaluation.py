"""Evaluates a jaxpr so that the checks of values in it give a report.

``ops.check_values`` leaves an equation that does nothing. Here each one is replaced by its flag,
and each loop, branch or call around one is built again with the report as one more result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from .._arrays.find_ops import ops
from .._state.frames import is_staging
from .._state.jax_internals import Jaxpr, JaxprEqn, jaxprs_in_params
from .branches import conditions_of
from .equations import Values, as_traced, bind, called_with
from .reports import CalledBack, Detected, Words, first_of

_Result = TypeVar("_Result")
# Results, and a report.
Checked = tuple[list[Any], jax.Array]


class LayerScope(str):
    """The name of a layer's scope in JAX, with the note for an error that a program finds there."""

    note: str


class _Scope:
    """Where an equation is: in which layer, and for which members of a batch it is meant."""

    def __init__(self, layer: LayerScope | None = None, masks: Sequence[jax.Array] = ()) -> None:
        self.layer, self.masks = layer, masks

    def inside(self, equation: JaxprEqn, masks: Iterable[jax.Array]) -> _Scope:
        names = (scope.name for scope in reversed(equation.source_info.name_stack.stack))
        layer = next((name for name in names if isinstance(name, LayerScope)), self.layer)
        return _Scope(layer, [*self.masks, *masks])


class Checks:
    """The checks in one jaxpr. It is false if there are none.

    With ``keeps_gradients``, what is evaluated can still be differentiated as the jaxpr would be.
    """

    def __init__(self, jaxpr: Jaxpr, keeps_gradients: bool = False) -> None:
        self._keeps_gradients = keeps_gradients
        self._finders: dict[ops.TracedCheck, Detected | CalledBack] = {}
        self._has_checks: dict[Jaxpr, bool] = {}
        # The number that a report gives for each pair of a check and the layer that made it.
        self._numbers: dict[tuple[ops.TracedCheck, str | None], int] = {}
        self._search(jaxpr)
        self._width = 1 + max((finder.width for finder in self._finders.values()), default=0)

    def __bool__(self) -> bool:
        return bool(self._finders)

    def evaluate(self, values: Values, equations: Sequence[JaxprEqn]) -> jax.Array:
        """Adds the results of ``equations`` to ``values``, and returns their report."""
        report = self._evaluate(values, equations, _Scope())
        mesh = jax.typeof(report).sharding.mesh
        if mesh.auto_axes:  # Each process reads the whole of it.
            report = lax.with_sharding_constraint(report, NamedSharding(mesh, PartitionSpec()))
        return report

    def explain(self, report: Words) -> BaseException:
        """The error that the failed check raises eagerly."""
        check, note = list(self._numbers)[int(report[0]) - 1]
        # A check that is called back has its error in just one of several processes.
        error = self._finders[check].error(report[1:]) or ValueError(f"{check} found a bad value.")
        if note:
            error.add_note(note)
        return error

    def _search(self, jaxpr: Jaxpr) -> bool:
        if jaxpr not in self._has_checks:
            self._has_checks[jaxpr] = any([self.is_checked(x) for x in jaxpr.eqns])  # noqa: C419
        return self._has_checks[jaxpr]

    def is_checked(self, equation: JaxprEqn) -> bool:
        """Whether the equation is a check, or has one inside."""
        if equation.primitive is ops.check_p:
            check = equation.params["check"]
            if check not in self._finders:
                self._finders[check] = Detected(check) if check.is_bad else CalledBack(check)
            return True
        # A recomputation in the backward pass needs no check, as the forward pass had one.
        if equation.primitive.name not in _RULES or equation.params.get("differentiated"):
            return False
        return any([self._search(x) for x in jaxprs_in_params(equation.params)])  # noqa: C419

    def _evaluate(self, values: Values, equations: Sequence[JaxprEqn], scope: _Scope) -> jax.Array:
        mesh, report = _mesh_around(values.values()), None
        for equation, conditions in zip(equations, conditions_of(equations), strict=True):
            operands, found = values.read(equation.invars), None
            with as_traced(equation):
                if self.is_checked(equation):
                    # In the jaxpr's order, as all processes must make the same program.
                    masks = [values[x] for x in values if x in conditions] if conditions else []
                    rule = _RULES[equation.primitive.name]
                    results, found = rule(self, equation, operands, scope.inside(equation, masks))
                else:
                    results = bind(equation, operands)
            values.write(equation, results)
            if found is not None:
                found = _on_mesh(found, mesh)
                report = found if report is None else _earlier(report, found)
        return self._nothing() if report is None else _varying(report)

    def _call(self, jaxpr: Any, inputs: Sequence[Any], scope: _Scope) -> Checked:
        values = called_with(jaxpr, inputs)
        report = self._evaluate(values, values.jaxpr.eqns, scope)
        return values.read(values.jaxpr.outvars), report

    def _nothing(self) -> jax.Array:
        return _varying(jnp.zeros(self._width, np.uint32))

    def _check(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        check, mapped = equation.params["check"], equation.params["mapped"]
        key = check, scope.layer.note if scope.layer else None
        number = self._numbers.setdefault(key, len(self._numbers) + 1)

        def report_one(*arrays: jax.Array) -> jax.Array:
            is_bad, words = self._finders[check].find(*arrays)
            report = jnp.concatenate([is_bad[None] * np.uint32(number), *words])
            return jnp.pad(report, (0, self._width - len(report)))

        def report_all(arrays: list[jax.Array], masks: Sequence[jax.Array]) -> jax.Array:
            function = report_one
            for in_axes in reversed(mapped):
                function = jax.vmap(function, in_axes)
            return first_of(functools.reduce(_masked, masks, function(*arrays)))

        masks = scope.masks if mapped else []
        return [np.False_], _replicated(report_all, lax.stop_gradient(operands), masks)

    def _jit(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params = equation.params
        operands = list(map(_constrained, operands, params["in_shardings"]))
        with jax.named_scope(f"jit({params['name']})"):
            results, report = self._call(params["jaxpr"], operands, scope)
        return list(map(_constrained, results, params["out_shardings"])), report

    def _plain_call(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        return self._call(equation.params["call_jaxpr"], operands, scope)

    def _custom_call(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        jaxpr = equation.params.get("call_jaxpr") or equation.params["call"]
        if not self._keeps_gradients:
            return self._call(jaxpr, operands, scope)
        return bind(equation, operands), self._call(jaxpr, lax.stop_gradient(operands), scope)[1]

    def _checkpoint(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params = equation.params
        run: Callable[..., Checked] = functools.partial(self._call, params["jaxpr"], scope=scope)
        if self._keeps_gradients:
            prevent_cse = bool(np.any(params["prevent_cse"]))
            run = jax.checkpoint(run, prevent_cse=prevent_cse, policy=params["policy"])
        return run(operands)

    def _cond(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params, (index, *operands) = equation.params, operands
        ways = [functools.partial(self._call, x, operands, scope) for x in params["branches"]]
        checked: Checked
        if platforms := params.get("branches_platforms"):
            pairs = zip(platforms, ways, strict=True)
            named = {name: way for names, way in pairs for name in names or ["default"]}
            checked = lax.platform_dependent(**named)
        else:
            checked = lax.switch(index, ways)
        return checked

    def _scan(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params = equation.params
        if "ft_in" in params:  # JAX 0.12
            fixed, carried, _ = map(len, params["ft_in"].unpack())
        else:
            fixed, carried = params["num_consts"], params["num_carry"]

        def advance(state: Checked, slices: list[Any]) -> tuple[Checked, list[Any]]:
            inputs = [*operands[:fixed], *state[0], *slices]
            results, report = self._call(params["jaxpr"], inputs, scope)
            return (results[:carried], _earlier(state[1], report)), results[carried:]

        first, sliced = operands[fixed : fixed + carried], operands[fixed + carried :]
        options = {name: params[name] for name in ("length", "reverse", "unroll")}
        (last, report), stacked = lax.scan(advance, (first, self._nothing()), sliced, **options)
        return [*last, *stacked], report

    def _while(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params = equation.params
        split = params["cond_nconsts"]
        start = split + params["body_nconsts"]

        def test(carry: list[Any], report: jax.Array) -> Any:
            (goes_on,), found = self._call(params["cond_jaxpr"], operands[:split] + carry, scope)
            return carry, jnp.asarray(goes_on), _earlier(report, found)

        def advance(state: Any) -> Any:
            carry, goes_on, report = state
            # Under vmap the body also runs for the members that have finished.
            inner = _Scope(scope.layer, [*scope.masks, goes_on]) if goes_on.ndim else scope
            after, found = self._call(params["body_jaxpr"], operands[split:start] + carry, inner)
            if goes_on.ndim:
                after = [
                    jnp.where(jnp.expand_dims(goes_on, range(goes_on.ndim, new.ndim)), new, old)
                    for new, old in zip(after, carry, strict=True)
                ]
            return test(after, _earlier(report, found))

        first = test(operands[start:], self._nothing())
        last, _, report = lax.while_loop(lambda state: state[1].any(), advance, first)
        return last, report

    def _shard_map(self, equation: JaxprEqn, operands: list[Any], scope: _Scope) -> Checked:
        params = equation.params
        manual = params["newly_manual_axes"]
        # A mask has the shape of the whole batch, and so fits no shard.
        inner = _Scope(scope.layer, [mask.all() for mask in scope.masks])

        def on_shard(*shards: Any) -> tuple[tuple[Any, ...], jax.Array]:
            results, report = self._call(params["jaxpr"], shards, inner)
            return tuple(results), report[None]

        axes = tuple(axis for axis in params["mesh"].axis_names if axis in manual)
        results, reports = jax.shard_map(
            on_shard,
            mesh=params["mesh"],
            in_specs=tuple(params["in_specs"]),
            out_specs=(tuple(params["out_specs"]), PartitionSpec(axes)),
            axis_names=manual,
            check_vma=params["check_vma"],
        )(*operands)
        return list(results), _replicated(first_of, reports)


_RULES: dict[str, Callable[[Checks, JaxprEqn, list[Any], _Scope], Checked]] = {
    ops.check_p.name: Checks._check,
    "jit": Checks._jit,
    "closed_call": Checks._plain_call,
    "custom_jvp_call": Checks._custom_call,
    "custom_vjp_call": Checks._custom_call,
    "custom_vmap_call": Checks._custom_call,
    "remat2": Checks._checkpoint,
    "cond": Checks._cond,
    "scan": Checks._scan,
    "while": Checks._while,
    "shard_map": Checks._shard_map,
}


def raising(compute: Callable[[], _Result], traced: Iterable[Jaxpr]) -> _Result:
    """``compute()``, which evaluates the ``traced`` jaxprs. Eagerly, a bad value in them raises."""
    if is_staging() or not any(map(Checks, traced)):
        return compute()
    structures = []

    def flat() -> list[Any]:
        leaves, structure = jax.tree.flatten(compute())
        structures.append(structure)
        return leaves

    closed = jax.make_jaxpr(flat)()
    checks = Checks(closed.jaxpr, keeps_gradients=True)
    values = Values(closed.jaxpr, closed.consts, [])
    report = checks.evaluate(values, closed.jaxpr.eqns)
    known = report.to_concrete_value() if isinstance(report, jax.core.Tracer) else report
    if known is not None and (words := np.asarray(known))[0]:
        raise checks.explain(words)
    outputs = [jnp.asarray(x) for x in values.read(closed.jaxpr.outvars)]
    result: _Result = jax.tree.unflatten(structures[0], outputs)
    return result


def _earlier(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where(first[0] != 0, first, second)


def _masked(reports: jax.Array, mask: jax.Array) -> jax.Array:
    """Blanks the reports of members outside ``mask``, at any of the axes that it may be for."""
    batch, rank = reports.shape[:-1], mask.ndim
    starts = [i for i in range(len(batch) - rank + 1) if batch[i : i + rank] == mask.shape]
    if not starts:
        return jnp.where(mask.all(), reports, 0)
    for start in starts:
        others = [*range(start), *range(start + rank, reports.ndim)]
        reports = jnp.where(jnp.expand_dims(mask, others), reports, 0)
    return reports


def _constrained(array: Any, sharding: object) -> Any:
    if not isinstance(sharding, NamedSharding):
        return array
    if sharding.mesh.explicit_axes:
        return jax.sharding.reshard(array, sharding)
    return lax.with_sharding_constraint(array, sharding)


def _mesh_around(arrays: Iterable[Any]) -> Any:
    """The mesh that is set, or else the explicit one that some of ``arrays`` are on."""
    current = jax.sharding.get_abstract_mesh()
    if not current.empty:
        return current
    types = (jax.typeof(array) for array in arrays)
    meshes = (x.sharding.mesh for x in types if isinstance(x, jax.core.ShapedArray))
    return next((mesh for mesh in meshes if mesh.explicit_axes), current)


def _on_mesh(report: jax.Array, mesh: Any) -> jax.Array:
    """A report from where explicit axes were automatic, with the type that it needs outside."""
    own = jax.typeof(report).sharding.mesh
    if own.empty or mesh.empty or own == mesh:
        return report
    with jax.sharding.use_abstract_mesh(mesh):
        moved: jax.Array = jax.sharding.reshard(report, NamedSharding(mesh, PartitionSpec()))
    return moved


def _replicated(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    """Calls a function that knows nothing of explicit sharding."""
    mesh = _mesh_around(jax.tree.leaves(arguments))
    if not mesh.explicit_axes:
        return function(*arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes)
        result: jax.Array = automatic(*arguments, out_sharding=NamedSharding(mesh, PartitionSpec()))
    return result


def _varying(report: jax.Array) -> jax.Array:
    """Under ``shard_map`` all reports need one type, so each is marked as differing by device."""
    varying = jax.typeof(report).manual_axis_type.varying
    missing = tuple(x for x in jax.sharding.get_abstract_mesh().manual_axes if x not in varying)
    marked: jax.Array = lax.pcast(report, missing, to="varying") if missing else report
    return marked
