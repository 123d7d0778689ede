"""Which ``import torch`` gets the stand-in.

A module that has it carries a mark in its globals, and ``__import__`` looks for that. So real torch
can keep its place in ``sys.modules``.
"""

from __future__ import annotations

import builtins
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import spawn
from types import ModuleType
from typing import Any

from nnfront._state.authors import author_of, package_of

_STAND_IN = "legacy_compat.torch"
# As in its `versions.py`, which is imported only when it is asked for.
_MARK = "__stand_in_for_torch__"


class _Block(threading.local):
    version: tuple[int, int] | None = None
    # The names of the modules that were there before it, which stay as they are.
    earlier: frozenset[str] = frozenset()


_block = _Block()
_previous_import: Any = None
_previous_import_module = importlib.import_module


def _part(name: str) -> Any:
    """A file of the stand-in, which is imported only when it is asked for."""
    return sys.modules.get(f"{_STAND_IN}.{name}") or _previous_import_module(f"{_STAND_IN}.{name}")


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    __tracebackhide__ = True
    is_torch = level == 0 and (name == "torch" or name.startswith("torch."))
    if not (is_torch and _gets_stand_in(globals or sys._getframe(1).f_globals)):
        version = globals.get(_MARK) if type(globals) is dict else None
        if version is None or level or name in sys.modules or _block.version is not None:
            return _previous_import(name, globals, locals, fromlist, level)
        with as_torch("{}.{}".format(*version)):  # Torch code that imports more, in a function.
            return _previous_import(name, globals, locals, fromlist, level)
    missing = _part("_core.missing")
    module = missing.module_named(name)
    for member in fromlist or ():
        if member != "*" and not hasattr(module, member):
            raise ImportError(missing.lacks(f"{name}.{member}"), name=name)
    return module if fromlist else sys.modules[_STAND_IN]


def _import_module(name: str, package: str | None = None) -> ModuleType:
    __tracebackhide__ = True
    importer = sys._getframe(1).f_globals
    if name.partition(".")[0] == "torch" and _gets_stand_in(importer):
        module: ModuleType = _part("_core.missing").module_named(name)
        return module
    if _MARK not in importer or name in sys.modules:
        return _previous_import_module(name, package)
    with as_torch("{}.{}".format(*importer[_MARK])):
        return _previous_import_module(name, package)


def _gets_stand_in(importer: dict[str, Any]) -> bool:
    versions, name = _part("_core.versions"), str(importer.get("__name__"))
    package = name.partition(".")[0]
    if versions.is_everywhere or _MARK in importer:
        return True
    # A file that a package imports later goes with its package.
    version = getattr(sys.modules.get(package), "__dict__", {}).get(_MARK)
    if version is None and _block.version is not None and package != "torch":
        if name in _block.earlier or name not in sys.modules:
            return True
        version = _block.version
    if version is not None:
        importer[_MARK] = version
    return version is not None


def _install(version: str | None) -> tuple[int, int]:
    global _previous_import
    versions = _part("_core.versions")
    parsed: tuple[int, int] = versions.parse(version)
    versions.is_any_old |= parsed != versions.NEWEST
    if _previous_import is None:
        _previous_import, builtins.__import__ = builtins.__import__, _import
        importlib.import_module = _import_module
    return parsed


@contextmanager
def as_torch(version: str | None = None) -> Iterator[ModuleType]:
    """Import PyTorch code so that it runs on nnfront. Its ``import torch`` gets the stand-in.

    Modules that are first imported in the block keep the stand-in for good. All others keep real
    torch, if there is one. The block gives the stand-in itself.

    Args:
        version: A version of torch, such as ``"1.0"``, for the few calls whose result has changed
            since. By default results are those of 2.13.

    >>> with as_torch() as torch:  # doctest: +SKIP
    ...     import models
    """
    parsed, versions = _install(version), _part("_core.versions")
    outer = _block.version, _block.earlier, versions.local.version
    _block.version = versions.local.version = parsed
    _block.earlier = frozenset(sys.modules)
    try:
        yield sys.modules[_STAND_IN]
    finally:
        for name in sys.modules.keys() - _block.earlier:
            namespace = getattr(sys.modules[name], "__dict__", None)
            if type(namespace) is dict and _may_be_torch_code(name, namespace):
                namespace.setdefault(_MARK, parsed)
        _block.version, _block.earlier, versions.local.version = outer
        _introduce_to_einops()


def _may_be_torch_code(name: str, namespace: dict[str, Any]) -> bool:
    return package_of(namespace) == "einops" or (
        name.partition(".")[0] != "torch" and not author_of(namespace).is_library
    )


def _introduce_to_einops() -> None:
    """It takes the arrays of the libraries in ``sys.modules``, by its own backends' subclasses."""
    backend = getattr(sys.modules.get("einops._backends"), "TorchBackend", None)
    if backend is not None and not any(
        x.framework_name == _STAND_IN for x in backend.__subclasses__()
    ):
        members = {
            "framework_name": _STAND_IN,
            "torch": sys.modules[_STAND_IN],
            "__init__": object.__init__,
        }
        backend.for_stand_in = type("StandInBackend", (backend,), members)


def take_over(version: str | None) -> None:
    """Makes the stand-in the torch of the whole process."""
    versions = _part("_core.versions")
    versions.default, versions.is_everywhere = _install(version), True
    sys.modules.update(_part("_core.missing").all_modules())
    # A spawned child unpickles this before it imports the program.
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {"torch": _TakeOver(version), **prepare(name)}


class _TakeOver:
    def __init__(self, version: str | None) -> None:
        self._version = version

    def __reduce__(self) -> Any:
        return take_over, (self._version,)
