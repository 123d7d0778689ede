"""Drawing keys and initial values from the random stream."""

from __future__ import annotations

import math
import operator
import secrets
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._state.frames import current_jax_scope, is_eager, lost_write, thread
from .._state.ownership import allocated
from .._state.stream import Stream, initial_state
from .convert import LARGE_ON_CPU, ArrayLike, is_key, placement_of
from .placement import building, is_accelerator, place

_CHUNK = 2**16
# What one call adds to an array that is put together on a device.
_BLOCK = 16 * _CHUNK


@jax.jit
def _key_at(state: jax.Array) -> jax.Array:
    key = jax.random.wrap_key_data(state[:2], impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, state[2]), state[3])


def innermost_stream() -> Stream:
    return (thread.frame and thread.frame.stream) or thread.stream or global_stream


def stream_from_key(key: jax.Array) -> Any:
    """The state of a new stream that ``key`` seeds."""
    return jnp.concatenate([jax.random.bits(key, (2,), jnp.uint32), jnp.zeros(2, jnp.uint32)])


global_stream = Stream(partial(initial_state, secrets.randbits(64)))


def current_stream(what: str) -> Stream:
    stream = innermost_stream()
    if current_jax_scope() != stream.jax_scope:
        raise lost_write(what)
    return stream


def manual_seed(seed: int) -> None:
    """Seed the random stream from which initialisers, dropout and ``nn.next_key`` draw.

    One seed gives the same numbers eagerly and under ``nn.jit``. They are not the numbers that
    torch gives for that seed. Without a seed, each process starts from a random one. The generators
    of Python and NumPy are not affected.

    Args:
        seed: An integer that fits in 64 bits.

    >>> import nnfront as nn
    >>> nn.manual_seed(0)
    >>> first = nn.Linear(2, 2)
    >>> nn.manual_seed(0)
    >>> bool((nn.Linear(2, 2).weight == first.weight).all())
    True
    """
    seed = operator.index(seed)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"manual_seed: the seed must fit in 64 bits, but got {seed}.")
    current_stream("The new seed").set(initial_state(seed))


def next_key() -> jax.Array:
    """Return a fresh key for ``jax.random``, from the stream that ``nn.manual_seed`` seeds.

    Inside ``nn.jit`` it gives a new key on every call of the compiled function.

    >>> import jax
    >>> import nnfront as nn
    >>> noise = jax.random.normal(nn.next_key(), (3,))
    """
    key: jax.Array = _key_at(current_stream("A random draw").take(1))
    return key


def get_rng_state() -> jax.Array:
    """Return the position of the random stream, as four uint32 values for ``set_rng_state``."""
    return jnp.asarray(current_stream("The state of the random stream").take(0))


def set_rng_state(state: ArrayLike) -> None:
    """Return the random stream to an earlier position, so that it repeats its numbers from there.

    Args:
        state: What ``nn.get_rng_state`` returned. torch's own random state is refused.
    """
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

    It works in chunks of one size, so the sampler compiles once, not once for each shape.
    """
    size = math.prod(like.shape)
    # Positions on the device are 32-bit.
    if is_eager() and 0 < size < 2**31 and not building.skips_draws:
        placement = placement_of(like)
        if size >= LARGE_ON_CPU or is_accelerator(placement):
            return _sample_on_device(like, sampler, args, _key_for(like, key))
    return sample_on_host(like, sampler, *args, key=key)


def _key_for(like: jax.Array, key: jax.Array | None) -> jax.Array:
    if not jnp.issubdtype(like.dtype, jnp.floating):
        raise TypeError(f"Random values need a floating-point array, but this is {like.dtype}.")
    return next_key() if key is None else key


def sample_on_host(
    like: jax.Array, sampler: Callable[..., jax.Array], *args: Any, key: jax.Array | None = None
) -> Any:
    """The same values in float32 or wider, and in NumPy unless they are traced."""
    if building.skips_draws:
        return np.broadcast_to(np.asarray(np.nan, _drawn_dtype(like)), like.shape)
    draw = partial(_chunk, sampler, _drawn_dtype(like), _key_for(like, key))
    size = math.prod(like.shape)
    indices = np.arange(size // _CHUNK + 1, dtype=np.uint32)
    first = draw(indices[0], *args)
    if isinstance(first, jax.core.Tracer):
        values: Any = jax.vmap(lambda index: draw(index, *args))(indices)
    else:
        values = np.stack([first, *(draw(index, *args) for index in indices[1:])])
    return values.reshape(-1)[:size].reshape(like.shape)


def _drawn_dtype(like: jax.Array) -> Any:
    return jnp.promote_types(like.dtype, jnp.float32)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _ending_in(chunks: list[jax.Array], start: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that has zeros up to ``start``, and then as much of ``chunks`` as fits."""
    end = jnp.concatenate(chunks)[: math.prod(shape) - start].astype(dtype)
    return jnp.pad(end, (start, 0)).reshape(shape)


@partial(jax.jit, donate_argnums=0)
def _with_chunks(flat: jax.Array, chunks: list[jax.Array], start: Any) -> jax.Array:
    return jax.lax.dynamic_update_slice(flat, jnp.concatenate(chunks).astype(flat.dtype), (start,))


_reshaped = jax.jit(jax.lax.reshape, static_argnums=1, donate_argnums=0)


def _sample_on_device(
    like: jax.Array, sampler: Callable[..., jax.Array], args: tuple[Any, ...], key: jax.Array
) -> jax.Array:
    """It is drawn on one of the devices of ``like``, and then placed as that is."""
    placement = placement_of(like)
    device = None if placement is None else min(placement.addressable_devices, key=lambda x: x.id)
    *blocks, last = range(0, like.size, _BLOCK)
    with jax.set_mesh(None), jax.default_device(device) if device else nullcontext():
        key, *operands = map(_uncommitted, (key, *args))
        # The host's program, as XLA may round differently in any other.
        draw = partial(_chunk, sampler, _drawn_dtype(like), key)

        def chunks(start: int) -> list[jax.Array]:
            starts = range(start, min(start + _BLOCK, like.size), _CHUNK)
            return [draw(np.uint32(x // _CHUNK), *operands) for x in starts]

        values = _ending_in(chunks(last), last, (like.size,) if blocks else like.shape, like.dtype)
        for start in blocks:
            drawn = chunks(start)
            values.block_until_ready()  # or the blocks would queue up, and each take memory
            values = _with_chunks(values, drawn, np.int32(start))
        if blocks:
            values = _reshaped(values, like.shape)
    return allocated(place(values, placement))


def _uncommitted(value: Any) -> Any:
    """A key or a number that is not tied to a device or a mesh."""
    if not getattr(value, "committed", False):
        return value
    if not is_key(value):
        return np.asarray(value)
    words: Any = np.asarray(jax.random.key_data(value))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(value))


def uniform(key: jax.Array, shape: tuple[int, ...], dtype: Any, low: Any, high: Any) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, low, high)


def normal(key: jax.Array, shape: tuple[int, ...], dtype: Any, mean: Any, std: Any) -> jax.Array:
    values: jax.Array = mean + std * jax.random.normal(key, shape, dtype)
    return values
