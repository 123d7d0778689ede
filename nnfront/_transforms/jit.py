"""``nn.jit``: finds a program that fits the call, or traces a new one."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, TypeVar, overload

import jax

from .._state import edits
from .._state.frames import is_eager, thread
from .program import OtherSettings, Program, current_settings
from .tracing import NamedArrays, Tracing

_Function = TypeVar("_Function", bound=Callable[..., Any])

_RETRACES_BEFORE_WARNING = 5
_MOST_PROGRAMS = 256
_REFUSED_OPTIONS = {
    "donate_argnums": "It donates state itself, and never deletes an argument; see donate=.",
    "donate_argnames": "It donates state itself, and never deletes an argument; see donate=.",
    "in_shardings": "Place the inputs with jax.device_put, and the model with model.to(sharding).",
    "out_shardings": "Use jax.lax.with_sharding_constraint on the result.",
}
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class Compiled:
    """What ``nn.jit`` returns."""

    __wrapped__: Callable[..., Any]

    def __init__(self, fn: Callable[..., Any], donate: bool, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._donate = donate
        self._static_positions = set(_as_tuple(options.pop("static_argnums", None)))
        self._static_names = set(_as_tuple(options.pop("static_argnames", None)))
        self._options = options
        jax.jit(abs, **options)  # refuses an unknown option now, not at the first call
        # Most recently used first.
        self._programs: list[tuple[object, Program]] = []
        self._named_arrays = NamedArrays()
        self._causes: Counter[str] | None = Counter()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # A decorated function is found again by its name; a copy of anything else starts afresh.
        module = sys.modules.get(self.__module__)
        if getattr(module, self._name, None) is self:
            return self._name
        static = {"static_argnums": self._static_positions, "static_argnames": self._static_names}
        return Compiled, (self.__wrapped__, self._donate, self._options | static)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_eager() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.__wrapped__(*args, **kwargs)
        call = (self.__wrapped__, *args, *kwargs.values())
        key = (thread.grad_enabled, len(args), *kwargs)
        programs, cause = self._programs, None
        # Asking JAX for its settings costs a dispatch, so the latest program is just tried.
        if programs and programs[0][0] == key:
            latest = programs[0][1]
            match = latest.match(call)
            if not isinstance(match, str):
                try:
                    return latest.run(*match)
                except OtherSettings:
                    pass
        settings = current_settings()
        for entry in programs:
            if entry[0] != key or entry[1].settings is not settings:
                continue
            match = entry[1].match(call)
            if isinstance(match, str):
                cause = cause or match
                continue
            if entry is not programs[0]:
                self._programs = [entry, *(other for other in programs if other is not entry)]
            return entry[1].run_checked(*match)
        self._count_retrace(cause)
        tracing = self._trace(call, len(args), list(kwargs))
        program = Program(tracing, self._donate, self._options)
        alive = [entry for entry in programs if not entry[1].is_dead()]
        self._programs = [(key, program), *alive[: _MOST_PROGRAMS - 1]]
        found = tracing.watch.found
        return program.run_checked(program.bind(found, edits.latest), found)

    def _trace(self, call: tuple[Any, ...], count: int, keywords: list[str]) -> Tracing:
        names = [*_positional_names(self.__wrapped__, count), *keywords]
        positions = {
            position % max(count, 1) for position in self._static_positions if position < count
        }
        static = {
            i + 1 for i, name in enumerate(names) if i in positions or name in self._static_names
        }
        arguments = (call, [self._name, *names], keywords, static)
        tracing = Tracing(self._name, self._named_arrays)
        try:
            tracing.run(*arguments)
        except _NEEDS_VALUES:
            if not tracing.traced_a_named_array:
                raise
            constants = NamedArrays(needed_by_python=True)
            tracing = Tracing(self._name, constants)
            tracing.run(*arguments)
            self._named_arrays = constants
        return tracing

    def _count_retrace(self, cause: str | None) -> None:
        if cause is None or self._causes is None:
            return
        self._causes[cause] += 1
        if self._causes[cause] == _RETRACES_BEFORE_WARNING:
            self._causes = None
            warnings.warn(
                f"nn.jit keeps compiling {self._name} again, because {cause} keeps changing. "
                "Each new Python value, shape or dtype needs a compile. Pass a number that varies "
                "as an array (jnp.asarray(x)) or keep it in an nn.Buffer, and pad inputs to a few "
                "shapes.",
                stacklevel=3,
            )


def _as_tuple(option: Any) -> Iterable[Any]:
    return () if option is None else (option,) if isinstance(option, (int, str)) else option


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    names = names[isinstance(function, MethodType) :][:count]
    return names + [f"argument {i}" for i in range(len(names), count)]


@overload
def jit(fn: _Function, donate: bool = True, **jax_options: Any) -> _Function: ...
@overload
def jit(*, donate: bool = True, **jax_options: Any) -> Callable[[_Function], _Function]: ...
def jit(fn: Callable[..., Any] | None = None, donate: bool = True, **jax_options: Any) -> Any:
    """Compile a function, a method or a module, so that it does what it did, only faster.

    Its changes to modules, optimizers and the random stream take effect on every call, and
    changes made between calls are seen. Arrays are traced; Python scalars, strings and None are
    static. Other side effects, such as ``print``, happen only while tracing.

    With ``donate``, XLA updates state in place. Arrays that you hold are never deleted, but a
    device failure can lose the state. Without it, each call waits for its result. ``jax_options``
    are those of ``jax.jit``.

    >>> import nnfront as nn
    >>> count = nn.Buffer(0)
    >>> @nn.jit
    ... def tick():
    ...     count.add_(1)
    >>> tick(), tick(), int(count)
    (None, None, 2)
    """
    if fn is None:
        return functools.partial(jit, donate=donate, **jax_options)
    if not callable(fn):
        raise TypeError(f"nn.jit needs a function or a module, but got {type(fn).__name__}.")
    if not isinstance(donate, bool):
        raise TypeError(f"nn.jit: donate must be True or False, but got {donate!r}.")
    for option in jax_options.keys() & _REFUSED_OPTIONS:
        raise TypeError(f"nn.jit does not take {option}. {_REFUSED_OPTIONS[option]}")
    return Compiled(fn, donate, jax_options)
