"""Switching gradients off."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import jax

from .._arrays import detach
from .._state import edits
from .._state.frames import is_eager, thread
from .._state.stateful import is_stateful
from .._state.values import is_record, one_level

_Function = TypeVar("_Function", bound=Callable[..., Any])


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    previous = thread.grad_enabled
    if enabled == previous:
        yield
        return
    try:
        thread.grad_enabled = enabled
        edits.changed_gradient_mode()
        yield
    finally:
        thread.grad_enabled = previous
        edits.changed_gradient_mode()


def detached(value: Any) -> Any:
    """``value`` with its arrays cut off from gradients, in pytrees and dataclasses too."""
    if isinstance(value, jax.core.Tracer):
        return detach(value)
    if is_eager() or is_stateful(value):
        return value
    if is_record(value) and not isinstance(value, dict):
        return _detached_record(value)
    if isinstance(value, dict):
        changed = _changed(value.items())
        value = copy.copy(value) if changed else value
        for key, new in changed.items():
            value[key] = new
        return value
    children, structure = one_level(value) or ([], None)
    if not (changed := _changed(enumerate(children))):
        return value
    return jax.tree.unflatten(structure, [changed.get(i, old) for i, old in enumerate(children)])


def _changed(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    return {key: new for key, old in items if (new := detached(old)) is not old}


def _detached_record(record: Any) -> Any:
    names = getattr(record, "__dict__", None) or getattr(record, "__slots__", ())
    changed = _changed((name, getattr(record, name)) for name in names)
    record = copy.copy(record) if changed else record
    for name, new in changed.items():
        object.__setattr__(record, name, new)
    return record


class no_grad:
    """Context and decorator in which parameters and the outputs of modules are detached.

    So is a decorated function's result. In a ``with`` block, plain JAX arithmetic on other arrays
    stays differentiable; use ``jax.lax.stop_gradient`` there.
    """

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self) -> None:
        self._entered: list[Any] = []

    def __enter__(self) -> None:
        self._entered.append(grad_mode(False))
        self._entered[-1].__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with grad_mode(False):
                return detached(function(*args, **kwargs))

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with grad_mode(False):
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield detached(item)

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))
