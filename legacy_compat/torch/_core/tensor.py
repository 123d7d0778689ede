"""What a tensor holds. Its methods are added from the tables."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnfront._cells.base import CellBase
from nnfront._state import pytree
from nnfront._state.cell_kinds import HasSlot
from nnfront._state.frames import is_eager, thread
from nnfront._state.slot import Slot
from nnfront._state.stateful import Stateful, _report_read, raw_attributes

from .missing import lacks
from .steps import Path
from .tape import Edge, Value

_get = object.__getattribute__


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return int(np.prod(self, dtype=np.int64))

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> Any:
        return Size(tuple.__add__(self, other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class View:
    """Where in ``base`` a tensor is. ``value`` holds while the base is as in ``seen``."""

    __slots__ = ("__weakref__", "base", "dtype", "path", "seen", "shape", "value")

    def __init__(self, base: Tensor, path: Path, shape: tuple[int, ...], dtype: Any) -> None:
        self.base, self.path, self.shape, self.dtype = base, path, shape, dtype
        self.seen: Value = (None, None)
        self.value: Value = (None, None)


class Tensor(HasSlot):
    """A mutable array with torch's meaning.

    Its slot holds a JAX array or, until that is needed, NumPy's. Tensors that share all of their
    memory share the slot, and a view has an empty one.
    """

    # Defaults, so that most tensors have no other attribute than their slot.
    _edge: Edge | None = None
    _view: View | None = None
    _requires_grad = False
    _is_detached = False
    _retains_grad = False
    _is_cell = False
    _is_grad = False
    # See `devices`. A view is where its base is.
    _cuda_index: int | None = None
    # The parameter of nnfront's own that this one stands for in torch code.
    _original: Any = None
    _own_grad: Any = None
    _tensor_hooks: Any = None

    # Makes NumPy leave `ndarray + tensor` to the reflected operators.
    __array_priority__ = 1000
    __hash__ = object.__hash__

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not issubclass(cls, CellBase):  # which has done so
            pytree.register(cls)

    def __getattribute__(self, name: str) -> Any:
        frame = thread.frame
        if frame is not None and name[:2] != "__" and _get(self, "_origin").frame is not frame:
            _report_read(self, name, None)
        return _get(self, name)

    def __getattr__(self, name: str) -> Any:
        if name == "_grad":
            return self.grad
        if isinstance(getattr(type(self), name, None), property):
            return _get(self, name)  # shows the property's own AttributeError
        raise AttributeError(lacks(f"Tensor.{name}"))

    def __setattr__(self, name: str, value: Any) -> None:
        is_grad = name == "_grad" and not isinstance(value, Slot)
        super().__setattr__("grad" if is_grad else name, value)


pytree.register(Tensor)


def wrap(array: Any, edge: Edge | None = None) -> Any:
    """A new tensor, which takes over ``array``."""
    tensor = Stateful.__new__(Tensor)
    own = _get(tensor, "__dict__")
    own["_slot"] = Slot(array)
    if edge is not None:
        own["_edge"] = edge
    return tensor


def with_attributes(kind: type[Tensor], **attributes: Any) -> Any:
    tensor = Stateful.__new__(kind)
    raw_attributes(tensor).update(attributes)
    return tensor


def type_of(tensor: Tensor) -> Any:
    """Something with the tensor's ``shape`` and NumPy ``dtype``."""
    if (view := tensor._view) is not None:
        return view
    slot = tensor._slot
    array = slot.array if is_eager() or isinstance(slot.array, np.ndarray) else slot.peek()
    if array is None:
        raise RuntimeError(
            "This tensor was a gradient, which a compiled step has since set to None. To keep a "
            "gradient, take a clone()."
        )
    return array


def map_over(kind: Any, function: Callable[[Any], Any], value: Any) -> Any:
    """Applies ``function`` to each ``kind`` in lists, tuples and dicts. Others stay the same."""
    if isinstance(value, kind):
        return function(value)
    if not isinstance(value, (list, tuple, dict)):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    mapped = [map_over(kind, function, item) for item in items]
    if all(map(operator.is_, mapped, items)):
        return value
    if isinstance(value, Mapping):
        copied = value.copy() if type(value.copy()) is type(value) else type(value)(value)
        copied.update(zip(value, mapped, strict=True))
        return copied
    return type(value)(*mapped) if hasattr(value, "_fields") else type(value)(mapped)


def instances_in(kind: Any, value: Any) -> list[Any]:
    found: list[Any] = []

    def note(item: Any) -> Any:
        found.append(item)
        return item

    map_over(kind, note, value)
    return found
