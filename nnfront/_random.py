"""The random stream: a seed and a count of draws, kept on the host.

A compiled function takes the state as an input and knows how many keys it draws, so it gets the
keys that the eager function would, on any device, and threads never get the same key.
"""

from __future__ import annotations

import math
import operator
import secrets
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._arrays import ArrayLike
from ._state.frames import current_realm, lost_write, thread

_WORD = 2**32
_CHUNK = 2**16


def _words(number: int) -> list[int]:
    return [number // _WORD % _WORD, number % _WORD]


def _initial_state(seed: int) -> np.ndarray[Any, Any]:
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


@jax.jit
def _key_at(state: jax.Array) -> jax.Array:
    key = jax.random.wrap_key_data(state[:2], impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, state[2]), state[3])


class Stream:
    """``start`` gives four words, seed and count, from which ``draws`` keys have been taken."""

    def __init__(self, start: Callable[[], Any], realm: object = None) -> None:
        self.start = start
        self.realm = realm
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


def innermost_stream() -> Stream:
    return (thread.frame and thread.frame.stream) or global_stream


def stream_from_key(key: jax.Array) -> Any:
    """The state of a new stream that ``key`` seeds."""
    return jnp.concatenate([jax.random.bits(key, (2,), jnp.uint32), jnp.zeros(2, jnp.uint32)])


global_stream = Stream(partial(_initial_state, secrets.randbits(64)))


def current_stream(what: str) -> Stream:
    stream = innermost_stream()
    if current_realm() != stream.realm:
        raise lost_write(what)
    return stream


def manual_seed(seed: int) -> None:
    """Restart the stream behind initialisers, dropout and ``next_key``.

    One seed gives the same numbers eagerly and compiled. They are not torch's numbers.
    """
    seed = operator.index(seed)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"manual_seed: the seed must fit in 64 bits, but got {seed}.")
    current_stream("The new seed").set(_initial_state(seed))


def next_key() -> jax.Array:
    """Take a fresh JAX key from the stream, on every call of a compiled function too.

    >>> noise = jax.random.normal(next_key(), (3,))
    """
    key: jax.Array = _key_at(current_stream("A random draw").take(1))
    return key


def get_rng_state() -> jax.Array:
    """The position of the random stream, as four uint32 values for ``set_rng_state``."""
    return jnp.asarray(current_stream("The state of the random stream").take(0))


def set_rng_state(state: ArrayLike) -> None:
    """Return the random stream to a position that ``get_rng_state`` gave."""
    words: Any = state if isinstance(state, jax.core.Tracer) else np.array(state)
    if words.shape != (4,) or words.dtype != np.uint32:
        raise ValueError(
            f"set_rng_state: expected the four uint32 values of nn.get_rng_state(), but got "
            f"{words.dtype} of shape {words.shape}. torch's own random state cannot be continued."
        )
    current_stream("The new random state").set(words)


@partial(jax.jit, static_argnums=(0, 1))
def _chunk(sampler: Callable[..., jax.Array], dtype: Any, key: Any, index: Any, *args: Any) -> Any:
    return sampler(jax.random.fold_in(key, index), (_CHUNK,), dtype, *args)


def sample_like(
    like: jax.Array, sampler: Callable[..., jax.Array], *args: Any, key: jax.Array | None = None
) -> Any:
    """Draws ``sampler(key, shape, dtype, *args)`` for each element of ``like``.

    It works in chunks of one size, so building a model compiles once, not once for each shape.
    """
    if not jnp.issubdtype(like.dtype, jnp.floating):
        raise TypeError(f"Random values need a floating-point array, but this is {like.dtype}.")
    key = next_key() if key is None else key
    draw = partial(_chunk, sampler, jnp.promote_types(like.dtype, jnp.float32), key)
    size = math.prod(like.shape)
    indices = np.arange(size // _CHUNK + 1, dtype=np.uint32)
    first = draw(indices[0], *args)
    if isinstance(first, jax.core.Tracer):
        values: Any = jax.vmap(lambda index: draw(index, *args))(indices)
    else:
        values = np.stack([first, *(draw(index, *args) for index in indices[1:])])
    return values.reshape(-1)[:size].reshape(like.shape)


def uniform(key: jax.Array, shape: tuple[int, ...], dtype: Any, low: Any, high: Any) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, low, high)


def normal(key: jax.Array, shape: tuple[int, ...], dtype: Any, mean: Any, std: Any) -> jax.Array:
    values: jax.Array = mean + std * jax.random.normal(key, shape, dtype)
    return values
