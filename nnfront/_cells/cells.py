"""Parameters and buffers: mutable cells that stand in for an array."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp

from .._arrays.convert import as_array, cast_like, detach, is_inexact, strongly_typed
from .._arrays.placement import UNSHARDED, building, mesh_sharding, place
from .._arrays.views import release_gradient, view_of
from .._state.authors import expects_plain_arrays
from .._state.cell_kinds import HasGradient, Reassignable, slot_of, untrained_marks
from .._state.frames import is_differentiating, is_eager, thread
from .._state.slot import Slot
from .._state.stateful import ObservedDict, raw_attributes
from .base import CellBase
from .hooks import RemovableHandle, add_hook, refuse_plain_gradient


def storable(data: Any) -> jax.Array:
    return strongly_typed(as_array(data))


class Data(CellBase):
    """What ``.data`` gives: a cell's contents, writable but cut off from gradients."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    @property
    def value(self) -> jax.Array:
        return self._detached()

    @property
    def data(self) -> Self:
        return self

    def set_data(self, data: Any) -> None:
        """Replace the cell's array with another of any shape and dtype."""
        self._replace(storable(data))

    def __repr__(self) -> str:
        return repr(self._slot.peek())


class Cell(CellBase):
    """Base of ``Parameter`` and ``Buffer``."""

    @property
    def data(self) -> Data:
        """A detached view, through which ``p.data.normal_()`` and ``p.data -= x`` change ``p``."""
        view = Data(self._slot)
        if isinstance(self, Buffer):
            # A compiled assignment makes a new cell only if something still holds the old one.
            weakref.finalize(view, id, self)
        return view

    @data.setter
    def data(self, data: Any) -> None:
        if isinstance(data, Data) and data._slot is self._slot:
            return
        # As in torch, views taken earlier keep the old contents, to be put back later.
        self._slot = Slot(self._checked(detach(storable(data))))

    def set_data(self, data: Any) -> None:
        """Replace the array with ``data``, which may have any shape and dtype.

        To keep the shape, dtype and device, use ``copy_``.
        """
        self._replace(self._checked(storable(data)))

    def _checked(self, array: jax.Array) -> jax.Array:
        return array

    def __repr__(self) -> str:
        return f"{type(self).__name__} containing:\n{self._slot.peek()!r}"


class Buffer(Cell, Reassignable):
    """State of a module that is saved and moved with it but not trained, such as a running mean.

    Assign it to an attribute of a module to register it. It works in most places where its array
    does, and ``value`` is the array itself. Unlike a JAX array it can be changed in place, with
    ``+=``, ``buffer[i] = x`` or methods such as ``copy_``, inside ``nn.jit`` too.

    Args:
        data: The first contents: an array of any dtype, or a number. By default it is empty.
        persistent: Whether the module's ``state_dict`` includes it.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> count = nn.Buffer(jnp.zeros(2))
    >>> count += 1
    >>> count.value
    Array([1., 1.], dtype=float32)
    """

    requires_grad = False
    grad = None
    _stores_detached = False

    def __init__(self, data: Any = None, *, persistent: bool = True) -> None:
        self._slot = Slot(storable(jnp.zeros(0) if data is None else data))
        self.persistent = persistent

    def _store(self, array: jax.Array) -> None:
        # Not detached: gradients flow through a cache that is written and then read.
        kept = array if thread.grad_enabled else detach(array)
        self._slot.write(kept, "The update of a Buffer")


class Parameter(Cell, HasGradient):
    """An array that a module trains. Assign it to an attribute of the module to register it.

    It works in most places where its array does: with operators, ``jax.numpy`` and
    ``nnfront.functional``. ``value`` is the array itself, for the few JAX functions that insist on
    one, such as those of ``jax.lax``. ``nn.backward`` adds to ``grad``. Unlike a JAX array it can
    be changed in place, with methods such as ``copy_`` and ``normal_``. ``==`` compares elements,
    while the hash goes by identity.

    Args:
        data: The first contents: an array or a number. By default it is empty.
        requires_grad: Whether it is trained. Only a frozen parameter may hold integers.

    >>> import jax.numpy as jnp
    >>> import nnfront as nn
    >>> weight = nn.Parameter(jnp.ones((2, 3)))
    >>> (jnp.ones((4, 2)) @ weight).shape
    (4, 3)
    """

    def __init__(self, data: Any = None, requires_grad: bool = True) -> None:
        array = detach(storable(jnp.zeros(0) if data is None else data))
        if building.sharding_for is not None:
            array = place(array, building.sharding_for(array.shape))
        self._slot = Slot(array)
        self._layout = UNSHARDED
        self._grad = Slot()
        self._hooks = ObservedDict()
        self.requires_grad = requires_grad

    @property
    def value(self) -> jax.Array:
        """The array as it is now. Gradients flow through it, unless frozen or under no_grad."""
        value = Parameter._connected(self)
        return _for_use(self, value) if isinstance(value, jax.core.Tracer) else value

    def __jax_array__(self) -> jax.Array:
        slot = slot_of(self)
        if is_eager() and not slot.origin.is_copy:  # Nothing is recording or differentiating.
            return _for_use(self, slot.share())
        return _for_use(self, Parameter._connected(self))

    def _connected(self) -> jax.Array:
        if not (self._requires_grad and thread.grad_enabled):
            return self._detached()
        slot = self._slot
        value: jax.Array = slot.read()
        if slot.origin.is_copy and self._hooks and not is_differentiating():
            value = refuse_plain_gradient(value)
        return value if thread.frame is None else thread.frame.differentiable(self, value)

    def _is_trained(self) -> bool:
        return self._requires_grad

    @property
    def requires_grad(self) -> bool:
        """Whether it is trained. A frozen parameter gets no gradient."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be True or False, but got {requires_grad!r}.")
        if requires_grad:
            _require_differentiable(self._slot.peek())
        self._requires_grad = requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze the parameter, and return it.

        Args:
            requires_grad: True to train it, and False to freeze it.
        """
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> jax.Array | None:
        """The gradients added up since ``zero_grad``, or None. Writes to it reach the parameter."""
        grad: jax.Array | None = self._grad.read()
        if grad is None or expects_plain_arrays(sys._getframe(1)):
            return grad
        return view_of(self._grad, grad, "a Parameter's .grad", is_gradient=True)

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None:
            grad = as_array(grad)
            if grad.shape != self.shape:
                raise ValueError(
                    f"A gradient of shape {grad.shape} does not fit a Parameter of shape "
                    f"{self.shape}."
                )
            like = self._slot.peek()
            if grad.dtype != like.dtype or grad.weak_type or mesh_sharding(like):
                grad = cast_like(grad, like)
        if untrained_marks:
            untrained_marks.pop(self._grad, None)
        self._grad.write(grad, "The write to a Parameter's .grad")
        if grad is None:
            release_gradient(self._grad)

    def register_hook(self, hook: Callable[..., Any], *, host: bool = False) -> RemovableHandle:
        """Call a function on each new gradient, and return a handle that can remove it.

        Args:
            hook: It is called as ``hook(grad)``, and may return another gradient to use in its
                place. Under ``nn.jit`` it is traced with the step, so it sees no actual values.
            host: If True, the hook gets a NumPy array on every call, compiled or not, and can only
                observe it.
        """
        if not self.requires_grad:
            raise RuntimeError("A frozen Parameter gets no gradient, so its hook would never run.")
        return add_hook(self, "_hooks", hook, host=host)

    def _checked(self, array: jax.Array) -> jax.Array:
        if self._requires_grad:
            _require_differentiable(array)
        sharding = mesh_sharding(self._slot.array) if is_eager() else None
        # Values that name no device, such as NumPy's, must not take a parameter off its mesh.
        if sharding is not None and array.shape == self.shape and not array.committed:
            return place(array, sharding)
        return array

    def __getstate__(self) -> dict[str, Any]:
        # As in torch, a copy starts without gradient or hooks.
        return {**super().__getstate__(), "_grad": Slot(), "_hooks": ObservedDict()}


def _for_use(parameter: Parameter, value: jax.Array) -> jax.Array:
    # A compiled program is matched to the shardings of its arrays, and needs no guard for this.
    layout = raw_attributes(parameter).get("_layout", UNSHARDED)
    return value if layout is UNSHARDED else layout.for_use(value)


def _require_differentiable(array: jax.Array) -> None:
    if not is_inexact(array):
        raise TypeError(
            f"A Parameter of dtype {array.dtype} cannot have a gradient. Use a floating-point "
            "array, requires_grad=False, or a Buffer."
        )


def zero_gradients(parameters: Any, set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad = jnp.zeros_like(parameter.grad)
