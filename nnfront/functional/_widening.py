"""Compiles plain ``jnp`` arithmetic so that it runs in float32 for bfloat16 and float16."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .._ops import ops

Arithmetic = Callable[..., jax.Array]


def widen(array: jax.Array) -> jax.Array:
    return array.astype(ops.accumulation_dtype(array.dtype))


def tied_to_empty(result: jax.Array, *operands: jax.Array) -> jax.Array:
    """``result``, still a function of its empty operands, so that a backward pass gives zeros.

    On an empty array, ``jnp.where`` returns its first choice, even if that is a constant.
    """
    for operand in operands:
        if operand.size == 0:
            result += operand.sum()
    return result


def widened(where: str, *static: str) -> Callable[[Arithmetic], Arithmetic]:
    """Compile a function of a floating-point input, and round its result once, to that dtype.

    ``where`` is the name that errors give, and ``static`` names keywords that are not traced.
    """

    def decorate(function: Arithmetic) -> Arithmetic:
        @functools.wraps(function)
        def program(input: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
            ops.check_floating(where, input=input)
            result = function(widen(input), *args, **kwargs)
            return tied_to_empty(result, input).astype(input.dtype)

        return jax.jit(program, static_argnames=static)

    return decorate
