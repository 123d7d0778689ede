"""What to say when a habit from PyTorch does not carry over."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ._cells import Buffer, Parameter
from ._running import join, printable
from ._state.stateful import Registry, is_stateful, unwatched_attributes

if TYPE_CHECKING:
    from ._module import Module

_MOVE = "Use .to(device), with a name such as 'cuda' or 'tpu', or a jax.Device."
MODULE_ADVICE = {
    "backward": "Use nn.backward(loss_fn, model, x, y), which runs the forward pass too.",
    "compile": "Use nn.jit(model), or better nn.jit on the whole training step.",
    "device": "Ask a parameter: next(model.parameters()).device.",
    "dtype": "Ask a parameter: next(model.parameters()).dtype.",
    "share_memory": "Processes do not share JAX arrays. See nn.distributed.",
    "to_empty": "Build the model as usual, then call load_state_dict.",
    "training": "Call super().__init__() first in __init__.",
    "type": "Use .to(dtype), as in .to(jnp.bfloat16).",
    "ipu": _MOVE,
    "mtia": _MOVE,
    "xpu": _MOVE,
}

_GIVE_SIZES = "Sizes are not inferred. nn.summary(model, x) shows the shape that reaches a layer."
_TOP_LEVEL = "Layers, Module and Parameter are at the top level, as in nn.Linear."
_NO_QUANTIZATION = "nnfront has no quantized layers."
_PACKAGE_ADVICE = {
    "Container": "Subclass nn.Module, or use nn.ModuleDict.",
    "UninitializedBuffer": _GIVE_SIZES,
    "UninitializedParameter": _GIVE_SIZES,
    "attention": "Use nn.functional.scaled_dot_product_attention, which picks its own kernel.",
    "autograd": "Its counterparts are at the top level: nn.grad, nn.Function, nn.detect_anomaly.",
    "cuda": "jax.devices() lists what there is. JAX uses an accelerator by default.",
    "set_detect_anomaly": "Use `with nn.detect_anomaly():` around the step.",
    "modules": _TOP_LEVEL,
    "parameter": _TOP_LEVEL,
    "parallel": "Put the model and the batch on a mesh of devices, and see nn.distributed.",
    **dict.fromkeys(["intrinsic", "qat", "quantizable", "quantized"], _NO_QUANTIZATION),
}


def missing_name(name: str) -> NoReturn:
    """The ``__getattr__`` of the package."""
    advice = _PACKAGE_ADVICE.get(name, "")
    if name.startswith("Lazy"):
        advice = f"Use nn.{name.removeprefix('Lazy')}. {_GIVE_SIZES}"
    raise AttributeError(f"module 'nnfront' has no attribute {name!r}{advice and '. '}{advice}")


def torch_base(value: object) -> str | None:
    """The name of the class of torch's that ``value`` is an instance of, among those we tell."""
    bases = (base for base in type(value).__mro__ if base.__module__.split(".")[0] == "torch")
    return next(
        (b.__name__ for b in bases if b.__name__ in ("Module", "Parameter", "Tensor")), None
    )


def method_advice(error: Exception) -> list[str]:
    """For a method of torch's tensors that was called on a JAX array."""
    if isinstance(error, TypeError) and str(error) == "'int' object is not callable":
        return ["If that is x.size() or x.size(0), write x.shape or x.shape[0]."]
    return []


def input_advice(module: Module, inputs: Sequence[Any]) -> list[str]:
    """The likely causes, among its input arrays, of an error in ``module``."""
    advice = []
    if any(torch_base(x) and (x.requires_grad or _outside_numpy(x)) for x in inputs):
        advice.append(
            "A torch tensor must be one that NumPy can read: pass x.detach().cpu().float(). "
            "No gradient flows back to torch."
        )
    if not inputs:
        return advice
    settings, shape = unwatched_attributes(module), tuple(inputs[0].shape)
    names = ("in_channels", "num_features", "num_channels")
    channels = next((settings[name] for name in names if type(settings.get(name)) is int), None)
    if len(shape) > 2 and shape[-1] == channels and channels not in shape[:2]:
        advice.append(
            f"The input seems to have its {channels} channels last. They go after the batch axis: "
            "use jnp.moveaxis(x, -1, 1), or jnp.moveaxis(x, -1, 0) on a single image."
        )
    if channels is not None and str(inputs[0].dtype).endswith("uint8"):
        advice.append("For pixels from 0 to 255, pass x.astype('float32') / 255.")
    return advice


def _outside_numpy(tensor: Any) -> bool:
    return bool(tensor.device.type != "cpu" or str(tensor.dtype).endswith("bfloat16"))


_PLAIN = (list, tuple, dict, set, deque)
# Of each attribute. A longer container is data, and `parameters()` may be called on every step.
_ITEMS_SEARCHED = 200
_NEVER_MEMBERS = {Registry, bool, int, float, str, type(None)}
_warned: weakref.WeakKeyDictionary[Module, set[str]] = weakref.WeakKeyDictionary()


def warn_of_strays(modules: Sequence[tuple[str, Module]]) -> None:
    """Warns, once for each attribute, of state that ``modules`` hold but have not registered."""
    registered: set[int] = set()
    for path, owner in modules:
        for name, value in list(unwatched_attributes(owner).items()):
            if type(value) in _NEVER_MEMBERS:
                continue
            for item in filter(_is_member, itertools.islice(_contents(value), _ITEMS_SEARCHED)):
                registered = registered or {id(x) for _, m in modules for x in _own_members(m)}
                if name not in _warned.get(owner, ()) and _is_stray(item, owner, registered):
                    _warned.setdefault(owner, set()).add(name)
                    label = join(type(modules[0][1]).__name__, join(path, name))
                    warnings.warn(_stray_message(printable(label), value, item), stacklevel=4)


def _contents(value: Any, depth: int = 4) -> Iterator[Any]:
    yield value
    if depth and isinstance(value, _PLAIN):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, depth - 1)
    elif depth and callable(value) and not is_stateful(value):
        yield from _contents(getattr(value, "__wrapped__", None), depth - 1)


def _is_module(value: Any) -> bool:
    return is_stateful(value) and "_modules" in unwatched_attributes(value)


def _is_member(value: object) -> bool:
    if type(value) in _NEVER_MEMBERS or type(value) in _PLAIN:
        return False
    ours = isinstance(value, (Parameter, Buffer)) or _is_module(value)
    return ours or torch_base(value) in ("Module", "Parameter")


def _own_members(module: Module) -> list[object]:
    own = unwatched_attributes(module)
    return [module, *own["_parameters"].values(), *own["_buffers"].values()]


def _is_stray(item: Any, owner: Module, registered: set[int]) -> bool:
    if id(item) in registered:
        return False
    if torch_base(item) == "Module":
        return next(item.parameters(), None) is not None
    if not _is_module(item):
        return True
    layers = list(item.modules())
    if any(layer is owner for layer in layers):  # a way back to the parent
        return False
    cells = [cell for layer in layers for cell in _own_members(layer)[1:] if cell is not None]
    return any(id(x) not in registered for x in [*cells, *filter(_has_modes, layers)])


def _has_modes(layer: Module) -> bool:
    code = getattr(type(layer).forward, "__code__", None)
    return code is not None and "training" in code.co_names


def _stray_message(label: str, holder: object, item: object) -> str:
    kind = type(item).__name__
    if torch_base(item):
        return (
            f"{label} holds torch's {kind}, which nnfront will not train, save or move. "
            "Build it from nnfront, and copy its values with load_state_dict."
        )
    if callable(holder):
        return (
            f"{label} is a function around a {kind} that the model has not registered, so that "
            "will not be trained, saved or moved. Assign the layer itself, and compile or wrap "
            "the call that uses it."
        )
    shape = "Dict" if isinstance(holder, dict) else "List"
    remedy = f"nn.{'Module' if _is_module(item) else 'Parameter'}{shape}"
    return (
        f"{label} keeps a {kind} in a plain {type(holder).__name__}, where parameters(), "
        "state_dict(), to() and eval() do not find it: it will not be trained or saved. "
        f"Use {'register_buffer' if isinstance(item, Buffer) else remedy}."
    )
