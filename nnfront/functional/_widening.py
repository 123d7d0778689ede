"""Compiles plain ``jnp`` arithmetic so that it runs in float32 for bfloat16 and float16."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .._ops import ops

Arithmetic = Callable[..., jax.Array]


def widen(array: jax.Array) -> jax.Array:
    return array.astype(ops.accumulation_dtype(array.dtype))


def widened(where: str, *static: str) -> Callable[[Arithmetic], Arithmetic]:
    """Compile a function of a floating-point input, and round its result once, to that dtype.

    ``where`` is the name that errors give, and ``static`` names keywords that are not traced.
    """

    def decorate(function: Arithmetic) -> Arithmetic:
        @functools.wraps(function)
        def program(input: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
            ops.check_floating(where, input=input)
            return function(widen(input), *args, **kwargs).astype(input.dtype)

        return jax.jit(program, static_argnames=static)

    return decorate
