"""torch's layers, from nnfront's.

A layer's code calls ``functional``, and makes parameters and other layers. So each class gets a
subclass whose methods have the same code, but globals in which those names are the stand-in's.
"""

from __future__ import annotations

import math
from types import FunctionType, SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np

import nnfront as nn
from nnfront._arrays import convert
from nnfront._layers import transformer
from nnfront.functional import _attention, _recurrent
from nnfront.utils import _spectral_norm, _weight_norm

from .. import _cells
from .._bridges import to_array, to_tensor
from .._core import dtypes
from .._core.devices import cuda_index_for, put_on
from .._core.missing import PACKAGE
from .._tables import FUNCTIONS
from .._tables.creation import filled, finished
from .._tables.gradients import is_on_tape
from . import functional, init
from ._adapter import adapted
from ._module import COMPUTED_ON_TENSORS, Module
from ._packed import recurrent_layers

_MIRRORED = ("nnfront._layers.", "nnfront._module.containers")
_NOT_INHERITED = ("__dict__", "__weakref__", "__module__", "__orig_bases__")
# By name, so that pickles find the private ones too.
CLASSES: dict[str, Any] = {}


def _full(shape: Any, value: float = 0, device: Any = None, dtype: Any = None) -> Any:
    kind = np.dtype(np.int64) if dtype is np.int32 else dtypes.to_numpy(dtype) or dtypes.default
    return finished(filled(tuple(np.array(shape, int, ndmin=1).tolist()), value, kind), device)


def _lazy(kind: Any) -> Any:
    return lambda device=None, dtype=None: put_on(
        cuda_index_for(device), kind(dtype=dtypes.to_numpy(dtype) or dtypes.default)
    )


_blank_padding = adapted(transformer._blank_padding)
_OPS = SimpleNamespace(**vars(nn.ops))
_OPS.cross_map_lrn = adapted(
    lambda x, size, alpha, beta, k, thnn: nn.ops.cross_map_lrn(
        x, size=size, alpha=alpha, beta=beta, k=k, thnn=thnn
    )
)
_OPS.check_class_targets = lambda where, shape, x: nn.ops.check_class_targets(
    where, shape, to_array(x)
)
_REPLACED: dict[Any, Any] = {
    nn.functional: functional,
    nn.init: init,
    nn.init.constant_: init.constant_,
    nn.ops: _OPS,
    nn.Module: nn.Module,
    nn.Parameter: _cells.Parameter,
    nn.UninitializedParameter: _lazy(_cells.UninitializedParameter),
    nn.UninitializedBuffer: _lazy(_cells.UninitializedBuffer),
    convert.as_array: to_tensor,
    convert.as_optional_array: lambda x: None if x is None else to_tensor(x),
    convert.detach: lambda x: x.detach(),
    convert.full: _full,
    _attention.additive_mask: adapted(_attention.additive_mask),
    _recurrent.recurrent_cell: adapted(_recurrent.recurrent_cell),
    _recurrent.recurrent_layers: recurrent_layers,
    _spectral_norm.normalised_by: adapted(_spectral_norm.normalised_by),
    _weight_norm.rescaled: adapted(_weight_norm.rescaled),
    transformer._blank_padding: lambda x, src, *args, **kwargs: (
        x if is_on_tape(src) else _blank_padding(x, src, *args, **kwargs)
    ),
    **{getattr(nn.functional, x): getattr(functional, x) for x in nn.functional.__all__},
}
_BY_ID = {id(old): new for old, new in _REPLACED.items()}
_BY_ID[id(jnp)] = SimpleNamespace(
    inf=math.inf,
    astype=lambda x, dtype: x.to(dtype),
    **{name: FUNCTIONS[name] for name in ("where", "concatenate", "triu")},
)
_namespaces: dict[int, dict[str, Any]] = {}
# Those whose values have yet to be replaced, which waits until the class at hand exists.
_unfinished: list[dict[str, Any]] = []


def _rebound(function: FunctionType) -> FunctionType:
    if id(function.__globals__) not in _namespaces:
        _unfinished.append({**function.__globals__, "__name__": f"{PACKAGE}.nn"})
        _namespaces[id(function.__globals__)] = _unfinished[-1]
    namespace, defaults = _namespaces[id(function.__globals__)], function.__defaults__
    twin = FunctionType(
        function.__code__,
        namespace,
        None,
        defaults and tuple(map(_translated, defaults)),
        function.__closure__,
    )
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def _mirror(native: Any) -> Any:
    if native is nn.Module:
        return Module
    if native.__name__ in CLASSES:
        return CLASSES[native.__name__]
    bases = (_mirror(base) for base in native.__bases__ if issubclass(base, nn.Module))
    members = {k: _translated(x) for k, x in vars(native).items() if k not in _NOT_INHERITED}
    mirror = type(native.__name__, (native, *bases), {**members, "__module__": f"{PACKAGE}.nn"})
    return CLASSES.setdefault(native.__name__, mirror)


def _translated(value: Any) -> Any:
    if id(value) in _BY_ID:
        return _BY_ID[id(value)]
    if isinstance(value, type) and issubclass(value, nn.Module):
        return _mirror(value)
    if isinstance(value, FunctionType) and value.__module__.startswith(_MIRRORED):
        return _rebound(value)
    if isinstance(value, (staticmethod, classmethod)):
        return type(value)(_translated(value.__func__))
    if isinstance(value, property):
        return property(_translated(value.fget), _translated(value.fset))
    return {name: _translated(x) for name, x in value.items()} if type(value) is dict else value


LAYERS = {
    name: _mirror(kind)
    for name, kind in vars(nn).items()
    if isinstance(kind, type) and issubclass(kind, nn.Module)
}
for _kind in (_weight_norm.WeightNorm, _spectral_norm.SpectralNorm):
    COMPUTED_ON_TENSORS[_kind] = _rebound(vars(_kind)["__call__"])
while _unfinished:
    _namespace = _unfinished.pop()
    _namespace.update({k: _translated(x) for k, x in _namespace.items() if k[:2] != "__"})


def adopt_layers(model: Any, recurse: bool = True) -> None:
    """Turns nnfront's own layers in a model into the stand-in's, in place."""
    for module in model.modules() if recurse else [model]:
        if (mirror := CLASSES.get(type(module).__name__, Module)).__base__ is type(module):
            module.__class__ = mirror
        if isinstance(module, Module) or type(module).__module__.startswith("nnfront."):
            for cell in (module._parameters | module._buffers).values():
                _cells.adopt(cell)
        if isinstance(module, Module):
            functions = {
                k: _BY_ID[id(x)] for k, x in vars(module).items() if callable(x) and id(x) in _BY_ID
            }
            vars(module).update(functions)
