"""Inputs that are added to a jaxpr while it is being traced.

The state that a function uses is known only after it has run. So each array gets a placeholder
equation when it is first read, and those become the inputs of the finished jaxpr.
"""

from __future__ import annotations

from typing import Any

import jax
from jax.extend.core import Primitive, set_current_trace

_placeholder = Primitive("nnfront_state")
_placeholder.def_abstract_eval(lambda *, number, abstract: abstract)


def placeholder(trace: Any, number: int, abstract: Any) -> jax.Array:
    """A new input of ``trace``, which need not be the innermost one."""
    with set_current_trace(trace):
        tracer: jax.Array = _placeholder.bind(number=number, abstract=abstract)
    return tracer


def with_inputs(jaxpr: Any) -> tuple[Any, list[int]]:
    """The jaxpr with its placeholders as inputs, and their numbers in that order."""
    placeholders = [eqn for eqn in jaxpr.eqns if eqn.primitive is _placeholder]
    finished = jaxpr.replace(
        invars=[eqn.outvars[0] for eqn in placeholders],
        eqns=[eqn for eqn in jaxpr.eqns if eqn.primitive is not _placeholder],
    )
    return finished, [eqn.params["number"] for eqn in placeholders]
