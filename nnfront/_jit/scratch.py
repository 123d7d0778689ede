"""Keeps a CPU program's scratch memory from one call to the next.

XLA asks for all of it in one block on each call, and Linux maps a large block in page by page,
which can take a third of a training step. But XLA also keeps intermediate values in a donated
array, between its last read and the writing of the result that replaces it. So a program is given
arrays that it never reads, and it returns blank ones when all else is done.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._state.jax_internals import Jaxpr, Var, dce_jaxpr, jaxprs_in_params
from .memory import require_room

# In bytes. Smaller arrays add up to too little to count.
SMALLEST_ARRAY = 2**18
# The C library reuses a smaller block by itself.
FEWEST_BYTES = 2**25
MOST_BYTES = 2**30

_UNFUSED = {"dot_general", "conv_general_dilated", "scan"}


def _bytes(var: Var) -> int:
    shaped = var.aval
    return shaped.size * shaped.dtype.itemsize if isinstance(shaped, jax.core.ShapedArray) else 0


def _sizes_at_peak(jaxpr: Jaxpr, known: dict[Jaxpr, list[int] | None]) -> list[int] | None:
    """The bytes of each large intermediate value that exists when they take the most room.

    Only the moments of products and loops count: between them, XLA may store nothing at all.
    ``None`` means that there are no such moments.
    """
    if jaxpr in known:
        return known[jaxpr]
    lasting = {x for x in (*jaxpr.constvars, *jaxpr.invars, *jaxpr.outvars) if isinstance(x, Var)}
    alive: dict[Var, int] = {}
    peak: list[int] | None = None
    for eqn in reversed(jaxpr.eqns):
        for var in eqn.invars:
            if isinstance(var, Var) and var not in lasting and _bytes(var) >= SMALLEST_ARRAY:
                alive[var] = _bytes(var)
        inner = [_sizes_at_peak(x, known) for x in jaxprs_in_params(eqn.params)]
        branches = [sizes for sizes in inner if sizes is not None]
        if branches or eqn.primitive.name in _UNFUSED:
            # Too little costs some speed and too much costs memory, so take the least branch.
            now = [*alive.values(), *min(branches, key=sum, default=[])]
            peak = max(peak or [], now, key=sum)
        for var in eqn.outvars:
            alive.pop(var, None)
    known[jaxpr] = peak
    return peak


def _is_on_one_cpu() -> bool:
    return sys.platform == "linux" and jax.default_backend() == "cpu" and jax.device_count() == 1


def sizes_to_keep(jaxpr: Jaxpr) -> list[int]:
    """The bytes of each scratch array that is worth keeping for this program."""
    # The first look spares most programs the search for dead code.
    if not _is_on_one_cpu() or sum(_sizes_at_peak(jaxpr, {}) or []) < FEWEST_BYTES:
        return []
    found = _sizes_at_peak(dce_jaxpr(jaxpr, True)[0], {}) or []
    if sum(found) < FEWEST_BYTES:
        return []
    # Each size needs a kernel that blanks it, so leave out those that add under 4%.
    least = sum(found) / 25
    sizes = sorted(size for size in found if size * found.count(size) >= least)
    totals = zip(sizes, itertools.accumulate(sizes), strict=True)
    return [size for size, total in totals if total <= MOST_BYTES]


def _zero_after(outputs: list[Any]) -> jax.Array:
    """A zero that XLA has only once it has all of ``outputs``."""

    def never_run() -> jax.Array:
        computed = (x for x in outputs if isinstance(x, jax.core.Tracer))
        floats = [x for x in computed if jnp.issubdtype(x.dtype, jnp.floating) and x.size]
        corners = (lax.slice(x, (0,) * x.ndim, (1,) * x.ndim).reshape(()) for x in floats)
        # XLA would turn a branch with only cheap ops into a select, and fuse their work into it.
        return jnp.tanh(sum((x.astype(np.float32) for x in corners), np.float32(0)))

    never = lax.optimization_barrier(np.False_)
    zero: jax.Array = lax.cond(never, never_run, lambda: np.float32(0))
    return zero.astype(np.uint8)


@partial(jax.jit, static_argnums=0)
def _blanks(sizes: tuple[int, ...], fill: jax.Array | None = None) -> list[jax.Array]:
    return [lax.broadcast(np.uint8(0) if fill is None else fill, (size,)) for size in sizes]


class WithScratch:
    """``jax.jit(run)`` with the first argument donated, and with scratch arrays of these sizes."""

    # Only the program that ran last keeps its arrays, so their memory never adds up.
    _keeper: Callable[[], WithScratch | None] = staticmethod(lambda: None)

    def __init__(self, run: Callable[..., Any], sizes: list[int], options: dict[str, Any]) -> None:
        self.sizes = tuple(sizes)
        # The idle arrays, if any. The key says whether they are committed to a device.
        self._idle: dict[bool, list[Any]] = {}

        def extended(scratch: list[jax.Array], *arguments: Any) -> Any:
            outputs = run(*arguments)
            # JAX drops an argument that nothing uses.
            zero = _zero_after(outputs) + jnp.concatenate([x[:0] for x in scratch]).sum(dtype="u1")
            return _blanks(tuple(sizes), zero), outputs

        extended.__name__ = extended.__qualname__ = run.__name__
        self.function = jax.jit(extended, donate_argnums=(0, 1), **options)

    def __call__(self, *arguments: Any, is_first: bool = False) -> Any:
        is_committed = any(getattr(x, "committed", False) for x in jax.tree.leaves(arguments))
        scratch = self._take(is_committed)
        try:
            if is_first:
                require_room(self.function, scratch, *arguments)
            scratch, outputs = self.function(scratch, *arguments)
        finally:
            if not scratch[0].is_deleted() and WithScratch._keeper() is self:
                self._idle = {is_committed: scratch}
        return outputs

    def release(self) -> None:
        self._idle.clear()

    def _take(self, is_committed: bool) -> list[Any]:
        keeper, WithScratch._keeper = WithScratch._keeper(), weakref.ref(self)
        if keeper is not None and keeper is not self:
            keeper.release()
        with contextlib.suppress(KeyError, jax.errors.JaxRuntimeError):
            kept = self._idle.pop(is_committed)
            # The arrays from a call that failed hold its error, and would pass it to every call.
            if kept[0].is_ready():
                kept[0].block_until_ready()
            return kept
        self.release()
        blanks: list[Any] = _blanks(self.sizes)
        # They must be like those that come back, or the next call would compile again.
        return jax.device_put(blanks, jax.devices()[0]) if is_committed else blanks
