"""How word of a bad value gets from the device to the host.

A *report* is a vector of uint32. Its first word is 0, or the number of the check that failed. The
others hold enough of the checked arrays for that check to raise its error on the host.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._arrays.find_ops import ops
from .._state.jax_internals import Var

Words = np.ndarray[Any, np.dtype[np.uint32]]


class _Kept(enum.Enum):
    """How much of a checked array goes into the report."""

    NOTHING = enum.auto()
    FIRST_BAD = enum.auto()
    ALL = enum.auto()


def _stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A dtype of whole words that holds each value of ``dtype``."""
    if dtype.itemsize >= 4:
        return dtype
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int32)


def _places(shape: tuple[int, ...]) -> jax.Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _first_place(mask: jax.Array) -> jax.Array:
    """The flat index of the first True, or else the size. A CPU is slow at ``argmax``."""
    size = np.uint32(mask.size)
    return jnp.where(mask, _places(mask.shape), size).min(initial=size)


def first_of(reports: jax.Array) -> jax.Array:
    """Of the reports along the leading axes, the first that is of a failure."""
    if reports.ndim == 1:
        return reports
    leading = reports.shape[:-1]
    is_first = _places(leading) == _first_place(reports[..., 0] != 0)
    return jnp.where(is_first[..., None], reports, 0).sum(range(len(leading)), np.uint32)


class Detected:
    """A check that has an ``is_bad``, which runs on the device."""

    def __init__(self, check: ops.TracedCheck) -> None:
        self.check = check
        is_bad = functools.partial(check.call, check.is_bad)
        jaxpr = jax.make_jaxpr(is_bad)(*check.types).jaxpr
        atoms = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
        read, shape = {x for x in atoms if isinstance(x, Var)}, jaxpr.outvars[0].aval.shape
        self._kept, self._sizes = [], []
        for var, array in zip(jaxpr.invars, check.types, strict=True):
            if var not in read:
                kept, count = _Kept.NOTHING, 0
            elif shape and array.shape == shape:
                kept, count = _Kept.FIRST_BAD, 1
            else:
                kept, count = _Kept.ALL, array.size
            self._kept.append(kept)
            self._sizes.append(count * _stored_as(array.dtype).itemsize // 4)
        self.width = sum(self._sizes)

    def find(self, *arrays: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """Whether a value is bad, and the words that tell which."""
        mask = jnp.asarray(self.check.call(self.check.is_bad, *arrays))
        place, words = _first_place(mask), []
        for kept, array in zip(self._kept, arrays, strict=True):
            if kept is not _Kept.NOTHING:
                array = array.astype(_stored_as(array.dtype))
                if kept is _Kept.FIRST_BAD:
                    # Not an index, for which a sharded array would be gathered.
                    array = jnp.where(_places(mask.shape) == place, array, 0).sum(dtype=array.dtype)
                words.append(lax.bitcast_convert_type(array, np.uint32).ravel())
        return place < np.uint32(mask.size), words

    def error(self, words: Words) -> BaseException | None:
        arrays = []
        pieces = np.split(words, np.cumsum(self._sizes))
        for kept, like, piece in zip(self._kept, self.check.types, pieces, strict=False):
            values = piece.view(_stored_as(like.dtype)).astype(like.dtype)
            if kept is _Kept.NOTHING:
                values = np.zeros(1, like.dtype)
            shape = like.shape if kept is _Kept.ALL else ()
            arrays.append(np.broadcast_to(values.reshape(shape), like.shape))
        return _error_of(self.check, arrays)


class CalledBack:
    """A check that only Python can make. Its error stays on the host, under a ticket."""

    width = 1

    def __init__(self, check: ops.TracedCheck) -> None:
        self.check = check
        self._errors: dict[int, BaseException] = {}
        self._tickets = itertools.count(1)

    def find(self, *arrays: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        result = jax.ShapeDtypeStruct((1,), np.uint32)
        ticket = jax.pure_callback(self._judge, result, *arrays, vmap_method="sequential")
        return ticket[0] != 0, [ticket]

    def _judge(self, *arrays: jax.Array) -> Words:
        error, ticket = _error_of(self.check, [np.asarray(array) for array in arrays]), 0
        if error is not None:
            ticket = next(self._tickets)
            self._errors[ticket] = error
        return np.array([ticket], np.uint32)

    def error(self, words: Words) -> BaseException | None:
        return self._errors.pop(int(words[0]), None)


def _error_of(check: ops.TracedCheck, arrays: Sequence[Any]) -> BaseException | None:
    try:
        with jax.core.eval_context():
            check.call(check.check, *arrays)
    except Exception as error:
        return error.with_traceback(None)
    return None
