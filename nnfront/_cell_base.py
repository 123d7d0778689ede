"""What every mutable stand-in for an array can do: JAX's operations, and torch's in-place ones."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from . import _pytree, _random
from ._arrays import as_array, cast_like, detach, is_inexact
from ._placement import mesh_sharding, on_automatic_axes, on_explicit_axes
from ._state import edits
from ._state.frames import is_eager
from ._state.slot import Slot
from ._state.stateful import Stateful

# These start a computation. The others, such as `sharding`, describe the array as it is stored.
_COMPUTING_ATTRIBUTES = frozenset(
    ("T", "mT", "at", "astype", "flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose")
)


def unwrap(value: Any) -> Any:
    """The array of a cell, and any other value as it is."""
    return value.value if isinstance(value, CellBase) else value


def _operand(value: Any) -> Any:
    """``unwrap`` for arithmetic, which gets a fully sharded parameter gathered."""
    return type(value).__jax_array__(value) if isinstance(value, CellBase) else value


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(_operand(self), *map(_operand, args))


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, _operand(self))


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda self, other: self._update(function, other)


class CellBase(Stateful):
    """An array that can be replaced. Attributes that it lacks are looked up on ``value``."""

    _slot: Slot
    # Makes NumPy leave `ndarray + cell` to the reflected operators.
    __array_priority__ = 100

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _pytree.register(cls)

    @property
    def value(self) -> jax.Array:
        """The array as it is now. Later writes to the cell do not change it."""
        value: jax.Array = self._slot.read()
        return value

    def _store(self, array: jax.Array) -> None:
        self._slot.write(detach(array), f"The write to a {type(self).__name__}")

    def _replace(self, array: jax.Array) -> None:
        """``_store`` for an array that may be split in another way, which its type can hide."""
        sharding = mesh_sharding(array)
        if sharding is not None and sharding != mesh_sharding(self._slot.array):
            edits.changed_layout()
        self._store(array)

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape: on a mesh, that of the whole array."""
        return tuple(self._slot.peek().shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The array's dtype."""
        dtype: np.dtype[Any] = self._slot.peek().dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy. For torch's ``size()``, use ``shape``."""
        return int(self._slot.peek().size)

    def numel(self) -> int:
        """The number of elements."""
        return self.size

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the values in NumPy."""
        return np.array(self)

    def detach(self) -> jax.Array:
        """The array, cut off from any gradient."""
        value: jax.Array = detach(self._slot.read())
        return value

    def clone(self) -> jax.Array:
        """The array. JAX arrays never change, so it serves as a copy."""
        return self.value

    def copy_(self, src: Any) -> Self:
        """Overwrite the contents with ``src``, keeping the shape, dtype and device."""
        current, src = self._slot.peek(), unwrap(src)
        library = jnp if isinstance(src, jax.Array) else np
        try:
            src = library.broadcast_to(src, current.shape)
        except ValueError:
            raise ValueError(
                f"Values of shape {np.shape(src)} do not fit a {type(self).__name__} of shape "
                f"{current.shape}. To change the shape, use set_data."
            ) from None
        self._store(cast_like(src, current))
        return self

    def _update(self, function: Callable[..., Any], *operands: Any) -> Self:
        result = function(self.value, *map(unwrap, operands))
        if jnp.issubdtype(result.dtype, jnp.inexact) > jnp.issubdtype(self.dtype, jnp.inexact):
            raise TypeError(
                f"A {result.dtype} result cannot be stored in place in a {self.dtype} "
                f"{type(self).__name__}. To change the dtype, use set_data."
            )
        return self.copy_(result)

    def fill_(self, value: Any) -> Self:
        """Set every element to ``value``."""
        return self.copy_(value)

    def zero_(self) -> Self:
        """Set every element to 0."""
        return self.copy_(0)

    def add_(self, other: Any, *, alpha: Any = 1) -> Self:
        """Add ``alpha * other`` in place."""
        return self._update(lambda value, other: value + alpha * other, other)

    def sub_(self, other: Any, *, alpha: Any = 1) -> Self:
        """Subtract ``alpha * other`` in place."""
        return self._update(lambda value, other: value - alpha * other, other)

    def mul_(self, other: Any) -> Self:
        """Multiply by ``other`` in place."""
        return self._update(operator.mul, other)

    def div_(self, other: Any) -> Self:
        """Divide by ``other`` in place."""
        return self._update(operator.truediv, other)

    def pow_(self, exponent: Any) -> Self:
        """Raise to the power ``exponent`` in place."""
        return self._update(operator.pow, exponent)

    def neg_(self) -> Self:
        """Negate in place."""
        return self._update(operator.neg)

    def abs_(self) -> Self:
        """Take absolute values in place."""
        return self._update(abs)

    def lerp_(self, end: Any, weight: Any) -> Self:
        """Move the fraction ``weight`` of the way to ``end``."""
        return self._update(lambda start, end, weight: start + weight * (end - start), end, weight)

    def clamp_(self, min: Any = None, max: Any = None) -> Self:
        """Limit the elements to ``[min, max]`` in place."""
        if min is None and max is None:
            raise ValueError("clamp_ needs min, max or both.")
        return self._update(jnp.clip, min, max)

    def masked_fill_(self, mask: Any, value: Any) -> Self:
        """Set the elements where ``mask`` is true to ``value``."""
        return self.copy_(jnp.where(as_array(mask), unwrap(value), self.value))

    def uniform_(self, a: Any = 0.0, b: Any = 1.0, *, generator: jax.Array | None = None) -> Self:
        """Fill with values from ``[a, b)``. ``generator`` is a JAX key to use for the stream."""
        if _known(a > b):
            raise ValueError(f"uniform_: the lower bound {a} is above the upper bound {b}.")
        like = self._slot.peek()
        return self.copy_(_random.sample_like(like, _random.uniform, a, b, key=generator))

    def normal_(
        self, mean: Any = 0.0, std: Any = 1.0, *, generator: jax.Array | None = None
    ) -> Self:
        """Fill with normal values. ``generator`` is a JAX key to use for the stream."""
        if _known(std < 0):
            raise ValueError(f"normal_: std cannot be negative, but got {std}.")
        like = self._slot.peek()
        return self.copy_(_random.sample_like(like, _random.normal, mean, std, key=generator))

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __imul__, __itruediv__, __ipow__ = mul_, div_, pow_

    def __getitem__(self, index: Any) -> jax.Array:
        return self.__jax_array__()[_unwrap_index(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        operands = self.value, _unwrap_index(index), unwrap(value)
        if is_eager() and on_explicit_axes(operands[0]):
            # JAX refuses an indexed write on explicit axes.
            with jax.set_mesh(None):
                self._write_at(*jax.tree.map(on_automatic_axes, operands))
        else:
            self._write_at(*operands)

    def _write_at(self, current: jax.Array, index: Any, value: Any) -> None:
        slices = [part for part in index if isinstance(part, slice)]
        if _any_traced([(part.start, part.stop, part.step) for part in slices]):
            raise TypeError(
                "A slice cannot have traced bounds. In place of [start : start + n], index with "
                "[start + jnp.arange(n)]."
            )
        if not _any_traced(index):
            # NumPy refuses an index out of range, where JAX would drop the write.
            np.broadcast_to(False, current.shape)[index]
        new = jnp.asarray(value, current.dtype)
        if _any_traced(index) and is_inexact(current):
            # A write out of range cannot raise here. It lands on the edge as NaN, and is not lost.
            inside = jnp.ones(current.shape, bool).at[index].get(mode="fill", fill_value=False)
            self.copy_(current.at[index].set(jnp.where(inside.all(), new, jnp.nan), mode="clip"))
        else:
            self.copy_(current.at[index].set(new))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._slot.peek(), name):
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}. Its methods are "
                "those of jax.Array, and in-place ones such as copy_, add_ and normal_."
            )
        computes = name in _COMPUTING_ATTRIBUTES
        return getattr(_operand(self) if computes else self.value, name)

    def __jax_array__(self) -> jax.Array:
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.detach(), dtype=dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._slot.peek())

    def __iter__(self) -> Iterator[jax.Array]:
        yield from self.value

    def __format__(self, spec: str) -> str:
        return format(self.detach(), spec) if spec else str(self)

    __hash__ = object.__hash__
    __bool__, __index__ = _forwarded(bool), _forwarded(operator.index)
    __int__, __float__, __complex__ = _forwarded(int), _forwarded(float), _forwarded(complex)
    __neg__, __pos__ = _forwarded(operator.neg), _forwarded(operator.pos)
    __abs__, __invert__ = _forwarded(operator.abs), _forwarded(operator.invert)
    __eq__, __ne__ = _forwarded(operator.eq), _forwarded(operator.ne)
    __lt__, __le__ = _forwarded(operator.lt), _forwarded(operator.le)
    __gt__, __ge__ = _forwarded(operator.gt), _forwarded(operator.ge)
    __add__, __radd__ = _forwarded(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forwarded(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forwarded(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forwarded(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forwarded(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forwarded(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _forwarded(operator.pow), _reflected(operator.pow)
    __matmul__, __rmatmul__ = _forwarded(operator.matmul), _reflected(operator.matmul)
    __and__, __rand__ = _forwarded(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forwarded(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forwarded(operator.xor), _reflected(operator.xor)


def _any_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _known(condition: Any) -> bool:
    return not isinstance(condition, jax.core.Tracer) and bool(condition)


def _unwrap_index(index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(np.asarray(part) if isinstance(part, list) else unwrap(part) for part in parts)
