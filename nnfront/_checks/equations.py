"""Evaluating a jaxpr one equation at a time, so that some can be done differently."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._state.jax_internals import (
    PYTHON_EFFECT,
    Jaxpr,
    JaxprEqn,
    Literal,
    Var,
    jaxprs_in_params,
    source_info_util,
)


class Values(dict[Var, Any]):
    """The value of each variable of ``jaxpr`` that has one so far."""

    def __init__(self, jaxpr: Jaxpr, constants: Sequence[Any], inputs: Sequence[Any]) -> None:
        super().__init__(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))
        self.jaxpr = jaxpr

    def read(self, atoms: Sequence[Literal | Var]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else self[atom] for atom in atoms]

    def write(self, equation: JaxprEqn, results: Sequence[Any]) -> None:
        self.update(zip(equation.outvars, results, strict=True))


def called_with(jaxpr: Any, inputs: Sequence[Any]) -> Values:
    """The start of a call of a jaxpr that is an equation's parameter, and may be closed."""
    return Values(getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", []), inputs)


@contextmanager
def as_traced(equation: JaxprEqn) -> Iterator[None]:
    """The source line, scope names, mesh and settings under which ``equation`` was made."""
    source = equation.source_info
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), equation.ctx.manager:
        yield


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def calls_python(jaxpr: Jaxpr, seen: set[int]) -> bool:
    """Whether the program has a callback. Kernels, collectives and refs have effects too."""
    if id(jaxpr) in seen:
        return False
    seen.add(id(jaxpr))
    return any(_calls_python(equation, seen) for equation in jaxpr.eqns)


def _calls_python(equation: JaxprEqn, seen: set[int]) -> bool:
    if "callback" in equation.primitive.name:  # A pure one declares no effect.
        return True
    # A compiled Pallas kernel prints from the device. The simulators of devices are in Python.
    interpret = equation.params.get("interpret", True)
    if interpret is not True:
        return bool(interpret)
    if inner := list(jaxprs_in_params(equation.params)):
        return any(calls_python(jaxpr, seen) for jaxpr in inner)
    return any(PYTHON_EFFECT.fullmatch(type(effect).__name__) for effect in equation.effects)
