"""New tensors. They start in NumPy, so making one compiles nothing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnfront._state.foreign import as_numpy
from nnfront._state.frames import is_staging

from .._core import dtypes, storage, versions
from .._core.calling import Op
from .._core.devices import beside, cuda_index_of, cuda_use, put_on
from .._core.missing import lacks
from .._core.tensor import Size, Tensor, instances_in, map_over, type_of, wrap
from .moving import moved
from .registry import FUNCTIONS, METHODS, cast, define, entry, sizes_of
from .views import clone

# While tracing, a larger array is made by the program, and not stored in it.
_LARGEST_CONSTANT = 1024
_CAST = Op("to", cast, is_linear=True)


def converted(tensor: Any, dtype: Any = None, device: Any = None, copy: bool = False) -> Any:
    """The tensor itself, if it is as asked."""
    dtype = dtypes.to_numpy(dtype)
    if dtype is not None and dtype != type_of(tensor).dtype:
        host = storage.on_host(tensor)
        is_plain = host is not None and dtypes.category(dtype) >= dtypes.category(host.dtype)
        tensor = (
            beside(tensor, wrap(np.array(host, dtype, order="C")))
            if is_plain
            else _CAST(tensor, dtype)
        )
    elif copy:
        tensor = clone(tensor)
    return tensor if device is None else moved(tensor, device)


def _or_default(device: Any) -> Any:
    return cuda_use.default_device if device is None else device


def finished(
    tensor: Any,
    device: Any = None,
    requires_grad: bool = False,
    layout: Any = None,
    pin_memory: bool = False,
    memory_format: Any = None,
) -> Any:
    """Applies the options that every factory has. The last two are about speed alone."""
    if layout is not None and str(layout) != "torch.strided":
        raise NotImplementedError(lacks(f"the layout {layout}"))
    tensor = converted(tensor, device=_or_default(device))
    put_on(cuda_index_of(tensor), tensor)  # So that it follows no size that was given as a tensor.
    return tensor.requires_grad_() if requires_grad else tensor


def _from_data(data: Any, dtype: Any) -> Any:
    if isinstance(data, Tensor):
        return converted(data.detach(), dtype, copy=True)
    if isinstance(data, jax.Array):
        return converted(wrap(data), dtype)
    if tensors := instances_in(Tensor, data):
        if any(isinstance(storage.read(x)[0], jax.core.Tracer) for x in tensors):
            return converted(FUNCTIONS["stack"]([_from_data(item, dtype) for item in data]), dtype)
        data = map_over(
            Tensor, lambda x: np.array(x).reshape(()) if x.numel() == 1 else np.array(x), data
        )
    array = as_numpy(data)
    if array.dtype not in dtypes.BY_NUMPY:
        raise TypeError(f"A tensor cannot be made from data of type {array.dtype}.")
    has_dtype = hasattr(data, "__array__") or instances_in((np.ndarray, np.generic), data)
    if dtype is None and not has_dtype:
        dtype = dtypes.of_number(array.dtype)
    return wrap(np.array(array, dtypes.to_numpy(dtype), order="C"))


@entry("tensor scalar_tensor", "function")
def tensor(data: Any, dtype: Any = None, **options: Any) -> Any:
    return finished(_from_data(data, dtype), **options)


@entry("from_numpy", "function")
def from_numpy(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(array).__name__})")
    if array.dtype not in dtypes.BY_NUMPY:
        raise TypeError(f"can't convert np.ndarray of type {array.dtype}.")
    return storage.from_numpy(array)


@entry("as_tensor asarray", "function")
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    if isinstance(data, Tensor):
        return converted(data, dtype, device)
    if isinstance(data, np.ndarray):
        return converted(from_numpy(data), dtype, _or_default(device))
    return tensor(data, dtype, device=device)


@entry("frombuffer", "function")
def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0) -> Any:
    return from_numpy(np.frombuffer(buffer, dtypes.to_numpy(dtype), count, offset))


def filled(shape: tuple[int, ...], value: Any, dtype: Any) -> Any:
    if min(shape, default=0) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    if isinstance(value, Tensor):
        return clone(converted(value.detach(), dtype, "cpu").expand(shape))
    if math.prod(shape) > _LARGEST_CONSTANT and is_staging():
        with jax.enable_x64(True):
            return wrap(jnp.full(shape, value, dtype))
    return wrap(np.zeros(shape, dtype) if repr(value) == "0" else np.full(shape, value, dtype))


@entry("full", "function")
def full(size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Any:
    kind = (type_of(fill_value) if isinstance(fill_value, Tensor) else np.asarray(fill_value)).dtype
    own = dtypes.default if versions.has("full gives floats") else dtypes.of_number(kind)
    return finished(filled(sizes_of([size]), fill_value, dtypes.to_numpy(dtype) or own), **options)


def sized(make: Callable[[tuple[int, ...], Any], Any]) -> Callable[..., Any]:
    """A factory such as ``zeros``, from a function of the shape and the dtype."""

    def factory(*sizes: Any, size: Any = (), dtype: Any = None, **options: Any) -> Any:
        own = {"generator": options.pop("generator")} if "generator" in options else {}
        made = make(sizes_of(sizes or size), dtypes.to_numpy(dtype) or dtypes.default, **own)
        return finished(made, **options)

    return factory


def _like(input: Any, options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": input.dtype, "device": input.device, **given}


def define_sized(name: str, factory: Callable[..., Any], with_new: bool = True) -> None:
    """``torch.f``, ``torch.f_like`` and ``Tensor.new_f``."""
    define(name, factory, "function")
    FUNCTIONS[f"{name}_like"] = lambda input, *args, **options: factory(
        type_of(input).shape, *args, **_like(input, options)
    )
    if with_new:
        METHODS[f"new_{name}"] = lambda self, *args, **options: factory(
            *args, **_like(self, options)
        )


define_sized("zeros", sized(lambda shape, dtype: filled(shape, 0, dtype)))
define_sized("empty", sized(lambda shape, dtype: filled(shape, 0, dtype)))
define_sized("ones", sized(lambda shape, dtype: filled(shape, 1, dtype)))
define_sized("full", full)
METHODS["new_tensor"] = lambda self, data, **options: tensor(data, **_like(self, options))


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, (Tensor, np.generic)) else value


@entry("arange", "function")
def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any
) -> Any:
    start, end, step = map(_number, (0, start, step) if end is None else (start, end, step))
    if step == 0 or (end - start) * step < 0 or not math.isfinite(end - start):
        raise RuntimeError(f"arange: a step of {step} does not lead from {start} to {end}.")
    is_whole = all(isinstance(x, int) for x in (start, end, step))
    count = len(range(start, end, step)) if is_whole else math.ceil((end - start) / step)
    dtype = dtypes.to_numpy(dtype) or (np.int64 if is_whole else dtypes.default)
    if dtypes.category(dtype) == 1:
        start, step = int(start), int(step)
        if not step:
            raise RuntimeError("arange: an integer dtype needs a step of at least 1.")
    return finished(wrap((start + step * np.arange(count)).astype(dtype)), **options)


@entry("range", "function")
def range_(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **options: Any) -> Any:
    last = start + step * (math.floor((end - start) / step) + 0.5)
    return arange(start, last, step, dtype=dtype or dtypes.default, **options)


def _from_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    def factory(*args: Any, dtype: Any = None, **options: Any) -> Any:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        own = {name: _number(options.pop(name)) for name in names if name in options}
        array = function(*map(_number, args), **own)
        own_dtype = dtypes.of_number(array.dtype)
        return finished(wrap(array.astype(dtypes.to_numpy(dtype) or own_dtype)), **options)

    return factory


def _window(function: Callable[[int], Any]) -> Callable[..., Any]:
    def values(window_length: int, periodic: bool = True) -> Any:
        is_cut = periodic and window_length > 1
        return function(window_length + 1)[:-1] if is_cut else function(window_length)

    return values


for _name, _function in {
    "hann_window": np.hanning,
    "hamming_window": np.hamming,
    "blackman_window": np.blackman,
    "bartlett_window": np.bartlett,
}.items():
    define(_name, _from_numpy(_window(_function)), "function")
define("eye", _from_numpy(lambda n, m=None: np.eye(n, m)), "function")


def _spaced(start: Any, end: Any, steps: Any, dtype: Any) -> tuple[Any, Any]:
    """Evenly spaced numbers, and the dtype that they are to get."""
    ends = np.array([_number(start), _number(end)])
    own = dtypes.floating(dtypes.of_number(ends.dtype))
    dtype = dtypes.to_numpy(dtype) or own
    if operator.index(steps) < 0 or dtypes.category(own) > max(dtypes.category(dtype), 2):
        raise RuntimeError(f"There are no {steps} steps of {dtype} from {start} to {end}.")
    first, last = ends if dtypes.is_inexact(dtype) else np.trunc(ends)
    return np.linspace(first, last, operator.index(steps)), dtype


@entry("linspace", "function")
def linspace(start: Any, end: Any, steps: Any = 100, *, dtype: Any = None, **options: Any) -> Any:
    points, dtype = _spaced(start, end, steps, dtype)
    return finished(wrap(points.astype(dtype)), **options)


@entry("logspace", "function")
def logspace(
    start: Any, end: Any, steps: Any = 100, base: float = 10, *, dtype: Any = None, **options: Any
) -> Any:
    points, dtype = _spaced(start, end, steps, dtype)
    with np.errstate(all="ignore"):
        return finished(wrap((base**points).astype(dtype)), **options)


def constructed(dtype: Any, *args: Any, device: Any = None) -> Any:
    """``torch.FloatTensor(...)``: from data, or with these sizes."""
    if len(args) == 1 and isinstance(args[0], Tensor) and args[0].ndim:
        return converted(args[0], dtype, device)
    is_data = len(args) == 1 and isinstance(args[0], (np.ndarray, list, tuple, range))
    if is_data and not isinstance(args[0], Size):
        is_shared = isinstance(args[0], np.ndarray) and args[0].dtype == dtype
        return finished(from_numpy(args[0]) if is_shared else _from_data(args[0], dtype), device)
    return finished(filled(sizes_of(args) if args else (0,), 0, dtype), device)


METHODS["new"] = lambda self, *args, device=None: constructed(
    type_of(self).dtype, *args, device=device or self.device
)
