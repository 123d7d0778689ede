"""``torch.legacy.nn`` and ``load_lua``: Lua Torch's way of holding and calling today's layers."""

from __future__ import annotations

from typing import Any

import nnfront

from .._checkpoints.errors import printable
from .._checkpoints.lua import layers, tables
from .._checkpoints.lua.catalogue import LAYERS
from . import nn as _nn
from ._bridges import mapped, tensors_in
from ._building import read
from ._cells import adopt
from ._core import modes
from ._core.missing import Namespace, lacks, missing_from
from ._core.tensor import Tensor, map_over
from ._tables import METHODS
from ._tables.gradients import backward

__getattr__ = missing_from(__name__)

# Lua's name for each of a layer's settings.
_FIELDS = {
    "nInputPlane": "in_channels",
    "nOutputPlane": "out_channels",
    "dimension": "dim",
    "negval": "negative_slope",
    "train": "training",
    "upscaleFactor": "upscale_factor",
}
_PER_AXIS = {
    "k": "kernel_size",
    "d": "stride",
    "pad": "padding",
    "adj": "output_padding",
    "dilation": "dilation",
}


class Module:
    """A layer with Lua's methods. ``layer`` is the nnfront module that does the work."""

    def __init__(self, layer: Any, modules: Any = ()) -> None:
        vars(self).update(layer=layer, modules=list(modules), output=None, gradInput=None)

    def __getattr__(self, name: str) -> Any:
        layer = vars(self).get("layer")
        if name in ("gradWeight", "gradBias"):
            parameter = getattr(layer, name[4:].lower())
            if parameter is not None and parameter.grad is None:
                parameter.grad = parameter.new_zeros(parameter.shape)
            return None if parameter is None else parameter.grad
        if name[:-1] in _PER_AXIS and name[-1] in "THW":
            sizes = getattr(layer, _PER_AXIS[name[:-1]])
            return sizes if isinstance(sizes, int) else sizes["THW".index(name[-1]) - 3]
        value = getattr(layer, _FIELDS.get(name, name))
        return value.data if isinstance(value, Tensor) else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or not hasattr(self.layer, name):
            vars(self)[name] = value
        elif isinstance(value, Tensor):
            getattr(self.layer, name).data = value
        else:
            setattr(self.layer, name, value)

    def forward(self, input: Any, *target: Any) -> Any:
        """The tape of this call is kept for ``backward``, so that dropout repeats itself."""
        leaves = map_over(Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), input)
        handles = [x.layer.register_forward_hook(x._keep_output) for x in self.listModules()]
        try:
            with modes.enable_grad():
                vars(self)["_call"] = (
                    leaves,
                    self.layer(map_over(Tensor, METHODS["clone"], leaves), *target),
                )
        finally:
            for handle in handles:
                handle.remove()
        return self.output.item() if target else self.output

    updateOutput = forward

    def _keep_output(self, layer: Any, args: Any, output: Any) -> None:
        self.output = map_over(Tensor, METHODS["detach"], output)

    def backward(self, input: Any, gradOutput: Any) -> Any:
        """For a criterion, the second argument is the target."""
        if "_call" not in vars(self):
            raise RuntimeError(f"Call forward on this {type(self).__name__} before backward.")
        leaves, output = vars(self)["_call"]
        is_criterion = type(self).__name__.endswith("Criterion")
        backward(tensors_in(output), None if is_criterion else tensors_in(gradOutput), True)
        self.gradInput = map_over(Tensor, lambda x: x.grad, leaves)
        for leaf in tensors_in(leaves):
            leaf.grad = None
        return self.gradInput

    def add(self, module: Module) -> Module:
        self.layer.add_module(str(len(self.modules)), module.layer)
        self.modules.append(module)
        return self

    def get(self, index: int) -> Any:
        return self.modules[index]

    def listModules(self) -> list[Module]:
        return [self, *(x for child in self.modules for x in child.listModules())]

    def parameters(self) -> tuple[list[Any], list[Any]]:
        owned = [
            (x, name)
            for x in self.listModules()
            for name, _ in x.layer.named_parameters(recurse=False)
        ]
        return [getattr(x, name) for x, name in owned], [
            getattr(x, f"grad{name.title()}") for x, name in owned
        ]

    def zeroGradParameters(self) -> None:
        for grad in self.parameters()[1]:
            grad.zero_()

    def updateParameters(self, learningRate: float) -> None:
        for weight, grad in zip(*self.parameters(), strict=True):
            weight.add_(grad, alpha=-learningRate)

    def training(self) -> None:
        self.layer.train()

    def evaluate(self) -> None:
        self.layer.eval()

    def ceil(self) -> Module:
        self.layer.ceil_mode = True
        return self

    def _converted(self, method: str) -> Module:
        _nn.Module._apply(
            self.layer, lambda x: getattr(x, method)() if x.is_floating_point() else x
        )
        return self

    def float(self) -> Module:
        return self._converted("float")

    def double(self) -> Module:
        return self._converted("double")

    def cuda(self) -> Module:
        return self._converted("cuda")

    def __repr__(self) -> str:
        return repr(self.layer)


def _window(kind: Any) -> Any:
    return lambda kW, kH, dW=None, dH=None, padW=0, padH=0: kind(
        (kH, kW), (dH or kH, dW or kW), (padH, padW)
    )


def _convolution(
    nInputPlane: int,
    nOutputPlane: int,
    kW: int,
    kH: int,
    dW: int = 1,
    dH: int = 1,
    padW: int = 0,
    padH: int | None = None,
) -> Any:
    return _nn.Conv2d(
        nInputPlane, nOutputPlane, (kH, kW), (dH, dW), (padW if padH is None else padH, padW)
    )


def _average_pooling(
    kW: int, kH: int, dW: int = 1, dH: int = 1, padW: int = 0, padH: int = 0
) -> Any:
    return _nn.AvgPool2d((kH, kW), (dH, dW), (padH, padW))


_MAKERS = {
    **{
        name: getattr(_nn, name)
        for name in [
            "Sequential",
            "Linear",
            "ReLU",
            "LeakyReLU",
            "Threshold",
            "Tanh",
            "Sigmoid",
            "Dropout",
            "Identity",
        ]
    },
    "BatchNormalization": _nn.BatchNorm1d,
    "SpatialBatchNormalization": _nn.BatchNorm2d,
    "SpatialConvolution": _convolution,
    "SpatialAveragePooling": _average_pooling,
    "SpatialMaxPooling": _window(_nn.MaxPool2d),
    "SoftMax": _nn.Softmax,
    "LogSoftMax": _nn.LogSoftmax,
    "MSECriterion": _nn.MSELoss,
    "AbsCriterion": _nn.L1Loss,
    "BCECriterion": _nn.BCELoss,
    "ClassNLLCriterion": _nn.NLLLoss,
    "CrossEntropyCriterion": _nn.CrossEntropyLoss,
    "SpatialReflectionPadding": lambda *sides: _nn.ReflectionPad2d(sides * (4 // len(sides))),
    "SpatialZeroPadding": lambda *sides: _nn.ZeroPad2d(sides * (4 // len(sides))),
    "SpatialUpSamplingNearest": lambda scale: _nn.Upsample(scale_factor=scale),
    "View": lambda *size: layers.View(size, None),
    "Reshape": lambda *size: layers.Reshape(size, None),
    "ConcatTable": tables.ConcatTable,
    "Concat": tables.Concat,
    "CAddTable": lambda inplace=False: tables.CombineTable("add"),
}


def _class(name: str) -> type:
    def initialise(self: Module, *args: Any, **kwargs: Any) -> None:
        if name not in _MAKERS:
            raise NotImplementedError(f"{lacks(f'torch.legacy.nn.{name}')} It can only be loaded.")
        Module.__init__(self, _MAKERS[name](*args, **kwargs))

    return type(name, (Module,), {"__init__": initialise, "__module__": f"{__name__}.nn"})


_CLASSES = {name: _class(name) for name in (*_MAKERS, *LAYERS)}
nn = Namespace("legacy.nn", Module=Module, **_CLASSES)


def load_lua(filename: Any, unknown_classes: bool = False, long_size: int | None = None) -> Any:
    """A Torch7 file. The size of a long is found out, and an unknown layer raises when run."""
    content, names = read(filename)

    def dressed(layer: Any) -> Any:
        name = names[layer].rpartition(".")[2]
        module: Any = object.__new__(_CLASSES.get(name) or type(printable(name), (Module,), {}))
        Module.__init__(module, layer, map(dressed, layer._modules.values()))
        for cell in (layer._parameters | layer._buffers).values():
            adopt(cell)
        return module

    return mapped(nnfront.Module, dressed, content)
