"""Sorting Python values into the kinds that the transforms treat differently."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import gc
import operator
import os
import sys
import sysconfig
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from .._ops import ops
from .stateful import MISSING, Stateful

CONTAINERS = (list, dict, set, deque)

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
_OUR_FOLDERS = tuple(
    f"{Path(file).parent}{os.sep}" for file in (os.path.dirname(__file__), ops.__file__)
)
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{os.sep}"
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


def is_record(value: object) -> bool:
    """An object that is nothing but its attributes."""
    if isinstance(value, (SimpleNamespace, argparse.Namespace, UserDict, UserList)):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_host_array(value: object) -> bool:
    """A NumPy array or scalar of numbers, or something like it, such as a torch tensor."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind not in "OSUMm"
    return hasattr(type(value), "__array__") and not isinstance(value, (Stateful, jax.Array))


def rebuild_tuple(kind: type[Any], items: Iterable[Any]) -> Any:
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)


def one_level(value: object) -> tuple[list[Any], Any] | None:
    """The children and structure of a custom pytree node, or None for any other value."""
    children, structure = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
    return None if len(children) == 1 and children[0] is value else (children, structure)


def is_ours(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a file of nnfront or JAX, which hold no user's settings."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return package == "jax" or str(namespace.get("__file__")).startswith(_OUR_FOLDERS)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of installed code, and not of a script or a notebook."""
    file = namespace.get("__file__")
    if not isinstance(file, str):
        return namespace.get("__name__") in sys.builtin_module_names
    return _is_installed(file) or is_ours(namespace)


@functools.cache
def _is_installed(file: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return in_packages or file.startswith(_STANDARD_LIBRARY)


def buried_in(value: Any) -> Iterator[Any]:
    """The modules, cells, optimizers and tracers that ``value`` refers to, however deeply."""
    queue, seen = deque([value]), {id(value)}
    while queue and len(seen) < _SEARCH_LIMIT:
        current = queue.popleft()
        kind = type(current)
        if issubclass(kind, (Stateful, jax.core.Tracer)):
            yield current
            continue
        if issubclass(kind, (type, ModuleType, FrameType)):
            continue
        inside = [current.__closure__, current.__defaults__] if kind is FunctionType else None
        for referent in gc.get_referents(current) if inside is None else inside:
            if id(referent) not in seen and gc.is_tracked(referent):
                seen.add(id(referent))
                queue.append(referent)
