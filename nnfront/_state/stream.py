"""The random stream: a seed and a count of draws, kept on the host.

A compiled function takes the state as an input and knows how many keys it draws, so it gets the
keys that the eager function would, on any device, and threads never get the same key.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_WORD = 2**32


def _words(number: int) -> list[int]:
    return [number // _WORD % _WORD, number % _WORD]


def initial_state(seed: int) -> np.ndarray[Any, Any]:
    return np.array([*_words(seed), 0, 0], np.uint32)


def _advance(state: Any, draws: int) -> Any:
    if isinstance(state, np.ndarray):
        seed_high, seed_low, high, low = state.tolist()
        return np.array([seed_high, seed_low, *_words(high * _WORD + low + draws)], np.uint32)
    return advance_traced(state, np.uint32(draws))


@jax.jit
def advance_traced(state: jax.Array, draws: Any) -> jax.Array:
    # Not jnp.stack, which under vmap refuses a sharded `draws` beside an unsharded state.
    high, low = np.eye(4, dtype=np.uint32)[2:]
    overflow = (state[3] + draws < draws).astype(state.dtype)
    advanced: jax.Array = state + high * overflow + low * draws
    return advanced


class Stream:
    """A source of keys: a state of four words from ``start``, and the ``draws`` taken since."""

    def __init__(self, start: Callable[[], Any], jax_scope: object = None) -> None:
        self.start = start
        self.jax_scope = jax_scope
        self.draws = 0
        self.was_set = False
        self._lock = threading.Lock()

    def take(self, draws: int) -> Any:
        """Returns the state, and moves on by ``draws`` keys."""
        with self._lock:
            start, taken = self.start(), self.draws
            self.draws += draws
        return _advance(start, taken)

    def give_back(self, draws: int, state: Any) -> None:
        """Undoes the ``take`` that returned ``state``, unless another thread has drawn since."""
        with self._lock:
            if draws and np.array_equal(_advance(self.start(), self.draws - draws), state):
                self.draws -= draws

    def set(self, state: Any) -> None:
        with self._lock:
            self.start, self.draws, self.was_set = lambda: state, 0, True
