"""Views: what ``.grad``, ``.detach()``, ``state_dict()`` and the rows of a cell are.

A view reads as the array that it was taken from, so it is a snapshot. A write to it goes through
to the cell while that still holds the same array, and raises once the cell has moved on.

To JAX a view is a leaf and a ``jax.Array``, which is swapped for its plain array on the way into
any computation. One that holds a tracer also passes ``isinstance`` as that tracer, so transforms
can take it as a result.
"""

from __future__ import annotations

import copy
import dataclasses
import dis
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from .._state.authors import expects_plain_arrays
from .._state.frames import is_differentiating, thread
from .._state.jax_internals import canonicalize_dtype_handlers, register_hitype
from .._state.slot import Slot
from .._state.stateful import Stateful, raw_attributes
from .convert import cast_like, detach, is_key
from .writable import Writable, unwrap, unwrap_index, with_items

# What shares memory with its tensor in torch.
VIEWING_ATTRIBUTES = frozenset(
    ("T", "mT", "diagonal", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose")
)


# For each gradient that has views, a token that lasts until the gradient is set to None.
_gradient_tokens: weakref.WeakKeyDictionary[Slot, object] = weakref.WeakKeyDictionary()


def release_gradient(slot: Slot) -> None:
    """As in torch, a gradient that its parameter has let go of belongs to whoever holds it."""
    _gradient_tokens.pop(slot, None)


class _Written(Stateful):
    """The whole array after the latest write through a view. Transforms follow it as any state."""

    array: jax.Array | None

    def __init__(self) -> None:
        raw_attributes(self)["array"] = None


@dataclasses.dataclass(slots=True)
class _Source:
    """A slot at one moment. The views that share a source see each other's writes."""

    label: str
    # Weak, so that a view keeps neither the model nor the rest of its array alive.
    slot: weakref.ref[Slot]
    first: weakref.ref[jax.Array]
    written: _Written
    detached: bool
    trained: bool
    gradient_token: object | None
    is_writable: bool = True

    def _owner(self, whole: jax.Array | None) -> Slot | None:
        """The slot to write to. None if the model is gone, or has let go of this gradient."""
        slot = self.slot()
        if slot is None or (whole is not None and slot.peek() is whole):
            return slot
        token = self.gradient_token
        if token and (slot.peek() is None or _gradient_tokens.get(slot) is not token):
            return None
        raise self._stale()

    def _stale(self) -> RuntimeError:
        return RuntimeError(
            f"Cannot write through {self.label}: it is a snapshot of values that the model has "
            "replaced since, or it was taken outside the running transform. To change the model, "
            "take it again just before the write. To change only your own copy, take that with "
            ".clone(), or write `x = x + y`."
        )

    def write(self, steps: tuple[_Step, ...], part: jax.Array) -> jax.Array:
        """Puts ``part`` in its place, and returns the whole array."""
        if self.trained and thread.grad_enabled and is_differentiating():
            raise _write_to_trained()
        if not self.is_writable:
            raise self._stale()
        whole = self.first() if self.written.array is None else self.written.array
        slot = self._owner(whole)
        if steps:
            if whole is None:
                raise self._stale()
            part = cast_like(_put(steps, whole, part), whole)
        whole = detach(part) if self.detached or not thread.grad_enabled else part
        if slot is not None:
            slot.write(whole, f"The write through {self.label}")
        self.written.array = whole
        return whole


def _write_to_trained() -> RuntimeError:
    return RuntimeError(
        "A view of a Parameter that requires grad cannot be changed in place, as in torch. To "
        "change the parameter, go through its .data or use nn.no_grad(). To leave it alone, "
        "write `x = x + y`."
    )


class _Step(NamedTuple):
    """One link from an array to a view of it. ``key`` is set for indexing."""

    take: Callable[[Any], Any]
    key: tuple[Any, ...] | None = None


def _put(steps: tuple[_Step, ...], whole: Any, part: jax.Array) -> jax.Array:
    """``whole``, with ``part`` in the place that ``steps`` lead to."""
    if not steps:
        return part
    take, index = steps[0]
    if len(steps) > 1:
        part = _put(steps[1:], take(whole), part)
    if index is None:
        if not whole.ndim:
            return part.reshape(())
        positions = take(jnp.arange(whole.size).reshape(whole.shape))
        index = jnp.unravel_index(positions, whole.shape)
    return with_items(whole, index, part)


class View(Writable, jax.Array):
    """An array of a cell, or part of one, with torch's in-place methods."""

    def __init__(self, source: _Source, steps: tuple[_Step, ...], array: jax.Array) -> None:
        self._source, self._steps, self._as_taken = source, steps, array
        # The whole array and this part of it, kept as JAX may read a view after its trace.
        self._as_written: tuple[jax.Array | None, jax.Array] = (None, array)

    @property
    def value(self) -> jax.Array:
        """The plain array."""
        array = self._source.written.array
        if array is None:
            return self._as_taken
        if array is self._as_written[0]:
            return self._as_written[1]
        for step in self._steps:
            array = step.take(array)
        return detach(array) if self._source.detached else array

    def _peek(self) -> Any:
        return self._as_taken

    def _store(self, array: jax.Array) -> None:
        if self._source.detached or not thread.grad_enabled:
            array = detach(array)
        self._as_written = self._source.write(self._steps, array), array

    def _is_trained(self) -> bool:
        return self._source.trained

    def _is_written_by(self, caller: FrameType) -> bool:
        if expects_plain_arrays(caller):
            return False
        if not self._takes_gradients():
            return True
        # `p[0] *= 2` goes on to assign to `p`. A forward's `h = p[0]; h += x` must not train it.
        if _stores_an_item_next(caller):
            return False
        raise _write_to_trained()

    def _derived(self, step: _Step, array: jax.Array) -> View:
        return View(self._source, (*self._steps, step), array)

    def _traced_as(self, tracer: jax.Array) -> View:
        """What a compiled function gets in place of this view, which it cannot write through."""
        source = dataclasses.replace(self._source, written=_Written(), is_writable=False)
        return View(source, self._steps, tracer)

    def detach(self) -> jax.Array:
        """The same values, cut off from any gradient."""
        source = dataclasses.replace(self._source, detached=True, trained=False)
        return View(source, self._steps, detach(self._as_taken))

    @property
    def data(self) -> jax.Array:
        """The same as ``detach()``."""
        return self.detach()

    @data.setter
    def data(self, data: Any) -> None:
        related = isinstance(data, View) and data._source.written is self._source.written
        if related and data._steps is self._steps:
            return  # the end of `x.data += y`
        if self._source.gradient_token is None or self._steps or np.shape(data) != self.shape:
            raise RuntimeError(
                f"Assigning to .data of {self._source.label} would not reach the model. Use "
                ".copy_(values), or assign to .data or .grad of the parameter itself."
            )
        self.copy_(data)

    def __getitem__(self, index: Any) -> jax.Array:
        return item(self.value if expects_plain_arrays(sys._getframe(1)) else self, index)

    def __iter__(self) -> Iterator[jax.Array]:
        return rows(self.value if expects_plain_arrays(sys._getframe(1)) else self)

    def __getattribute__(self, name: str) -> Any:
        # Not __getattr__, since jax.Array has a stub for each method of an array.
        if name in _OWN_ATTRIBUTES:
            return object.__getattribute__(self, name)
        if name in VIEWING_ATTRIBUTES and not expects_plain_arrays(sys._getframe(1)):
            return attribute(self, name)
        if not (hasattr(type(self._as_taken), name) or hasattr(self._as_taken, name)):
            raise AttributeError(
                f"This array, which is {self._source.label}, has no attribute {name!r}. Its "
                "methods are those of jax.Array, and in-place ones such as copy_, add_ and clamp_."
            )
        return getattr(self.value, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        written = raw_attributes(self._source.written)["array"]
        array = self._as_taken if written is None else written
        # JAX's helpers for several processes know an array that spans them by its class.
        asked_by = sys._getframe(2).f_globals.get("__name__")
        passes = isinstance(array, jax.core.Tracer) or asked_by == multihost_utils.__name__
        return type(array) if passes else View

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray[Any, Any]:
        return self.value.__array__(*args, **kwargs)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.value)

    def __contains__(self, element: Any) -> bool:
        return element in self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return repr(self.value)

    def __str__(self) -> str:
        return str(self.value)

    # Copies and pickles are plain arrays.

    def __copy__(self) -> jax.Array:
        return copy.copy(self.value)

    def __deepcopy__(self, memo: dict[int, Any]) -> jax.Array:
        return copy.deepcopy(self.value, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.value.__reduce_ex__(protocol)


_OWN_ATTRIBUTES = {*vars(Writable), *vars(View), "_source", "_steps", "_as_taken", "_as_written"}

register_hitype(View, lambda view: jax.typeof(view._as_taken))
canonicalize_dtype_handlers[View] = unwrap


def view_of(
    slot: Slot,
    array: jax.Array,
    label: str,
    *,
    detached: bool = False,
    trained: bool = False,
    is_gradient: bool = False,
) -> jax.Array:
    """A view of all of ``slot``, which reads as ``array``. Errors call it ``label``."""
    # jax.tree.map can put anything in a slot, and jax.random knows keys by their class.
    if not isinstance(array, jax.Array) or is_key(array):
        return array
    token = _gradient_tokens.setdefault(slot, object()) if is_gradient else None
    references = weakref.ref(slot), weakref.ref(slot.peek())
    return View(_Source(label, *references, _Written(), detached, trained, token), (), array)


def item(whole: Any, index: Any) -> jax.Array:
    """``whole[index]``. As in torch, only numbers and slices give a view, and arrays a copy."""
    index = unwrap_index(index)
    array: jax.Array = unwrap(whole)[index]
    if isinstance(whole, View) and all(map(_is_basic, index)):
        return whole._derived(_Step(operator.itemgetter(index), index), array)
    return array


def known_item(whole: Any, position: int, array: jax.Array) -> jax.Array:
    """The view ``whole[position]``, for a caller that has its ``array`` already."""
    row: View = whole._derived(_Step(operator.itemgetter(position), (position,)), array)
    return row


def _is_basic(part: Any) -> bool:
    if part is None or part is ... or type(part) in (int, slice):
        return True
    return getattr(part, "shape", None) == () and jnp.issubdtype(part.dtype, jnp.integer)


def rows(whole: Any) -> Iterator[jax.Array]:
    plain: Iterator[jax.Array] = iter(unwrap(whole))
    if not isinstance(whole, View):
        return plain
    return (known_item(whole, i, row) for i, row in enumerate(plain))


def attribute(whole: Any, name: str) -> Any:
    """``getattr(whole, name)``, for one of ``VIEWING_ATTRIBUTES``."""
    if not isinstance(whole, View):
        return getattr(whole, name)
    if name in ("T", "mT"):
        return whole._derived(_Step(operator.attrgetter(name)), getattr(whole.value, name))

    def method(*args: Any, **kwargs: Any) -> jax.Array:
        take = operator.methodcaller(name, *args, **kwargs)
        return whole._derived(_Step(take), take(whole.value))

    return method


def _stores_an_item_next(caller: FrameType) -> bool:
    """Whether the operator that ``caller`` is running is that of ``x[i] += y``."""
    return _stores_an_item_after(caller.f_code, caller.f_lasti)


@functools.lru_cache(maxsize=256)
def _stores_an_item_after(code: CodeType, offset: int) -> bool:
    later = (step.opname for step in dis.get_instructions(code) if step.offset > offset)
    return next((name for name in later if name != "SWAP"), None) in ("STORE_SUBSCR", "STORE_SLICE")
