"""Running a function of arrays on tensors: compiled once for each set of settings, and taped."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from nnfront._arrays.convert import strongly_typed
from nnfront._cells.base import CellBase
from nnfront._checks.equations import Values
from nnfront._checks.evaluation import Checks
from nnfront._state.frames import is_staging
from nnfront._tracing.listening import library_only

from . import dtypes
from .devices import beside_operands
from .storage import read, read_foreign
from .tape import Program, Value, taped
from .tensor import Tensor, wrap

NUMBERS = (float, int, bool, complex)
# Stands for an operand in a pattern of arguments.
_OPERAND = object()
_CONSTANTS = frozenset((int, str, type(None), type(...), dtypes.dtype))
_JAX_ERRORS = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def pattern_of(value: Any, operands: list[Value], takes_numbers: bool) -> Any:
    """A hashable form of an argument. Its tensors, and maybe its numbers, go into ``operands``."""
    kind = type(value)
    if isinstance(value, Tensor):
        operands.append(read(value))
    elif takes_numbers and kind in NUMBERS:
        operands.append((value, None))
    elif kind in _CONSTANTS:
        return value
    elif isinstance(value, (list, tuple)):
        maker = kind._make if hasattr(kind, "_fields") else tuple
        return (maker, *[pattern_of(item, operands, takes_numbers) for item in value])
    elif kind is dict:
        return (dict, *[pattern_of(item, operands, takes_numbers) for item in value.items()])
    elif isinstance(value, np.generic):
        return pattern_of(value.item(), operands, takes_numbers)
    elif isinstance(value, (np.ndarray, jax.Array, CellBase)):
        operands.append(read_foreign(value))
    elif kind is slice:
        return (_sliced, *pattern_of((value.start, value.stop, value.step), operands, False)[1:])
    else:
        return _Setting(kind, value)
    return _OPERAND


class _Setting(NamedTuple):
    """A constant with its type, since 1.0 and True equal 1."""

    kind: type
    value: Any


def _sliced(parts: list[Any]) -> slice:
    return slice(*parts)


def filled(pattern: Any, operands: Any) -> Any:
    """The argument again, with items of the iterator ``operands`` for its tensors."""
    if pattern is _OPERAND:
        return next(operands)
    if type(pattern) is tuple:
        maker, *parts = pattern
        return maker([filled(part, operands) for part in parts])
    if type(pattern) is _Setting:
        return pattern.value
    return pattern.dtype if isinstance(pattern, dtypes.dtype) else pattern


@jax.tree_util.register_static
class Known:
    """What tracing a program found out, which each of its calls hands back."""

    def __init__(self, value: Any) -> None:
        self.value = value


def checking(program: Program) -> Program:
    """The same program, whose last result also says whether it met a bad index or label."""

    def run(*arrays: Any) -> Any:
        closed, shapes = jax.make_jaxpr(program.function, return_shape=True)(*arrays)
        checks = Checks(closed.jaxpr, keeps_gradients=True)
        values = Values(closed.jaxpr, closed.consts, arrays)
        report = checks.evaluate(values, closed.jaxpr.eqns)
        results = [jax.numpy.asarray(x) for x in values.read(closed.jaxpr.outvars)]
        outputs, extra = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return outputs, (extra, Known(checks), report if checks else None)

    return Program(program.name, run, program.is_linear, program.is_wide)


class Checked:
    """A program that raises for a bad value. While it is staged, ``nn.jit`` sees to that."""

    def __init__(self, program: Program) -> None:
        self.program, self._checking = program, checking(program)

    def __call__(self, *arrays: Any) -> Any:
        if is_staging():
            return self.program(*arrays)
        outputs, (extra, checks, report) = self._checking(*arrays)
        if isinstance(report, jax.core.Tracer):
            report = report.to_concrete_value()
        if report is not None and (words := np.asarray(report))[0]:
            raise checks.value.explain(words)
        return outputs, extra


class Op:
    """A function of arrays, to be called with tensors.

    With ``takes_numbers``, a new number compiles nothing. See ``Program`` for ``is_linear``.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        takes_numbers: bool = False,
        is_linear: bool = False,
        checks_values: bool = False,
    ) -> None:
        self.name, self.function, self.takes_numbers = name, function, takes_numbers
        self._is_linear, self._checks_values = is_linear, checks_values
        self._program = functools.lru_cache(maxsize=2048)(self._make_program)

    def is_wide(self, arrays: list[Any]) -> bool:
        """Whether JAX is to have 64-bit types while the function runs."""
        return True

    def _make_program(self, arguments: Any, is_wide: bool, default: Any) -> tuple[Program, Any]:
        def run(*arrays: Any) -> Any:
            args, kwargs = filled(arguments, iter(arrays))
            with library_only():
                result = self.function(*args, **dict(kwargs))
            leaves, structure = jax.tree.flatten(tuple(result) if type(result) is list else result)
            outputs = tuple(strongly_typed(jax.numpy.asarray(x)) for x in leaves)
            return outputs, None if leaves and leaves[0] is result else Known(structure)

        run.__name__ = self.name
        program = Program(self.name, run, self._is_linear, is_wide)
        return program, Checked(program) if self._checks_values else program

    def values(self, *args: Any, **kwargs: Any) -> tuple[list[Value], Any]:
        operands: list[Value] = []
        numbers = self.takes_numbers
        positional = (tuple, *[pattern_of(x, operands, numbers) for x in args])
        named = (tuple, *[(tuple, k, pattern_of(x, operands, numbers)) for k, x in kwargs.items()])
        arrays = [array for array, _ in operands]
        arguments = (tuple, positional, named)
        program, run = self._program(arguments, self.is_wide(arrays), dtypes.default)
        try:
            outputs, structure = run(*arrays)
        except (TypeError, ValueError) as error:
            raise as_torch_error(self.name, error) from None
        return taped(program, operands, outputs), structure

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values, structure = self.values(*args, **kwargs)
        if structure is None:
            result = wrap(*values[0])
        else:
            result = structure.value.unflatten([wrap(*value) for value in values])
        return beside_operands((args, kwargs), result)


def as_torch_error(name: str, error: Exception) -> Exception:
    """torch has a RuntimeError for tensors that do not fit, and a TypeError for a wrong call."""
    message = str(error)
    is_wrong_call = isinstance(error, TypeError) and " argument" in message and "()" in message
    if isinstance(error, _JAX_ERRORS):
        return error
    return (TypeError if is_wrong_call else RuntimeError)(
        f"{name}: {message.removeprefix(f'{name}: ')}"
    )
