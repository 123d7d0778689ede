"""Sums, extremes, statistics, norms and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nnfront import ops

from .._core import dtypes
from .._core.calling import NUMBERS, Op
from .._core.storage import with_slope_of
from .._core.tensor import Tensor
from .elementwise import absolute, clamp, isclose, lerp
from .registry import METHODS, axes_of, axis_of, cast, define, entry, op, private, widened

_LONG = np.dtype(np.int64)


class Found(NamedTuple):
    values: Any
    indices: Any


def _for_summing(input: Any, dtype: Any) -> tuple[Any, Any]:
    """The input in the type to add in, and the result's dtype."""
    dtype = dtypes.to_numpy(dtype) or (input.dtype if dtypes.is_inexact(input.dtype) else _LONG)
    return widened(cast(input, dtype)), dtype


def _floats(input: Any, dtype: Any = None) -> tuple[Any, Any]:
    wide, dtype = _for_summing(input, dtype)
    if not dtypes.is_inexact(dtype):
        raise ValueError(f"Expected a floating-point or complex dtype, but got {input.dtype}.")
    return wide, dtype


def _folding(function: Callable[..., Any], prepare: Callable[..., Any]) -> Callable[..., Any]:
    def fold(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        wide, dtype = prepare(input, dtype)
        return function(wide, axes_of(dim, input.ndim), keepdims=keepdim).astype(dtype)

    return fold


op("sum", is_linear=True)(_folding(jnp.sum, _for_summing))
op("mean", is_linear=True)(_folding(jnp.mean, _floats))
op("prod")(_folding(jnp.prod, _for_summing))
op("nansum")(_folding(jnp.nansum, _for_summing))
op("nanmean")(_folding(jnp.nanmean, _floats))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        return function(input, axes_of(dim, input.ndim), keepdims=keepdim)

    return reduce


def _truth(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        axes = () if dim == () else axes_of(dim, input.ndim)
        found = function(input != 0, axes, keepdims=keepdim)
        return found.astype(np.uint8) if input.dtype == np.uint8 else found

    return reduce


amax, amin = op("amax")(_plain(ops.largest)), op("amin")(_plain(ops.smallest))
op("all")(_truth(jnp.all))
op("any")(_truth(jnp.any))
op("count_nonzero")(lambda input, dim=None: (input != 0).sum(axes_of(dim, input.ndim), _LONG))


@op("logsumexp")
def logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Any:
    dtype = dtypes.floating(input.dtype)
    wide = widened(cast(input, dtype))
    return jax.nn.logsumexp(wide, axes_of(dim, input.ndim), keepdims=keepdim).astype(dtype)


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function of an array and an axis take a tensor with no axes."""

    def call(input: Any, dim: int, *args: Any, **kwargs: Any) -> Any:
        results = function(jnp.atleast_1d(input), axis_of(dim, input.ndim), *args, **kwargs)
        return results if input.ndim else jax.tree.map(lambda x: x.reshape(()), results)

    return call


def _running(function: Callable[..., Any], prepare: Callable[..., Any]) -> Callable[..., Any]:
    def run(input: Any, axis: int, dtype: Any = None) -> Any:
        wide, dtype = prepare(input, dtype)
        return function(wide, axis=axis).astype(dtype)

    return _along(run)


op("cumsum", "function method in-place", is_linear=True)(_running(jnp.cumsum, _for_summing))
op("cumprod", "function method in-place")(_running(jnp.cumprod, _for_summing))
op("logcumsumexp")(_running(lax.cumlogsumexp, _floats))


def _first_extreme(pick: Callable[..., Any], input: Any, axis: int) -> Any:
    """Not ``argmax``, which JAX cannot lower for 64-bit types unless those are its default."""
    if not input.shape[axis]:
        raise IndexError(f"Expected reduction dim {axis} to have non-zero size.")
    is_extreme = (input == pick(input, axis, keepdims=True)) | (input != input)
    places = lax.broadcasted_iota(np.int32, input.shape, axis)
    return jnp.where(is_extreme, places, input.shape[axis]).min(axis, keepdims=True).astype(_LONG)


def _picked(input: Any, indices: Any, axis: int, keepdim: bool = True) -> Found:
    found = Found(jnp.take_along_axis(input, indices, axis, mode="clip"), indices.astype(_LONG))
    return found if keepdim else Found(*(x.squeeze(axis) for x in found))


def _arg(pick: Callable[..., Any]) -> Callable[..., Any]:
    def find(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None or not input.ndim:
            shape = (1,) * input.ndim if keepdim else ()
            return _first_extreme(pick, input.ravel(), 0).reshape(shape)
        found = _first_extreme(pick, input, axis := axis_of(dim, input.ndim))
        return found if keepdim else found.squeeze(axis)

    return find


def _extreme(name: str, pick: Callable[..., Any], whole: Any) -> Callable[..., Any]:
    def along(input: Any, axis: int, keepdim: bool) -> Found:
        return _picked(input, _first_extreme(pick, input, axis), axis, keepdim)

    with_indices = Op(name, _along(along))

    def call(input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, Tensor) or other is not None:
            return METHODS[f"{name}imum"](input, dim if other is None else other)
        if type(input) in NUMBERS:
            raise TypeError(f"{name}() needs a tensor, but got {input!r}.")
        return whole(input) if dim is None else with_indices(input, dim, keepdim)

    return call


op("argmax")(_arg(ops.largest))
op("argmin")(_arg(ops.smallest))
define("max", _extreme("max", ops.largest, amax))
define("min", _extreme("min", ops.smallest, amin))


class Extremes(NamedTuple):
    min: Any
    max: Any


@entry("aminmax")
def aminmax(input: Any, *, dim: int | None = None, keepdim: bool = False) -> Any:
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _running_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """Of equal values the last counts, and a NaN beats all numbers."""

    def run(input: Any, axis: int) -> Found:
        keys = _keys(input)
        is_record = (keys == function(keys, axis)) | (keys != keys)
        places = lax.broadcasted_iota(np.int32, input.shape, axis)
        return _picked(input, lax.cummax(jnp.where(is_record, places, 0), axis), axis)

    return _along(run)


op("cummax")(_running_extreme(lax.cummax))
op("cummin")(_running_extreme(lax.cummin))


def _keys(input: Any) -> Any:
    if input.dtype.kind == "c":
        raise ValueError("Complex numbers have no order.")
    return lax.stop_gradient(input.astype(np.uint8) if input.dtype == bool else input)


def _order(input: Any, axis: int, descending: bool = False) -> Any:
    return jnp.argsort(_keys(input), axis, descending=descending, stable=True, dtype=np.int32)


@op("sort")
def sort(input: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    return _along(lambda x, axis: _picked(x, _order(x, axis, descending), axis))(input, dim)


@entry("argsort")
def argsort(input: Any, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    return sort(input, dim, descending).indices


entry("msort")(lambda input: sort(input, 0).values)


@op("topk")
def topk(input: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    def take(x: Any, axis: int) -> Found:
        if not 0 <= k <= x.shape[axis]:
            raise ValueError("selected index k out of range")
        if x.dtype == np.float32 and largest:  # Much quicker than a sort.
            # A NaN is the largest, whatever its sign.
            keys = jnp.where(x != x, jnp.nan, lax.stop_gradient(x))
            return _picked(x, lax.top_k(keys, k, axis=axis)[1], axis)
        return _picked(x, lax.slice_in_dim(_order(x, axis, largest), 0, k, axis=axis), axis)

    return _along(take)(input, dim)


@op("kthvalue")
def kthvalue(input: Any, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    def take(x: Any, axis: int) -> Found:
        if not 1 <= k <= x.shape[axis]:
            raise ValueError("selected number k out of range")
        return _picked(x, lax.index_in_dim(_order(x, axis), k - 1, axis), axis, keepdim)

    return _along(take)(input, dim)


def _median(skips_nan: bool) -> Callable[..., Any]:
    """Of two in the middle, the lower."""

    def take(x: Any, axis: int, keepdim: bool) -> Found:
        count = (x == x).sum(axis, np.int32, keepdims=True)
        middle = jnp.take_along_axis(_order(x, axis), jnp.maximum(count - 1, 0) // 2, axis)
        if not skips_nan:
            first_nan = _first_extreme(jnp.max, x != x, axis)
            middle = jnp.where(count < x.shape[axis], first_nan, middle)
        return _picked(x, middle, axis, keepdim)

    def median(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _along(take)(input, dim, keepdim)
        if not input.size and dtypes.is_inexact(input.dtype):
            return jnp.array(np.nan, input.dtype)
        value = take(input.ravel(), 0, False).values
        if not dtypes.is_inexact(input.dtype):
            return value
        # The gradient is shared among all elements that equal it.
        is_equal = (input == value) | ((input != input) & (value != value))
        return with_slope_of(jnp.mean(input, where=is_equal).astype(input.dtype), value)

    return median


op("median")(_median(skips_nan=False))
op("nanmedian")(_median(skips_nan=True))


@op("mode")
def mode(input: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """The least of the commonest values, and its last index."""

    def take(x: Any, axis: int) -> Found:
        order = _order(x, axis)
        ordered = jnp.take_along_axis(x, order, axis)
        places = lax.broadcasted_iota(np.int32, x.shape, axis)
        is_new = (ordered != jnp.roll(ordered, 1, axis)) | (places == 0)
        run = places - lax.cummax(jnp.where(is_new, places, 0), axis)
        longest = _first_extreme(jnp.max, run, axis)
        return _picked(x, jnp.take_along_axis(order, longest, axis), axis, keepdim)

    return _along(take)(input, dim)


def _safe_root(total: Any, root: Callable[[Any], Any] = jnp.sqrt) -> Any:
    """With no slope at 0."""
    return jnp.where(total == 0, 0, root(jnp.where(total == 0, 1, total)))


def _spread(with_root: bool, with_mean: bool) -> Callable[..., Any]:
    def compute(
        input: Any,
        dim: Any = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        if correction is None:
            correction = 1 if unbiased is None or unbiased else 0
        (wide, dtype), axes = _floats(input), axes_of(dim, input.ndim)
        mean = wide.mean(axes, keepdims=True)
        squares = ((wide - mean) * jnp.conj(wide - mean)).real.sum(axes, keepdims=keepdim)
        spread = squares / max(math.prod(input.shape[axis] for axis in axes) - correction, 0)
        spread = (_safe_root(spread) if with_root else spread).astype(input.real.dtype)
        return (spread, mean.reshape(spread.shape).astype(dtype)) if with_mean else spread

    return compute


op("var")(_spread(False, False))
op("std")(_spread(True, False))
op("var_mean", "function")(_spread(False, True))
op("std_mean", "function")(_spread(True, True))


def _vector_norm(
    x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    wide, dtype = _floats(x, dtype)
    sizes, axes = absolute(wide), axes_of(dim, x.ndim)
    if (ord < 0 or ord == math.inf) and any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"The norm of order {ord} has no value for an empty dimension.")
    if ord in (math.inf, -math.inf):
        norm = (ops.largest if ord > 0 else ops.smallest)(sizes, axes, keepdims=keepdim)
    elif ord in (0, 1):
        norm = (sizes if ord else sizes != 0).sum(axes, keepdims=keepdim)
    elif ord == 2:
        norm = _safe_root((wide * jnp.conj(wide)).real.sum(axes, keepdims=keepdim))
    else:
        at_zero = 0 if ord > 0 else math.inf
        powers = jnp.where(sizes == 0, at_zero, jnp.where(sizes == 0, 1, sizes) ** ord)
        norm = _safe_root(powers.sum(axes, keepdims=keepdim), lambda total: total ** (1 / ord))
    return norm.astype(jnp.zeros((), dtype).real.dtype)


def _matrix_norm(
    A: Any, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Any:
    axes = axes_of(dim, A.ndim)
    if len(axes) != 2:
        raise ValueError(f"Expected two dimensions, but got {dim} of shape {A.shape}.")
    if ord == "fro":
        return _vector_norm(A, 2, axes, keepdim, dtype=dtype)
    wide, dtype = _floats(A, dtype)
    matrices = jnp.moveaxis(wide, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = jnp.linalg.svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = absolute(matrices).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"A matrix has no norm of order {ord!r}.")
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        norm = sizes.sum(-1)
    else:
        norm = (ops.largest if ord > 0 else ops.smallest)(sizes, -1)
    norm = jnp.expand_dims(norm, axes) if keepdim else norm
    return norm.astype(jnp.zeros((), dtype).real.dtype)


vector_norm, matrix_norm = Op("vector_norm", _vector_norm), Op("matrix_norm", _matrix_norm)


@entry("norm")
def norm(
    input: Any, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if p == "nuc":
        return matrix_norm(input, p, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


entry("dist")(lambda input, other, p=2: norm(input - other, p))


@op("renorm", "function method in-place")
def renorm(input: Any, p: float, dim: int, maxnorm: float) -> Any:
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise ValueError("It needs at least 2 dimensions, p > 0 and maxnorm >= 0.")
    others = tuple(axis for axis in range(input.ndim) if axis != axis_of(dim, input.ndim))
    wide = widened(input)
    norms = _vector_norm(wide, p, others, keepdim=True)
    return (wide * jnp.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)).astype(input.dtype)


@op("cdist", "function")
def cdist(x1: Any, x2: Any, p: float = 2.0, compute_mode: str | None = None) -> Any:
    """Always from the differences, which is the more exact of torch's two ways."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or p < 0:
        raise ValueError(f"Rows of shapes {x1.shape} and {x2.shape} have no distance for p={p}.")
    left, right = jnp.broadcast_arrays(x1[..., None, :], x2[..., None, :, :])
    found = _vector_norm(left - right, p if left.shape[-1] else 1, -1)
    if p != math.inf:
        return found
    # Unlike in a norm, each of the largest differences gets the whole gradient.
    sizes = absolute(left - right)
    return with_slope_of(jnp.where(sizes == found[..., None], sizes, 0).sum(-1), found)


@ops.detected_by(lambda q: ~((q >= 0) & (q <= 1)))
def _check_fractions(q: Any) -> None:
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise RuntimeError(f"quantile() q must be in the range [0, 1], but got {q}")


_RANKS: dict[str, Callable[[Any], Any]] = {
    "linear": lambda rank: rank,
    "lower": jnp.floor,
    "higher": jnp.ceil,
    "nearest": jnp.round,
    "midpoint": lambda rank: (jnp.floor(rank) + jnp.ceil(rank)) / 2,
}


def _quantile(skips_nan: bool) -> Callable[..., Any]:
    def quantile(
        input: Any,
        q: Any,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Any:
        q, axes = jnp.asarray(q, input.dtype), axes_of(dim, input.ndim)
        if dtypes.category(input.dtype) != 2 or not input.size or q.ndim > 1:
            raise ValueError("It needs some floating-point numbers, and q as a number or a vector.")
        if interpolation not in _RANKS:
            raise ValueError(f"interpolation is one of {list(_RANKS)}, not {interpolation!r}.")
        ops.check_values(_check_fractions, q.astype(np.float32))
        rows = input.ravel() if dim is None or not axes else jnp.moveaxis(input, dim, -1)
        ordered = _picked(rows, _order(rows, -1), -1).values
        last = jnp.maximum((rows == rows).sum(-1, keepdims=True) - 1, 0).astype(input.dtype)
        ranks = _RANKS[interpolation](lax.broadcast_to_rank(q, rows.ndim) * last)
        if not skips_nan:  # A NaN is sorted last.
            ranks = jnp.where((rows != rows).any(-1, keepdims=True), rows.shape[-1] - 1, ranks)
        below, above = (
            jnp.take_along_axis(ordered, rounded(ranks).astype(np.int32), -1)
            for rounded in (jnp.floor, jnp.ceil)
        )
        is_between = interpolation in ("linear", "midpoint")
        found = lerp.function(below, above, ranks - jnp.floor(ranks)) if is_between else below
        shape = jax.eval_shape(lambda x: x.sum(axes, keepdims=keepdim), input).shape
        return jnp.moveaxis(found, -1, 0).reshape(q.shape + shape)

    return quantile


op("quantile", checks_values=True)(_quantile(skips_nan=False))
op("nanquantile", checks_values=True)(_quantile(skips_nan=True))


@ops.detected_by(lambda weights: weights < 0)
def _check_weights(weights: Any) -> None:
    if np.any(np.asarray(weights) < 0):
        raise RuntimeError("cov: a weight is negative.")


@op("cov", checks_values=True)
def cov(input: Any, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    if input.ndim > 2:
        raise ValueError(f"Expected at most two dimensions, but got shape {input.shape}.")
    if fweights is not None and dtypes.is_inexact(fweights.dtype):
        raise ValueError(f"fweights are counts, but have the dtype {fweights.dtype}.")
    given = [x for x in (fweights, aweights) if x is not None]
    for weights in given:
        ops.check_values(_check_weights, weights.astype(np.float32))
    dtype = dtypes.floating(dtypes.result_type(input, *given))
    rows = widened(cast(jnp.atleast_2d(input), dtype))
    ones = jnp.ones(rows.shape[1:], rows.real.dtype)
    counts, trust = (
        ones if x is None else cast(x, ones.dtype).reshape(ones.shape) for x in (fweights, aweights)
    )
    weights = (counts * trust)[None]
    total = weights.sum()
    centred = rows - (rows * weights).sum(1, keepdims=True) / total
    freedom = total - correction * (1 if aweights is None else (weights[0] * trust).sum() / total)
    with ops.torch_precision(rows.dtype):
        products = centred @ jnp.conj(centred * weights).T
    return (products / jnp.maximum(freedom, 0)).squeeze().astype(dtype)


@op("corrcoef")
def corrcoef(input: Any) -> Any:
    covariance = cov.function(widened(cast(input, dtype := dtypes.floating(input.dtype))))
    if not covariance.ndim:
        return (covariance / covariance).astype(dtype)
    spreads = jnp.sqrt(covariance.diagonal())
    found = covariance / spreads[:, None] / spreads[None]
    return (found if dtype.kind == "c" else clamp.function(found, -1.0, 1.0)).astype(dtype)


@entry("trapezoid trapz", "function")
def trapezoid(y: Any, x: Any = None, *, dx: Any = 1, dim: int = -1) -> Any:
    axis = axis_of(dim, y.ndim)
    if x is not None:
        along = [-1 if i == axis else 1 for i in range(y.ndim)]
        places = x.view(along) if x.ndim == 1 else x[(None,) * (y.ndim - x.ndim)]
        dx = places.movedim(axis, -1).diff()
    rows = y.movedim(axis, -1)
    return ((rows[..., 1:] + rows[..., :-1]) * dx).sum(-1) / 2


@private("equal")
def _equal(input: Any, other: Any) -> Any:
    return jnp.array_equal(input, other)


entry("equal")(lambda input, other: bool(_equal(input, other)))
entry("allclose")(lambda *args, **kwargs: bool(isclose(*args, **kwargs).all()))
