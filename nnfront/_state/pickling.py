"""Pickles that name our classes and functions by stable names, and not by the files they are in.

``nnfront/_pickles.py`` has the names. ``copy`` uses the same protocol, and must not be affected.
"""

from __future__ import annotations

import copy
import copyreg
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .containers import Closed

FORMAT_VERSION = 2

_by_name: dict[str, Any] = {}
_names: dict[int, str] = {}
# For each class, what brings an instance from an earlier format up to date.
upgrades: dict[type, Callable[[Any], None]] = {}


def from_pickle(version: int, name: str, how: str = "itself", *arguments: Any) -> Any:
    """The one function that a pickle names. It gives a class or function, or makes an object.

    Only ``pickle`` has reason to call it.

    Args:
        version: The format of the pickle.
        name: The stable name of a class or function of nnfront.
        how: ``"itself"`` to give that, ``"call"`` to call it, or ``"new"`` for a blank instance.
        arguments: What it is called with.
    """
    importlib.import_module(name.partition(".")[0])
    if version > FORMAT_VERSION or name not in _by_name:
        raise ValueError(f"This pickle holds a {name} of format {version}. Upgrade nnfront.")
    found = _by_name[name]
    if how == "new":
        return found.__new__(found, *arguments)
    return found(*arguments) if how == "call" else found


from_pickle.__module__ = "nnfront"


def declare(name: str, value: Any) -> None:
    """Gives a class, a function or a constant its name in pickles, which must never change."""
    _by_name[name] = value
    _names.setdefault(id(value), name)
    if isinstance(value, type) and not issubclass(value, Closed):  # which does this itself
        reduce = copyreg.dispatch_table.get(value, lambda instance: instance.__reduce_ex__(2))
        copyreg.pickle(value, lambda instance: with_stable_names(reduce(instance)))
        value.__copy__ = lambda instance: rebuilt(reduce(instance), instance)  # type: ignore[attr-defined]


class _Recipe:
    """Takes a value's place in a pickle, where it is made in another way than its own."""

    def __init__(self, reduced: Any, value: Any) -> None:
        self.reduced, self.value = reduced, value

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.reduced

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.value, memo)


def rebuilt(reduced: Any, value: Any) -> Any:
    """A shallow copy of ``value``, from what its ``__reduce__`` gave."""
    return value if isinstance(reduced, str) else copy.copy(_Recipe(reduced, value))


def with_stable_names(reduced: Any) -> Any:
    """What a ``__reduce__`` gave, with ``from_pickle`` in place of all that has a name."""
    if isinstance(reduced, str):
        return reduced
    function, arguments, *rest = reduced
    state, *items = rest or [None]
    if function is copyreg.__newobj__ and id(arguments[0]) in _names:  # type: ignore[attr-defined]
        head, arguments = (FORMAT_VERSION, _names[id(arguments[0])], "new"), arguments[1:]
        function, arguments = from_pickle, head + arguments
    elif id(function) in _names:
        function, arguments = (
            from_pickle,
            (FORMAT_VERSION, _names[id(function)], "call", *arguments),
        )
    if type(state) is dict:
        state = {name: _stable(value) for name, value in state.items()}
    return function, _stable(arguments), _stable(state), *items


def _stable(value: Any) -> Any:
    """Lists and dicts stay as they are, since others may share them."""
    if type(value) is tuple:
        return tuple(map(_stable, value))
    if id(value) in _names:
        return _Recipe((from_pickle, (FORMAT_VERSION, _names[id(value)])), value)
    if type(value) is functools.partial:
        return _Recipe(with_stable_names(value.__reduce__()), value)
    return _Array(None, value) if isinstance(value, jax.Array) else value


class _Array(_Recipe):
    """An array, which is read from its device only if it is really pickled."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        array, generator = self.value, None
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            array, generator = jax.random.key_data(array), str(jax.random.key_impl(array))
        elif array.weak_type:  # which only JAX's own pickle keeps
            return array.__reduce_ex__(protocol)
        return with_stable_names((on_device, (np.asarray(array), generator)))


def on_device(array: np.ndarray[Any, Any], generator: str | None) -> jax.Array:
    placed: jax.Array = jax.device_put(array)
    return placed if generator is None else jax.random.wrap_key_data(placed, impl=generator)


def add_old_names(module: str, find: Callable[[str], Any]) -> None:
    """Lets pickles find what an earlier release had in ``module``. ``find`` gives it, or None."""

    def old_attribute(name: str) -> Any:
        if name.startswith("__") or (found := find(name)) is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return found

    vars(sys.modules.setdefault(module, ModuleType(module)))["__getattr__"] = old_attribute
