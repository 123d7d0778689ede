"""Switching gradients off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from .._state import edits
from .._state.frames import thread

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


class no_grad:
    """Context and decorator in which parameters and the outputs of modules are detached.

    Plain JAX arithmetic on other arrays stays differentiable; use ``jax.lax.stop_gradient`` there.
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
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with grad_mode(False):
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))
