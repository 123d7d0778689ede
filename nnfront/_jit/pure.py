"""The pure function that JAX compiles for a trace."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import is_inexact
from .._checks.equations import Values
from .._checks.evaluation import Checks
from .._checks.skipping import evaluate_or_skip, new_if_good
from .tracing import Tracing


class OtherSettings(Exception):
    """JAX's settings may not be those that a program was traced with. Nothing has changed."""


class _Thread(threading.local):
    settings_checked = False


_thread = _Thread()


@contextmanager
def settings_checked() -> Iterator[None]:
    """For a caller that knows a program's settings to be the current ones."""
    try:
        _thread.settings_checked = True
        yield
    finally:
        _thread.settings_checked = False


def is_on_device(constant: object) -> bool:
    return not isinstance(constant, np.ndarray) and isinstance(constant, jax.Array)


def evaluator(
    tracing: Tracing, checks: Checks | None, in_place: Collection[int], defers: bool
) -> Callable[..., Any]:
    """From the constants on a device and the inputs to the outputs, then the checks' report."""
    jaxpr, updated = tracing.jaxpr, tracing.updated
    # `old` maps the position of each output that overwrites an input to that input's position.
    inputs_at = {number: position for position, number in enumerate(tracing.input_keys)}
    old = {i: inputs_at[number] for i, number in enumerate(updated) if number in in_place}
    embedded = [None if is_on_device(x) else x for x in tracing.constants]

    def evaluate(passed: list[Any], inputs: list[Any]) -> list[jax.Array]:
        remaining = iter(passed)
        constants = [next(remaining) if x is None else x for x in embedded]
        if checks is None:
            return jax.core.eval_jaxpr(jaxpr, constants, *inputs)
        before = {output: inputs[input] for output, input in old.items()}
        refs = [(x, x[...]) for x in (*constants, *inputs) if defers and isinstance(x, jax.Ref)]
        outputs, report = evaluate_or_skip(checks, Values(jaxpr, constants, inputs), before)
        # The caller can read a ref before the error is raised, so a bad call must not change it.
        for ref, contents in refs:
            ref[...] = new_if_good(report[0] == 0, ref[...], contents)
        if defers:
            outputs[len(updated) :] = [_nan_if_bad(report, x) for x in outputs[len(updated) :]]
        return [*outputs, report]

    return evaluate


def _nan_if_bad(report: jax.Array, result: Any) -> Any:
    """A result that the caller gets before the error must not look like a real one."""
    if not (isinstance(result, jax.core.Tracer) and is_inexact(result)):
        return result
    return jnp.where(report[0] == 0, result, jnp.nan)


def pure_function(
    tracing: Tracing, order: list[int], evaluate: Callable[..., Any]
) -> Callable[..., Any]:
    inputs = tracing.input_keys

    def run(donated: list[Any], others: list[Any], passed: list[Any]) -> Any:
        # Only a miss in JAX's own cache gets here, so a usual call pays nothing for this check.
        if not _thread.settings_checked:
            raise OtherSettings
        by_number = dict(zip(order, donated + others, strict=True))
        return evaluate(passed, [by_number[number] for number in inputs])

    run.__name__ = run.__qualname__ = tracing.name
    return run
