"""``torch.nn``."""

from __future__ import annotations

import collections.abc
import contextlib
from collections import defaultdict
from typing import Any

import nnfront

from ..._checkpoints.modules.names import LAYER_NAMES
from .._cells import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
from .._core.devices import cuda_use, device_of
from .._core.missing import Namespace, missing_from, out_of_reach
from .._core.tensor import Tensor, map_over
from . import functional as functional, init as init
from ._mirror import CLASSES, LAYERS
from ._module import Module as Module
from ._utils import utils as utils

__getattr__ = missing_from(__name__)
globals().update(CLASSES | LAYERS)
_ONE_PROCESS = "Put the model on a mesh with nnfront.shard."


class DataParallel(LAYERS["DataParallel"]):  # type: ignore[misc, valid-type]
    """Runs the module on the whole batch, on one device, as torch does where it has only one."""

    def __init__(
        self, module: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__(module, dim=dim)
        self.device_ids, self.output_device = list(device_ids or ()), output_device

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return _data_parallel(self.module, inputs, module_kwargs=kwargs)


class Container(Module):
    def __init__(self, **modules: Any) -> None:
        super().__init__()
        for name, module in modules.items():
            self.add_module(name, module)


def _data_parallel(
    module: Any,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    given = inputs if isinstance(inputs, tuple) else (inputs,), module_kwargs or {}
    if cuda_use.has_begun:
        first = next(module.parameters(), None)
        place = "cuda" if first is None else device_of(first)
        given = map_over(Tensor, lambda x: x.to(place), given)
    return module(*given[0], **given[1])


def _any_conv_init(
    self: Any,
    in_channels: int,
    out_channels: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    bias: bool,
    padding_mode: str = "zeros",
    device: Any = None,
    dtype: Any = None,
) -> None:
    """A direct subclass of ``_ConvNd`` shows its rank only by its kernel's."""
    if not hasattr(type(self), "_dims"):
        self._dims = len(kernel_size)
    window = kernel_size, stride, padding, dilation, transposed, output_padding
    _conv_init(self, in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)


_conv_init = CLASSES["_ConvNd"].__init__
CLASSES["_ConvNd"].__init__ = _any_conv_init


def _flat_weights_names(self: Any) -> list[str]:
    return [name for names in self._all_weights for name in names]


def _any_rnn_init(
    self: Any,
    mode: str,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bias: Any = True,
    batch_first: Any = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Old programs pass 0 and 1 for the flags."""
    _rnn_init(
        self,
        mode,
        input_size,
        hidden_size,
        num_layers,
        bool(bias),
        bool(batch_first),
        *args,
        **kwargs,
    )


_rnn_init = CLASSES["RNNBase"].__init__
CLASSES["RNNBase"].__init__ = _any_rnn_init
CLASSES["RNNBase"]._flat_weights_names = property(_flat_weights_names)
CLASSES["_NormBase"]._version = 2


def _ntuple(n: int, name: str = "parse") -> Any:
    return lambda x: tuple(x) if isinstance(x, collections.abc.Iterable) else (x,) * n


_CELLS = {x.__name__: x for x in (Parameter, Buffer, UninitializedParameter, UninitializedBuffer)}
_PUBLIC = LAYERS | {"Container": Container, "DataParallel": DataParallel}
_TUPLES = {
    f"_{name}": _ntuple(n) for n, name in enumerate(("single", "pair", "triple", "quadruple"), 1)
}
_FILES: dict[str, dict[str, Any]] = defaultdict(dict)
for _path, _name in LAYER_NAMES.items():
    if _path.startswith("torch.nn.modules."):
        _file, _class = _path.split(".")[3:]
        _FILES[_file][_class] = globals().get(_class) or _PUBLIC[_name]
for _file, _names in {
    "batchnorm": "_BatchNorm _NormBase",
    "conv": "_ConvNd _ConvTransposeNd=_ConvTranspose",
    "dropout": "_DropoutNd",
    "instancenorm": "_InstanceNorm",
    "lazy": "LazyModuleMixin",
    "loss": "_Loss=Loss _WeightedLoss=WeightedLoss",
    "pooling": "_MaxPoolNd _AvgPoolNd _AdaptiveAvgPoolNd _AdaptiveMaxPoolNd",
    "rnn": "RNNBase RNNCellBase",
}.items():
    _FILES[_file] |= {x.split("=")[0]: CLASSES[x.split("=")[-1]] for x in _names.split()}
_FILES["utils"] |= {"_ntuple": _ntuple, **_TUPLES}
_FILES["conv"] |= _TUPLES

modules = Namespace(
    "nn.modules",
    **_PUBLIC,
    **{file: Namespace(f"nn.modules.{file}", **members) for file, members in _FILES.items()},
)
parameter = Namespace("nn.parameter", **_CELLS, is_lazy=nnfront.is_lazy)
parallel = Namespace(
    "nn.parallel",
    _ONE_PROCESS,
    DataParallel=DataParallel,
    data_parallel=_data_parallel,
    DistributedDataParallel=out_of_reach("torch.nn.parallel.DistributedDataParallel", _ONE_PROCESS),
)
parallel.add_files("data_parallel distributed")
for _name in ("quantized", "intrinsic", "qat"):
    globals()[_name] = Namespace(f"nn.{_name}", "nnfront has no quantized layers.")
attention = Namespace(
    "nn.attention",
    "scaled_dot_product_attention picks its own kernel.",
    sdpa_kernel=lambda backends, set_priority=False: contextlib.nullcontext(),
)
__all__ = [*_PUBLIC, *_CELLS, "functional", "init", "utils", "parallel", "modules", "parameter"]
