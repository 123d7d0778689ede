"""``nn.jit``: finds a program that fits the call, or traces a new one."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, TypeVar, overload

import jax

from .._state import invalidation
from .._state.frames import is_eager, thread
from .._state.interrupts import HeldInterrupts
from .._state.pytree import Wrapper
from .._state.stateful import Stateful
from .._tracing.guards import Found
from .._tracing.untrained import note_eager_call
from .auto_axes import run_on_any_mesh
from .binding import Binding
from .history import History, Timed, what_changed
from .mappings import Entries, Holder, make_room
from .program import Program, current_settings
from .pure import OtherSettings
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


class Compiled(Wrapper):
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
        self._holder, self._history = Holder(), History()
        self._named_arrays = NamedArrays()
        self._causes: Counter[str] | None = Counter()
        self._is_layer = isinstance(fn, Stateful) and hasattr(type(fn), "parameters")

    @property
    def _programs(self) -> Entries:
        return self._holder.entries

    # A compiled layer has the layer's attributes.

    def __getattr__(self, name: str) -> Any:
        if vars(self).get("_is_layer") and not name.startswith("__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(f"The result of nn.jit has no attribute {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in vars(self) or name.startswith("__") or not vars(self).get("_is_layer")
        if is_own:
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        # A decorated function is found again by its name; a copy of anything else starts afresh.
        name = getattr(self, "__qualname__", self._name)
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        static = {"static_argnums": self._static_positions, "static_argnames": self._static_names}
        return Compiled, (self.__wrapped__, self._donate, self._options | static)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_eager() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.__wrapped__(*args, **kwargs)
        result = self._run(args, kwargs)
        if self._is_layer and thread.grad_enabled and not thread.in_module:
            note_eager_call(self.__wrapped__, result, sys._getframe(1))
        return result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = (self.__wrapped__, *args, *kwargs.values())
        key = (thread.grad_enabled, len(args), *kwargs)
        programs = self._holder.entries
        # Held for the search too, as JAX's caches turn a KeyboardInterrupt into a ValueError.
        with HeldInterrupts():
            # Asking JAX for its settings costs a dispatch, so the latest program is just tried.
            if programs and programs[0][0] == key:
                latest = programs[0][1]
                match = latest.match(call)
                if not isinstance(match, str):
                    try:
                        return latest.run(*match)
                    except OtherSettings:
                        pass
            fitting = self._find(call, key)
            if isinstance(fitting, tuple):
                program, binding, found = fitting
                others = (entry for entry in self._programs if entry[1] is not program)
                self._holder.entries = [(key, program), *others]
                return program.run_checked(binding, found)
            cause = self._explain(call, key, fitting)
        self._count_retrace(fitting)
        del programs  # It would keep alive those that are dropped.
        make_room()
        with Timed(self._history, self._name, cause, is_traced=False) as timed:
            tracing = self._trace(call, len(args), list(kwargs), self._named_arrays)
            self._named_arrays, timed.is_traced = tracing.named_arrays, True
            program = Program(tracing, self._donate, self._options, self._history)
            alive = [entry for entry in self._programs if not entry[1].is_dead()]
            self._holder.entries = [(key, program), *alive[: _MOST_PROGRAMS - 1]]
            found = tracing.recorder.graph.found
            with HeldInterrupts():
                return program.run_checked(program.bind(found, invalidation.version), found)

    def _explain(self, call: tuple[Any, ...], key: object, differs: str | None) -> str:
        """Why no program fits the call, given what ``_find`` has said."""
        programs, settings = self._programs, current_settings()
        if not programs:
            return "its programs were dropped" if self._history.compiles else "first call"
        alike = [program for other_key, program in programs if other_key == key]
        if not alike:
            return "no_grad, or which arguments are passed, changed"
        for program in alike:
            if program.settings() is settings:
                return what_changed(program.guards, call) or f"{differs} changed"
        return "JAX's settings changed, or its caches were cleared"

    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """The program that this call would run, as JAX's ``Traced``. Nothing runs or changes.

        A ``jax.ShapeDtypeStruct`` may stand for an array in the arguments. The program takes and
        returns flat lists, state included, so it is for inspection: call the function to run it.
        """
        if not is_eager():
            raise RuntimeError(
                f"{self._name} has no program of its own inside another transform. Call .trace() "
                "or .lower() on the outermost compiled function."
            )
        call = (self.__wrapped__, *args, *kwargs.values())
        fitting = self._find(call, (thread.grad_enabled, len(args), *kwargs))
        if isinstance(fitting, tuple):
            program, binding, found = fitting
            slots = zip(program.donated + program.kept, binding.donated + binding.kept, strict=True)
            return program.trace(found | dict(slots))
        named_arrays = copy.deepcopy(self._named_arrays)
        tracing = self._trace(call, len(args), list(kwargs), named_arrays, takes_shapes=True)
        program = Program(tracing, self._donate, self._options, self._history)
        return program.trace(tracing.recorder.graph.found)

    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """``trace(*args, **kwargs).lower()``, for ``as_text()`` or ``compile()``."""
        lowered: jax.stages.Lowered = self.trace(*args, **kwargs).lower()
        return lowered

    def _find(
        self, call: tuple[Any, ...], key: object
    ) -> tuple[Program, Binding, Found] | str | None:
        """A program that fits, with its state. Else the name of what differs from the latest."""
        settings, cause = current_settings(), None
        for other_key, program in self._programs:
            if other_key == key and program.settings() is settings:
                match = program.match(call)
                if not isinstance(match, str):
                    return program, *match
                cause = cause or match
        return cause

    def _trace(
        self,
        call: tuple[Any, ...],
        count: int,
        keywords: list[str],
        named_arrays: NamedArrays,
        takes_shapes: bool = False,
    ) -> Tracing:
        names = [*_positional_names(self.__wrapped__, count), *keywords]
        positions = {
            position % max(count, 1) for position in self._static_positions if position < count
        }
        static = {
            i + 1 for i, name in enumerate(names) if i in positions or name in self._static_names
        }
        arguments = (call, [self._name, *names], keywords, static)
        tracing = Tracing(self._name, named_arrays, takes_shapes)
        try:
            return run_on_any_mesh(tracing, *arguments)
        except _NEEDS_VALUES:
            if not tracing.traced_a_named_array:
                raise
            tracing = Tracing(self._name, NamedArrays(needed_by_python=True), takes_shapes)
            return run_on_any_mesh(tracing, *arguments)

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
                "shapes with nn.pad_to_bucket. nn.compiles lists the compiles so far.",
                stacklevel=4,
            )


class _Method:
    """A bound method in all but type. Python's would pass no instance to ``trace`` or ``lower``."""

    __slots__ = ("__func__", "__self__", "__weakref__")

    def __init__(self, function: Compiled, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return MethodType

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.__func__.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        return self.__func__.trace(self.__self__, *args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        return self.__func__.lower(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

    def __eq__(self, other: object) -> bool:
        same_function = isinstance(other, _Method) and other.__func__ is self.__func__
        return same_function and getattr(other, "__self__", None) is self.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> Any:
        return _Method, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        return f"<compiled method {self.__func__._name} of {self.__self__!r}>"


def _as_tuple(option: Any) -> Iterable[Any]:
    return () if option is None else (option,) if isinstance(option, (int, str)) else option


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = list(code.co_varnames[: code.co_argcount]) if code else []
    names = (names[1:] if isinstance(function, MethodType) else names)[:count]
    return names + [f"argument {i}" for i in range(len(names), count)]


@overload
def jit(fn: _Function, donate: bool = True, **jax_options: Any) -> _Function: ...
@overload
def jit(*, donate: bool = True, **jax_options: Any) -> Callable[[_Function], _Function]: ...
def jit(fn: Callable[..., Any] | None = None, donate: bool = True, **jax_options: Any) -> Any:
    """Compile a function, a method or a module, so that it does what it did, only faster.

    Use it on a whole training step. Unlike under ``jax.jit``, the function's changes to modules,
    optimizers and the random stream take effect on every call, and changes that you make between
    calls are seen.

    The first call runs the Python code once, on placeholders for the arrays, and compiles what it
    did. That is called tracing. Later calls run the compiled program, and trace again only for a
    new shape or dtype, or a new value of a Python number, string or None that the function uses. So
    pass a number that keeps changing as an array.

    What the function appends to a list is appended by every call, but output, such as ``print``,
    happens only while tracing. Drawing from ``random`` or ``np.random``, advancing an iterator and
    reading a clock are refused: do those outside, and pass the result in. The compiled function's
    ``trace`` and ``lower`` methods show the program for a call without running it, and
    ``nn.compiles`` lists its compiles.

    Args:
        fn: What to compile. Without it, the result is a decorator: ``@nn.jit(donate=False)``.
        donate: Whether XLA updates parameters and other state in place, which saves memory. Arrays
            that you hold are never deleted, but a device failure can lose the state, and on a CPU
            the function that ran last may keep up to 1 GiB of scratch memory. With False, each call
            waits for its result.
        jax_options: Options of ``jax.jit``, such as ``static_argnames`` and ``compiler_options``.
            ``donate_argnums``, ``donate_argnames``, ``in_shardings`` and ``out_shardings`` are
            refused.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> weight = nn.Parameter(1.0)
    >>> optimizer = nn.optim.SGD([weight], lr=0.25)
    >>> @nn.jit
    ... def step(target):
    ...     loss = nn.backward(lambda: (weight - target) ** 2)
    ...     optimizer.step()
    ...     optimizer.zero_grad()
    ...     return loss
    >>> [float(step(jnp.array(5.0))) for _ in range(3)]
    [16.0, 4.0, 1.0]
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
