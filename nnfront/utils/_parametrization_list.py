"""The parametrizations of one tensor, with the arrays that they start from."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from .._arrays.convert import ArrayLike, as_array, cast_like
from .._arrays.grad_mode import detaching, grad_mode
from .._cells.cells import Buffer, Cell, Parameter
from .._module.containers import ModuleList
from .._module.module import Module
from .._state.interrupts import HeldInterrupts


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor. ``register_parametrization`` makes it.

    Calling it gives the tensor. What the first parametrization takes is kept as ``original``, or
    as ``original0``, ``original1`` and so on if its ``right_inverse`` gives several arrays.

    Args:
        modules: The parametrizations, in the order in which they are applied.
        original: The parameter or buffer. It becomes ``original``, and takes the values that the
            ``right_inverse`` methods give for it.
        unsafe: Whether the result may have another shape or dtype than ``original`` had.

    >>> import nnfront as nn
    >>> ParametrizationList([nn.ReLU()], nn.Parameter(jax.numpy.array([-1.0, 2.0])))()
    Array([0., 2.], dtype=float32)
    """

    def __init__(
        self, modules: Sequence[Module], original: ArrayLike, unsafe: bool = False
    ) -> None:
        super().__init__(modules)
        if not len(self):
            raise ValueError("ParametrizationList needs one or more modules.")
        cell = original if isinstance(original, Cell) else Buffer(original)
        self.unsafe = unsafe
        with without_gradients():
            start = new = as_array(cell)
            for module in reversed(list(self)):
                new = inverse_if_any(module, new)
            arrays = _arrays_in(new)
            self.is_tensor, self.ntensors = not isinstance(new, Sequence), len(arrays)
            if self.is_tensor:
                _require_dtype(arrays[0], cell, "original")
            if not unsafe:
                require_alike(self._applied(arrays), start, _name_of(self[-1]))
        if self.is_tensor and new is not start:
            overwrite(cell, arrays[0])
        cells = [cell] if self.is_tensor else [cell_like(cell, array) for array in arrays]
        for name, each in zip(self._original_names(), cells, strict=True):
            hold(self, name, each)

    def __iter__(self) -> Iterator[Module]:
        # An original that is parametrized itself gives the list a child that is no item.
        return iter([self._item(name) for name in self._modules if name.isdigit()])

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _original_cells(self) -> dict[str, Cell]:
        cells = {name: getattr(self, name) for name in self._original_names()}
        for name in cells.keys() & self._computed.keys():
            raise RuntimeError(
                f"This tensor's {name} is pruned or computed itself, so it cannot be changed. "
                "Remove that first."
            )
        return cells

    def _applied(self, arrays: Sequence[jax.Array]) -> jax.Array:
        for module in self:
            arrays = [checked_array(module(*arrays), _name_of(module))]
        return arrays[0]

    def forward(self) -> jax.Array:
        return self._applied([as_array(getattr(self, name)) for name in self._original_names()])

    def right_inverse(self, value: ArrayLike) -> None:
        """Set the originals so that the tensor is ``value``. Assigning to the tensor calls this."""
        cells = self._original_cells()
        for module in self:
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(
                    f"Cannot assign to this tensor, as its parametrization {_name_of(module)} has "
                    f"no right_inverse method. Define one, or write to {' and '.join(cells)}."
                )
        with without_gradients():
            new: Any = as_array(value)
            for module in reversed(list(self)):
                new = module.right_inverse(new)
            arrays = _arrays_in(new)
        if len(arrays) != len(cells) or isinstance(new, Sequence) == self.is_tensor:
            wanted = "one array" if self.is_tensor else f"a sequence of {len(cells)} arrays"
            raise ValueError(f"right_inverse must return {wanted}, as it did at first.")
        for (name, cell), array in zip(cells.items(), arrays, strict=True):
            _require_dtype(array, cell, name)
        with HeldInterrupts():
            for cell, array in zip(cells.values(), arrays, strict=True):
                overwrite(cell, array)


@contextlib.contextmanager
def without_gradients() -> Iterator[None]:
    with grad_mode(False), detaching():
        yield


def inverse_if_any(module: Module, value: Any) -> Any:
    """As in torch, one that has no inverse starts from the tensor as it is."""
    with contextlib.suppress(NotImplementedError):
        if hasattr(module, "right_inverse"):
            return module.right_inverse(value)
    return value


def _name_of(module: Module) -> str:
    return type(module).__name__


def checked_array(value: Any, source: str) -> jax.Array:
    if not (isinstance(value, jax.Array) or hasattr(type(value), "__array__")):
        raise ValueError(f"{source} must return an array, but gave {type(value).__name__}.")
    return as_array(value)


def _arrays_in(inverse: Any) -> list[jax.Array]:
    parts = inverse if isinstance(inverse, Sequence) else [inverse]
    return [checked_array(part, "right_inverse") for part in parts]


def _require_dtype(array: jax.Array, cell: Cell, name: str) -> None:
    if array.dtype != cell.dtype:
        raise ValueError(
            f"right_inverse gave {array.dtype} for {name}, which is {cell.dtype}. Cast the value "
            "with astype."
        )


def require_alike(new: jax.Array, old: jax.Array, source: str) -> None:
    if (new.shape, new.dtype) != (old.shape, old.dtype):
        raise ValueError(
            f"{source} turns a tensor of {old.dtype} {old.shape} into {new.dtype} {new.shape}. To "
            "change the shape or dtype, register the parametrization with unsafe=True."
        )


def overwrite(cell: Cell, array: jax.Array) -> None:
    """Keeps the cell where it is, on a mesh too, if the array is of its kind."""
    if (array.shape, array.dtype) == (cell.shape, cell.dtype):
        cell.copy_(array)
        return
    cell.set_data(array)
    if isinstance(cell, Parameter):
        cell.grad = None


def cell_like(cell: Cell, array: jax.Array) -> Cell:
    """A new cell of the same kind, which is split as ``cell`` is if it has that shape."""
    is_alike = (array.shape, array.dtype) == (cell.shape, cell.dtype)
    array = cast_like(array, cell._peek()) if is_alike else array
    if not isinstance(cell, Parameter):
        return Buffer(array)
    new = Parameter(array, cell.requires_grad)
    if is_alike:
        new._layout = cell._layout
    return new


def hold(module: Module, name: str, cell: Cell) -> None:
    if isinstance(cell, Parameter):
        module.register_parameter(name, cell)
    else:
        module.register_buffer(name, cell)
