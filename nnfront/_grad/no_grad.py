"""``nn.no_grad``."""

from __future__ import annotations

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar, cast

from .._arrays.grad_mode import cut_off, detached, detaching, grad_mode
from .._state.frames import is_eager
from .._tracing import bytecode

_Function = TypeVar("_Function", bound=Callable[..., Any])


@contextmanager
def _without_gradients() -> Iterator[None]:
    with grad_mode(False), detaching():
        yield


class no_grad:
    """A context and decorator in which nothing gets a gradient, as ``torch.no_grad``.

    Whatever is computed inside is detached, plain ``jax.numpy`` arithmetic included, and so are the
    outputs of modules and a decorated function's result. Use it inside a loss function for a part
    that is not to be trained, such as a teacher model. Evaluation does not need it to save memory,
    since nothing is kept for a backward pass outside ``nn.backward`` and ``nn.grad``.

    As a decorator it may be written ``@nn.no_grad()`` or ``@nn.no_grad``.

    >>> import nnfront as nn
    >>> weight = nn.Parameter(3.0)
    >>> def loss():
    ...     with nn.no_grad():
    ...         constant = 2 * weight
    ...     return constant * weight
    >>> float(nn.backward(loss)), float(weight.grad)
    (18.0, 6.0)
    """

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self) -> None:
        self._entered: list[Any] = []

    def __enter__(self) -> None:
        context, caller = _without_gradients(), sys._getframe(1)
        before = None if is_eager() else dict(caller.f_locals)
        self._entered.append((context, caller, caller.f_lasti, before))
        context.__enter__()

    def __exit__(self, *exception: Any) -> None:
        context, caller, start, before = self._entered.pop()
        try:
            if before is not None and exception[0] is None and caller is sys._getframe(1):
                _detach_unchanged(caller, start, before)
        finally:
            context.__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with _without_gradients():
                return detached(function(*args, **kwargs))

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with _without_gradients():
                        item = detached(generator.send(sent))
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


def _detach_unchanged(caller: FrameType, start: int, before: dict[str, Any]) -> None:
    """Detaches the variables that the block gave ``y[:n]``, ``y.reshape(shape)`` or the like.

    Where that changes nothing, JAX hands back ``y`` itself, and no trace ever hears of it.
    """
    variables = caller.f_locals
    for name, is_certain in bytecode.given_views(caller.f_code, start, caller.f_lasti).items():
        value = variables.get(name)
        if (is_certain or value is not before.get(name)) and (cut := cut_off(value)) is not value:
            variables[name] = cut
    if sys.version_info < (3, 13):  # where `f_locals` is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(caller), 0)
