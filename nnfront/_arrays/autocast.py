"""The switch for mixed precision, and the casts that ``functional`` makes while it is on."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

import jax
import jax.numpy as jnp
import numpy as np

from .convert import ArrayLike, DType, as_array
from .find_ops import ops

_Function = TypeVar("_Function", bound=Callable[..., Any])

_FLOAT32: np.dtype[Any] = np.dtype(jnp.float32)
_DTYPES: tuple[np.dtype[Any], ...] = (np.dtype(jnp.bfloat16), np.dtype(jnp.float16), _FLOAT32)

# Part of the key of every trace that JAX or nn.jit keeps, so none of them can go stale.
_mode = jax.make_user_context(None)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[Any] = []


_thread = _Thread()


class autocast:
    """A context and decorator for mixed precision: weights stay float32, products are narrower.

    Inside it, nnfront's linear maps, convolutions, attention and recurrent layers cast their
    operands to ``dtype``. Softmax, losses and the statistics of norms are float32. Plain JAX
    arithmetic, such as ``a @ b``, is not changed. Each thread has its own setting. Unlike torch's,
    it takes no device type, and applies to every device.

    Args:
        dtype: ``jnp.bfloat16``, ``jnp.float16`` or ``jnp.float32``. To train in float16, also use
            an ``nn.GradScaler``.
        enabled: With False, mixed precision is off in the block, even inside another ``autocast``.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> layer = nn.Linear(3, 2)
    >>> with nn.autocast(jnp.bfloat16):
    ...     layer(jnp.ones(3)).dtype.name, layer.weight.dtype.name
    ('bfloat16', 'float32')
    """

    def __init__(self, dtype: DType = jnp.bfloat16, enabled: bool = True) -> None:
        if not isinstance(enabled, (bool, np.bool_)):
            raise TypeError(
                f"nn.autocast: enabled must be True or False, but got {enabled!r}. The call is "
                "nn.autocast(dtype, enabled=True), with no device type."
            )
        checked = _checked_dtype(dtype)
        self._dtype = checked if enabled else None

    def __enter__(self) -> None:
        context = _mode(self._dtype)
        context.__enter__()
        _thread.entered.append(context)

    def __exit__(self, *exception: Any) -> None:
        _thread.entered.pop().__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isclass(function):
            raise TypeError(
                f"nn.autocast on the class {function.__name__} would cover only its construction. "
                "Decorate its forward method."
            )
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(
                f"nn.autocast cannot decorate {function.__name__}, whose body runs after the call "
                "has returned. Put `with nn.autocast(...):` around the model's call inside it."
            )

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(_Function, call)


def _checked_dtype(dtype: DType) -> np.dtype[Any]:
    try:
        position = _DTYPES.index(np.dtype(dtype))
    except (TypeError, ValueError):
        raise TypeError(
            f"nn.autocast takes jnp.bfloat16, jnp.float16 or jnp.float32, but got {dtype!r}. Write "
            "`with nn.autocast(jnp.bfloat16):` or `@nn.autocast(jnp.bfloat16)`; it applies to "
            "every device."
        ) from None
    return _DTYPES[position]


def autocast_dtype() -> np.dtype[Any] | None:
    """The dtype of products, or None if autocast is off."""
    dtype: np.dtype[Any] | None = _mode.value
    return dtype


class _KeptPrecision(autocast):
    """Autocast and JAX's matmul precision, as they were when this was made."""

    def __init__(self) -> None:
        self._dtype, self._matmul = autocast_dtype(), ops.users_matmul_precision()

    def __enter__(self) -> None:
        super().__enter__()
        context = jax.default_matmul_precision(self._matmul)
        context.__enter__()
        _thread.entered.append(context)

    def __exit__(self, *exception: Any) -> None:
        _thread.entered.pop().__exit__(None, None, None)
        super().__exit__()


def current_precision() -> autocast:
    """The settings as they are now, for code that JAX runs later, such as a backward pass."""
    return _KeptPrecision()


def _cast(value: ArrayLike | None, dtype: np.dtype[Any] | None) -> jax.Array | None:
    if value is None:
        return None
    array = as_array(value)
    # As in torch, float64 and integers are left alone.
    if dtype is None or array.dtype == dtype or array.dtype not in _DTYPES:
        return array
    return array.astype(dtype)


@overload
def as_factor(value: ArrayLike) -> jax.Array: ...
@overload
def as_factor(value: None) -> None: ...
def as_factor(value: ArrayLike | None) -> jax.Array | None:
    """``as_array`` for an operand of a product: under autocast, in autocast's dtype."""
    return _cast(value, _mode.value)


@overload
def as_precise(value: ArrayLike) -> jax.Array: ...
@overload
def as_precise(value: None) -> None: ...
def as_precise(value: ArrayLike | None) -> jax.Array | None:
    """``as_array`` for an operand that needs range or precision: under autocast, in float32."""
    return _cast(value, None if _mode.value is None else _FLOAT32)


def as_alike(*values: ArrayLike | None) -> list[Any]:
    """``as_array`` for each value. Under autocast, those of several dtypes all become float32."""
    arrays = [_cast(value, None) for value in values]
    if _mode.value is None or len({x.dtype for x in arrays if x is not None}) == 1:
        return arrays
    return [_cast(array, _FLOAT32) for array in arrays]
