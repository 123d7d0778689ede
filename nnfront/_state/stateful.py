"""Objects whose attributes the transforms follow."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from . import edits
from .frames import Home, can_write, current_realm, enclosing_frames, is_eager, lost_write, settle
from .slot import Slot

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "(not set)"})()


def _announcing(name: str) -> Callable[..., Any]:
    method = getattr(dict, name)

    def mutate(self: Registry, *args: Any, **kwargs: Any) -> Any:
        edits.changed(self)
        edits.changed_layout(self)
        return method(self, *args, **kwargs)

    return mutate


class Registry(dict[Any, Any]):
    """A dict that announces its edits, so compiled functions need not check it on every call."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        edits.unseen.add(id(self))
        return self

    __setitem__ = _announcing("__setitem__")
    __delitem__ = _announcing("__delitem__")
    __ior__ = _announcing("__ior__")
    clear = _announcing("clear")
    pop = _announcing("pop")
    popitem = _announcing("popitem")
    setdefault = _announcing("setdefault")
    update = _announcing("update")


class Stateful:
    """Base of modules, cells and optimizers: reports each use of an attribute to the frames."""

    __slots__ = ("__dict__", "__weakref__", "_home")
    _home: Home

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_home", settle(self))
        edits.unseen.add(id(self))
        return self

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            # Whoever holds the dict can edit it unseen.
            edits.changed(self)
            edits.changed_layout(self)
            return attributes(self)
        if not is_eager() and not name.startswith("__"):
            _report_read(self, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(getattr(type(self), name, None), "__set__"):
            before_edit(self, name, value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        before_edit(self, name, MISSING)
        object.__delattr__(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Protocols 0 and 1 would skip __new__.
        return super().__reduce_ex__(2)

    def __getstate__(self) -> dict[str, Any]:
        return dict(attributes(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def is_stateful(value: object) -> bool:
    """An ``is_leaf`` that keeps ``jax.tree`` from taking modules and cells apart."""
    return isinstance(value, Stateful)


def home_of(owner: Stateful) -> Home:
    home: Home = object.__getattribute__(owner, "_home")
    return home


def set_home(made: Stateful | Slot, home: Home) -> None:
    object.__setattr__(made, "_home" if isinstance(made, Stateful) else "home", home)


def unwatched_attributes(owner: Stateful) -> dict[str, Any]:
    found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return found


def attributes(owner: Stateful) -> dict[str, Any]:
    """``vars(owner)``, for reading only."""
    if not is_eager():
        _report_read(owner, "__dict__")
    return unwatched_attributes(owner)


def holds_array(value: object) -> bool:
    """Attributes like this are checked on every call, so replacing one needs no announcement."""
    if isinstance(value, tuple):
        return any(isinstance(item, jax.Array) for item in value)
    return isinstance(value, jax.Array)


def require_writable(owner: Stateful, name: str) -> None:
    if not can_write(home_of(owner)):
        raise lost_write(f"The change to {type(owner).__name__}.{name}")


def before_edit(owner: Stateful, name: str, value: object) -> None:
    home = home_of(owner)
    for frame in enclosing_frames():
        if frame is home.frame:
            break
        frame.watch.attribute_written(owner, name)
    if unwatched_attributes(owner).get(name, MISSING) is not value:
        require_writable(owner, name)
        announce_edit(owner, name, value)


def announce_edit(owner: Stateful, name: str, value: object) -> None:
    old = unwatched_attributes(owner).get(name, MISSING)
    if old is not value:
        edits.changed(owner)
        if not holds_array(old):
            edits.changed_layout(owner)


def _report_read(owner: Stateful, name: str) -> None:
    home = home_of(owner)
    frames = list(enclosing_frames())
    existed_before = home.frame not in frames
    # Outermost first: nn.jit swaps arrays for tracers before an inner frame takes note of them.
    for frame in reversed(frames):
        frame.watch.class_used(type(owner), name)
        if existed_before:
            frame.watch.attribute_read(owner, name)
        existed_before |= frame is home.frame
    if current_realm() != home.realm and edits.read_from_other_realm(owner):
        _bake_attribute(owner, name)


def _bake_attribute(owner: Stateful, name: str) -> None:
    own = unwatched_attributes(owner)
    for key in own if name == "__dict__" else own.keys() & {name}:
        value = own[key]
        if isinstance(value, Registry):
            edits.read_from_other_realm(value)
        elif home_of(owner).realm is None and _editable_unseen(value):
            raise RuntimeError(
                f"{type(owner).__name__}.{key} can be edited in place, and a function under "
                "jax.jit, jax.checkpoint, lax.scan or lax.cond that closes over the module would "
                "keep its old contents. Use nn.checkpoint, nn.scan or nn.cond, compile the whole "
                "call with nn.jit, or pass the module to that function as an argument."
            )


def _editable_unseen(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_editable_unseen, value))
    return isinstance(value, (list, dict, set, deque, np.ndarray))
