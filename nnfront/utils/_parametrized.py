"""What a parametrized module holds: its class, its computed attributes and their old keys."""

from __future__ import annotations

import copy
import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import jax

from .._module.module import Module
from . import _caching


@dataclass(frozen=True)
class Parametrized:
    """The function that computes ``name`` from its parametrizations, and assigns through them."""

    name: str

    def __call__(self, module: Module) -> jax.Array:
        label = f"{type(module).__name__}.{self.name}"
        return _caching.read(module.parametrizations[self.name], label)

    def assign(self, module: Module, value: Any) -> None:
        module.parametrizations[self.name].right_inverse(value)


@dataclass(frozen=True)
class OldKeys:
    """A load_state_dict pre-hook that takes ``name`` with these suffixes for its originals."""

    name: str
    suffixes: tuple[str, ...]

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        old = [prefix + self.name + suffix for suffix in self.suffixes]
        new = [f"{prefix}parametrizations.{self.name}.original{i}" for i in range(len(old))]
        if all(key in state for key in old) and not any(key in state for key in new):
            state.update(zip(new, map(state.pop, old), strict=True))


@functools.cache
def parametrized_class(kind: type[Module]) -> type[Module]:
    """One class for all such modules, so that equal models share their compiled programs."""
    members: dict[str, Any] = {
        "__module__": kind.__module__,
        "__doc__": kind.__doc__,
        "__reduce_ex__": _refuse_pickling,
    }
    if not hasattr(kind, "__deepcopy__"):
        members["__deepcopy__"] = _deep_copy
    metaclass: Any = type(kind)
    made: type[Module] = metaclass(f"Parametrized{kind.__name__}", (kind,), members)
    return made


def plain_class(module: Module) -> type[Module]:
    kind = type(module)
    is_made = vars(kind).get("__reduce_ex__") is _refuse_pickling
    return kind.__bases__[0] if is_made else kind


def _refuse_pickling(module: Module, protocol: Any) -> NoReturn:
    raise RuntimeError(
        f"A {type(module).__name__} cannot be pickled, as in torch. Save its state_dict() with "
        "nn.save, or call parametrize.remove_parametrizations first."
    )


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    """Python's own would go through ``__reduce_ex__``."""
    new = memo[id(module)] = type(module).__new__(type(module))
    new.__setstate__(copy.deepcopy(module.__getstate__(), memo))
    return new
