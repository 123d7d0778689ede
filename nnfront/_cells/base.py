"""What parameters, buffers and their ``.data`` share: a slot to read, write and take views of."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from .._arrays import views
from .._arrays.convert import detach
from .._arrays.placement import mesh_sharding
from .._arrays.writable import Writable
from .._state import invalidation, pytree
from .._state.authors import expects_plain_arrays
from .._state.cell_kinds import HasSlot

# These start a computation. The others, such as `sharding`, describe the array as it is stored.
_COMPUTING_ATTRIBUTES = views.VIEWING_ATTRIBUTES | {"at", "astype"}


class CellBase(Writable, HasSlot):
    """An array that can be replaced. Attributes that it lacks are looked up on ``value``."""

    # Whether what is written through a view is cut off from its gradient.
    _stores_detached = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        pytree.register(cls)

    @property
    def value(self) -> jax.Array:
        """The contents now, as a plain JAX array. Later in-place writes do not change it."""
        value: jax.Array = self._slot.read()
        return value

    def _peek(self) -> Any:
        return self._slot.peek()

    def _store(self, array: jax.Array) -> None:
        self._slot.write(detach(array), f"The write to a {type(self).__name__}")

    def _replace(self, array: jax.Array) -> None:
        """``_store`` for an array that may be split in another way, which its type can hide."""
        sharding = mesh_sharding(array)
        if sharding is not None and sharding != mesh_sharding(self._slot.array):
            invalidation.changed_layout()
        self._store(array)

    def _detached(self) -> jax.Array:
        value: jax.Array = detach(self._slot.read())
        return value

    def detach(self) -> jax.Array:
        """Return the array as it is now, cut off from any gradient.

        As in torch, an in-place write to the result reaches the parameter or buffer.
        """
        if expects_plain_arrays(sys._getframe(1)):
            return self._detached()
        return self._detached_view(f"a {type(self).__name__}'s .detach()")

    def _detached_view(self, label: str) -> jax.Array:
        return views.view_of(self._slot, self._detached(), label, detached=True)

    def _view(self) -> Any:
        """All of the array, as arithmetic gets it."""
        kind = type(self)
        label = f"a view of a {kind.__name__}"
        array, detached, trained = self.__jax_array__(), kind._stores_detached, self._is_trained()
        return views.view_of(self._slot, array, label, detached=detached, trained=trained)

    def __getitem__(self, index: Any) -> jax.Array:
        plain = expects_plain_arrays(sys._getframe(1))
        return views.item(self.__jax_array__() if plain else self._view(), index)

    def __iter__(self) -> Iterator[jax.Array]:
        plain = expects_plain_arrays(sys._getframe(1))
        return views.rows(self.value if plain else self._view())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._slot.peek(), name):
            raise AttributeError(
                f"{type(self).__name__!r} object has no attribute {name!r}. Its methods are "
                "those of jax.Array, and in-place ones such as copy_, add_ and normal_."
            )
        if name in views.VIEWING_ATTRIBUTES and not expects_plain_arrays(sys._getframe(1)):
            return views.attribute(self._view(), name)
        return getattr(self.__jax_array__() if name in _COMPUTING_ATTRIBUTES else self.value, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self._detached(), dtype=dtype, copy=copy)

    def __format__(self, spec: str) -> str:
        return format(self._detached(), spec) if spec else str(self)

    __hash__ = object.__hash__
