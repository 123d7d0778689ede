"""Finding values that are not finite, and getting word of them out of a traced computation."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from .._arrays.convert import as_array, detach, is_inexact
from .._cells.hooks import can_order_callbacks
from .._jit.tracing import DiscardsCall
from .._state.frames import thread

# Those of _KINDS that some arrays hold.
Flaws = list[str]
Judge = Callable[[Flaws, dict[str, Flaws]], str | None]

_KINDS = ("NaN", "inf", "-inf")
_positions = itertools.count()
# By thread, what a callback outside nn.jit has found. It cannot raise it itself.
_pending: dict[int, list[BaseException]] = defaultdict(list)


class Anomaly(FloatingPointError, RuntimeError, DiscardsCall):
    """A value that is not finite. torch raises RuntimeError for one."""

    position = 0


def raise_pending(thread_id: int) -> None:
    jax.effects_barrier()
    for error in _pending.pop(thread_id, ()):
        raise error


@custom_vmap
def _for_whole_batch(flags: jax.Array) -> jax.Array:
    return flags


@_for_whole_batch.def_vmap
def _merge_batch(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    # JAX would repeat the callback for each item.
    return _for_whole_batch(flags.any(0)), False


@jax.jit
def _flags(array: jax.Array) -> jax.Array:
    infinite = jnp.isinf(array)
    negative = infinite & (array.real < 0)
    found = [jnp.isnan(array), infinite & ~negative, negative]
    flags: jax.Array = _for_whole_batch(jnp.stack([kind.any() for kind in found]))
    return flags


def _flags_of(values: list[Any]) -> list[Any]:
    arrays = (detach(as_array(value)) for value in values if _is_numeric(value))
    return [_flags(array) for array in arrays if is_inexact(array)]


def _is_numeric(value: Any) -> bool:
    return getattr(value, "dtype", None) != jax.dtypes.float0


def _known(flags: Any) -> Any:
    return flags.to_concrete_value() if isinstance(flags, jax.core.Tracer) else flags


def _flaws(flags: list[Any]) -> Flaws:
    rows = [np.asarray(_known(row)) for row in flags]
    return [kind for i, kind in enumerate(_KINDS) if any(row[i] for row in rows)]


class Reporter:
    """A way to report flaws. It is made going forward, as the backward pass has no frames."""

    def __init__(self, thread_id: int) -> None:
        self.thread_id = thread_id
        self.compiling = thread.frame.compiling if thread.frame else None

    def check(self, arrays: list[Any], context: dict[str, list[Any]], judge: Judge) -> None:
        """If ``arrays`` have flaws, ``judge`` gets those and the context's, and gives a message."""
        flags = _flags_of(arrays)
        if not flags:
            return
        known = all(_known(row) is not None for row in flags)
        if known:
            raise_pending(self.thread_id)
            if not _flaws(flags):
                return
        names, position, thread_id = list(context), next(_positions), self.thread_id
        around = [_flags_of(values) for values in context.values()]

        def find(flags: list[Any], around: list[list[Any]]) -> Anomaly | None:
            flaws = _flaws(flags)
            if not flaws:
                return None
            message = judge(flaws, dict(zip(names, map(_flaws, around), strict=True)))
            return Anomaly(message) if message else None

        if known and all(_known(row) is not None for rows in around for row in rows):
            if anomaly := find(flags, around):
                raise anomaly
            return
        host_errors = self.compiling.add_host_hook([]) if self.compiling else None
        ordered = can_order_callbacks(self.compiling, jax.tree.leaves([flags, around]))

        def report(flags: list[Any], around: list[list[Any]]) -> None:
            if anomaly := find(flags, around):
                # Callbacks that come in any order are ranked as they were traced.
                anomaly.position = 0 if ordered else position
                errors = _pending[thread_id] if host_errors is None else host_errors
                errors.append(anomaly)
                errors.sort(key=lambda error: getattr(error, "position", np.inf))

        jax.debug.callback(report, flags, around, ordered=ordered)
