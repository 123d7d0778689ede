"""``tensor[index]``, and the functions that gather and scatter."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront import ops

from .._core import dtypes, steps
from .._core.calling import NUMBERS
from .._core.devices import beside
from .._core.missing import lacks
from .._core.storage import on_host, read, require_writable, values_of, view_of, with_slope_of
from .._core.tensor import Tensor, type_of, wrap
from .elementwise import ALL_FORMS, masked_fill, select
from .registry import METHODS, axis_of, cast, entry, op, overwrite, private, promoted
from .views import broadcast_tensors, checked_index, reshape, view

_ALL = slice(None)


class OutOfRange(IndexError, RuntimeError):
    """torch raises the one for some functions, and the other for the rest."""


@ops.detected_by(lambda index, *, axis, size, least: (index < least) | (index >= size))
def _check_range(index: Any, *, axis: int, size: int, least: int) -> None:
    values = np.asarray(index)
    if (bad := values[(values < least) | (values >= size)]).size:
        raise OutOfRange(f"index {bad[0]} is out of bounds for dimension {axis} with size {size}")


def in_range(index: Any, axis: int, size: int, wraps: bool = False) -> Any:
    """The index in 32 bits, counted from the start. A bad one raises."""
    if index.dtype.kind not in "iu":
        raise IndexError(f"Tensors used as indices must hold integers, but got {index.dtype}.")
    if index.itemsize > 4:
        index = jnp.clip(index, -(2**31), 2**31 - 1)
    narrow = index.astype(np.int32)
    ops.check_values(_check_range, narrow, axis=axis, size=size, least=-size if wraps else 0)
    return jnp.where(narrow < 0, narrow + size, narrow) if wraps else narrow


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and type_of(item).dtype in (bool, np.uint8)


def _item(item: Any) -> Any:
    """An int, a slice, None, an ellipsis or a tensor."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, Tensor):
        is_number = not type_of(item).shape and not _is_mask(item)
        known = values_of(item) if is_number and not _is_traced(item) else None
        return item if known is None else operator.index(known)
    if isinstance(item, (np.integer, int)) and not isinstance(item, bool):
        return int(item)
    if not isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)):
        raise IndexError(f"A tensor cannot be indexed with a {type(item).__name__}.")
    array = np.array(item)
    return wrap(array.astype(np.int64) if not array.size and array.dtype.kind == "f" else array)


def _is_traced(tensor: Any) -> bool:
    return isinstance(read(tensor)[0], jax.core.Tracer)


def _items(index: Any, ndim: int) -> list[Any]:
    """With the ellipsis spelled out."""
    # As in torch, a short list of sequences is a tuple.
    is_tuple = isinstance(index, list) and len(index) < 32 and any(map(_is_compound, index))
    items = [_item(item) for item in (index if isinstance(index, tuple) or is_tuple else [index])]
    named = [item for item in items if item is not None and item is not ...]
    used = sum(len(type_of(item).shape) if _is_mask(item) else 1 for item in named)
    if used > ndim:
        raise IndexError(f"too many indices for tensor of dimension {ndim}")
    place = next((i for i, item in enumerate(items) if item is ...), len(items))
    rest = [item for item in items[place + 1 :] if item is not ...]
    return [*items[:place], *[_ALL] * (ndim - used), *rest]


def _is_compound(item: Any) -> bool:
    is_array = isinstance(item, (Tensor, np.ndarray)) and item.ndim > 0
    return is_array or item is None or item is ... or isinstance(item, (slice, list, tuple))


def _basic(tensor: Any, items: list[Any]) -> tuple[Any, list[Any]]:
    """The view that the ints and slices give, and for each of its axes a tensor or None.

    A mask stands at the first of its axes.
    """
    own, axis = type_of(tensor).shape, 0
    windows, shape, rest = [], [], []
    for item in items:
        if item is None or (_is_mask(item) and not type_of(item).shape):
            shape.append(1)
            rest.append(None if item is None else view(item, 1))
        elif isinstance(item, Tensor):
            count = len(type_of(item).shape) if _is_mask(item) else 1
            if _is_mask(item) and type_of(item).shape != own[axis : axis + count]:
                raise IndexError(
                    f"The shape of the mask {type_of(item).shape} does not match the shape of the "
                    f"indexed tensor {own} at index {axis}"
                )
            shape += own[axis : axis + count]
            rest.append(item)
            axis += count
        elif type(item) is int:
            windows.append((axis, 1, 1, checked_index(item, axis, own[axis])))
            axis += 1
        else:
            start, stop, stride = item.indices(own[axis])
            if stride < 1:
                raise ValueError("step must be greater than zero")
            shape.append(length := len(range(start, stop, stride)))
            rest.append(None)
            if length != own[axis]:
                windows.append((axis, length, stride, start if length else 0))
            axis += 1
    if not windows:
        is_same = tuple(shape) == own and any(item is not None for item in rest)
        return tensor if is_same else view_of(tensor, steps.Reshape(tuple(shape))), rest
    axes, lengths, strides, starts = zip(*windows, strict=True)
    return view_of(tensor, steps.Window(axes, lengths, strides, tuple(shape)), starts), rest


def _without_masks(rest: list[Any]) -> list[Any]:
    found: list[Any] = []
    for item in rest:
        found += map(wrap, np.nonzero(values_of(item))) if _is_mask(item) else [item]
    return found


def _checked(input: Any, indices: Any) -> tuple[Any, ...]:
    pairs = enumerate(indices)
    return tuple(_ALL if x is None else in_range(x, i, input.shape[i], True) for i, x in pairs)


@private("index", is_linear=True, checks_values=True)
def _gather_at(input: Any, indices: Any) -> Any:
    return input.at[_checked(input, indices)].get(mode="fill", wrap_negative_indices=False)


def _written(target: Any, index: Any, values: Any, method: str) -> Any:
    """``method`` is that of JAX's ``at``, which neither adds nor multiplies booleans."""
    if target.dtype == bool:
        method = {"add": "max", "multiply": "min"}.get(method, method)
    if method == "multiply" and dtypes.is_inexact(target.dtype):
        return _multiplied_at(target, index, cast(values, target.dtype))
    return getattr(target.at[index], method)(cast(values, target.dtype), mode="drop")


def _multiplied_at(target: Any, index: Any, values: Any) -> Any:
    """JAX has no gradient for this where an index repeats, so the slope is spelled out."""
    values = jnp.broadcast_to(values, target[index].shape)
    fixed = jax.lax.stop_gradient(values)
    is_zero = fixed == 0
    nonzero = jnp.where(is_zero, 1, fixed)
    zeros = jnp.zeros(target.shape, np.int32).at[index].add(is_zero.astype(np.int32))
    factors = jnp.ones_like(target).at[index].multiply(nonzero)
    others = jnp.where(zeros[index] > is_zero, 0, factors[index] / nonzero)
    guide = jnp.zeros_like(target).at[index].add(others * values)
    return target * with_slope_of(guide, jnp.where(zeros > 0, 0 * factors, factors))


@private("indexPut", is_linear=True, checks_values=True)
def _put_at(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    index, values = _checked(input, indices), cast(values, input.dtype)
    rank = jax.eval_shape(lambda x: x[index], input).ndim
    while values.ndim > rank and values.shape[0] == 1:
        values = values[0]
    return _written(input, index, values, "add" if accumulate else "set")


def _in_numpy(tensor: Any, indices: list[Any]) -> Any:
    """The index for NumPy, if the tensor and all of it are there."""
    hosts = [_ALL if item is None else on_host(item) for item in indices]
    is_here = on_host(tensor) is not None and all(item is not None for item in hosts)
    return tuple(hosts) if is_here else None


def getitem(self: Any, index: Any) -> Any:
    shape = type_of(self).shape
    if not shape and type(index) is int and index == 0:  # loss.data[0], before torch 0.4
        return self.item()
    tensor, rest = _basic(self, _items(index, len(shape)))
    if all(item is None for item in rest):
        return tensor
    indices = _without_masks(rest)
    if (host_index := _in_numpy(tensor, indices)) is not None:
        return beside(tensor, wrap(np.array(on_host(tensor)[host_index])))
    return _gather_at(tensor, indices)


def setitem(self: Any, index: Any, value: Any) -> None:
    require_writable(self)
    if not isinstance(value, (Tensor, np.generic, *NUMBERS)):
        if not isinstance(value, np.ndarray):
            raise TypeError(f"can't assign a {type(value).__name__} to a tensor")
        value = wrap(np.array(value))
    tensor, rest = _basic(self, _items(index, len(type_of(self).shape)))
    given = [item for item in rest if item is not None]
    is_one = not isinstance(value, Tensor) or not type_of(value).shape
    if not given:
        overwrite(tensor, value)
    elif len(given) == 1 and _is_mask(given[0]) and is_one:  # Its shape depends on no values.
        after = len(rest) - 1 - next(i for i, item in enumerate(rest) if item is not None)
        mask = view(given[0], (*type_of(given[0]).shape, *[1] * after))
        overwrite(tensor, masked_fill(tensor, mask, value))
    else:
        values = value if isinstance(value, Tensor) else wrap(np.array(value))
        overwrite(tensor, _put_at(tensor, _without_masks(rest), values))


METHODS.update(__getitem__=getitem, __setitem__=setitem)


@entry("index_put", ALL_FORMS)
def index_put(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    return _put_at(input, _without_masks(list(indices)), values, accumulate)


def _along(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """The places in ``input`` that ``gather`` reads."""
    axis = axis_of(dim, input.ndim)
    sizes = zip(index.shape, input.shape, strict=False)
    if index.ndim != input.ndim or any(x > y and i != axis for i, (x, y) in enumerate(sizes)):
        raise ValueError(
            f"An index of shape {index.shape} does not fit shape {input.shape} at dim {dim}."
        )
    places = list(jnp.indices(index.shape, np.int32, sparse=True))
    places[axis] = in_range(index, axis, input.shape[axis])
    return tuple(places)


@op("gather", is_linear=True, checks_values=True)
def gather(input: Any, dim: int, index: Any, *, sparse_grad: bool = False) -> Any:
    if sparse_grad:
        raise NotImplementedError(lacks("sparse gradients"))
    if not index.size:
        return jnp.zeros(index.shape, input.dtype)
    source, rows, axis = jnp.atleast_1d(input), jnp.atleast_1d(index), axis_of(dim, input.ndim)
    places = _along(source, dim, rows)
    source = source[tuple(_ALL if i == axis else slice(size) for i, size in enumerate(rows.shape))]
    return jnp.take_along_axis(source, places[axis], axis, mode="fill").reshape(index.shape)


_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}


def _reduced(target: Any, places: Any, source: Any, reduce: str, include_self: bool) -> Any:
    method, source, original = _REDUCTIONS[reduce], cast(source, target.dtype), target
    counts = jnp.zeros(target.shape, np.int32).at[places].add(1)
    if not include_self:
        # An extreme may start from any of its own candidates.
        neutral = {"add": 0, "multiply": 1}.get(method, jax.lax.stop_gradient(source))
        target = _written(target, places, neutral, "set")
    found = _written(target, places, source, method)
    if method in ("max", "min") and dtypes.is_inexact(target.dtype):
        # The gradient is shared among all that equal the extreme. torch counts the input's own
        # value even where that is left out.
        is_own, is_given = original == found, source == found[places]
        shares = is_own.astype(found.dtype).at[places].add(is_given.astype(found.dtype))
        own = jnp.where(is_own & ((counts == 0) | include_self), original, 0)
        total = own.at[places].add(jnp.where(is_given, source, 0))
        return with_slope_of(total / shares, found)
    if reduce != "mean":
        return found
    counts = jnp.maximum(counts + int(include_self), 1).astype(found.dtype)
    return found / counts if dtypes.is_inexact(found.dtype) else found // counts


@private("scatter", checks_values=True)
def _scatter(
    input: Any, dim: int, index: Any, source: Any, method: str, include_self: bool = True
) -> Any:
    if not index.size:
        return input
    target, index = jnp.atleast_1d(input), jnp.atleast_1d(index)
    if source.ndim:
        if source.ndim != index.ndim or any(map(operator.gt, index.shape, source.shape)):
            raise ValueError(f"An index of shape {index.shape} does not fit src of {source.shape}.")
        source = source[tuple(map(slice, index.shape))]
    places = _along(target, dim, index)
    if method in _REDUCTIONS:
        return _reduced(target, places, source, method, include_self).reshape(input.shape)
    return _written(target, places, source, method).reshape(input.shape)


def _as_tensor(value: Any) -> Any:
    return value if isinstance(value, Tensor) else wrap(np.array(value))


@entry("scatter", ALL_FORMS)
def scatter(
    input: Any, dim: int, index: Any, src: Any = None, *, value: Any = None, reduce: Any = None
) -> Any:
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: reduce is 'add' or 'multiply', not {reduce!r}.")
    return _scatter(input, dim, index, _as_tensor(value if src is None else src), reduce or "set")


entry("scatter_add", ALL_FORMS)(
    lambda input, dim, index, src: _scatter(input, dim, index, src, "add")
)


@entry("scatter_reduce", ALL_FORMS)
def scatter_reduce(
    input: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"scatter_reduce: reduce is one of {list(_REDUCTIONS)}, not {reduce!r}.")
    return _scatter(input, dim, index, src, reduce, include_self)


def _rows(input: Any, dim: int, index: Any) -> tuple[Any, ...]:
    if index.ndim > 1:
        raise IndexError(f"The index must be a vector, but has shape {index.shape}.")
    axis = axis_of(dim, input.ndim)
    return (*[_ALL] * axis, in_range(index.ravel(), axis, input.shape[axis]))


@op("index_select", is_linear=True, checks_values=True)
def index_select(input: Any, dim: int, index: Any) -> Any:
    source = jnp.atleast_1d(input)
    found = source.at[_rows(source, dim, index)].get(mode="fill")
    return found if input.ndim else found.reshape(())


@private("indexWrite", checks_values=True)
def _write_rows(input: Any, dim: int, index: Any, source: Any, method: str) -> Any:
    target = jnp.atleast_1d(input)
    if method == "fill":
        method, index = "set", jnp.where(index < 0, index + target.shape[dim], index)
    elif source.ndim and source.shape != (wanted := target[_rows(target, dim, index)].shape):
        raise ValueError(f"The source must have shape {wanted}, but has {source.shape}.")
    return _written(target, _rows(target, dim, index), source, method).reshape(input.shape)


@entry("index_add", ALL_FORMS)
def index_add(input: Any, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Any:
    return _write_rows(input, dim, index, source if alpha == 1 else source * alpha, "add")


@entry("index_copy", ALL_FORMS)
def index_copy(input: Any, dim: int, index: Any, source: Any) -> Any:
    return _write_rows(input, dim, index, source, "set")


@entry("index_fill", ALL_FORMS)
def index_fill(input: Any, dim: int, index: Any, value: Any) -> Any:
    return _write_rows(input, dim, index, _as_tensor(value), "fill")


entry("take")(lambda input, index: _gather_at(reshape(input, -1), [index]))


@entry("put", ALL_FORMS)
def put(input: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    flat = _put_at(input.flatten(), [index.flatten()], source.flatten(), accumulate)
    return view(flat, input.shape)


@entry("apply_", "method")
def apply_(self: Any, callable: Any) -> Any:
    if self.requires_grad:
        raise RuntimeError("apply_ has no gradient. Call it on the tensor's detach().")
    values = values_of(self)
    results = np.array([callable(x) for x in values.ravel().tolist()], values.dtype)
    return overwrite(self, wrap(results.reshape(values.shape)))


@entry("take_along_dim")
def take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None:
        return gather(reshape(input, -1), 0, reshape(indices, -1))
    axis = axis_of(dim, input.ndim)
    # The two are broadcast along all other axes.
    sizes = [y if x == 1 else x for x, y in zip(input.shape, indices.shape, strict=True)]
    sizes[axis] = -1
    indices = select(indices < 0, indices + input.shape[axis], indices)
    return gather(input.expand(sizes), axis, indices.expand(sizes))


@entry("nonzero")
def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    places = np.argwhere(np.atleast_1d(values_of(input)) if as_tuple else values_of(input))
    return tuple(wrap(column.copy()) for column in places.T) if as_tuple else wrap(places)


entry("argwhere")(lambda input: nonzero(input))


@entry("where", "function")
def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    return nonzero(condition, as_tuple=True) if input is None else select(condition, input, other)


entry("where", "method")(lambda self, condition, other: select(condition, self, other))


@entry("masked_select")
def masked_select(input: Any, mask: Any) -> Any:
    if not _is_mask(mask):
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    input, mask = broadcast_tensors(input, mask)
    return getitem(reshape(input, -1), reshape(mask, -1))


@entry("masked_scatter", ALL_FORMS)
def masked_scatter(input: Any, mask: Any, source: Any) -> Any:
    if not _is_mask(mask):
        raise RuntimeError("masked_scatter: expected BoolTensor for mask")
    input, mask = broadcast_tensors(input, mask)
    (places,) = nonzero(reshape(mask, -1), as_tuple=True)
    if len(places) > source.numel():
        raise RuntimeError("masked_scatter: the source has fewer elements than the mask has ones.")
    written = _put_at(reshape(input, -1), [places], reshape(source, -1)[: len(places)])
    return view(written, input.shape)


def _with_extras(
    values: Any, inverse: Any, counts: Any, with_inverse: bool, with_counts: bool
) -> Any:
    results = itertools.compress([values, inverse, counts], [True, with_inverse, with_counts])
    tensors = tuple(wrap(np.array(x)) for x in results)
    return tensors if len(tensors) > 1 else tensors[0]


@entry("unique")
def unique(
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    array = values_of(input)
    values, inverse, counts = np.unique(array, False, True, True, dim, equal_nan=False)
    inverse = inverse.reshape(array.shape if dim is None else -1)
    return _with_extras(values, inverse, counts, return_inverse, return_counts)


@entry("unique_consecutive")
def unique_consecutive(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    array = values_of(input)
    rows = array.ravel() if dim is None else np.moveaxis(array, dim, 0)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    values = rows[is_new] if dim is None else np.moveaxis(rows[is_new], 0, dim)
    inverse = (is_new.cumsum() - 1).reshape(array.shape if dim is None else -1)
    counts = np.diff(np.flatnonzero(is_new), append=len(rows))
    return _with_extras(values, inverse, counts, return_inverse, return_counts)


@entry("bincount")
def bincount(input: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(
        values_of(input), None if weights is None else values_of(weights), minlength
    )
    is_single = weights is not None and type_of(weights).dtype == np.float32
    return wrap(counts.astype(np.float32) if is_single else counts)


@entry("histc")
def histc(input: Any, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    array = values_of(input)
    low, high = (array.min(), array.max()) if min == max and array.size else (min, max)
    limits = (low - 1, high + 1) if low == high else (low, high)
    return wrap(np.histogram(array, bins, limits)[0].astype(array.dtype))


@op("searchsorted", "function", checks_values=True)
def searchsorted(
    sorted_sequence: Any,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    sequence, values = promoted(sorted_sequence, jnp.asarray(input))
    if side == "left" and right:
        raise ValueError("side='left' and right=True contradict each other.")
    if sequence.ndim != 1 and (not sequence.ndim or sequence.shape[:-1] != values.shape[:-1]):
        raise ValueError(f"Shapes {sequence.shape} and {values.shape} do not fit.")
    if sorter is not None:
        if sorter.shape != sequence.shape:
            raise ValueError(f"The sorter must have shape {sequence.shape}, not {sorter.shape}.")
        sequence = jnp.take_along_axis(sequence, in_range(sorter, 0, sequence.shape[-1]), -1)

    def search(sequence: Any, values: Any) -> Any:
        return jnp.searchsorted(sequence, values, side or ("right" if right else "left"))

    if sequence.ndim > 1:
        search = jnp.vectorize(search, signature="(n),(m)->(m)")
    return search(sequence, values).astype(np.int32 if out_int32 else np.int64)


@entry("bucketize", "function")
def bucketize(input: Any, boundaries: Any, *, out_int32: bool = False, right: bool = False) -> Any:
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, not {boundaries.shape}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@op("isin", "function")
def isin(
    elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False
) -> Any:
    elements, test_elements = promoted(jnp.asarray(elements), jnp.asarray(test_elements))
    return jnp.isin(elements, test_elements, invert=invert)
