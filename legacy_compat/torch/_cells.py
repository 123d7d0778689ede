"""Tensors that are nnfront's cells too.

nnfront and torch give some names other meanings, such as ``size`` and ``grad``. So these classes
look at who is asking: nnfront and JAX get the cell, and all other code gets the tensor.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import jax

import nnfront as nn
from nnfront._arrays.placement import UNSHARDED, building
from nnfront._cells.base import CellBase
from nnfront._state.authors import Author, author_of
from nnfront._state.frames import is_eager
from nnfront._state.slot import Slot
from nnfront._state.stateful import ObservedDict, Stateful, raw_attributes

from ._core.devices import beside, from_elsewhere
from ._core.missing import PACKAGE
from ._core.modes import follows_jax
from ._core.storage import array_of, edge_of, rebind
from ._core.tensor import Tensor, type_of, wrap
from ._core.ties import tie
from ._tables import METHODS

# Of the libraries that are built on JAX, these take torch's tensors too.
_SPEAK_TORCH = (PACKAGE, "einops", "opt_einsum", "jaxtyping", "beartype", "typeguard")
_TENSORS_ALONE = {"__init__", "__reduce_ex__", "__deepcopy__", "__copy__", "__repr__", "__array__"}
_TORCH_NAMES = frozenset(name for name in METHODS if not name.startswith("_"))


def is_native(caller: FrameType) -> bool:
    """Whether this is code of nnfront's own, or of JAX or one of its libraries."""
    namespace = caller.f_globals
    if str(namespace.get("__name__")).startswith(_SPEAK_TORCH):
        return False
    return author_of(namespace) is Author.JAX


def _by_caller(of_tensor: Callable[..., Any], of_cell: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (of_cell if is_native(sys._getframe(1)) else of_tensor)(*args)


class _Both(Tensor):
    """The first base of each class here, before the one of nnfront's."""

    _is_cell = True

    def __getattribute__(self, name: str) -> Any:
        if name in _TORCH_NAMES and (name == "value" or is_native(sys._getframe(1))):
            return getattr(super(Tensor, self), name)
        if name == "_grad" and not author_of(sys._getframe(1).f_globals).is_library:
            name = "grad"
        return Tensor.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name == "sharding" or is_native(sys._getframe(1)):
            return CellBase.__getattr__(self, name)  # type: ignore[arg-type]
        return Tensor.__getattr__(self, name)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """As in torch, ``__new__`` does all."""

    def __jax_array__(self) -> Any:
        return super(Tensor, self).__jax_array__()  # type: ignore[misc]


for _name in METHODS.keys() - _TENSORS_ALONE - {"__jax_array__"}:
    if _name.startswith("__") and hasattr(CellBase, _name):
        setattr(_Both, _name, _by_caller(METHODS[_name], getattr(CellBase, _name)))


class Leaf(_Both, nn.Parameter):  # type: ignore[misc]
    """A plain tensor that an optimizer has been given."""

    @classmethod
    def _adopt(cls, tensor: Any) -> Any:
        """Turns a tensor into one of this class, in place."""
        source, grad = tensor.detach(), tensor.grad
        tensor.__class__ = cls
        own = raw_attributes(tensor)
        own.update(_layout=UNSHARDED, _grad=Slot(), _hooks=ObservedDict())
        own.update(_requires_grad=tensor._requires_grad)
        for name in ("_view", "_edge", "_is_detached", "_own_grad"):
            own.pop(name, None)
        rebind(tensor, source)
        tie(tensor, source)
        if grad is not None:
            tensor.grad = grad
        return tensor


class Parameter(Leaf):
    """A tensor that a module trains. It shares the memory of ``data``."""

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        data = Tensor() if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"A Parameter is made from a Tensor, not a {type(data).__name__}.")
        if building.sharding_for is None:
            return cls._adopt(data.detach().requires_grad_(requires_grad))
        self = Stateful.__new__(cls)
        nn.Parameter.__init__(self, array_of(data.detach()), requires_grad)
        return beside(data, self)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor.__repr__(self)}"


class Buffer(_Both, nn.Buffer):  # type: ignore[misc]
    """A tensor that a module keeps, and does not train."""

    # Whether assigning it to a module registers it.
    _is_new = False

    def __new__(cls, data: Any = None, *, persistent: bool = True) -> Any:
        self = cls._adopt((Tensor() if data is None else data).detach())
        self.persistent, self._is_new = persistent, True
        return self

    @classmethod
    def _adopt(cls, tensor: Any) -> Any:
        source = tensor.detach()
        tensor.__class__ = cls
        for name in ("_view", "_is_detached"):
            raw_attributes(tensor).pop(name, None)
        raw_attributes(tensor)["persistent"] = True
        rebind(tensor, source)
        tie(tensor, source)
        return tensor


def as_buffer(tensor: Any) -> Any:
    """A buffer with the tensor's memory and gradient."""
    if isinstance(tensor, Buffer):
        return tensor
    if tensor._requires_grad and not tensor._is_cell:
        return Buffer._adopt(tensor)
    if tensor._view is None or (is_eager() and not follows_jax()):
        twin = Buffer._adopt(tensor.detach())
    else:  # A copy that keeps JAX's gradient.
        twin = Buffer._adopt(beside(tensor, wrap(array_of(tensor))))
    if (edge := edge_of(tensor)) is not None:
        twin._edge = edge
    return twin


def as_trained(tensor: Any) -> Any:
    """Makes a tensor one that nnfront's optimizers take."""
    if not isinstance(tensor, Tensor) or isinstance(tensor, nn.Parameter):
        return tensor
    if not tensor.is_leaf:
        raise ValueError("can't optimize a non-leaf Tensor")
    return Leaf._adopt(tensor)


class UninitializedParameter(nn.UninitializedParameter):
    """A parameter that gets its shape in its layer's first call."""

    cls_to_become = Parameter


class UninitializedBuffer(nn.UninitializedBuffer):
    """A buffer that gets its shape in its layer's first call."""

    cls_to_become = Buffer


_COUNTERPARTS: dict[type, type] = {nn.Parameter: Parameter, nn.Buffer: Buffer}


def adopt(cell: Any) -> None:
    """Makes a tensor of one of nnfront's cells, in place."""
    if type(cell) in _COUNTERPARTS:
        from_elsewhere(cell).__class__ = _COUNTERPARTS[type(cell)]


_twins: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def for_torch_code(parameter: Any) -> Any:
    """A native module's parameter as a tensor. The two have the very same attributes."""
    if type(parameter) is not nn.Parameter:
        return parameter
    if (twin := _twins.get(id(parameter))) is None:
        twin = _twins[id(parameter)] = Stateful.__new__(_Twin)
        object.__setattr__(twin, "__dict__", raw_attributes(parameter))
        _Twin._original.__set__(twin, parameter)
    return twin


class _Twin(Parameter):
    __slots__ = ("_original",)


def with_their_types(tensors: Any) -> Any:
    """A context in which nnfront's own code can work on these tensors."""
    kinds = {type_of(x).dtype.name for x in tensors if isinstance(x, Tensor)}
    is_wide = not kinds.isdisjoint(("float64", "complex128"))
    return jax.enable_x64(is_wide or jax.config.jax_enable_x64)  # type: ignore[attr-defined]
