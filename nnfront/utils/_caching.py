"""``parametrize.cached``: sharing one computed weight among its reads."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax

from .._arrays.random import innermost_stream
from .._module.module import Module
from .._state.frames import Frame, thread, trace_state
from .._state.stateful import Stateful, raw_attributes


class _Switch(Stateful):
    """Whether a block is open. Being stateful, it is part of what nn.jit checks on each call."""

    def __init__(self) -> None:
        self.is_on = ContextVar("parametrize.cached", default=False)


class _Entry(NamedTuple):
    """A weight, with all that it was computed from."""

    value: jax.Array
    trace: object
    sources: list[Any]


class _Thread(threading.local):
    # An array is connected to the gradients of one transform, so each has entries of its own.
    entries: dict[tuple[Module, Frame | None, bool], _Entry] | None = None
    opened_in: Frame | None = None


_switch, _thread = _Switch(), _Thread()


@contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor just once inside this block, however often it is read.

    It is computed again if what it comes from has changed, and for each ``nn.backward``.

    >>> import nnfront as nn
    >>> cell = nn.utils.parametrizations.orthogonal(nn.RNNCell(2, 2), "weight_hh")
    >>> with cached():
    ...     cell.weight_hh is cell.weight_hh
    True
    """
    outer, token = (_thread.entries, _thread.opened_in), _switch.is_on.set(True)
    try:
        _thread.entries = {} if outer[0] is None else outer[0]
        _thread.opened_in = thread.frame
        yield
    finally:
        _thread.entries, _thread.opened_in = outer
        _switch.is_on.reset(token)


def read(chain: Module, label: str) -> jax.Array:
    """``chain()``, or the result that it gave earlier in the ``cached`` block."""
    entries = _thread.entries
    if not _switch.is_on.get() or entries is None:
        return chain()  # type: ignore[no-any-return]
    key, before = (chain, thread.frame, thread.grad_enabled), _sources(chain)
    entry = entries.get(key)
    if entry and entry.trace == trace_state() and _are_same(entry.sources, before):
        return entry.value
    draws = innermost_stream().draws
    value = chain()
    after = _sources(chain)
    if draws != innermost_stream().draws or not _are_same(before, after):
        _refuse_repeated_effect(label)
    entries[key] = _Entry(value, trace_state(), after)
    return entries[key].value


def _sources(chain: Module) -> list[Any]:
    """Whatever the result can depend on: arrays, members and settings."""
    found: list[Any] = []
    for module in chain.modules():
        found += [module, *raw_attributes(module).values()]
        for cell in (module._parameters | module._buffers).values():
            found += [] if cell is None else [cell, cell._slot.peek(), cell.requires_grad]
    return found


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _refuse_repeated_effect(label: str) -> None:
    """A staged function cannot share a result with its other runs, so each would draw anew."""
    frame, outside = thread.frame, _thread.opened_in
    for kind, what in (("body", None), ("compiling", "nn.jit")):
        staged = getattr(frame, kind, None)
        if staged is not None and staged is not getattr(outside, kind, None):
            raise RuntimeError(
                f"The parametrization of {label} draws random numbers or updates a buffer, which "
                f"parametrize.cached() cannot do just once for all runs of {what or staged.what}. "
                "Open the block inside that function, or use plain Python in place of it."
            )
