"""What a tensor is, and turning it into other tensors, into NumPy's arrays and into numbers."""

from __future__ import annotations

import copy
import math
from typing import Any

import jax
import numpy as np

import nnfront as nn
from nnfront._state.frames import is_eager, thread
from nnfront._state.stateful import raw_attributes

from .._core import dtypes, storage
from .._core.devices import beside, cuda_index_of, cuda_use, device_of
from .._core.storage import array_of, rebind, require_writable, values_of
from .._core.tensor import Size, Tensor, type_of, wrap
from .creation import constructed, converted, filled
from .gradients import is_on_tape
from .joining import cat
from .registry import FUNCTIONS, METHODS, axis_of, entry, overwrite, sizes_of
from .views import clone, imag, permute, real, reshape, select, transpose, view


class Named:
    """A constant that is only compared and printed, such as ``torch.strided``."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"


CONSTANTS = {
    name: Named(name)
    for name in [
        "strided",
        "sparse_coo",
        "contiguous_format",
        "preserve_format",
        "channels_last",
        "channels_last_3d",
    ]
}


class TensorType(type):
    """An old class such as ``torch.FloatTensor``: it makes tensors, and tells their kind."""

    dtype: dtypes.dtype
    is_cuda: bool

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return constructed(
            cls.dtype.dtype, *args, device=device or ("cuda" if cls.is_cuda else "cpu")
        )

    def __instancecheck__(cls, instance: Any) -> bool:
        is_kind = isinstance(instance, Tensor) and instance.dtype is cls.dtype
        return bool(is_kind and instance.is_cuda == cls.is_cuda)


TYPES = {
    f"{module}.{kind.kind}Tensor": TensorType(
        f"{kind.kind}Tensor",
        (),
        {"dtype": kind, "is_cuda": module != "torch", "__module__": module},
    )
    for module in ("torch", "torch.cuda")
    for kind in dtypes.BY_NAME.values()
}


def parse_type(kind: Any) -> tuple[Any, Any]:
    """The dtype and the device, if any, of what ``Tensor.type`` is given."""
    if kind is Tensor:
        return dtypes.BY_NUMPY[dtypes.default], cuda_use.default_device or "cpu"
    if isinstance(kind, str) and kind not in TYPES:
        raise ValueError(f"invalid type: {kind!r}")
    kind = TYPES[kind] if isinstance(kind, str) else kind
    return (
        (kind.dtype, "cuda" if kind.is_cuda else "cpu")
        if isinstance(kind, TensorType)
        else (kind, None)
    )


def parse_to(
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> tuple[Any, Any]:
    """The dtype and the device among the arguments of ``to``."""
    for argument in args:
        if isinstance(argument, Tensor):
            dtype, device = argument.dtype, argument.device
        elif isinstance(argument, (dtypes.dtype, type)):
            dtype = argument
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    return dtype, device


@entry("to", "method")
def to(self: Any, *args: Any, copy: bool = False, **options: Any) -> Any:
    flags = [argument for argument in args if isinstance(argument, bool)]
    return converted(self, *parse_to(*args, **options), copy=copy or any(flags[1:]))


@entry("type", "method")
def type_(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return f"torch.{'cuda.' * self.is_cuda}{self.dtype.kind}Tensor"
    return converted(self, *parse_type(dtype))


def _caster(kind: dtypes.dtype) -> Any:
    return lambda self, memory_format=None: converted(self, kind)


for _name, _kind in {
    **dtypes.ALIASES,
    "byte": "uint8",
    "char": "int8",
    "bool": "bool",
    "bfloat16": "bfloat16",
}.items():
    METHODS[_name] = _caster(dtypes.named(_kind))


def _cuda(
    self: Any,
    device: Any = None,
    non_blocking: bool = False,
    memory_format: Any = None,
    device_id: Any = None,
) -> Any:
    """``device_id`` is the old name of ``device``."""
    return converted(self, device=next(x for x in (device, device_id, "cuda") if x is not None))


@entry("size", "method")
def size(self: Any, dim: int | None = None) -> Any:
    shape = type_of(self).shape
    if dim is not None and not shape:
        raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
    return Size(shape) if dim is None else shape[axis_of(dim, len(shape))]


@entry("item", "method")
def item(self: Any) -> Any:
    if (count := math.prod(type_of(self).shape)) != 1:
        raise RuntimeError(f"a Tensor with {count} elements cannot be converted to Scalar")
    return values_of(self).item()


def _truth(self: Any) -> bool:
    if math.prod(type_of(self).shape) != 1:
        raise RuntimeError("Boolean value of Tensor with no or more than one value is ambiguous")
    return bool(item(self))


def _index(self: Any) -> int:
    if dtypes.is_inexact(type_of(self).dtype) or math.prod(type_of(self).shape) != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(self))


def _length(self: Any) -> int:
    if not (shape := type_of(self).shape):
        raise TypeError("len() of a 0-d tensor")
    return int(shape[0])


def _rows(self: Any) -> Any:
    if not type_of(self).shape:
        raise TypeError("iteration over a 0-d tensor")
    return (select(self, 0, index) for index in range(_length(self)))


@entry("numpy", "method")
def numpy(self: Any, *, force: bool = False) -> Any:
    if not force and thread.grad_enabled and is_on_tape(self):
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    return storage.share_with_numpy(self)


def _for_jax(self: Any) -> Any:
    if thread.grad_enabled and is_on_tape(self):
        raise RuntimeError(
            "JAX was given a Tensor that requires grad, and its gradient would be lost. Use "
            "torch's functions on it, put the JAX code in an nnfront.Module, or detach it."
        )
    return array_of(self)


def _to_array(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
    """``np.asarray`` shares the memory, as ``numpy()`` does."""
    is_same_type = dtype is None or dtype == type_of(self).dtype
    if is_same_type and not copy and is_eager() and not (is_on_tape(self) or self.is_cuda):
        return storage.share_with_numpy(self)
    array = values_of(self)
    return np.array(array, dtype, copy=copy or array.flags.writeable or None)


def _describe(self: Any) -> str:
    array, _ = storage.read(self)
    if isinstance(array, jax.core.Tracer):
        return f"tensor(<traced {self.dtype} of shape {tuple(self.shape)}>)"
    values = np.asarray(array)
    values = values.astype(np.float32) if values.dtype.kind == "V" else values
    text = np.array2string(values, 80, 4, True, ", ", "tensor(", floatmode="maxprec_equal")
    extras = [f"size={tuple(self.shape)}"] * (values.size == 0 and values.ndim != 1)
    extras += [f"device='{self.device}'"] * self.is_cuda
    extras += [f"dtype={self.dtype}"] * (array.dtype != dtypes.of_number(array.dtype))
    extras += (
        [f"grad_fn={self.grad_fn}"]
        if self.grad_fn
        else ["requires_grad=True"] * self._requires_grad
    )
    return f"tensor({', '.join([text, *extras])})"


def _format(self: Any, specification: str) -> str:
    is_number = not type_of(self).shape or (specification and self.numel() == 1)
    return (
        format(item(self), specification) if is_number else object.__format__(self, specification)
    )


@entry("copy_", "method")
def copy_(self: Any, src: Any, non_blocking: bool = False) -> Any:
    if isinstance(src, Tensor) and src.shape != self.shape and src.numel() == self.numel():
        try:
            np.broadcast_to(np.empty(src.shape, "V0"), self.shape)
        except ValueError:  # Before torch 0.4, only the number of elements had to agree.
            src = reshape(src, self.shape) if min(src.ndim, self.ndim) <= 1 else src
    return overwrite(self, wrap(np.array(src)) if isinstance(src, np.ndarray) else src)


@entry("fill_", "method")
def fill_(self: Any, value: Any) -> Any:
    return overwrite(self, value)


@entry("fill_diagonal_", "method")
def fill_diagonal_(self: Any, fill_value: Any) -> Any:
    self[(range(min(self.shape)),) * self.ndim] = fill_value
    return self


@entry("resize_", "method")
def resize_(self: Any, *sizes: Any, memory_format: Any = None) -> Any:
    """It keeps the first elements. New ones are 0."""
    if (shape := sizes_of(sizes)) == tuple(self.shape):
        return self
    require_writable(self)
    flat, count = reshape(self.detach(), -1), math.prod(shape)
    if count > len(flat):
        flat = cat([flat, filled((count - len(flat),), 0, type_of(self).dtype)])
    resized = view(flat[:count], shape)
    rebind(self, resized if count == self.numel() else beside(self, clone(resized)))
    return self


@entry("set_", "method")
def set_(self: Any, source: Any = None) -> Any:
    require_writable(self)
    rebind(self, self.new() if source is None else source)
    return self


def own_attributes(tensor: Any, kind: type = Tensor) -> dict[str, Any]:
    """Those that the user has added, and ``kind`` lacks."""
    own = raw_attributes(tensor).items()
    return {name: x for name, x in own if can_be_own_attribute(name, kind)}


def can_be_own_attribute(name: str, kind: type) -> bool:
    return not hasattr(kind, name) and name not in _INTERNAL


_INTERNAL = ("_slot", "_grad", "_hooks", "_layout", "persistent")


def rebuild(kind: Any, array: Any, requires_grad: bool, attributes: dict[str, Any]) -> Any:
    """What a pickle calls."""
    tensor = wrap(np.array(array)).requires_grad_(requires_grad)
    tensor = tensor if kind is Tensor else kind._adopt(tensor)
    raw_attributes(tensor).update(attributes)
    return tensor


def _reduce(self: Any, protocol: Any) -> Any:
    place = {} if (index := cuda_index_of(self)) is None else {"_cuda_index": index}
    attributes = own_attributes(self) | place
    return rebuild, (type(self), values_of(self), is_on_tape(self), attributes)


def _in_copied_memory(tensor: Any, memo: dict[Any, Any]) -> Any:
    """Tensors that share memory have copies that do."""
    root, path = storage.root_of(tensor)
    if root._slot not in memo:
        memo[root._slot] = clone(root.detach())
    return storage.view_by_path(memo[root._slot].detach(), path)


def _deep_copy(self: Any, memo: dict[int, Any]) -> Any:
    if self.grad_fn is not None:
        raise RuntimeError(
            "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
            "protocol. Detach it first."
        )
    is_parameter = isinstance(self, nn.Parameter)
    twin = clone(self.detach()) if is_parameter else _in_copied_memory(self, memo)
    twin.requires_grad_(self._requires_grad)
    twin = memo[id(self)] = twin if type(self) is Tensor else type(self)._adopt(twin)
    raw_attributes(twin).update(copy.deepcopy(own_attributes(self), memo))
    if "_layout" in raw_attributes(self):
        twin._layout = self._layout
    if not self._is_cell and self.grad is not None:
        twin.grad = copy.deepcopy(self.grad, memo)
    return twin


def _initialise(self: Any, *args: Any, device: Any = None) -> None:
    """``torch.Tensor(...)``."""
    made = constructed(dtypes.default, *args, device=device)
    if args and made is args[0]:
        made = view(made, made.shape)
    raw_attributes(self).update(raw_attributes(made))


def _address(self: Any) -> int:
    """Equal for tensors that start at the same element. Nothing can be read there."""
    if self._view is None:
        return id(self._slot) << 40
    return int(_address(storage.root_of(self)[0]) + self.storage_offset() * self.element_size())


def _adopt(kind: Any, tensor: Any) -> Any:
    tensor.__class__ = kind
    return tensor


_QUESTIONS: dict[str, Any] = {
    "numel": lambda input: math.prod(type_of(input).shape),
    "is_floating_point": lambda input: input.dtype.is_floating_point,
    "is_complex": lambda input: input.dtype.is_complex,
    "is_nonzero": _truth,
    "is_same_size": lambda input, other: input.shape == other.shape,
}
FUNCTIONS.update(_QUESTIONS)
METHODS.update(_QUESTIONS)

METHODS.update(
    shape=property(lambda self: Size(type_of(self).shape)),
    dtype=property(lambda self: dtypes.BY_NUMPY[type_of(self).dtype]),
    ndim=property(lambda self: len(type_of(self).shape)),
    device=property(device_of),
    is_cuda=property(lambda self: device_of(self).type == "cuda"),
    is_cpu=property(lambda self: device_of(self).type == "cpu"),
    itemsize=property(lambda self: self.dtype.itemsize),
    nbytes=property(lambda self: self.numel() * self.dtype.itemsize),
    T=property(lambda self: permute(self, range(self.ndim)[::-1])),
    mT=property(lambda self: transpose(self, -2, -1)),
    mH=property(lambda self: transpose(self, -2, -1).conj()),
    real=property(real),
    imag=property(imag),
    value=property(_for_jax),
    layout=CONSTANTS["strided"],
    **dict.fromkeys(
        ["is_sparse", "is_quantized", "is_meta", "is_mps", "is_xpu", "is_nested"], False
    ),
    dim=lambda self: len(type_of(self).shape),
    ndimension=lambda self: len(type_of(self).shape),
    nelement=METHODS["numel"],
    element_size=lambda self: self.dtype.itemsize,
    get_device=lambda self: device_of(self).index if self.is_cuda else -1,
    type_as=lambda self, other: converted(self, other.dtype, other.device),
    cpu=lambda self, memory_format=None: converted(self, device="cpu"),
    cuda=_cuda,
    pin_memory=lambda self: self,
    is_pinned=lambda self: False,
    data_ptr=_address,
    as_subclass=lambda self, cls: _adopt(cls, view(self, self.shape)),
    _make_subclass=staticmethod(
        lambda cls, data, require_grad=False: cls._adopt(data.detach().requires_grad_(require_grad))
    ),
    to_dense=lambda self: self,
    tolist=lambda self: values_of(self).tolist(),
    zero_=lambda self: overwrite(self, 0),
    resize_as_=lambda self, other: resize_(self, other.shape),
    _adopt=classmethod(_adopt),
    __init__=_initialise,
    __len__=_length,
    __iter__=_rows,
    __reversed__=lambda self: self.flip(0) if self.ndim else self,
    __contains__=lambda self, element: bool((self == element).any()),
    __bool__=_truth,
    __index__=_index,
    __int__=lambda self: int(item(self)),
    __float__=lambda self: float(item(self)),
    __complex__=lambda self: complex(item(self)),
    __array__=_to_array,
    __jax_array__=_for_jax,
    __repr__=_describe,
    __format__=_format,
    __reduce_ex__=_reduce,
    __deepcopy__=_deep_copy,
    __copy__=lambda self: self.detach().requires_grad_(is_on_tape(self)),
)
