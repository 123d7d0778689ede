"""Tells the caches that may have gone stale when state changes: ours, and JAX's.

``nn.jit`` rechecks a program's guards when ``latest`` is a new object.

JAX caches the traces of ``jit``, ``checkpoint``, ``scan`` and ``cond`` by function, so what such
a function closes over is *baked* into the trace. Under ``nn.jit`` a fresh user context keeps those
caches from hitting. Elsewhere that would recompile every eager op, so the baked objects are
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

latest = object()
# The ids of objects made since `start_relying`. Nothing rests on them, so building a loss module
# between two steps does not cost a walk over every guard.
unseen: set[int] = set()
baked: dict[int, weakref.ref[object]] = {}

_jax_cache_context = jax.make_user_context()
_baked_a_gradient_mode = False
_clears = 0


def changed_layout(owner: object = None) -> None:
    """Something other than the contents of an array has changed, in ``owner`` if there is one."""
    global latest
    if id(owner) not in unseen:
        latest = object()


def start_relying() -> None:
    """The caller has looked at objects, and will trust what it saw until ``latest`` changes."""
    unseen.clear()


def changed(*owners: object) -> None:
    """``owners`` are about to change, in layout or in contents."""
    if not _leave_cached_traces() and baked:
        forget_baked(owners)


def forget_baked(owners: Iterable[object]) -> None:
    if not baked.keys().isdisjoint(map(id, owners)):
        _clear_jax_caches()


def changed_gradient_mode(differentiating: bool = False) -> None:
    """Parameters are about to be connected to a gradient, or cut off from one."""
    if _leave_cached_traces() or not baked:
        return
    owners = [reference() for reference in list(baked.values())]
    trainable = (getattr(type(owner), "_trainable", False) for owner in owners)
    if _baked_a_gradient_mode or (differentiating and any(trainable)):
        _clear_jax_caches()


def changed_every_array() -> None:
    """Slots are about to give placeholders for their arrays, or have stopped doing so."""
    if not _leave_cached_traces() and baked:
        _clear_jax_caches()


def read_from_other_realm(owner: object) -> bool:
    """Notes a read inside a plain JAX transform. True if JAX may keep it for a later call."""
    global _baked_a_gradient_mode
    frame = thread.frame
    if frame is not None and frame.compiling:
        frame.compiling.baked = True
        return False
    if not is_staging():
        return False
    key = id(owner)
    baked[key] = weakref.ref(owner, lambda _: baked.pop(key, None))
    _baked_a_gradient_mode |= frame is not None or not thread.grad_enabled
    return True


def fresh_jax_caches(wanted: bool) -> AbstractContextManager[object]:
    return _jax_cache_context(object()) if wanted else nullcontext()


def _leave_cached_traces() -> bool:
    frame = thread.frame
    if frame is None or not frame.compiling:
        return False
    if frame.compiling.baked:
        # Never exited: the enclosing frame restores the context that it found.
        fresh_jax_caches(True).__enter__()
    return True


def _clear_jax_caches() -> None:
    global _baked_a_gradient_mode, _clears
    baked.clear()
    _baked_a_gradient_mode = False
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
