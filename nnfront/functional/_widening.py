"""Compiles plain ``jnp`` arithmetic so that it runs in float32 for bfloat16 and float16."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays.autocast import as_precise
from .._arrays.convert import as_optional_array
from .._arrays.find_ops import ops
from .._arrays.writable import unwrap
from .._state.foreign import as_numpy

Arithmetic = Callable[..., jax.Array]

widen = ops.widen


def tied_to_empty(result: jax.Array, *operands: jax.Array) -> jax.Array:
    """``result``, still a function of its empty operands, so that a backward pass gives zeros.

    On an empty array, ``jnp.where`` returns its first choice, even if that is a constant.
    """
    for operand in operands:
        if operand.size == 0:
            result += operand.sum()
    return result


def _refuse_complex(operands: list[Any]) -> None:
    for operand in operands:
        if operand is not None and jnp.iscomplexobj(operand):
            raise TypeError(
                f"Losses and distances take real arrays, but got {operand.dtype}. Pass abs(x), "
                "or jnp.concatenate([x.real, x.imag], -1)."
            )


def widened(like_input: str | None = None) -> Callable[[Arithmetic], Arithmetic]:
    """Compile a function of arrays (or None), whose keyword-only parameters are static.

    It gets its floating-point operands in one dtype, float32 at the least, and its result is
    rounded once, to their common dtype. Under autocast they count as float32.

    With ``like_input``, the name that errors give, the first array is the only operand. It must be
    floating-point, and the result has its dtype, under autocast too.
    """
    count = 1 if like_input else None

    def decorate(function: Arithmetic) -> Arithmetic:
        parameters = inspect.signature(function).parameters.values()
        static = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]

        def program(operands: list[Any], others: tuple[Any, ...], **settings: Any) -> jax.Array:
            if like_input:
                ops.check_floating(like_input, input=operands[0])
            else:
                operands = [as_precise(x) for x in operands]
            floats = [x for x in operands if is_floating(x)]
            dtype = jnp.result_type(*floats) if floats else jnp.dtype(jnp.float32)
            wide = ops.accumulation_dtype(dtype)
            arrays = (*(x.astype(wide) if is_floating(x) else x for x in operands), *others)
            result: jax.Array = ops.call_sharded(functools.partial(function, **settings), arrays)
            # Last, so that a function's own check, which knows the names, comes first.
            _refuse_complex(operands)
            return tied_to_empty(result, *floats).astype(dtype)

        program.__name__ = function.__name__
        compiled = jax.jit(program, static_argnames=static)

        def call(*arrays: Any, **settings: Any) -> jax.Array:
            operands = [as_optional_array(x) for x in arrays[:count]]
            hashable = {name: as_setting(name, value) for name, value in settings.items()}
            result: jax.Array = compiled(operands, arrays[len(operands) :], **hashable)
            return result

        return call

    return decorate


def as_setting(name: str, value: Any) -> Any:
    """``value`` as a static argument of ``jax.jit``."""
    if value is None or type(value) in (int, float, bool, str):
        return value
    value = unwrap(value)
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is fixed when the function is compiled, so it cannot be a traced array. "
            "Pass a Python number."
        )
    if hasattr(value, "__array__"):
        value = as_numpy(value).tolist()
    if isinstance(value, list | tuple):
        return tuple(as_setting(name, item) for item in value)
    return value


def is_floating(array: jax.Array | None) -> bool:
    return array is not None and jnp.issubdtype(array.dtype, jnp.floating)
