"""Guards: what a trace assumed, as steps that can be walked again from a call's arguments.

A walk fills ``found``, which maps numbers to the objects met on the way. Programs refer to state
by those numbers, so an equal new model fits a program that was traced with another.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax

from .._arrays.convert import host_array
from .._arrays.views import View
from .._state.accessors import Access
from .._state.values import is_host_array, same

Found = dict[int, Any]
Test = Callable[[Any, Found], bool]


class Guard(NamedTuple):
    """One step of a walk: it reads ``key`` from the object numbered ``owner``, and tests it."""

    get: Callable[[Any, Any], Any]
    owner: int
    key: Any
    test: Test
    label: str
    # False if what it reads is immutable, or announces its changes to `invalidation`.
    volatile: bool
    # The number under which it enters an object in `found`.
    finds: int | None = None


def first_failure(guards: Iterable[Guard], found: Found) -> str | None:
    """The label of the first guard that does not hold."""
    for get, owner, key, test, label, _, _ in guards:
        if not test(get(found[owner], key), found):
            return label
    return None


def still_needed(guards: list[Guard], observed: set[int], wanted: set[int]) -> list[Guard]:
    """The guards to walk when no edit was announced, and ``observed`` are known from last time.

    Those are the volatile ones, all below them, and all that lead to them or to ``wanted``.
    """
    needed, replaceable = set(), set()
    for position, guard in enumerate(guards):
        if guard.volatile or guard.owner in replaceable:
            needed.add(position)
            if guard.finds not in observed:
                replaceable.add(guard.finds)
    used: set[int | None] = set(wanted)
    for position in needed:
        used |= {guards[position].owner, guards[position].finds}
    for position, guard in reversed(list(enumerate(guards))):
        if guard.finds is not None and guard.finds in used and guard.finds not in observed:
            needed.add(position)
            used.add(guard.owner)
    return [guards[position] for position in sorted(needed)]


def reference(value: Any) -> Callable[[], Any]:
    """Weak if possible, so that a compiled function keeps no model alive."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


# Reads the object behind a reference, whatever the owner.
FIXED = Access(lambda _, referent: referent())


def equal_to(expected: Any) -> Test:
    return lambda value, _: value is expected or same(value, expected)


def identical_to(referent: Callable[[], Any]) -> Test:
    return lambda value, _: value is referent() and value is not None


def object_of(kind: type, number: int) -> Test:
    """Any object of this type at its first place, and the same one at each later place."""
    return lambda value, found: type(value) is kind and found.setdefault(number, value) is value


def function_of(code: Any, namespace: dict[str, Any], number: int) -> Test:
    """Any function made from the same source. Its closure has guards of its own."""

    def test(value: Any, found: Found) -> bool:
        return (
            getattr(value, "__code__", None) is code
            and value.__globals__ is namespace
            and found.setdefault(number, value) is value
        )

    return test


def array_of(abstract: Any, number: int, from_host: bool, kind: type | None = None) -> Test:
    """An array of this type. ``kind`` is the class of the one that was traced.

    Only a trace that was made with a view has shown that the function does not write to it.
    """
    usual = kind if kind and kind is not View and issubclass(kind, jax.Array) else None

    def test(value: Any, found: Found) -> bool:
        is_off_mesh = type(value) is usual and type(value.sharding) is not jax.NamedSharding
        if is_off_mesh and value.aval is abstract:  # a third of the time of `typeof`
            found[number] = value
            return True
        if type(value) is View:
            if kind is not View:
                return False
            value = value.value
        elif not isinstance(value, jax.Array):
            if not (from_host and is_host_array(value)):
                return False
            value = host_array(value)
        found[number] = value
        actual = jax.typeof(value)
        return actual is abstract or bool(actual == abstract)

    return test


def type_equal_to(abstract: Any) -> Test:
    return lambda value, _: bool(value == abstract)
