"""The allow-list's names from torch: each way in which it has pickled a tensor."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import CLASS_DTYPES, DTYPES
from ..errors import CheckpointError, damaged
from ..reading import Reading
from ..records import Global, Record
from ..sparse import COMPRESSED_LAYOUTS, SavedSparse
from ..tensors import Tensor, sizes
from .python_names import Args, Call

TORCH_DTYPES = {f"torch.{name}": dtype for name, dtype in DTYPES.items()}


def _classes(suffix: str) -> dict[str, np.dtype[Any]]:
    return {
        f"{module}.{kind}{suffix}": dtype
        for module in ("torch", "torch.cuda")
        for kind, dtype in CLASS_DTYPES.items()
    }


TENSOR_CLASSES = _classes("Tensor")
_STORAGE_CLASSES = _classes("Storage") | {
    "torch.storage.UntypedStorage": DTYPES["uint8"],
    "torch.storage._UntypedStorage": DTYPES["uint8"],
}


def storage_dtype(cls: Global) -> np.dtype[Any]:
    if cls.name not in _STORAGE_CLASSES:
        raise CheckpointError(f"it holds a {cls.name}, which is not a known kind of storage")
    return _STORAGE_CLASSES[cls.name]


def set_tensor_state(tensor: Tensor, state: Any) -> None:
    """Before torch 0.4, a tensor or a variable could be made empty and then filled."""
    match state:
        case (Tensor() as data, _, hooks, requires_grad, _):
            _warn_of(hooks)
            filled = replace(data, requires_grad=requires_grad is True)
        case (Tensor() as storage, offset, shape, strides):
            filled = _old_view(storage, offset, shape, strides)
        case (None, _, _, _):
            return
        case (bool(requires_grad), _, hooks):
            _warn_of(hooks)
            filled = replace(tensor, requires_grad=requires_grad)
        case _:
            raise damaged("the state of a tensor is in no known form")
    vars(tensor).update(vars(filled))


def _warn_of(hooks: Any) -> None:
    """Up to 0.4, torch pickled the gradient hooks of a tensor."""
    if isinstance(hooks, dict) and hooks:
        message = "A tensor was saved with a gradient hook, which is not loaded. Register it again."
        warnings.warn(message, stacklevel=1)


def _old_view(storage: Tensor, offset: Any, shape: Any, strides: Any) -> Tensor:
    """There were no scalars before torch 0.4: a tensor of no dimensions was empty."""
    if not sizes(shape) and not storage.size:
        shape, strides = (0,), (1,)
    return storage.view(offset, shape, strides)


def _empty(dtype: np.dtype[Any], reading: Reading, args: Args) -> Any:
    return NotImplemented if args else Tensor.empty(dtype)


def _tensor_v1(reading: Reading, args: Args) -> Tensor:
    match args:
        case (Tensor() as storage, offset, shape, strides):
            return _old_view(storage, offset, shape, strides)
        case (None, _, _, _):
            return Tensor.empty(np.float32)
    raise damaged("a tensor is in no known form")


def _tensor_v2(reading: Reading, args: Args, dtype: Any = None) -> Tensor:
    if not 6 <= len(args) <= 7 or type(args[0]) is not Tensor:
        raise damaged("a tensor is in no known form")
    offset, shape, strides, requires_grad, hooks, *flags = args[1:]
    _warn_of(hooks)
    tensor = args[0].view(offset, shape, strides, dtype)
    tensor.requires_grad = requires_grad is True
    if flags and isinstance(flags[0], dict):
        tensor.conjugate = flags[0].get("conj") is True
        tensor.negative = flags[0].get("neg") is True
    return tensor


def _tensor_v3(reading: Reading, args: Args) -> Any:
    match args[6:7]:
        case (Global(name),) if name in TORCH_DTYPES:
            return _tensor_v2(reading, args[:6] + args[7:8], TORCH_DTYPES[name])
    return NotImplemented


def _variable(trainable: bool, reading: Reading, args: Args) -> Any:
    match args[:2]:
        case ():
            return replace(Tensor.empty(np.float32), requires_grad=trainable)
        case (Tensor() | SavedSparse() as data,):
            return replace(data, requires_grad=trainable)
        case (Tensor() | SavedSparse() as data, bool(requires_grad)):
            return replace(data, requires_grad=requires_grad)
    return NotImplemented


def _from_device(reading: Reading, args: Args) -> Any:
    """A tensor of a device without storages, such as a TPU, saved as a copy on the host."""
    match args:
        case (Tensor() | np.ndarray() as data, Global(name), _, bool(requires_grad)):
            if name not in TORCH_DTYPES:
                return NotImplemented
            if isinstance(data, np.ndarray):
                reading.bytes.spend(8 * data.nbytes, "a tensor")
                data = Tensor.holding(data.astype(TORCH_DTYPES[name], casting="same_kind"))
            return replace(data, requires_grad=requires_grad)
    return NotImplemented


def _subclass(reading: Reading, args: Args) -> Any:
    """A tensor with Python attributes, or of a subclass, is loaded as the plain tensor."""
    match args:
        case (Global(name), _, tuple(inner), _) if name in _TENSOR_CALLS:
            return _TENSOR_CALLS[name](reading, inner)
    return NotImplemented


def _sparse(reading: Reading, args: Args) -> Any:
    match args:
        case ("torch.sparse_coo", (Tensor() as indices, Tensor() as values, shape, *_)):
            return SavedSparse(args[0], [indices], values, sizes(shape))
        case (str(layout), (Tensor() as starts, Tensor() as plain, Tensor() as values, shape)):
            if layout in COMPRESSED_LAYOUTS:
                return SavedSparse(layout, [starts, plain], values, sizes(shape))
    return NotImplemented


def _quantized(reading: Reading, args: Args) -> Any:
    match args:
        case (Tensor() as storage, offset, shape, strides, (_, scale, zero_point, *_), _, _):
            state = {
                "int_repr": storage.view(offset, shape, strides),
                "scale": scale,
                "zero_point": zero_point,
                "axis": args[4][3] if len(args[4]) > 3 else None,
            }
            return Record("torch.QuantizedTensor", state=state)
    return NotImplemented


def _size(reading: Reading, args: Args) -> Any:
    match args:
        case (tuple(shape),):
            return shape
    return NotImplemented


def _device(reading: Reading, args: Args) -> Any:
    match args:
        case (str(kind),):
            return kind
        case (str(kind), int(index)) if len(kind) < 100:
            return f"{kind}:{index}"
    return NotImplemented


def _first_argument(reading: Reading, args: Args) -> Any:
    return args[0] if args else NotImplemented


_TENSOR_CALLS: dict[str, Call] = {
    "torch._utils._rebuild_tensor": _tensor_v1,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_sparse_csr_tensor": _sparse,
    "torch._utils._rebuild_qtensor": _quantized,
    "torch._utils._rebuild_xla_tensor": _from_device,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_device,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_device,
}

CALLS: dict[str, Call] = {
    **_TENSOR_CALLS,
    **{name: partial(_empty, dtype) for name, dtype in TENSOR_CLASSES.items()},
    "torch._utils._rebuild_parameter": partial(_variable, True),
    "torch._utils._rebuild_parameter_with_state": partial(_variable, True),
    "torch.nn.parameter.Parameter": partial(_variable, True),
    "torch.autograd.variable.Variable": partial(_variable, False),
    "torch._tensor._rebuild_from_type": _subclass,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.tensor._rebuild_from_type": _subclass,
    "torch.Size": _size,
    "torch.device": _device,
    "torch.serialization._get_layout": _first_argument,
    "torch.nn.backends.thnn._get_thnn_function_backend": lambda reading, args: None,
    "torch.jit._pickle.restore_type_tag": _first_argument,
    **{
        f"torch.jit._pickle.build_{kind}list": _first_argument
        for kind in ("int", "double", "bool", "tensor")
    },
}
