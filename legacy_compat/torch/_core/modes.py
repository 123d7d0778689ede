"""Whether ops go on the tape, are left to JAX's differentiation, or have no gradient."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnfront._state import invalidation
from nnfront._state.frames import thread


class _Local(threading.local):
    # Set while a module that was called with arrays runs.
    in_jax = False
    is_inference = False


local = _Local()


def follows_jax() -> bool:
    """Whether the gradients of parameters are JAX's business, as under ``nn.backward``."""
    return local.in_jax or (thread.frame is not None and thread.frame.differentiating)


@contextmanager
def in_jax() -> Iterator[None]:
    earlier, local.in_jax = local.in_jax, True
    try:
        yield
    finally:
        local.in_jax = earlier


def is_grad_enabled() -> bool:
    return thread.grad_enabled


def is_inference_mode_enabled() -> bool:
    return local.is_inference


def _switch(enabled: bool) -> None:
    if thread.grad_enabled != enabled:
        thread.grad_enabled = enabled
        invalidation.changed_gradient_mode()


class _GradMode:
    """A context and a decorator, the latter with or without parentheses."""

    _is_enabled = False

    def __new__(cls, function: Any = None, *args: Any, **kwargs: Any) -> Any:
        return cls()(function) if inspect.isroutine(function) else super().__new__(cls)

    def __enter__(self) -> None:
        vars(self).setdefault("_earlier", []).append((thread.grad_enabled, local.is_inference))
        self._set()

    def _set(self) -> None:
        _switch(self._is_enabled)

    def __exit__(self, *exception: object) -> None:
        enabled, local.is_inference = vars(self)["_earlier"].pop()
        _switch(enabled)

    def _fresh(self) -> _GradMode:
        """A copy, as several threads may be in one decorated function."""
        mode = object.__new__(type(self))
        mode._is_enabled = self._is_enabled
        return mode

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._fresh():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator, sent = function(*args, **kwargs), None
            try:
                while True:
                    with self._fresh():
                        item = generator.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value
            finally:
                generator.close()

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


class no_grad(_GradMode):
    """Nothing that is computed inside has a gradient."""


class enable_grad(_GradMode):
    """Switches gradients back on."""

    _is_enabled = True


class inference_mode(_GradMode):
    """``no_grad``, unless ``mode`` is False."""

    def __init__(self, mode: bool = True) -> None:
        self._is_enabled = not mode

    def _set(self) -> None:
        local.is_inference = not self._is_enabled
        super()._set()


class set_grad_enabled(_GradMode):
    """Switches gradients on or off at once. As a context, it switches back at the end."""

    def __init__(self, mode: bool) -> None:
        self._is_enabled = bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not vars(self).get("_earlier"):
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)
