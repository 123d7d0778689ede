"""Objects whose attributes the transforms follow."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, ClassVar, Self

import jax
import numpy as np

from . import invalidation, pickling
from .authors import author_of_class
from .containers import Closed, is_editable, walk
from .frames import (
    Origin,
    can_write,
    current_jax_scope,
    enclosing_frames,
    is_eager,
    lost_write,
    register_new,
)
from .slot import Slot

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "(not set)"})()


def _announcing(name: str) -> Callable[..., Any]:
    method = getattr(dict, name)

    def mutate(self: ObservedDict, *args: Any, **kwargs: Any) -> Any:
        invalidation.changed(self)
        invalidation.changed_layout(self)
        return method(self, *args, **kwargs)

    return mutate


class ObservedDict(dict[Any, Any]):
    """A dict that announces its edits, so compiled functions need not check it on every call."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        invalidation.not_relied_on.add(id(self))
        return self

    __setitem__ = _announcing("__setitem__")
    __delitem__ = _announcing("__delitem__")
    __ior__ = _announcing("__ior__")
    clear = _announcing("clear")
    pop = _announcing("pop")
    popitem = _announcing("popitem")
    setdefault = _announcing("setdefault")
    update = _announcing("update")


class Stateful(Closed):
    """Base of modules, cells and optimizers: reports each use of an attribute to the frames."""

    __slots__ = ("__dict__", "__weakref__", "_origin")
    _origin: Origin
    # How messages show an attribute, if not by its name. "" leaves it out, as for `_modules`.
    _labels: ClassVar[Mapping[str, str]] = {}
    # Whether nn.backward can give it a gradient.
    _trainable: ClassVar[bool] = False
    # The message for a change to it that nn.scan or the like cannot carry, if it has its own.
    _lost_change: ClassVar[str] = ""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "_origin", register_new(self))
        invalidation.not_relied_on.add(id(self))
        return self

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            # The caller could edit the dict without our knowing, so count this as an edit.
            invalidation.changed(self)
            invalidation.changed_layout(self)
            return attributes(self)
        if not is_eager() and not name.startswith("__"):
            _report_read(self, name, sys._getframe(1))
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(getattr(type(self), name, None), "__set__"):
            before_edit(self, name, value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        before_edit(self, name, MISSING)
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        # Python's own would take `__dict__`, which counts as an edit.
        return sorted({*dir(type(self)), *attributes(self)})

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Protocols 0 and 1 would skip __new__.
        return pickling.with_stable_names(super().__reduce_ex__(2))

    def __copy__(self) -> Any:
        return pickling.rebuilt(super().__reduce_ex__(2), self)

    def __getstate__(self) -> dict[str, Any]:
        return dict(attributes(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for kind, upgrade in pickling.upgrades.items():
            if isinstance(self, kind):
                upgrade(self)


def is_stateful(value: object) -> bool:
    """An ``is_leaf`` that keeps ``jax.tree`` from taking modules and cells apart."""
    return isinstance(value, Stateful)


def member_label(owner: object, label: str, name: object) -> str:
    """The label of an attribute or an item of ``owner``, whose own is ``label``."""
    shown = type(owner)._labels.get(str(name), name) if isinstance(owner, Stateful) else name
    return ".".join(filter(None, [label, str(shown)]))


def origin_of(owner: Stateful) -> Origin:
    origin: Origin = object.__getattribute__(owner, "_origin")
    return origin


def set_origin(made: Stateful | Slot, origin: Origin) -> None:
    object.__setattr__(made, "_origin" if isinstance(made, Stateful) else "origin", origin)


def raw_attributes(owner: Stateful) -> dict[str, Any]:
    found: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return found


def attributes(owner: Stateful) -> dict[str, Any]:
    """``vars(owner)``, for reading only."""
    if not is_eager():
        _report_read(owner, "__dict__", None)
    return raw_attributes(owner)


def holds_array(value: object) -> bool:
    """Attributes like this are checked on every call, so replacing one needs no announcement."""
    if isinstance(value, tuple):
        return any(isinstance(item, jax.Array) for item in value)
    return isinstance(value, jax.Array)


def require_writable(owner: Stateful, name: str) -> None:
    if not can_write(origin_of(owner)):
        raise lost_write(f"The change to {type(owner).__name__}.{name}")


def before_edit(owner: Stateful, name: str, value: object) -> None:
    origin = origin_of(owner)
    for frame in enclosing_frames():
        if frame is origin.frame:
            break
        frame.recorder.attribute_written(owner, name)
    if raw_attributes(owner).get(name, MISSING) is not value:
        require_writable(owner, name)
        announce_edit(owner, name, value)


def announce_edit(owner: Stateful, name: str, value: object) -> None:
    old = raw_attributes(owner).get(name, MISSING)
    if old is not value:
        invalidation.changed(owner)
        if not holds_array(old):
            invalidation.changed_layout(owner)


def _report_read(owner: Stateful, name: str, reader: FrameType | None) -> None:
    origin = origin_of(owner)
    frames = list(enclosing_frames())
    existed_before = origin.frame not in frames
    # Outermost first: nn.jit swaps arrays for tracers before an inner frame takes note of them.
    for frame in reversed(frames):
        frame.recorder.class_used(type(owner), name)
        if existed_before:
            frame.recorder.attribute_read(owner, name, reader)
        existed_before |= frame is origin.frame
    if current_jax_scope() == origin.jax_scope:
        return
    if invalidation.read_under_plain_jax(owner, type(owner)._trainable):
        _note_closed_over(owner, name)


def _note_closed_over(owner: Stateful, name: str) -> None:
    own = raw_attributes(owner)
    for key in own if name == "__dict__" else own.keys() & {name}:
        value = own[key]
        if isinstance(value, ObservedDict):
            invalidation.read_under_plain_jax(value)
        elif origin_of(owner).jax_scope is None and _editable_unseen(value):
            raise RuntimeError(
                f"{type(owner).__name__}.{key} can be edited in place, and a function under "
                "jax.jit, jax.checkpoint, lax.scan or lax.cond that closes over the module would "
                "keep its old contents. Use nn.checkpoint, nn.scan or nn.cond, compile the whole "
                "call with nn.jit, or pass the module to that function as an argument."
            )


def is_users_object(value: object) -> bool:
    return not author_of_class(type(value)).is_library


def _editable_unseen(value: object) -> bool:
    return any(
        isinstance(found, np.ndarray) if parts is None else is_editable(found, parts)
        for found, parts in walk(value, is_users_object)
    )
