"""Sorting Python values into the kinds that the transforms treat differently."""

from __future__ import annotations

import enum
import gc
import operator
from collections import deque
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from .authors import author_of
from .stateful import MISSING, Stateful, is_users_object

_SCALARS = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    frozenset,
    enum.Enum,
    np.generic,
    np.dtype,
)
_SEARCH_LIMIT = 20_000


def is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    if isinstance(value, slice):
        return is_constant((value.start, value.stop, value.step))
    return value is None or value is MISSING or isinstance(value, _SCALARS)


def compares_by_value(value: object) -> bool:
    """True for constants, and for immutable objects such as a path or a sharding."""
    kind = type(value)
    return is_constant(value) or (
        kind.__eq__ is not object.__eq__
        and kind.__hash__ not in (None, object.__hash__)
        and not hasattr(kind, "__array__")
    )


def same(first: Any, second: Any) -> bool:
    """Equality that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and (
            all(map(operator.is_, first, second)) or all(map(same, first, second))
        )
    if isinstance(first, (float, complex, np.inexact)):
        return repr(first) == repr(second)
    return compares_by_value(first) and bool(first == second)


def is_host_array(value: object) -> bool:
    """A NumPy array or scalar of numbers, or something like it, such as a torch tensor."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind not in "OSUMm"
    return hasattr(type(value), "__array__") and not isinstance(value, (Stateful, jax.Array))


def _referred_to(value: Any) -> Iterator[Any]:
    """``value`` and what it refers to, up to modules, cells, optimizers, tracers and classes."""
    queue, seen = deque([value]), {id(value)}
    while queue and len(seen) < _SEARCH_LIMIT:
        current = queue.popleft()
        yield current
        kind = type(current)
        if issubclass(kind, (Stateful, jax.core.Tracer, type, ModuleType, FrameType)):
            continue
        inside = [current.__closure__, current.__defaults__] if kind is FunctionType else None
        for referent in gc.get_referents(current) if inside is None else inside:
            if id(referent) not in seen and gc.is_tracked(referent):
                seen.add(id(referent))
                queue.append(referent)


def buried_in(value: Any) -> Iterator[Any]:
    """The modules, cells, optimizers and tracers that ``value`` refers to, however deeply."""
    return (x for x in _referred_to(value) if issubclass(type(x), (Stateful, jax.core.Tracer)))


def is_library_code(value: Any) -> bool:
    """Whether no function or object of the user's is in ``value``, however deeply."""
    for found in _referred_to(value):
        if type(found) is FunctionType:
            if not author_of(found.__globals__).is_library:
                return False
        elif is_users_object(found):
            return False
    return True


def holds_tracer(value: Any) -> bool:
    return any(isinstance(found, jax.core.Tracer) for found in buried_in(value))
