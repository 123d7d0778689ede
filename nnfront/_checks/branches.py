"""Finds which members of a batch take a branch, where vmap has turned a cond into a select.

All members then run each branch, and a bad value counts only in those that take it. JAX gives a
branch ``select(index == i, x, stop_gradient(x))`` for each operand ``x``, and ends with
``select(index, *results)``. What lies between those two belongs to the branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .._state.jax_internals import JaxprEqn, Var

_SAME_VALUES = ("stop_gradient", "broadcast_in_dim", "reshard")


def conditions_of(equations: Sequence[JaxprEqn]) -> Iterator[frozenset[Var]]:
    """For each equation, the boolean arrays that say for which members it is meant."""
    makers: dict[Var, JaxprEqn] = {}
    conditions: dict[Var, frozenset[Var]] = {}
    none: frozenset[Var] = frozenset()

    def maker(atom: Any) -> JaxprEqn | None:
        return makers.get(atom) if isinstance(atom, Var) else None

    def source(atom: Any) -> Any:
        while (made_by := maker(atom)) and made_by.primitive.name in _SAME_VALUES:
            atom = made_by.invars[0]
        return atom

    for equation in equations:
        operands = [x for x in equation.invars if isinstance(x, Var)]
        held = none.union(*(conditions.get(x, none) for x in operands))
        if equation.primitive.name == "select_n":
            selector, *cases = map(source, equation.invars)
            is_comparison = (made_by := maker(selector)) and made_by.primitive.name == "eq"
            if is_comparison and len(cases) == 2 and cases[0] is cases[1]:
                held |= {selector}
            else:
                held -= {x for x in held if source(makers[x].invars[0]) is selector}
        yield held
        for result in equation.outvars:
            makers[result], conditions[result] = equation, held
