"""Turning what users pass into arrays, dtypes and devices."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._state.foreign import as_numpy
from .._state.frames import is_eager, is_staging
from .._state.ownership import allocated, was_allocated
from .find_ops import ops
from .placement import is_accelerator, place, sharding_of, typed_like


class _HasArray(Protocol):
    def __array__(self) -> Any: ...


class ArrayProxy:
    """A cell or a view. A view passes for a ``jax.Array``, but is slower and can change."""


ArrayLike: TypeAlias = jax.Array | _HasArray
Device: TypeAlias = Any  # "cpu", "cuda", "cuda:1", "tpu", a jax.Device or a Sharding
DType: TypeAlias = DTypeLike

# In elements. A smaller array is made on the host, as a device needs a program for each shape.
LARGE_ON_CPU = 2**22
_LARGE_ON_ACCELERATOR = 2**16


def as_array(value: Any) -> jax.Array:
    """A JAX array from one, from a Parameter or Buffer, a number or anything with ``__array__``."""
    if isinstance(value, jax.Array) and not isinstance(value, ArrayProxy):
        return value
    if hasattr(type(value), "__jax_array__"):
        array: jax.Array = type(value).__jax_array__(value)
        return array
    if isinstance(value, (bool, int, float, complex)) and not isinstance(value, np.generic):
        return jnp.asarray(value)
    if not hasattr(value, "__array__"):
        raise TypeError(
            f"Expected an array, but got {type(value).__name__}. Pass a JAX or NumPy array, "
            "or convert the value with jnp.asarray."
        )
    # A copy, since JAX may go on reading host memory that the caller is free to change.
    copied: jax.Array = jax.device_put(ops.private_copy(host_array(value)))
    return copied


def as_optional_array(value: Any) -> jax.Array | None:
    return None if value is None else as_array(value)


def host_array(value: Any) -> np.ndarray[Any, Any]:
    """``value`` in NumPy, refused if JAX's narrowing of 64-bit integers would wrap it around."""
    array = as_numpy(value)
    if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
        if array.min() < limits.min or array.max() > limits.max:
            raise OverflowError(
                f"An {array.dtype} array holds values from {array.min()} to {array.max()}, which "
                f"JAX's {limits.dtype} cannot. Set jax.config.update('jax_enable_x64', True)."
            )
    return array


def check_index(shape: tuple[int, ...], index: tuple[Any, ...]) -> None:
    """Refuses an index out of range as NumPy does, a traced one too. JAX would drop the write."""
    ops.check_values(_check_index, index, shape=shape)


def _is_outside(index: tuple[Any, ...], *, shape: tuple[int, ...]) -> jax.Array:
    return ~jnp.ones(shape, bool).at[index].get(mode="fill", fill_value=False).all()


@ops.detected_by(_is_outside)
def _check_index(index: tuple[Any, ...], *, shape: tuple[int, ...]) -> None:
    np.broadcast_to(False, shape)[index]


def detach(value: Any) -> Any:
    """``stop_gradient`` for one value of any type."""
    return jax.lax.stop_gradient(value) if isinstance(value, jax.core.Tracer) else value


def is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def is_key(value: object) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def strongly_typed(array: jax.Array) -> jax.Array:
    """Without a weak dtype, which would give way to an operand's and cause a second compile."""
    weak = jax.typeof(array).weak_type
    return jax.lax.convert_element_type(array, array.dtype) if weak else array


def is_dtype(value: object) -> bool:
    return isinstance(value, (type, np.dtype)) or str(value).startswith(("float", "bfloat"))


def resolve_dtype(dtype: DType | None) -> np.dtype[Any]:
    """The dtype that the user asked for: float32 by default, and never a narrower one."""
    resolved = np.dtype(jnp.float32 if dtype is None else dtype)
    if jax.dtypes.canonicalize_dtype(resolved) != resolved:
        raise ValueError(
            f"JAX makes {resolved} arrays only after jax.config.update('jax_enable_x64', True)."
        )
    return resolved


def resolve_device(device: Device) -> Any:
    """A device or sharding for ``jax.device_put``, from those or from a name like "cuda:1"."""
    if device is None or isinstance(device, (jax.Device, jax.sharding.Sharding)):
        return device
    if isinstance(device, (jax.sharding.Mesh, jax.sharding.PartitionSpec)):
        raise TypeError(
            f"A {type(device).__name__} is not a place. To replicate a model, use "
            "model.to(jax.NamedSharding(mesh, jax.P())), and to split it, nn.shard(model, mesh)."
        )
    name = f"cuda:{device}" if isinstance(device, int) else str(device)
    if name == "meta":
        raise ValueError(
            "There is no 'meta' device. Build the model normally, or with nn.shard if it is too "
            "large for one device, and then call load_state_dict."
        )
    platform, _, number = name.partition(":")
    # As in torch, "cuda" also names AMD's GPUs.
    for backend in ("cuda", "rocm") if platform == "cuda" else (platform,):
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            return jax.local_devices(backend=backend)[int(number or 0)]
    raise RuntimeError(
        f"JAX has no device {name!r}; it has {jax.local_devices()}. A GPU or TPU needs the "
        "matching build of JAX, such as `pip install 'jax[cuda13]'`."
    )


def full(
    shape: int | tuple[int, ...],
    value: float = 0,
    device: Device = None,
    dtype: DType | None = None,
) -> jax.Array:
    """A layer's initial array. Unlike ``jnp.full``, it compiles nothing for a small one."""
    resolved, placement = resolve_dtype(dtype), resolve_device(device)
    if np.min(shape, initial=0) < 0:
        raise ValueError(f"A layer's sizes cannot be negative, but they give the shape {shape}.")
    if is_staging():
        return jnp.full(shape, value, resolved, device=placement)
    return _filled(np.full((), value, resolved), np.broadcast_shapes(shape), placement)


def _filled(value: np.ndarray[Any, Any], shape: tuple[int, ...], placement: Any) -> jax.Array:
    size = math.prod(shape)
    is_large = size >= LARGE_ON_CPU or (size >= _LARGE_ON_ACCELERATOR and is_accelerator(placement))
    if not (is_large and is_eager()):
        return place(np.full(shape, value), placement)
    sharding = None if placement is None else sharding_of(placement)
    with jax.set_mesh(None):
        array = jax.jit(jax.lax.broadcast, static_argnums=1, out_shardings=sharding)(value, shape)
    return allocated(array if sharding else place(array, None))


def placement_of(array: jax.Array) -> Any:
    """Where an array that replaces this one goes. None leaves it free to follow others."""
    return array.sharding if array.committed else None


def cast_like(value: Any, like: jax.Array) -> jax.Array:
    """A copy of ``value`` with the dtype and placement of ``like``."""
    if isinstance(like, jax.core.Tracer):
        return typed_like(jax.device_put(_cast(value, like.dtype)), like)
    return cast_to(value, like.dtype, placement_of(like))


def cast_to(value: Any, dtype: np.dtype[Any], placement: Any) -> jax.Array:
    """A copy of ``value`` with this dtype and placement."""
    if type(value) is np.ndarray and value.size > 1 and not any(value.strides):
        # One number that NumPy has broadcast.
        return _filled(_cast(np.asarray(value.flat[0]), dtype), value.shape, placement)
    cast = _cast(value, dtype)
    array = place(cast, placement)
    if isinstance(cast, np.ndarray):
        # A CPU takes NumPy's memory as it is.
        return allocated(array) if is_accelerator(placement) else array
    is_ours = getattr(value, "dtype", dtype) != dtype or was_allocated(cast)
    return allocated(array) if is_ours else array


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    if hasattr(type(value), "__jax_array__"):
        value = as_array(value)
    if isinstance(value, jax.Array):
        return jax.lax.convert_element_type(value, dtype)
    is_integer = jnp.issubdtype(dtype, jnp.integer)
    return ops.private_copy(host_array(value) if is_integer else as_numpy(value), dtype)
