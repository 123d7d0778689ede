"""What to say when a habit from PyTorch does not carry over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from .._state.stateful import Stateful, raw_attributes

_MOVE = "Use .to(device), with a name such as 'cuda' or 'tpu', or a jax.Device."
MODULE_ADVICE = {
    "backward": "Use nn.backward(loss_fn, model, x, y), which runs the forward pass too.",
    "device": "Ask a parameter: next(model.parameters()).device.",
    "dtype": "Ask a parameter: next(model.parameters()).dtype.",
    "share_memory": "Processes do not share JAX arrays. See nn.distributed.",
    "training": "Call super().__init__() first in __init__.",
    "ipu": _MOVE,
    "mtia": _MOVE,
    "xpu": _MOVE,
}

_TOP_LEVEL = "Layers, Module, LazyModuleMixin and Parameter are at the top level, as in nn.Linear."
_NO_QUANTIZATION = "nnfront has no quantized layers."
_PACKAGE_ADVICE = {
    "Container": "Subclass nn.Module, or use nn.ModuleDict.",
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
    problem = f"module 'nnfront' has no attribute {name!r}"
    raise AttributeError(f"{problem}. {advice}" if advice else problem)


def torch_base(value: object) -> str | None:
    """The name of the class of torch's that ``value`` is an instance of, among those we tell."""
    bases = (base for base in type(value).__mro__ if base.__module__.split(".")[0] == "torch")
    return next(
        (b.__name__ for b in bases if b.__name__ in ("Module", "Parameter", "Tensor")), None
    )


def input_advice(module: Stateful, inputs: Sequence[Any]) -> list[str]:
    """The likely causes, among its input arrays, of an error in ``module``."""
    advice = []
    if any(torch_base(x) and (x.requires_grad or x.device.type != "cpu") for x in inputs):
        advice.append(
            "A torch tensor must be one that NumPy can read: pass x.detach().cpu(). "
            "No gradient flows back to torch."
        )
    if not inputs:
        return advice
    settings, shape = raw_attributes(module), tuple(inputs[0].shape)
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
