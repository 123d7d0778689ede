"""The allow-list's names from torch: each way in which it has pickled a tensor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import CLASS_DTYPES, DTYPES
from ..errors import CheckpointError, damaged
from ..limits import MAX_DIMENSIONS
from ..reading import Reading
from ..records import Global, Record
from ..searching import QUANTIZED
from ..sparse import COMPRESSED_LAYOUTS, SavedSparse
from ..tensors import Tensor, sizes
from .python_names import Args, Call

_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"
_ATTRIBUTES = "the Python attributes of a tensor"
TORCH_DTYPES = {f"torch.{name}": dtype for name, dtype in DTYPES.items()}


def _classes(suffix: str) -> dict[str, np.dtype[Any]]:
    return {
        f"{module}.{kind}{suffix}": dtype
        for module in ("torch", "torch.cuda")
        for kind, dtype in CLASS_DTYPES.items()
    }


TENSOR_CLASSES = _classes("Tensor")
STORAGE_CLASSES = _classes("Storage") | {
    "torch.storage.UntypedStorage": DTYPES["uint8"],
    "torch.storage._UntypedStorage": DTYPES["uint8"],
}


def storage_dtype(cls: Global) -> np.dtype[Any]:
    if cls.name not in STORAGE_CLASSES:
        raise CheckpointError(f"it holds a {cls.name}, which is not a known kind of storage")
    return STORAGE_CLASSES[cls.name]


def set_tensor_state(tensor: Tensor, state: Any) -> None:
    """Before torch 0.4, a tensor or a variable could be made empty and then filled."""
    match state:
        case (Tensor() as data, _, hooks, requires_grad, _):
            filled = replace(data, requires_grad=requires_grad is True, hooks=hooks)
        case (Tensor() as storage, offset, shape, strides):
            filled = _old_view(storage, offset, shape, strides)
        case (None, _, _, _):
            return
        case (bool(requires_grad), _, hooks):
            filled = replace(tensor, requires_grad=requires_grad, hooks=hooks)
        case _:
            raise damaged("the state of a tensor is in no known form")
    vars(tensor).update(vars(filled))


def _old_view(storage: Tensor, offset: Any, shape: Any, strides: Any) -> Tensor:
    """There were no scalars before torch 0.4: a tensor of no dimensions was empty."""
    if not sizes(shape) and not storage.size:
        shape, strides = (0,), (1,)
    return storage.view(offset, shape, strides)


def _from_lists(dtype: np.dtype[Any], reading: Reading, args: Args) -> Any:
    """Empty, or as plain pickle saved a storage up to 0.4 and a tensor in 0.1: its numbers."""
    if len(args) != 1 or type(args[0]) is not list:
        return NotImplemented if args else Tensor.empty(dtype)
    shape: list[int] = []
    items = list(args)
    while items and all(type(item) is list for item in items) and len(shape) < MAX_DIMENSIONS:
        shape.append(len(items[0]))
        if any(len(item) != shape[-1] for item in items):
            return NotImplemented
        reading.values.spend(len(items) * shape[-1], "a tensor")
        items = [number for item in items for number in item]
    if not all(isinstance(item, int | float) for item in items):
        return NotImplemented
    tensor = Tensor.holding(np.array(items, dtype).reshape(shape))
    reading.storages.append(tensor.storage)
    return tensor


def _tensor_v1(reading: Reading, args: Args) -> Tensor:
    match args:
        case (Tensor() as storage, offset, shape, strides):
            return _old_view(storage, offset, shape, strides)
        case (None, _, _, _):
            return Tensor.empty(np.float32)
    raise damaged("a tensor is in no known form")


def _tensor_v2(reading: Reading, args: Args, dtype: Any = None) -> Any:
    if args and type(args[0]) is Record:  # Its storage is of an unknown kind.
        return NotImplemented
    if not 6 <= len(args) <= 7 or type(args[0]) is not Tensor:
        raise damaged("a tensor is in no known form")
    offset, shape, strides, requires_grad, hooks, *flags = args[1:]
    tensor = args[0].view(offset, shape, strides, dtype)
    tensor.requires_grad, tensor.hooks = requires_grad is True, hooks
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
    if len(args) > 3:
        reading.set_aside(_ATTRIBUTES, args[3])
    match args:
        case ():
            return replace(
                Tensor.empty(np.float32), requires_grad=trainable, is_parameter=trainable
            )
        case (Tensor() as data, bool(requires_grad), dict(hooks), *_):
            data = replace(data, requires_grad=requires_grad, hooks=hooks, is_parameter=trainable)
            return replace(data, attributes=args[3]) if len(args) > 3 else data
        case (Tensor() | SavedSparse() as data,):
            return replace(data, requires_grad=trainable)
        case (Tensor() | SavedSparse() as data, bool(requires_grad), *_):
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
        case (Global(name), _, tuple(inner), state) if name in _TENSOR_CALLS:
            reading.set_aside(_ATTRIBUTES, state)
            tensor = _TENSOR_CALLS[name](reading, inner)
            return replace(tensor, attributes=state) if type(tensor) is Tensor else tensor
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
            return Record(QUANTIZED, state=state)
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


def _compiled(reading: Reading, args: Args) -> Any:
    """What ``torch.compile`` wrapped."""
    return args[0] if args and type(args[0]) is Record else NotImplemented


def _compiled_with_state(reading: Reading, record: Record) -> Any:
    """The same, as some releases pickle it."""
    match record.state:
        case {"_modules": {"_orig_mod": Record() as module}}:
            return module
    return NotImplemented


def _graph_module(reading: Reading, args: Args) -> Any:
    """What ``torch.fx`` traced: a module's attributes, with its forward as text among them."""
    match args:
        case (dict(state), *_):
            return Record("torch.fx.graph_module.GraphModule", state=state)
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
    **{name: partial(_from_lists, dtype) for name, dtype in TENSOR_CLASSES.items()},
    **{name: partial(_from_lists, dtype) for name, dtype in _classes("Storage").items()},
    "torch._utils._rebuild_parameter": partial(_variable, True),
    "torch._utils._rebuild_parameter_with_state": partial(_variable, True),
    "torch.nn.parameter.Parameter": partial(_variable, True),
    "torch.autograd.variable.Variable": partial(_variable, False),
    "torch._tensor._rebuild_from_type": _subclass,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.tensor._rebuild_from_type": _subclass,
    _COMPILED: _compiled,
    "torch.fx.graph_module.reduce_graph_module": _graph_module,
    "torch.fx.graph_module.deserialize_graphmodule": _graph_module,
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

FINISHERS = {_COMPILED: _compiled_with_state}
