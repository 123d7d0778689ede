"""Random tensors, from nnfront's stream. A seed repeats them, but they are not torch's numbers."""

from __future__ import annotations

import math
import operator
import secrets
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import nnfront as nn
from nnfront import ops
from nnfront._arrays import random
from nnfront._state.frames import is_eager
from nnfront._state.stream import Stream, initial_state

from .._core import dtypes
from .._core.devices import CPU
from .._core.storage import on_host, values_of
from .._core.tensor import Tensor, type_of, wrap
from .creation import converted, define_sized, finished, sized
from .registry import FUNCTIONS, METHODS, entry, overwrite, private, sizes_of
from .views import broadcast_shapes


class Generator:
    """A random stream of its own."""

    device = CPU

    def __init__(self, device: Any = "cpu") -> None:
        self._stream = Stream(lambda: initial_state(67280421310721))

    def manual_seed(self, seed: int) -> Generator:
        self._stream.set(initial_state(int(seed)))
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        high, low, *_ = np.asarray(self._stream.take(0)).tolist()
        return int(high << 32 | low)

    def get_state(self) -> Any:
        return wrap(np.array(self._stream.take(0)).view(np.uint8))

    def set_state(self, new_state: Any) -> Generator:
        if new_state.numel() != 16:
            raise RuntimeError(
                "This random state is torch's own, which the stand-in cannot continue. Seed the "
                "run with torch.manual_seed instead."
            )
        self._stream.set(np.array(values_of(new_state)).view(np.uint32))
        return self

    def __reduce__(self) -> Any:
        return Generator, (), self.get_state()

    __setstate__ = set_state


class _Default(Generator):
    def __init__(self) -> None:
        pass

    @property
    def _stream(self) -> Stream:  # type: ignore[override]
        return random.current_stream("The random state")


default_generator = _Default()
FUNCTIONS.update(
    manual_seed=default_generator.manual_seed,
    seed=default_generator.seed,
    initial_seed=default_generator.initial_seed,
    get_rng_state=default_generator.get_state,
    set_rng_state=default_generator.set_state,
)


def key_from(generator: Generator | None) -> Any:
    if generator is None or generator is default_generator:
        return nn.next_key()
    if not is_eager():
        raise RuntimeError("A torch.Generator of one's own cannot be used in a compiled function.")
    return random._key_at(generator._stream.take(1))


def _bits(key: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return jax.random.bits(key, shape, np.uint32)


def _draw(sampler: Any, shape: tuple[int, ...], dtype: Any, generator: Any, *args: Any) -> Any:
    if dtypes.category(dtype) != 2:
        raise RuntimeError(f"Random real numbers need a floating-point dtype, not {dtype}.")
    key = key_from(generator)
    with jax.enable_x64(dtype == np.float64):
        like: Any = jax.ShapeDtypeStruct(shape, dtype)
        drawn = random.sample_on_host(like, sampler, *args, key=key)
    # A copy, as a slice would keep all that was drawn.
    return wrap(drawn.copy() if isinstance(drawn, np.ndarray) else drawn)


def uniform(shape: tuple[int, ...], dtype: Any, generator: Any = None) -> Any:
    drawn = converted(_draw(random.uniform, shape, dtype, generator, 0.0, 1.0), dtype)
    # Rounding to a half type may reach 1.
    return drawn if dtype.itemsize > 2 else drawn.masked_fill(drawn == 1, 0)


def gaussian(shape: tuple[int, ...], dtype: Any, generator: Any = None) -> Any:
    return converted(_draw(random.normal, shape, dtype, generator, 0.0, 1.0), dtype)


define_sized("rand", sized(uniform), with_new=False)
define_sized("randn", sized(gaussian), with_new=False)


def _in_range(words: Any, low: Any, span: Any) -> Any:
    high, rest = words.astype(np.int64)
    return ((high >> 1) * 2**32 + rest) % span + low


_compiled_in_range = private("randint", takes_numbers=True)(_in_range)


def integers(shape: tuple[int, ...], low: int, high: int, generator: Any) -> Any:
    low, high = operator.index(low), operator.index(high)
    if low >= high:
        raise RuntimeError(f"random_ expects 'from' to be less than 'to', but got {low} >= {high}")
    words = _draw(_bits, (2, *shape), np.dtype(np.float32), generator)
    span = min(high - low, 2**63 - 1)
    if is_eager():
        return wrap(np.asarray(_in_range(values_of(words), low, span)))
    return _compiled_in_range(words, low, span)


@entry("randint", "function")
def randint(*args: Any, dtype: Any = None, generator: Any = None, **options: Any) -> Any:
    given = [options.pop("low")] if "low" in options else []
    given += [*args, *(options.pop(name) for name in ("high", "size") if name in options)]
    low, high, size = given if len(given) == 3 else (0, *given)
    return finished(converted(integers(sizes_of([size]), low, high, generator), dtype), **options)


@entry("randint_like", "function")
def randint_like(input: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
    return randint(*args, size=input.shape, dtype=dtype or input.dtype, **options)


@entry("randperm", "function")
def randperm(n: int, *, dtype: Any = None, generator: Any = None, **options: Any) -> Any:
    keys = integers((operator.index(n),), 0, 2**62, generator)
    order = wrap(np.argsort(values_of(keys))) if is_eager() else keys.argsort()
    return finished(converted(order, dtype), **options)


@ops.detected_by(lambda values, *, most, what: ~((values >= 0) & (values <= most)))
def _check_range(values: Any, *, most: float, what: str) -> None:
    if not np.all((np.asarray(values) >= 0) & (np.asarray(values) <= most)):
        raise RuntimeError(f"Expected {what} to be in [0, {most}].")


@private("check", checks_values=True)
def _in_bounds(values: Any, most: float, what: str) -> Any:
    ops.check_values(_check_range, values.astype(np.float32), most=most, what=what)
    return values


def _checked(value: Any, most: float, what: str) -> Any:
    """A tensor or a number that must be from 0 to ``most``."""
    known = on_host(value) if isinstance(value, Tensor) else value
    if known is None:
        return _in_bounds(value.detach(), most, what)
    _check_range(known, most=most, what=what)
    return value


@entry("normal", "function")
def normal(
    mean: Any = 0.0,
    std: Any = 1.0,
    size: Any = None,
    *,
    generator: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Any:
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    std = _checked(std, math.inf, "normal's std")
    shape = broadcast_shapes(*(x.shape for x in tensors)) if size is None else sizes_of([size])
    kind = dtypes.to_numpy(dtype) or (type_of(tensors[0]).dtype if tensors else dtypes.default)
    return finished((gaussian(tuple(shape), kind, generator) * std + mean).detach(), **options)


def _unit(tensor: Any, generator: Any) -> Any:
    own = type_of(tensor)
    return uniform(own.shape, dtypes.accumulating(dtypes.floating(own.dtype)), generator)


@entry("bernoulli")
def bernoulli(input: Any, p: Any = None, *, generator: Any = None) -> Any:
    chances = _checked(input if p is None else p, 1, "bernoulli's p")
    return converted(_unit(input, generator) < chances, input.dtype)


@ops.detected_by(
    lambda weights: (
        ~((weights >= 0).all() & jnp.isfinite(weights).all() & (weights.sum(-1) > 0).all())
    )
)
def _check_weights(weights: Any) -> None:
    values = np.asarray(weights, np.float64)
    if not ((values >= 0).all() and np.isfinite(values).all() and (values.sum(-1) > 0).all()):
        raise RuntimeError(
            "multinomial: a probability is `inf`, `nan` or below 0, or those of a row add up to 0."
        )


@private("multinomial", checks_values=True)
def _choose(weights: Any, draws: Any, count: int, replacement: bool) -> Any:
    weights = jax.lax.stop_gradient(weights).astype(draws.dtype)
    ops.check_values(_check_weights, weights.astype(np.float32))
    if not replacement:  # The first to finish, of races that take exponential times.
        times = jnp.where(weights > 0, -jnp.log1p(-draws) / weights, jnp.inf)
        return jax.lax.top_k(-times, count)[1].astype(np.int64)
    sums = jnp.cumsum(weights, -1)
    points = jnp.minimum(draws * sums[..., -1:], jnp.nextafter(sums[..., -1:], 0))
    search = jnp.vectorize(lambda x, y: jnp.searchsorted(x, y, "right"), signature="(n),(m)->(m)")
    return search(sums, points).astype(np.int64)


@entry("multinomial")
def multinomial(
    input: Any, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Any:
    shape, count = type_of(input).shape, operator.index(num_samples)
    if len(shape) not in (1, 2) or count < 1 or (count > shape[-1] and not replacement):
        raise RuntimeError(
            f"multinomial cannot draw {count} samples from weights of shape {shape}."
        )
    replacement = replacement or count == 1
    dtype = dtypes.accumulating(type_of(input).dtype)
    draws = uniform((*shape[:-1], count) if replacement else shape, dtype, generator)
    return _choose(input, draws, count, replacement)


@entry("poisson", "function")
def poisson(input: Any, generator: Any = None) -> Any:
    rates = _checked(input.detach(), math.inf, "poisson's rate")
    drawn = jax.random.poisson(key_from(generator), rates.float().value)
    return converted(wrap(drawn), input.dtype)


def _filling(draw: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: overwrite(self, draw(self, *args, **kwargs))


def _uniform(self: Any, a: float = 0, b: float = 1, *, generator: Any = None, **bounds: Any) -> Any:
    low, high = bounds.pop("from", a), bounds.pop("to", b)
    if bounds or low > high:
        raise RuntimeError(f"uniform_ expects bounds in order, but got {low}, {high} and {bounds}.")
    own = type_of(self)
    return _draw(random.uniform, own.shape, own.dtype, generator, float(low), float(high))


def _normal(self: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    if std < 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")
    own = type_of(self)
    return _draw(random.normal, own.shape, own.dtype, generator, float(mean), float(std))


def _random(self: Any, low: int = 0, to: int | None = None, *, generator: Any = None) -> Any:
    kind = type_of(self).dtype
    if dtypes.is_inexact(kind):  # Up to where the type has all integers.
        most = int(2 / dtypes.finfo(kind).eps) + 1
    else:
        most = 2 if kind.kind == "b" else np.iinfo(kind).max + 1
    low, high = (0, low or most) if to is None else (low, to)
    return integers(type_of(self).shape, low, high, generator)


def _bernoulli(self: Any, p: Any = 0.5, *, generator: Any = None) -> Any:
    return bernoulli(self, p, generator=generator)


def _require(is_met: bool, problem: str) -> None:
    if not is_met:
        raise RuntimeError(problem)


def _exponential(self: Any, lambd: float = 1, *, generator: Any = None) -> Any:
    _require(lambd > 0, f"exponential_ expects lambda > 0.0, but found {lambd}")
    return -(-_unit(self, generator)).log1p() / lambd


def _geometric(self: Any, p: float, *, generator: Any = None) -> Any:
    _require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got {p}")
    return _exponential(self, -math.log1p(-p), generator=generator).floor() + 1


def _log_normal(self: Any, mean: float = 1, std: float = 2, *, generator: Any = None) -> Any:
    return _normal(self, mean, std, generator=generator).exp()


def _cauchy(self: Any, median: float = 0, sigma: float = 1, *, generator: Any = None) -> Any:
    _require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found {sigma}")
    return (math.pi * (_unit(self, generator) - 0.5)).tan() * sigma + median


for _fill in _uniform, _normal, _random, _bernoulli, _exponential, _geometric, _log_normal, _cauchy:
    METHODS[f"{_fill.__name__.removeprefix('_')}_"] = _filling(_fill)
