"""What cells and views can do: JAX's operations, and torch's in-place ones."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .._state.foreign import as_numpy
from .._state.frames import is_eager, thread
from .._state.values import is_host_array
from . import random
from .convert import ArrayProxy, as_array, cast_like, check_index, is_inexact
from .find_ops import ops
from .placement import on_automatic_axes, on_explicit_axes


def unwrap(value: Any) -> Any:
    """The array of a cell or a view, and any other value as it is."""
    return value.value if isinstance(value, Writable) else value


def _operand(value: Any) -> Any:
    """``unwrap`` for arithmetic, which gets a fully sharded parameter gathered."""
    if isinstance(value, Writable):
        return type(value).__jax_array__(value)
    return ops.with_private_copies(value)


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(_operand(self), *map(_operand, args))


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda self, other: function(ops.with_private_copies(other), _operand(self))


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def assign(self: Writable, other: Any) -> Any:
        # NotImplemented makes Python compute `self + other`, and rebind the name.
        if not self._is_written_by(sys._getframe(1)):
            return NotImplemented
        return self._update(function, other)

    return assign


def _applying(function: Callable[[Any], Any], result: str) -> Callable[..., Any]:
    def method(self: Writable) -> Any:
        return self._update(function)

    method.__doc__ = f"Replace each element with its {result}."
    return method


class Writable(ArrayProxy):
    """Base of cells and views, which say how their array is read and stored."""

    # Makes NumPy leave `ndarray + cell` to the reflected operators.
    __array_priority__ = 100

    @property
    def value(self) -> jax.Array:
        raise NotImplementedError

    def _peek(self) -> Any:
        """The array, for a caller that only looks at its shape, dtype or placement."""
        raise NotImplementedError

    def _store(self, array: jax.Array) -> None:
        raise NotImplementedError

    def _is_written_by(self, caller: FrameType) -> bool:
        """Whether the ``+=`` that ``caller`` is running is meant as a write."""
        return True

    def _is_trained(self) -> bool:
        """Whether this is a parameter that requires grad, or a view of one that is not detached."""
        return False

    def _takes_gradients(self) -> bool:
        return thread.grad_enabled and self._is_trained()

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape: on a mesh, that of the whole array."""
        return tuple(self._peek().shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The array's dtype."""
        dtype: np.dtype[Any] = self._peek().dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy. For torch's ``size()``, use ``shape``."""
        return int(self._peek().size)

    def numel(self) -> int:
        """The number of elements."""
        return self.size

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the values in NumPy."""
        return np.array(self)

    def clone(self) -> jax.Array:
        """The plain array. JAX arrays never change, so it serves as a copy."""
        return self.value

    def copy_(self, src: Any) -> Self:
        """Overwrite the contents in place, keeping the shape, dtype and device.

        Args:
            src: An array or a number that broadcasts to this shape.
        """
        current, src = self._peek(), unwrap(src)
        library = jnp if isinstance(src, jax.Array) else np
        try:
            src = library.broadcast_to(src if library is jnp else as_numpy(src), current.shape)
        except ValueError:
            raise ValueError(
                f"Values of shape {np.shape(src)} do not fit a {type(self).__name__} of shape "
                f"{current.shape}. To change the shape, use set_data."
            ) from None
        self._store(cast_like(src, current))
        return self

    def _update(self, function: Callable[..., Any], *operands: Any) -> Self:
        result = function(self.value, *ops.with_private_copies([*map(unwrap, operands)]))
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
        return self._update(lambda value, other, alpha: value + alpha * other, other, alpha)

    def sub_(self, other: Any, *, alpha: Any = 1) -> Self:
        """Subtract ``alpha * other`` in place."""
        return self._update(lambda value, other, alpha: value - alpha * other, other, alpha)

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

    def addcmul_(self, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Self:
        """Add ``value * tensor1 * tensor2`` in place.

        Args:
            tensor1, tensor2: Arrays that broadcast to this shape, multiplied element by element.
            value: A factor on their product.
        """
        return self._update(
            lambda x, left, right, by: x + by * left * right, tensor1, tensor2, value
        )

    def addcdiv_(self, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Self:
        """Add ``value * tensor1 / tensor2`` in place.

        Args:
            tensor1, tensor2: Arrays that broadcast to this shape, divided element by element.
            value: A factor on their quotient.
        """
        return self._update(
            lambda x, left, right, by: x + by * left / right, tensor1, tensor2, value
        )

    sqrt_, rsqrt_ = _applying(jnp.sqrt, "square root"), _applying(jax.lax.rsqrt, "inverse root")
    square_, sign_ = _applying(jnp.square, "square"), _applying(jnp.sign, "sign")
    exp_, log_ = _applying(jnp.exp, "exponential"), _applying(jnp.log, "natural logarithm")
    floor_, ceil_ = _applying(jnp.floor, "floor"), _applying(jnp.ceil, "ceiling")
    tanh_, sigmoid_ = _applying(jnp.tanh, "tanh"), _applying(jax.nn.sigmoid, "sigmoid")
    reciprocal_ = _applying(partial(operator.truediv, 1), "reciprocal")
    round_ = _applying(jnp.round, "nearest whole number")

    def clamp_min_(self, min: Any) -> Self:
        """Replace each element that is below ``min`` with ``min``, in place."""
        return self.clamp_(min=min)

    def clamp_max_(self, max: Any) -> Self:
        """Replace each element that is above ``max`` with ``max``, in place."""
        return self.clamp_(max=max)

    def nan_to_num_(self, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Self:
        """Replace NaN and the infinities with finite numbers, in place.

        Args:
            nan: What NaN becomes.
            posinf: What positive infinity becomes. By default, the dtype's largest number.
            neginf: What negative infinity becomes. By default, the dtype's lowest number.
        """
        return self._update(partial(jnp.nan_to_num, nan=nan, posinf=posinf, neginf=neginf))

    def lerp_(self, end: Any, weight: Any) -> Self:
        """Move the fraction ``weight`` of the way to ``end``, in place."""
        return self._update(lambda start, end, weight: start + weight * (end - start), end, weight)

    def clamp_(self, min: Any = None, max: Any = None) -> Self:
        """Limit the elements to ``[min, max]`` in place. One of the two bounds may be None."""
        if min is None and max is None:
            raise ValueError("clamp_ needs min, max or both.")
        return self._update(jnp.clip, min, max)

    def masked_fill_(self, mask: Any, value: Any) -> Self:
        """Set the elements where ``mask`` is true to ``value``."""
        return self.copy_(jnp.where(as_array(mask), unwrap(value), self.value))

    def uniform_(self, a: Any = 0.0, b: Any = 1.0, *, generator: jax.Array | None = None) -> Self:
        """Fill with uniformly distributed random values, in place.

        Args:
            a, b: The bounds. Values are drawn from ``[a, b)``.
            generator: A JAX key to draw with. By default the stream of ``nn.manual_seed`` is used.
        """
        if _known(a > b):
            raise ValueError(f"uniform_: the lower bound {a} is above the upper bound {b}.")
        like = self._peek()
        return self.copy_(random.sample_like(like, random.uniform, a, b, key=generator))

    def normal_(
        self, mean: Any = 0.0, std: Any = 1.0, *, generator: jax.Array | None = None
    ) -> Self:
        """Fill with normally distributed random values, in place.

        Args:
            mean, std: The mean and the standard deviation of the distribution.
            generator: A JAX key to draw with. By default the stream of ``nn.manual_seed`` is used.
        """
        if _known(std < 0):
            raise ValueError(f"normal_: std cannot be negative, but got {std}.")
        like = self._peek()
        return self.copy_(random.sample_like(like, random.normal, mean, std, key=generator))

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __ipow__, __ixor__ = _in_place(operator.pow), _in_place(operator.xor)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.copy_(with_items(self.value, unwrap_index(index), unwrap(value)))

    def __jax_array__(self) -> jax.Array:
        return self.value

    def __len__(self) -> int:
        return len(self._peek())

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
    __lshift__, __rlshift__ = _forwarded(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _forwarded(operator.rshift), _reflected(operator.rshift)
    __divmod__, __rdivmod__ = _forwarded(divmod), _reflected(divmod)
    __round__ = _forwarded(round)


def with_items(array: jax.Array, index: Any, value: Any) -> jax.Array:
    """What ``array[index] = value`` would leave in ``array``."""
    if is_eager() and on_explicit_axes(array):
        # JAX refuses an indexed write on explicit axes.
        with jax.set_mesh(None):
            written = _with_items(*jax.tree.map(on_automatic_axes, (array, index, value)))
            return cast_like(written, array)
    return _with_items(array, index, value)


def _with_items(array: jax.Array, index: Any, value: Any) -> jax.Array:
    slices = [part for part in index if isinstance(part, slice)]
    if _any_traced([(part.start, part.stop, part.step) for part in slices]):
        raise TypeError(
            "A slice cannot have traced bounds. In place of [start : start + n], index with "
            "[start + jnp.arange(n)]."
        )
    check_index(array.shape, index)
    if is_host_array(value):
        value = as_numpy(value).astype(array.dtype, copy=False)
    new = jnp.asarray(ops.with_private_copies(value), array.dtype)
    if _any_traced(index) and is_inexact(array):
        # Under plain jax.jit a write out of range cannot raise, so it lands on the edge as NaN.
        inside = jnp.ones(array.shape, bool).at[index].get(mode="fill", fill_value=False)
        return array.at[index].set(jnp.where(inside.all(), new, jnp.nan), mode="clip")
    return array.at[index].set(new)


def _any_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _known(condition: Any) -> bool:
    return not isinstance(condition, jax.core.Tracer) and bool(condition)


def unwrap_index(index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(np.asarray(part) if isinstance(part, list) else unwrap(part) for part in parts)
