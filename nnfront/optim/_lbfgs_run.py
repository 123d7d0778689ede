"""The iterations of one step of L-BFGS, on flat arrays.

A run names a ``point``, is told the loss and the gradient there, and names the next. It has no
Python branch on a value, so an eager loop and a compiled one can both drive it.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._arrays.find_ops import ops
from . import _line_search as line_search
from ._line_search import Search, Trial, choose

_LEAST_CURVATURE = 1e-10


class Settings(NamedTuple):
    max_iter: int
    max_eval: int
    tolerance_grad: float
    tolerance_change: float
    history_size: int
    line_search_fn: str | None

    def most_evaluations(self) -> int:
        """After the first."""
        if self.line_search_fn:
            return max(self.max_eval, 1)
        return max(min(self.max_iter - 1, max(self.max_eval - 1, 1)), 0)


class Memory(NamedTuple):
    """What lasts from step to step, under torch's names."""

    func_evals: jax.Array
    n_iter: jax.Array
    d: jax.Array
    t: jax.Array
    # Changes of the gradient, the moves that made them, and one over their products. Each is a
    # ring with `history_size` rows, of which the next to write is `pairs % history_size`.
    old_dirs: jax.Array
    old_stps: jax.Array
    ro: jax.Array
    pairs: jax.Array
    H_diag: jax.Array
    prev_flat_grad: jax.Array
    prev_loss: jax.Array


def empty_memory(size: int, history_size: int, dtype: Any) -> Memory:
    def zeros(*shape: int) -> jax.Array:
        return jnp.zeros(shape, dtype)

    evaluations, iterations, pairs = (jnp.zeros((), jnp.int32) for _ in range(3))
    history = zeros(history_size, size), zeros(history_size, size), zeros(history_size), pairs
    last = zeros() + 1, zeros(size), zeros()
    return Memory(evaluations, iterations, zeros(size), zeros(), *history, *last)


class Run(NamedTuple):
    memory: Memory
    lr: jax.Array
    # Where the iteration started, and where to evaluate next or, once it is over, to stay.
    start: jax.Array
    point: jax.Array
    search: Search | None
    iterations: jax.Array
    evaluations: jax.Array
    is_over: jax.Array


def _dot(left: jax.Array, right: jax.Array) -> jax.Array:
    return (left * right).sum()


def _largest(array: jax.Array) -> jax.Array:
    return ops.largest(abs(array), initial=0)


def _remember(memory: Memory, grad: jax.Array) -> Memory:
    change, move = grad - memory.prev_flat_grad, memory.d * memory.t
    curvature = _dot(change, move)
    is_kept = (memory.n_iter > 0) & (curvature > _LEAST_CURVATURE)
    row = memory.pairs % len(memory.ro)

    def with_row(ring: jax.Array, new: jax.Array) -> jax.Array:
        return ring.at[row].set(jnp.where(is_kept, new, ring[row]))

    return memory._replace(
        old_dirs=with_row(memory.old_dirs, change),
        old_stps=with_row(memory.old_stps, move),
        ro=with_row(memory.ro, 1 / curvature),
        pairs=memory.pairs + is_kept,
        H_diag=jnp.where(is_kept, curvature / _dot(change, change), memory.H_diag),
    )


def _direction(memory: Memory, grad: jax.Array) -> jax.Array:
    """Nocedal's two loops: from the newest pair to the oldest, and back."""
    size = len(memory.ro)
    count = jnp.minimum(memory.pairs, size)

    def older(age: jax.Array, carry: Any) -> Any:
        (direction, weights), row = carry, (memory.pairs - 1 - age) % size
        weight = _dot(memory.old_stps[row], direction) * memory.ro[row]
        return direction - weight * memory.old_dirs[row], weights.at[row].set(weight)

    def newer(index: jax.Array, direction: jax.Array) -> Any:
        row = (memory.pairs - count + index) % size
        overshoot = _dot(memory.old_dirs[row], direction) * memory.ro[row]
        return direction + (weights[row] - overshoot) * memory.old_stps[row]

    direction, weights = jax.lax.fori_loop(0, count, older, (-grad, jnp.zeros_like(memory.ro)))
    found: jax.Array = jax.lax.fori_loop(0, count, newer, direction * memory.H_diag)
    return found


def _iterate(settings: Settings, run: Run, loss: jax.Array, grad: jax.Array) -> Run:
    """Starts an iteration from ``run.point``."""
    memory = _remember(run.memory, grad)
    direction = _direction(memory, grad)
    length = jnp.where(memory.n_iter == 0, jnp.minimum(1, 1 / abs(grad).sum()), 1) * run.lr
    slope = _dot(grad, direction)
    is_flat = slope > -settings.tolerance_change
    is_last = run.search is None and run.iterations + 1 >= settings.max_iter
    origin = Trial(jnp.zeros_like(length), loss, slope, grad)
    return run._replace(
        memory=memory._replace(
            n_iter=memory.n_iter + 1, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss
        ),
        start=run.point,
        point=jnp.where(is_flat, run.point, run.point + length * direction),
        search=None if run.search is None else line_search.begin(origin, length),
        iterations=run.iterations + 1,
        is_over=is_flat | is_last,
    )


def _iterate_if(condition: Any, settings: Settings, run: Run, loss: Any, grad: Any) -> Run:
    found: Run = jax.lax.cond(
        condition, partial(_iterate, settings), lambda x, *_: x, run, loss, grad
    )
    return found


@partial(jax.jit, static_argnums=0)
def begin(
    settings: Settings, memory: Memory, lr: Any, point: jax.Array, loss: Any, grad: jax.Array
) -> Run:
    lr, loss = (jnp.asarray(x, grad.dtype).reshape(()) for x in (lr, loss))
    search = line_search.begin(Trial(lr, loss, loss, grad), lr) if settings.line_search_fn else None
    is_over = (_largest(grad) <= settings.tolerance_grad) | (settings.max_iter < 1)
    memory = memory._replace(func_evals=memory.func_evals + 1)
    run = Run(memory, lr, point, point, search, jnp.int32(0), jnp.int32(1), is_over)
    return _iterate_if(~is_over, settings, run, loss, grad)


def advance(settings: Settings, run: Run, loss: Any, grad: jax.Array) -> Run:
    """Takes in the loss and the gradient at ``run.point``."""
    loss = jnp.asarray(loss, grad.dtype).reshape(())
    memory = run.memory._replace(func_evals=run.memory.func_evals + 1)
    has_arrived: Any = True
    if run.search is not None:
        trial = Trial(run.search.length, loss, _dot(grad, memory.d), grad)
        most_trials = settings.max_eval - (run.evaluations - run.search.trials)
        search = line_search.advance(run.search, trial, most_trials, _largest(memory.d))
        has_arrived, loss, grad = search.is_over, search.low.loss, search.low.grad
        memory = memory._replace(t=choose(has_arrived, search.low.length, search.length))
        run = run._replace(search=search, point=run.start + memory.t * memory.d)
    is_done = (
        (run.iterations >= settings.max_iter)
        | (run.evaluations + 1 >= settings.max_eval)
        | (_largest(grad) <= settings.tolerance_grad)
        | (_largest(memory.d * memory.t) <= settings.tolerance_change)
        | (abs(loss - memory.prev_loss) < settings.tolerance_change)
    )
    run = run._replace(
        memory=memory, evaluations=run.evaluations + 1, is_over=has_arrived & is_done
    )
    return _iterate_if(has_arrived & ~is_done, settings, run, loss, grad)


# Only the memory is large, and only it is given up.
@partial(jax.jit, static_argnums=0, donate_argnums=1)
def advance_in_place(settings: Settings, memory: Memory, rest: Any, loss: Any, grad: Any) -> Run:
    return advance(settings, Run(memory, *rest), loss, grad)
