"""Parameters and buffers whose shape is not known yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NoReturn

import jax

from .._arrays.convert import Device, DType, full, placement_of
from .._state.interrupts import HeldInterrupts
from .cells import Buffer, Cell, Parameter


class Uninitialized(Cell):
    """A cell that holds an empty array for the sake of its dtype and device, and refuses use."""

    cls_to_become: ClassVar[type[Cell]]

    def materialize(
        self, shape: int | Sequence[int], device: Device = None, dtype: DType | None = None
    ) -> None:
        """Become an ordinary parameter or buffer, filled with zeros. It stays the same object.

        Args:
            shape: The shape of its array.
            device: Where the array goes. By default, the device that it was made for or moved to.
            dtype: The array's dtype. By default, the one that it was made with or cast to.
        """
        empty = self._slot.peek()
        if device is None and not isinstance(empty, jax.core.Tracer):
            device = placement_of(empty)
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        zeros = self._checked(full(sizes, 0, device, empty.dtype if dtype is None else dtype))
        with HeldInterrupts():
            self._replace(zeros)
            self.__class__ = self.cls_to_become  # type: ignore[assignment]

    @property
    def device(self) -> Device:
        """Where its array will be."""
        return self._slot.peek().device

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises, as there is no array yet, whatever ``args`` and ``kwargs`` are."""
        raise RuntimeError(
            f"An {type(self).__name__} has no shape or values yet. Call the model once on a "
            "batch, or load a state dict into it, before this."
        )

    value = shape = size = data = property(_refuse, _refuse)
    __jax_array__ = __len__ = _detached = copy_ = _refuse

    def set_data(self, data: Any) -> None:
        """Serves ``Module.to``, and refuses any ``data`` that is not empty.

        To give it values, call ``materialize`` first.
        """
        if getattr(data, "shape", None) != (0,):
            self._refuse()
        self._replace(data)

    def _checked(self, array: jax.Array) -> jax.Array:
        return array

    def _detached_view(self, label: str) -> Any:
        return self  # which is what a state dict holds, as in torch

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(Uninitialized, Parameter):
    """A parameter of a lazy layer, which ``materialize`` turns into a ``Parameter``.

    Until then it can be moved, cast, frozen and given to an optimizer of ``nn.optim``.

    Args:
        requires_grad: Whether it will be trained.
        device: Where its array will be.
        dtype: The dtype that its array will have.

    >>> weight = UninitializedParameter()
    >>> weight.materialize((2, 3))
    >>> type(weight).__name__, weight.shape
    ('Parameter', (2, 3))
    """

    cls_to_become = Parameter

    def __init__(
        self, requires_grad: bool = True, device: Device = None, dtype: DType | None = None
    ) -> None:
        super().__init__(full(0, 0, device, dtype), requires_grad)


class UninitializedBuffer(Uninitialized, Buffer):
    """A buffer of a lazy layer, which ``materialize`` turns into a ``Buffer``.

    Args:
        requires_grad: Must be False, as no buffer is trained.
        device: Where its array will be.
        dtype: The dtype that its array will have.
        persistent: Whether ``state_dict`` lists it.

    >>> UninitializedBuffer()
    <UninitializedBuffer>
    """

    cls_to_become = Buffer

    def __init__(
        self,
        requires_grad: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        persistent: bool = True,
    ) -> None:
        if requires_grad:
            raise ValueError("A buffer gets no gradient. Use an nn.UninitializedParameter.")
        super().__init__(full(0, 0, device, dtype), persistent=persistent)


def is_lazy(param: Any) -> bool:
    """Whether ``param`` is an ``UninitializedParameter`` or an ``UninitializedBuffer``.

    >>> is_lazy(UninitializedParameter()), is_lazy(Parameter())
    (True, False)
    """
    return isinstance(param, Uninitialized)


@contextmanager
def being_filled(cells: Iterable[Cell]) -> Iterator[None]:
    """For a block that gives each cell an array. If it fails, the lazy ones stay lazy."""
    lazy = [(x, type(x), x._slot.peek()) for x in cells if isinstance(x, Uninitialized)]
    try:
        for cell, kind, _ in lazy:
            cell.__class__ = kind.cls_to_become  # type: ignore[assignment]
        yield
    except BaseException:
        for cell, kind, empty in lazy:
            cell._replace(empty)
            cell.__class__ = kind
        raise
