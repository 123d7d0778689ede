"""The built-in pruning methods."""

from __future__ import annotations

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays.convert import ArrayLike, as_array
from .._arrays.find_ops import ops
from .._arrays.random import next_key
from .._module.module import Module
from ._pruning import BasePruningMethod, off_mesh, pruned_axis
from ._texts import PRUNING


def _library_for(*arrays: Any) -> Any:
    """NumPy, unless the values are traced. It compiles nothing, and selects without a sort."""
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np


def _magnitudes(scores: ArrayLike) -> Any:
    array = as_array(scores)
    return abs(_library_for(array).asarray(array, jnp.promote_types(array.dtype, jnp.float32)))


def _lowest(scores: Any, count: int) -> Any:
    """Marks exactly ``count`` elements: the first of those that tie, and NaN last."""
    library = _library_for(scores)
    flat = library.asarray(scores).ravel()
    if library is jnp:
        return (flat.argsort().argsort() < count).reshape(scores.shape)
    limit = np.partition(flat, count - 1)[count - 1]
    ties = np.isnan(flat) if np.isnan(limit) else flat == limit
    marked = ~ties if np.isnan(limit) else flat < limit
    marked[np.flatnonzero(ties)[: count - marked.sum()]] = True
    return marked.reshape(scores.shape)


class _ByAmount(BasePruningMethod):
    """A method that prunes the ``amount`` of elements or slices that score lowest."""

    def __init__(self, amount: float) -> None:
        name = type(self).__name__
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"{name}: amount must be an int or a float, but got {amount!r}.")
        if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
            raise ValueError(
                f"{name}: amount must be a count of 0 or more, or a fraction from 0.0 to 1.0, but "
                f"got {amount}."
            )
        self.amount: float = amount

    def _scores(self, t: jax.Array, shape: tuple[int, ...]) -> Any:
        """One for each element or slice, in a ``shape`` that broadcasts to that of ``t``."""
        return jax.random.uniform(next_key(), shape)

    def compute_mask(self, t: jax.Array, default_mask: jax.Array) -> jax.Array:
        shape, mask = tuple(t.shape), as_array(default_mask)
        if self.PRUNING_TYPE == "structured":
            axis = pruned_axis(self, shape)
            shape = tuple(size if i == axis else 1 for i, size in enumerate(shape))
        size, amount = int(np.prod(shape)), self.amount
        count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * size)
        if count > size:
            raise ValueError(
                f"{type(self).__name__}: amount={amount} is more than the {size} that are left to "
                "prune. For a fraction, pass a float."
            )
        if not count:
            return mask
        pruned = _lowest(self._scores(t, shape), count)
        return as_array(_library_for(pruned, mask).where(pruned, np.zeros((), mask.dtype), mask))


class Identity(BasePruningMethod):
    """The method behind ``identity``, which prunes nothing.

    >>> Identity().prune(jnp.array([1.0, 2.0]))
    Array([1., 2.], dtype=float32)
    """

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: jax.Array, default_mask: jax.Array) -> jax.Array:
        return default_mask

    @classmethod
    @ops.documented(PRUNING)
    def apply(cls, module: Module, name: str) -> BasePruningMethod:  # type: ignore[override]
        """Give a module's parameter a mask of ones, and return the pruning method."""
        return super().apply(module, name)


@ops.documented(PRUNING, units="elements")
class RandomUnstructured(_ByAmount):
    """The pruning method that picks elements at random, as ``random_unstructured`` does.

    >>> int(RandomUnstructured(0.25).prune(jnp.ones(8)).sum())
    6
    """

    PRUNING_TYPE = "unstructured"

    @classmethod
    @ops.documented(PRUNING, units="elements")
    def apply(cls, module: Module, name: str, amount: float) -> BasePruningMethod:  # type: ignore[override]
        """Prune elements of a module's parameter at random, and return the pruning method."""
        return super().apply(module, name, amount=amount)


@ops.documented(PRUNING, units="elements")
class L1Unstructured(_ByAmount):
    """The pruning method that picks the elements of least magnitude, as ``l1_unstructured`` does.

    >>> L1Unstructured(1).prune(jnp.array([3.0, 1.0, -2.0]))
    Array([ 3.,  0., -2.], dtype=float32)
    """

    PRUNING_TYPE = "unstructured"

    def _scores(self, t: jax.Array, shape: tuple[int, ...]) -> Any:
        return _magnitudes(t)

    @classmethod
    @ops.documented(PRUNING, units="elements")
    def apply(  # type: ignore[override]
        cls, module: Module, name: str, amount: float, importance_scores: ArrayLike | None = None
    ) -> BasePruningMethod:
        """Prune a parameter's elements of the least magnitude, and return the pruning method."""
        return super().apply(module, name, amount=amount, importance_scores=importance_scores)


@ops.documented(PRUNING, units="slices")
class RandomStructured(_ByAmount):
    """The pruning method that picks whole slices at random, as ``random_structured`` does.

    >>> int(RandomStructured(1).prune(jnp.ones((2, 4))).sum())
    6
    """

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    @classmethod
    @ops.documented(PRUNING, units="slices")
    def apply(  # type: ignore[override]
        cls, module: Module, name: str, amount: float, dim: int = -1
    ) -> BasePruningMethod:
        """Prune whole slices of a module's parameter at random, and return the pruning method."""
        return super().apply(module, name, amount=amount, dim=dim)


@ops.documented(PRUNING, units="slices")
class LnStructured(_ByAmount):
    """The pruning method that picks the slices of least norm, as ``ln_structured`` does.

    >>> LnStructured(1, n=2, dim=0).prune(jnp.array([[3, 4], [1, 2]]))
    Array([[3, 4],
           [0, 0]], dtype=int32)
    """

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount)
        if not isinstance(n, numbers.Real) and n not in ("fro", "nuc"):
            raise ValueError(f"LnStructured: n must be a number, 'fro' or 'nuc', but got {n!r}.")
        self.n, self.dim = n, dim

    def _scores(self, t: jax.Array, shape: tuple[int, ...]) -> Any:
        axis, array = pruned_axis(self, t.shape), as_array(t)
        library = _library_for(array)
        if self.n != "nuc":
            rows = library.moveaxis(_magnitudes(array), axis, 0).reshape(t.shape[axis], -1)
            with np.errstate(divide="ignore"):  # a negative order, on what is pruned already
                return library.linalg.norm(rows, 2 if self.n == "fro" else self.n, 1).reshape(shape)
        if array.ndim != 3:
            raise ValueError(
                f"LnStructured: n='nuc' needs slices that are matrices, but got shape {t.shape}."
            )
        matrices = library.moveaxis(array.astype(jnp.result_type(array, jnp.float32)), axis, 0)
        return library.linalg.norm(matrices, "nuc", (1, 2)).reshape(shape)

    @classmethod
    @ops.documented(PRUNING, units="slices")
    def apply(  # type: ignore[override]
        cls,
        module: Module,
        name: str,
        amount: float,
        n: float | str,
        dim: int,
        importance_scores: ArrayLike | None = None,
    ) -> BasePruningMethod:
        """Prune a parameter's slices of the least norm, and return the pruning method."""
        options = {"amount": amount, "n": n, "dim": dim}
        return super().apply(module, name, importance_scores=importance_scores, **options)


@ops.documented(PRUNING)
class CustomFromMask(BasePruningMethod):
    """The pruning method that applies a given mask, as ``custom_from_mask`` does.

    >>> CustomFromMask(jnp.array([False, True])).prune(jnp.array([1.0, 2.0]))
    Array([0., 2.], dtype=float32)
    """

    PRUNING_TYPE = "global"

    def __init__(self, mask: ArrayLike) -> None:
        self.mask = off_mesh(mask)

    def compute_mask(self, t: jax.Array, default_mask: jax.Array) -> jax.Array:
        if self.mask.shape != default_mask.shape:
            raise ValueError(
                f"CustomFromMask: the mask has shape {self.mask.shape}, but the tensor has shape "
                f"{default_mask.shape}."
            )
        library, dtype = _library_for(self.mask, default_mask), default_mask.dtype
        return as_array(library.asarray(default_mask) * library.asarray(self.mask, dtype))

    @classmethod
    @ops.documented(PRUNING)
    def apply(cls, module: Module, name: str, mask: ArrayLike) -> BasePruningMethod:  # type: ignore[override]
        """Prune a module's parameter with a given mask, and return the pruning method."""
        return super().apply(module, name, mask=mask)
