"""How an entry becomes ``torch.f``, ``Tensor.f`` and ``Tensor.f_``."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._cells.base import CellBase

from .._core import dtypes
from .._core.calling import Op
from .._core.devices import beside, beside_operands
from .._core.storage import (
    edge_of,
    is_expanded,
    on_host,
    read,
    read_foreign,
    rebind,
    require_writable,
    write,
)
from .._core.tensor import Tensor, instances_in, type_of, wrap

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
# These may write to an expanded tensor.
_FILLS = ("masked_fill_", "index_fill_", "index_put_")

FUNCTIONS: dict[str, Callable[..., Any]] = {}
METHODS: dict[str, Any] = {}


def cast(array: Any, dtype: Any) -> Any:
    """As in torch, a complex number loses its imaginary part, and a float wraps into a byte."""
    array = jnp.asarray(array)
    if array.dtype.kind == "c" and dtypes.category(dtype) in (1, 2):
        array = array.real
    if dtypes.category(array.dtype) == 2 and dtypes.category(dtype) == 1 and dtype.itemsize < 4:
        array = array.astype(np.int32)
    return array.astype(dtype)


def _fit(array: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    array = cast(array, dtype)
    while array.ndim > len(shape) and array.shape[0] == 1:
        array = array[0]
    return jnp.broadcast_to(array, shape)


_FIT = Op("copy", _fit, is_linear=True)


def overwrite(tensor: Tensor, source: Any) -> Any:
    """``tensor.copy_(source)``, for a tensor or a number."""
    own = type_of(tensor)
    if isinstance(source, (jax.Array, CellBase)) and not isinstance(source, Tensor):
        source = wrap(*read_foreign(source))
    if not isinstance(source, Tensor):
        write(tensor, (np.full(own.shape, np.asarray(source).astype(own.dtype)), None))
    elif (given := type_of(source)).shape == own.shape and given.dtype == own.dtype:
        write(tensor, read(source))
    elif (host := on_host(source)) is not None and host.size == 1:
        overwrite(tensor, host.item())
    else:
        write(tensor, _FIT.values(source, own.shape, own.dtype)[0][0])
    return tensor


def store(where: str, tensor: Tensor, result: Tensor) -> Any:
    """Writes an op's result into its first operand."""
    own, new = type_of(tensor), type_of(result)
    if new.shape != own.shape:
        raise RuntimeError(
            f"{where}: a result of shape {new.shape} does not fit in place into shape {own.shape}."
        )
    if new.dtype != own.dtype and dtypes.category(new.dtype) > dtypes.category(own.dtype):
        raise RuntimeError(
            f"{where}: result type {new.dtype} can't be cast to the desired output type "
            f"{own.dtype}."
        )
    if is_expanded(tensor) and where not in _FILLS:
        raise RuntimeError(
            f"{where}: more than one element of the written-to tensor refers to a single memory "
            "location. Write to a clone()."
        )
    return overwrite(tensor, result)


def fill_out(where: str, out: Any, result: Any) -> Any:
    """``out=``, which takes the result's shape."""
    if isinstance(result, tuple):
        filled = [fill_out(where, *pair) for pair in zip(out, result, strict=True)]
        return type(result)(*filled) if hasattr(result, "_fields") else tuple(filled)
    if edge_of(result) is not None:
        raise RuntimeError(f"{where}: out= has no gradient, but an argument requires grad.")
    if type_of(out).shape != type_of(result).shape:
        require_writable(out)
        rebind(out, beside(out, _FIT(result, type_of(result).shape, type_of(out).dtype)))
        return out
    return store(where, out, result)


def public(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds ``out=``, NumPy's names for arguments, and the result's device."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return beside_operands(args, function(*args))
        out = kwargs.pop("out", None)
        if isinstance(out, Tensor) and not instances_in(Tensor, (args, kwargs)):
            kwargs.setdefault("dtype", out.dtype)  # A factory makes what fits.
        result = function(*args, **{_NUMPY_NAMES.get(key, key): x for key, x in kwargs.items()})
        return (
            beside_operands((args, kwargs), result) if out is None else fill_out(name, out, result)
        )

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"``torch.{name}``, on JAX."
    return call


def _in_place(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        require_writable(self)
        return store(name, self, function(self, *args, **kwargs))

    call.__name__ = call.__qualname__ = name
    return call


def define(names: str, function: Callable[..., Any], forms: str = "function method") -> Any:
    """``names`` are synonyms. ``forms`` may also have "in-place"."""
    for name in names.split():
        call = public(name, function)
        if "function" in forms:
            FUNCTIONS[name] = call
        if "method" in forms:
            METHODS[name] = call
        if "in-place" in forms:
            METHODS[f"{name}_"] = _in_place(f"{name}_", call)
    return function


def entry(names: str, forms: str = "function method") -> Callable[[_Function], _Function]:
    """A decorator for a function of tensors."""
    return functools.partial(define, names, forms=forms)


def op(names: str, forms: str = "function method", **options: bool) -> Callable[..., Any]:
    """A decorator for a function of arrays. It gives the function of tensors."""
    return lambda function: define(names, Op(names.split()[0], function, **options), forms)


def private(name: str, **options: bool) -> Callable[..., Any]:
    """``op`` for one that has no public name."""
    return lambda function: Op(name, function, **options)


def axis_of(dim: Any, ndim: int) -> int:
    """As in torch, a tensor with no axes takes 0 and -1."""
    dim, count = operator.index(dim), max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], but got "
            f"{dim})"
        )
    return int(dim % count)


def axes_of(dim: Any, ndim: int) -> tuple[int, ...]:
    """None and an empty list stand for all."""
    dims = dim if isinstance(dim, (tuple, list)) else () if dim is None else (dim,)
    axes = tuple(axis_of(x, ndim) for x in dims)
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"dim {dim} names an axis twice.")
    return axes if axes and ndim else tuple(range(ndim))


def _is_sequence(value: Any) -> bool:
    return bool(getattr(value, "ndim", isinstance(value, Iterable)))


def sizes_of(sizes: Iterable[Any]) -> tuple[int, ...]:
    """From ``f(2, 3)`` or ``f((2, 3))``."""
    sizes = tuple(sizes)
    if len(sizes) == 1 and not isinstance(sizes[0], int) and _is_sequence(sizes[0]):
        sizes = sizes[0]
    return tuple([size if type(size) is int else operator.index(size) for size in sizes])


def promoted(*operands: Any, to_float: bool = False) -> list[Any]:
    dtype = dtypes.result_type(*operands)
    return [cast(x, dtypes.floating(dtype) if to_float else dtype) for x in operands]


def widened(array: Any) -> Any:
    return array.astype(dtypes.accumulating(array.dtype))


def widening(function: Callable[..., Any]) -> Callable[..., Any]:
    """Works a half type out in float32, so that its gradient is added up there too."""

    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        return function(widened(input), *args, **kwargs).astype(input.dtype)

    return call
