"""A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).

It is told one trial at a time, and has no Python branch, so that a compiled loop can run it.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9
_Tree = TypeVar("_Tree")


def choose(condition: Any, if_true: _Tree, if_false: _Tree) -> _Tree:
    chosen: _Tree = jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)
    return chosen


class Trial(NamedTuple):
    """A step's length, and what was found there."""

    length: jax.Array
    loss: jax.Array
    slope: jax.Array
    grad: jax.Array


class Search(NamedTuple):
    origin: Trial
    # The ends of the bracket. Until there is one, the last trial is `low`.
    low: Trial
    high: Trial
    has_bracket: jax.Array
    # Whether the last length lay close to an end, which may not happen twice in a row.
    was_close: jax.Array
    trials: jax.Array
    # What to try next or, once it is over, nothing. The result is then `low`.
    length: jax.Array
    is_over: jax.Array


def begin(origin: Trial, length: jax.Array) -> Search:
    no = jnp.zeros((), bool)
    return Search(origin, origin, origin, no, no, jnp.zeros((), jnp.int32), length, no)


def _cubic_minimum(one: Trial, other: Trial, least: jax.Array, most: jax.Array) -> jax.Array:
    """Of the cubic with the losses and slopes of both trials, or else the middle of the range."""
    left, right = choose(one.length <= other.length, (one, other), (other, one))
    width = right.length - left.length
    bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width
    discriminant = bend**2 - left.slope * right.slope
    root = jnp.sqrt(jnp.maximum(discriminant, 0))
    back = (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    found = jnp.clip(right.length - width * back, least, most)
    return jnp.where(discriminant >= 0, found, (least + most) / 2)


def _inside(low: Trial, high: Trial, was_close: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next length in a bracket, and whether it is close to an end."""
    least, most = jnp.minimum(low.length, high.length), jnp.maximum(low.length, high.length)
    length, margin = _cubic_minimum(low, high, least, most), 0.1 * (most - least)
    is_close = jnp.minimum(most - length, length - least) < margin
    must_move = is_close & (was_close | (length >= most) | (length <= least))
    moved = jnp.where(most - length < length - least, most - margin, least + margin)
    return jnp.where(must_move, moved, length), is_close & ~must_move


def advance(search: Search, trial: Trial, most_trials: Any, reach: jax.Array) -> Search:
    """Takes in ``trial``. ``reach`` is how far a length of 1 moves an element at the most."""
    origin, low, high = search.origin, search.low, search.high
    trials, had_bracket = search.trials + 1, search.has_bracket
    is_last = trials > most_trials
    is_too_high = trial.loss > origin.loss + _DECREASE * trial.length * origin.slope
    is_too_high |= (trial.loss >= low.loss) & (had_bracket | (trials > 2))
    is_good = ~is_too_high & (abs(trial.slope) <= -_CURVATURE * origin.slope)
    is_past = trial.slope * jnp.where(had_bracket, high.length - low.length, 1) >= 0
    has_bracket = had_bracket | is_too_high | is_past

    # The trial replaces one end. Whichever of the two has the lower loss is then `low`.
    kept = choose(is_too_high | is_past | ~had_bracket, low, high)
    kept = choose(is_last & ~had_bracket, origin, kept)
    is_lower = ~(kept.loss <= trial.loss)
    leads = jnp.where(is_last & ~had_bracket, is_lower, is_lower | is_good | ~has_bracket)
    new_low, new_high = choose(leads, (trial, kept), (kept, trial))

    inside, is_close = _inside(new_low, new_high, search.was_close)
    nearest = trial.length + 0.01 * (trial.length - low.length)
    beyond = _cubic_minimum(low, trial, nearest, 10 * trial.length)
    is_narrow = has_bracket & (abs(new_high.length - new_low.length) * reach < _NARROWEST)
    length = jnp.where(has_bracket, inside, beyond)
    is_over = is_good | is_last | is_narrow
    was_close = has_bracket & is_close
    return Search(origin, new_low, new_high, has_bracket, was_close, trials, length, is_over)
