"""The functions that copy elements into a new arrangement."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core import dtypes
from .._core.calling import Op
from .._core.storage import on_host, values_of
from .._core.tensor import Tensor, wrap
from .creation import finished
from .indexing import index_select
from .registry import FUNCTIONS, axes_of, axis_of, entry, op, private, sizes_of, widening
from .views import broadcast_tensors, reshape, view

# XLA compiles a join of many operands slowly, so a longer list is joined in parts.
_MOST_JOINED = 64


def _alike(arrays: Any) -> list[Any]:
    dtype = functools.reduce(dtypes.promote_types, {array.dtype for array in arrays})
    return [array.astype(dtype) for array in arrays]


def _concatenate(library: Any, arrays: Any, dim: int) -> Any:
    arrays = _alike(arrays)
    # An empty vector fits any shape, from when no other tensor could be empty.
    arrays = [array for array in arrays if array.shape != (0,)] or arrays[:1]
    if not arrays[0].ndim:
        raise ValueError("zero-dimensional tensor cannot be concatenated")
    return library.concatenate(arrays, axis_of(dim, arrays[0].ndim))


def _stack(library: Any, arrays: Any, dim: int) -> Any:
    return library.stack(_alike(arrays), axis_of(dim, arrays[0].ndim + 1))


def _joining(name: str, function: Any) -> Any:
    compiled = Op(name, functools.partial(function, jnp), is_linear=True)

    def join(tensors: Any, dim: int = 0) -> Any:
        if isinstance(tensors, Tensor) or not isinstance(tensors, (list, tuple)) or not tensors:
            raise (RuntimeError if tensors == [] else TypeError)(f"{name} needs a list of tensors.")
        if strays := [x for x in tensors if not isinstance(x, Tensor)]:
            raise TypeError(f"{name}: expected tensors, but got a {type(strays[0]).__name__}.")
        hosts = list(itertools.takewhile(lambda x: x is not None, map(on_host, tensors)))
        if len(hosts) == len(tensors):
            try:
                return wrap(np.asarray(function(np, hosts, dim)))
            except ValueError as error:
                raise RuntimeError(f"{name}: {error}") from None
        if len(tensors) <= _MOST_JOINED:
            return compiled(tensors, dim)
        starts = range(0, len(tensors), _MOST_JOINED)
        return cat([compiled(tensors[start : start + _MOST_JOINED], dim) for start in starts], dim)

    return join


cat = entry("cat concat concatenate", "function")(_joining("cat", _concatenate))
stack = entry("stack", "function")(_joining("stack", _stack))


@entry("hstack", "function")
def hstack(tensors: Any) -> Any:
    tensors = FUNCTIONS["atleast_1d"](list(tensors))
    return cat(tensors, int(tensors[0].ndim > 1))


entry("vstack row_stack", "function")(lambda tensors: cat(FUNCTIONS["atleast_2d"](list(tensors))))
entry("dstack", "function")(lambda tensors: cat(FUNCTIONS["atleast_3d"](list(tensors)), 2))
entry("column_stack", "function")(
    lambda tensors: cat([x if x.ndim > 1 else reshape(x, x.numel(), 1) for x in tensors], 1)
)
_tile = Op("repeat", widening(jnp.tile), is_linear=True)
entry("tile")(lambda input, *sizes, dims=(): _tile(input, sizes_of(sizes or dims)))


@entry("repeat", "method")
def repeat(input: Any, *sizes: Any, repeats: Any = ()) -> Any:
    if len(counts := sizes_of(sizes or repeats)) < input.ndim:
        raise RuntimeError(
            f"repeat needs a count for each of {input.ndim} dimensions, got {counts}."
        )
    return _tile(input, counts)


_repeat_each = Op("repeatInterleave", widening(jnp.repeat), is_linear=True)


@entry("repeat_interleave")
def repeat_interleave(
    input: Any, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    if repeats is None:
        input, repeats = wrap(np.arange(input.numel(), dtype=input.dtype.dtype)), input
    input, axis = (reshape(input, -1), 0) if dim is None else (input, axis_of(dim, input.ndim))
    if isinstance(repeats, Tensor):
        places = np.arange(input.shape[axis]).repeat(values_of(repeats))
        result = index_select(input, axis, wrap(places))
    else:
        result = _repeat_each(input, repeats, axis)
    if output_size not in (None, result.shape[axis]):
        raise RuntimeError(f"repeat_interleave gives {result.shape[axis]}, not {output_size}.")
    return result


@private("flip", is_linear=True)
def _flip(input: Any, dims: Any) -> Any:
    return jnp.flip(input, axes_of(dims, input.ndim) if dims else ())


entry("flip")(lambda input, *axes, dims=(): _flip(input, sizes_of(axes or [dims])))
op("fliplr", is_linear=True)(lambda input: jnp.fliplr(input))
op("flipud", is_linear=True)(lambda input: jnp.flipud(input))
op("rot90", is_linear=True)(lambda input, k=1, dims=(0, 1): jnp.rot90(input, k, dims))


@op("roll", is_linear=True)
def roll(input: Any, shifts: Any, dims: Any = None) -> Any:
    dims = None if dims == () else dims
    if np.size(shifts) != np.size(dims):
        raise ValueError(f"Expected one shift for each dimension, but got {shifts} and {dims}.")
    return jnp.roll(input, shifts, dims)


op("tril", "function method in-place", is_linear=True)(
    lambda input, diagonal=0: jnp.tril(input, diagonal)
)
op("triu", "function method in-place", is_linear=True)(
    lambda input, diagonal=0: jnp.triu(input, diagonal)
)
op("diag", is_linear=True)(lambda input, diagonal=0: jnp.diag(input, diagonal))
op("diagflat", is_linear=True)(lambda input, offset=0: jnp.diagflat(input, offset))


@op("diag_embed", is_linear=True)
def diag_embed(input: Any, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    if axis_of(dim1, input.ndim + 1) == axis_of(dim2, input.ndim + 1):
        raise ValueError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    matrices = jnp.vectorize(lambda x: jnp.diag(x, offset), signature="(n)->(m,m)")(input)
    return jnp.moveaxis(matrices, (-2, -1), (dim1, dim2))


@op("diff", is_linear=True)
def diff(input: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    return jnp.diff(input, n, dim, prepend, append)


@op("block_diag", "function", is_linear=True)
def block_diag(*tensors: Any) -> Any:
    return jax.scipy.linalg.block_diag(*_alike(tensors))


@entry("meshgrid", "function")
def meshgrid(*tensors: Any, indexing: str | None = None) -> Any:
    vectors = list(tensors[0] if isinstance(tensors[0], (list, tuple)) else tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing is 'ij' or 'xy', not {indexing!r}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = (
        [x.numel() if i == axis else 1 for i in range(len(axes))]
        for x, axis in zip(vectors, axes, strict=True)
    )
    return broadcast_tensors(*map(view, vectors, shapes))


@entry("cartesian_prod", "function")
def cartesian_prod(*tensors: Any) -> Any:
    if len(tensors) == 1:
        return tensors[0]
    return stack([reshape(x, x.numel()) for x in meshgrid(*tensors)], 1)


@entry("combinations", "function")
def combinations(input: Any, r: int = 2, with_replacement: bool = False) -> Any:
    if input.ndim != 1:
        raise RuntimeError(f"combinations: expected a vector, but got shape {input.shape}.")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.array(list(choose(range(len(input)), r)), np.int64)
    return input[places.reshape((len(places), r) if r else 0)]


def _triangle(function: Any) -> Any:
    def indices(row: int, col: int, offset: int = 0, *, dtype: Any = None, **options: Any) -> Any:
        found = np.array(function(row, offset, col), dtypes.to_numpy(dtype) or np.int64)
        return finished(wrap(found), **options)

    return indices


entry("tril_indices", "function")(_triangle(np.tril_indices))
entry("triu_indices", "function")(_triangle(np.triu_indices))
