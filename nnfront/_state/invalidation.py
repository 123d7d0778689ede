"""Tells the caches that may have gone stale when state changes: ours, and JAX's.

``nn.jit`` rechecks a program's guards when ``version`` is a new object.

JAX caches the traces of ``jit``, ``checkpoint``, ``scan`` and ``cond`` by function, with whatever
that function closes over inside. Under ``nn.jit`` a fresh user context keeps those caches from
hitting. Elsewhere that would recompile every eager op, so the objects that were closed over are
remembered, and JAX's caches are cleared when one of them changes.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import jax

from .frames import is_staging, thread

_CLEARS_BEFORE_WARNING = 8

version = object()
# The ids of objects made since `start_relying`. Nothing rests on them, so building a loss module
# between two steps does not cost a walk over every guard.
not_relied_on: set[int] = set()
# By id, the objects that JAX's cached traces close over, and the parameters among them.
# The first is a plain dict, as each compiled step looks for all of its slots there.
closed_over: dict[int, weakref.ref[object]] = {}
_parameters: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()

_jax_cache_context = jax.make_user_context()
_cached_a_gradient_mode = False
_clears = 0


def changed_layout(owner: object = None) -> None:
    """Something other than the contents of an array has changed, in ``owner`` if there is one."""
    global version
    if id(owner) not in not_relied_on:
        version = object()


def start_relying() -> None:
    """The caller has looked at objects, and will trust what it saw until ``version`` changes."""
    not_relied_on.clear()


def changed(*owners: object) -> None:
    """``owners`` are about to change, in layout or in contents."""
    if not _leave_cached_traces() and closed_over:
        clear_if_closed_over(owners)


def clear_if_closed_over(owners: Iterable[object]) -> None:
    if not closed_over.keys().isdisjoint(map(id, owners)):
        _clear_jax_caches()


def changed_gradient_mode(differentiating: bool = False) -> None:
    """Parameters are about to be connected to a gradient, or cut off from one."""
    if _leave_cached_traces() or not closed_over:
        return
    if _cached_a_gradient_mode or (differentiating and _parameters):
        _clear_jax_caches()


def changed_every_array() -> None:
    """Slots are about to give placeholders for their arrays, or have stopped doing so."""
    if not _leave_cached_traces() and closed_over:
        _clear_jax_caches()


def read_under_plain_jax(owner: object, trainable: bool = False) -> bool:
    """Notes a read inside a plain JAX transform. True if JAX may keep it for a later call."""
    global _cached_a_gradient_mode
    frame = thread.frame
    if frame is not None and frame.compiling:
        frame.compiling.has_closure = True
        return False
    if not is_staging():
        return False
    key, entries = id(owner), closed_over
    entries[key] = weakref.ref(owner, lambda _: entries.pop(key, None))
    if trainable:
        _parameters[id(owner)] = owner
    _cached_a_gradient_mode |= frame is not None or not thread.grad_enabled
    return True


def fresh_jax_caches(wanted: bool) -> AbstractContextManager[object]:
    return _jax_cache_context(_new_cache_key()) if wanted else nullcontext()


def _new_cache_key() -> object:
    compiling = thread.frame.compiling if thread.frame else None
    return compiling.new_cache_key() if compiling else object()


def _leave_cached_traces() -> bool:
    frame = thread.frame
    if frame is None or not frame.compiling:
        return False
    if frame.compiling.has_closure:
        # Never exited: the enclosing frame restores the context that it found.
        fresh_jax_caches(True).__enter__()
    return True


def _clear_jax_caches() -> None:
    global _cached_a_gradient_mode, _clears
    closed_over.clear()
    _parameters.clear()
    _cached_a_gradient_mode = False
    jax.clear_caches()
    _clears += 1
    if _clears == _CLEARS_BEFORE_WARNING:
        warnings.warn(
            "A function under jax.jit, jax.checkpoint, lax.scan or lax.cond closes over a module "
            "that keeps changing, so JAX has to compile everything again each time. Compile the "
            "whole step with nn.jit, use nn.checkpoint, nn.scan or nn.cond, or pass the module to "
            "that function as an argument.",
            stacklevel=2,
        )
