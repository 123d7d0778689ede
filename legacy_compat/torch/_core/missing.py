"""Names that the stand-in lacks, and namespaces that are out of its reach."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

PACKAGE = __name__.rsplit(".", 2)[0]
# The modules that cannot be reached as attributes, by their names in torch.
FILES: dict[str, ModuleType] = {}


def public_name(module: str) -> str:
    return "torch" + module.removeprefix(PACKAGE)


def lacks(name: str) -> str:
    return f"nnfront's stand-in for torch lacks {name}."


def missing_from(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(lacks(f"{public_name(module)}.{name}"))

    return missing


class _OutOfReach(type):
    """Can be named, derived from and tested for. Only a call fails."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return out_of_reach(f"{cls.__qualname__}.{name}", cls.reason)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{lacks(cls.__qualname__)} {cls.reason}")


def out_of_reach(name: str, reason: str) -> Any:
    return _OutOfReach(name.rpartition(".")[2], (), {"__qualname__": name, "reason": reason})


class Namespace(ModuleType):
    """A module that has no file. With a ``reason``, any other name can be imported from it."""

    def __init__(self, name: str, reason: str | None = None, /, **members: Any) -> None:
        super().__init__(f"{PACKAGE}.{name}")
        vars(self).update(members, __path__=[], _reason=reason)
        sys.modules.setdefault(self.__name__, self)  # for pickle

    def add_files(self, names: str) -> None:
        """Lets all that it has be imported from these files in it, which are no attributes."""
        members = {
            name: x for name, x in vars(self).items() if not name.startswith(("__", "_reason"))
        }
        for name in names.split():
            path = f"{self.__name__}.{name}".removeprefix(f"{PACKAGE}.")
            FILES[f"torch.{path}"] = Namespace(path, self._reason, **members)

    def __getattr__(self, name: str) -> Any:
        full_name = f"{public_name(self.__name__)}.{name}"
        if self._reason is None or name.startswith("__"):
            raise AttributeError(lacks(full_name))
        return vars(self).setdefault(name, out_of_reach(full_name, self._reason))


def module_named(name: str) -> ModuleType:
    """What ``import name`` gives, for ``torch`` or a name below it."""
    if name in FILES:
        return FILES[name]
    parent, _, last = name.rpartition(".")
    found = getattr(module_named(parent), last, None) if parent else sys.modules[PACKAGE]
    if isinstance(found, _OutOfReach):
        return FILES.setdefault(name, Namespace(name.partition(".")[2], found.reason))
    if not isinstance(found, ModuleType) or not found.__name__.startswith(PACKAGE):
        raise ModuleNotFoundError(lacks(name), name=name)
    return found


def all_modules() -> dict[str, ModuleType]:
    """By their names in torch."""
    found, pending = dict(FILES), [sys.modules[PACKAGE]]
    while pending:
        module = pending.pop()
        found[public_name(module.__name__)] = module
        members = vars(module).items()
        pending += [
            x
            for name, x in members
            if isinstance(x, ModuleType) and x.__name__ == f"{module.__name__}.{name}"
        ]
    return found
