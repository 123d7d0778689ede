"""The functions whose result shares its memory with the input."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnfront._state.slot import Slot

from .._core import dtypes, steps
from .._core.devices import beside
from .._core.storage import layout_of, on_host, read, rebind, require_writable, stand_aside, view_of
from .._core.tensor import Size, Tensor, type_of, wrap
from .registry import METHODS, axis_of, entry, private, sizes_of


def _shape(tensor: Any) -> tuple[int, ...]:
    shape: tuple[int, ...] = type_of(tensor).shape
    return shape


@entry("clone")
def clone(input: Any, *, memory_format: Any = None) -> Any:
    """A JAX array never changes, so only the tensor is new, and its node."""
    if (host := on_host(input)) is not None:
        return beside(input, wrap(np.array(host, order="C")))
    array, edge = read(input)
    return beside(input, wrap(array)) if edge is None else _identity(input)


@private("clone", is_linear=True)
def _identity(input: Any) -> Any:
    return input


@entry("is_contiguous", "method")
def is_contiguous(input: Any, memory_format: Any = None) -> bool:
    return input._view is None or (
        (found := layout_of(input)) is not None and found.flags.c_contiguous
    )


@entry("contiguous", "method")
def contiguous(input: Any, memory_format: Any = None) -> Any:
    return input if is_contiguous(input) else clone(input)


@entry("stride", "method")
def stride(input: Any, dim: int | None = None) -> Any:
    found = layout_of(input)
    strides = (steps.layout(_shape(input), ()) if found is None else found).strides
    return strides if dim is None else strides[axis_of(dim, len(strides))]


def _resolved(input: Any, sizes: Any) -> tuple[int, ...]:
    shape, count = sizes_of(sizes), math.prod(_shape(input))
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known:
        shape = tuple(count // known if size == -1 else size for size in shape)
    if math.prod(shape) != count or min(shape, default=0) < 0:
        raise RuntimeError(f"shape '{list(sizes_of(sizes))}' is invalid for input of size {count}")
    return shape


@entry("conj")
def conj(input: Any) -> Any:
    return view_of(input, steps.Conjugate()) if type_of(input).dtype.kind == "c" else input


@entry("view", "method")
def view(input: Any, *shape: Any, size: Any = None, dtype: Any = None) -> Any:
    if dtype is not None or (shape and isinstance(shape[0], dtypes.dtype)):
        return view_of(input.detach(), steps.Reinterpret(dtypes.to_numpy(dtype or shape[0])))
    return view_of(input, steps.Reshape(_resolved(input, shape or ([] if size is None else size))))


@entry("reshape")
def reshape(input: Any, *sizes: Any, shape: Any = ()) -> Any:
    step = steps.Reshape(_resolved(input, sizes or shape))
    must_copy = input._view is not None and layout_of(input, step) is None
    return view_of(clone(input) if must_copy else input, step)


entry("view_as", "method")(lambda input, other: view(input, _shape(other)))
entry("reshape_as", "method")(lambda input, other: reshape(input, _shape(other)))
entry("ravel")(lambda input: view(contiguous(input), -1))


@entry("flatten")
def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    shape = _shape(input)
    first, last = axis_of(start_dim, len(shape)), axis_of(end_dim, len(shape))
    if first > last:
        raise RuntimeError("flatten() has invalid args: start_dim cannot come after end_dim")
    joined = (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return input if joined == shape else reshape(input, joined)


@entry("unflatten")
def unflatten(input: Any, dim: int, sizes: Any) -> Any:
    shape, sizes = _shape(input), sizes_of([sizes])
    axis, known = axis_of(dim, len(shape)), -math.prod(sizes)
    sizes = tuple(shape[axis] // max(known, 1) if size == -1 else size for size in sizes)
    return view(input, (*shape[:axis], *sizes, *shape[axis + 1 :]))


@entry("squeeze")
def squeeze(input: Any, *dims: Any, dim: Any = None) -> Any:
    shape = _shape(input)
    dims = dims if dim is None else (dim,)
    given = sizes_of(dims) if dims else range(len(shape))
    axes = {axis_of(x, len(shape)) for x in given}
    return view(input, [size for i, size in enumerate(shape) if size != 1 or i not in axes])


@entry("unsqueeze")
def unsqueeze(input: Any, dim: int) -> Any:
    shape = _shape(input)
    axis = axis_of(dim, len(shape) + 1)
    return view_of(input, steps.Reshape((*shape[:axis], 1, *shape[axis:])))


@entry("permute")
def permute(input: Any, *order: Any, dims: Any = ()) -> Any:
    ndim = len(_shape(input))
    axes = tuple(axis_of(dim, ndim) for dim in sizes_of(order or dims))
    if sorted(axes) != list(range(ndim)):
        raise RuntimeError(f"permute: {axes} is not an order of the tensor's {ndim} dimensions.")
    return view_of(input, steps.Permute(axes))


@entry("transpose swapdims swapaxes")
def transpose(input: Any, dim0: int, dim1: int) -> Any:
    ndim = len(_shape(input))
    swap = {axis_of(dim0, ndim): axis_of(dim1, ndim), axis_of(dim1, ndim): axis_of(dim0, ndim)}
    return view_of(input, steps.Permute(tuple([swap.get(axis, axis) for axis in range(ndim)])))


@entry("t")
def t(input: Any) -> Any:
    if (ndim := len(_shape(input))) > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {ndim}D")
    return transpose(input, 0, -1)


@entry("movedim moveaxis")
def movedim(input: Any, source: Any, destination: Any) -> Any:
    ndim = len(_shape(input))
    sources, places = ([axis_of(x, ndim) for x in sizes_of([y])] for y in (source, destination))
    if not len(sources) == len(set(sources)) == len(places) == len(set(places)):
        raise RuntimeError(f"movedim: {source} and {destination} do not pair distinct dimensions.")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(ndim) if axis not in sources)
    return permute(
        input, [moved[place] if place in moved else next(others) for place in range(ndim)]
    )


@entry("expand", "method")
def expand(input: Any, *sizes: Any, size: Any = (), implicit: bool = False) -> Any:
    own, wanted = _shape(input), sizes_of(sizes or size)
    padded = (1,) * (len(wanted) - len(own)) + own
    shape = tuple(old if new == -1 else new for old, new in zip(padded, wanted, strict=False))
    fits = all(old in (1, new) and new >= 0 for old, new in zip(padded, shape, strict=False))
    if len(wanted) < len(own) or not fits:
        raise RuntimeError(f"expand: a tensor of shape {own} cannot be expanded to {wanted}.")
    return view_of(input, steps.Expand(shape))


entry("expand_as", "method")(lambda input, other: expand(input, _shape(other)))
entry("broadcast_to")(lambda input, size: expand(input, size))


@entry("broadcast_shapes", "function")
def broadcast_shapes(*shapes: Any) -> Any:
    try:
        return Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(str(error)) from None


@entry("broadcast_tensors", "function")
def broadcast_tensors(*tensors: Any) -> Any:
    shape = broadcast_shapes(*map(_shape, tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


def window(input: Any, axis: int, start: int, length: int, keeps_axis: bool = True) -> Any:
    shape, middle = _shape(input), (length,) if keeps_axis else ()
    result = (*shape[:axis], *middle, *shape[axis + 1 :])
    return view_of(input, steps.Window((axis,), (length,), (1,), result), (start,))


@entry("narrow")
def narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
    axis = axis_of(dim, len(_shape(input)))
    start, length = operator.index(start), operator.index(length)
    size = _shape(input)[axis]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}.")
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise RuntimeError(f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return window(input, axis, start, length)


def checked_index(index: int, axis: int, size: int) -> int:
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for dimension {axis} with size {size}")
    return index % size


@entry("select")
def select(input: Any, dim: int, index: Any) -> Any:
    axis = axis_of(dim, len(_shape(input)))
    return window(
        input, axis, checked_index(operator.index(index), axis, _shape(input)[axis]), 1, False
    )


@entry("unbind")
def unbind(input: Any, dim: int = 0) -> Any:
    axis = axis_of(dim, len(_shape(input)))
    return tuple(window(input, axis, start, 1, False) for start in range(_shape(input)[axis]))


def _pieces(input: Any, axis: int, lengths: Sequence[int]) -> Any:
    starts = itertools.accumulate(lengths, initial=0)
    return tuple(window(input, axis, *piece) for piece in zip(starts, lengths, strict=False))


@entry("split")
def split(
    tensor: Any, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> Any:
    sizes = split_size_or_sections if split_size is None else split_size
    axis = axis_of(dim, len(_shape(tensor)))
    total = _shape(tensor)[axis]
    if isinstance(sizes, (list, tuple)):
        lengths = sizes_of([sizes])
    else:
        each = operator.index(sizes)
        lengths = tuple(min(each, total - start) for start in range(0, total, max(each, 1))) or (0,)
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: the sizes {lengths} must add up to the dimension's {total}.")
    return _pieces(tensor, axis, lengths)


entry("split_with_sizes")(lambda input, split_sizes, dim=0: split(input, list(split_sizes), dim))


@entry("chunk")
def chunk(input: Any, chunks: int, dim: int = 0) -> Any:
    if chunks < 1:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    total = _shape(input)[axis_of(dim, len(_shape(input)))]
    return split(input, -(-total // chunks) if total else [0] * chunks, dim)


@entry("tensor_split")
def tensor_split(input: Any, indices_or_sections: Any, dim: int = 0) -> Any:
    axis = axis_of(dim, len(_shape(input)))
    parts = np.array_split(np.arange(_shape(input)[axis]), np.asarray(indices_or_sections).tolist())
    return tuple(window(input, axis, int(part[0]) if len(part) else 0, len(part)) for part in parts)


def _split_evenly(input: Any, sections: Any, axis: int, least_rank: int) -> Any:
    shape, is_count = _shape(input), isinstance(sections, int)
    if len(shape) < least_rank or (is_count and (sections < 1 or shape[axis] % sections)):
        raise RuntimeError(f"Shape {shape} cannot be split by {sections} at dimension {axis}.")
    return tensor_split(input, sections, axis)


entry("hsplit")(lambda input, sections: _split_evenly(input, sections, int(input.ndim > 1), 1))
entry("vsplit")(lambda input, sections: _split_evenly(input, sections, 0, 2))
entry("dsplit")(lambda input, sections: _split_evenly(input, sections, 2, 3))
entry("adjoint")(lambda input: input.mH)


@entry("diagonal")
def diagonal(input: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    first, second = (axis_of(dim, len(_shape(input))) for dim in (dim1, dim2))
    if first == second:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    return view_of(input, steps.Diagonal(offset, first, second))


@entry("unfold", "method")
def unfold(input: Any, dimension: int, size: int, step: int) -> Any:
    shape = _shape(input)
    if not shape:
        return narrow(view(input, 1), 0, 0, size)
    axis = axis_of(dimension, len(shape))
    if size > shape[axis] or step < 1:
        raise RuntimeError(
            f"unfold: windows of {size}, every {step}, do not fit size {shape[axis]}."
        )
    return view_of(input, steps.Unfold(axis, size, step))


@entry("as_strided")
def as_strided(input: Any, size: Any, stride: Any, storage_offset: int | None = None) -> Any:
    base, own_offset = input, 0
    while base._view is not None:
        base = base._view.base
    if base is not input and storage_offset is None:
        own_offset = METHODS["storage_offset"](input)
    step = steps.Strided(sizes_of([size]), sizes_of([stride]), storage_offset or own_offset)
    reach = step.offset + sum((x - 1) * y for x, y in zip(step.shape, step.strides, strict=True))
    if min(step.strides, default=0) < 0 or (
        0 not in step.shape and reach >= math.prod(_shape(base))
    ):
        raise RuntimeError(
            f"as_strided: size {size} and stride {stride} reach outside the storage."
        )
    return view_of(view(base, math.prod(_shape(base))), step)


@entry("storage_offset", "method")
def storage_offset(input: Any) -> int:
    if (found := layout_of(input)) is None:
        raise RuntimeError("This view has no strides, so it has no offset. Make it contiguous.")
    start = found
    while getattr(start, "base", None) is not None:
        start = start.base
    return int(found.__array_interface__["data"][0] - start.__array_interface__["data"][0])


@entry("view_as_real", "function")
def view_as_real(input: Any) -> Any:
    if type_of(input).dtype.kind != "c":
        raise RuntimeError("view_as_real is only supported for complex tensors")
    return view_of(input, steps.Parts())


@entry("view_as_complex", "function")
def view_as_complex(input: Any) -> Any:
    if _shape(input)[-1:] != (2,):
        raise RuntimeError("view_as_complex: the tensor must have a last dimension of size 2")
    return view_of(input, steps.Joined())


@entry("real", "function")
def real(input: Any) -> Any:
    return select(view_as_real(input), -1, 0) if type_of(input).dtype.kind == "c" else input


imag = entry("imag", "function")(lambda input: select(view_as_real(input), -1, 1))


def _at_least(function: Any) -> Any:
    def grown(tensor: Any) -> Any:
        shape = function(np.empty(_shape(tensor), "V0")).shape
        return tensor if shape == _shape(tensor) else view(tensor, shape)

    def call(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        return grown(given) if isinstance(given, Tensor) else tuple(map(grown, given))

    return call


for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    entry(_name, "function")(_at_least(getattr(np, _name)))


def _in_place(function: Any) -> Any:
    """The tensor becomes the view, of a twin that takes over all that it was."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_cell or self._requires_grad:
            require_writable(self)
            rebind(self, clone(function(self, *args, **kwargs)))
            return self
        made = function(stand_aside(self), *args, **kwargs)
        self._slot, self._view, self._edge = Slot(), made._view, None
        return self

    return call


for _name in ("squeeze", "unsqueeze", "transpose", "t", "as_strided"):
    METHODS[f"{_name}_"] = _in_place(METHODS[_name])


# A conjugated view reads as its values everywhere, so there is nothing to resolve.
entry("resolve_conj resolve_neg positive")(lambda input: input)


def _for_sparse_tensors(name: str) -> Any:
    def refuse(self: Any) -> Any:
        raise NotImplementedError(f"{name} needs a sparse tensor, and this one is dense.")

    return refuse


METHODS.update({name: _for_sparse_tensors(name) for name in ("coalesce", "_values", "_indices")})
