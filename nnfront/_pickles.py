"""The names that pickles use: today's stable ones, and the table for those of format 1."""

# Floor 7: it uses floors 1 to 6.

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

from ._arrays.find_ops import PRIVATE_NAME, ops
from ._layers.transformer import TransformerEncoder
from ._module.module import Module
from ._state.pickling import add_old_names, declare, upgrades
from ._state.slot import Slot
from ._state.stateful import ObservedDict, raw_attributes
from .optim._averaging import AveragedModel
from .optim._group import Moment, ParamGroup
from .optim._grouped import GroupedOptimizer

# What a model or an optimizer may hold that has no public name. The key is its name in pickles.
_PRIVATE = {
    "array": "_state.pickling.on_device",
    "checkpointed": "_control.checkpoint.Checkpointed",
    "compiled": "_jit.jit.Compiled",
    "compiled method": "_jit.jit._Method",
    "data": "_cells.cells.Data",
    "dict": "_state.stateful.ObservedDict",
    "group": "optim._group.ParamGroup",
    "handle": "_cells.hooks.RemovableHandle",
    "hook": "_cells.hooks.Hook",
    "host hook": "_cells.hooks.HostHook",
    "lazy layer's hook": "_module.lazy.initialize",
    "layout": "_arrays.placement.Layout",
    "unsharded": "_arrays.placement.UNSHARDED",
    "masked": "utils._pruning.Masked",
    "masked by": "utils._pruning.MaskedBy",
    "moment": "optim._group.Moment",
    "orthogonal parametrization": "utils._orthogonal._Orthogonal",
    "projection": "_layers.multihead.NonDynamicallyQuantizableLinear",
    "average of each": "optim._averaging._blend_each",
    "average of one": "optim._averaging._blend_one",
    "entries": "optim._entries.Entries",
    "optimizer's state": "optim._handwritten.State",
    "optimizer's states": "optim._handwritten.States",
    "rule of Adadelta": "optim._rules.AdadeltaRule",
    "rule of Adafactor": "optim._matrix_rules.AdafactorRule",
    "rule of Adagrad": "optim._rules.AdagradRule",
    "rule of Adam": "optim._rules.AdamRule",
    "rule of Adamax": "optim._rules.AdamaxRule",
    "rule of ASGD": "optim._rules.AsgdRule",
    "rule of Muon": "optim._matrix_rules.MuonRule",
    "rule of NAdam": "optim._rules.NadamRule",
    "rule of RAdam": "optim._rules.RadamRule",
    "rule of RMSprop": "optim._rules.RmspropRule",
    "rule of Rprop": "optim._rules.RpropRule",
    "rule of SGD": "optim._rules.SgdRule",
    "slot": "_state.slot.Slot",
    "spectral norm": "utils._spectral_norm.SpectralNorm",
    "spectral norm's iteration": "utils._spectral_norm._PowerIteration",
    "spectral norm's keys": "utils._spectral_norm._UpgradeKeys",
    "spectral norm's parametrization": "utils.parametrizations._SpectralNorm",
    "stack mark": "_control.stack._StackMark",
    "vectorised": "_control.vmap.Vectorised",
    "weight norm": "utils._weight_norm.WeightNorm",
    "weight norm's parametrization": "utils.parametrizations._WeightNorm",
}

# Format 1 named files. For each one that has moved, where its private names are now.
_MOVED = {
    "_capture": "_inspection.capture",
    "_cells": "_cells.cells",
    "_containers": "_module.containers",
    "_control.sealed": "_control.pure_body",
    "_exporting": "_io.exporting",
    "_hooks": "_cells.hooks",
    "_module": "_module.module",
    "_optimizer": "optim._optimizer",
    "_packed": "_arrays.packed",
    "_placement": "_arrays.placement",
    "_precision.casting": "_arrays.autocast",
    "_precision.scaler": "optim._scaler",
    "_random": "_arrays.random",
    "_saving": "_io.saving",
    "_sharding.shard": "distributed._shard",
    "_state.stateful": "_state.stateful",
    "_state_dict": "_module.state_dicts",
    "_transforms.differentiation": "_grad.differentiation",
    "_transforms.function": "_grad.function",
    "_transforms.functionalize": "_io.functionalize",
    "_transforms.grad": "_grad.grad",
    "_transforms.grad_mode": "_grad.no_grad",
    "_transforms.jit": "_jit.jit",
    "optim._optimizers": "optim",
}
_RENAMED = {"Registry": "ObservedDict", "Sealed": "PureBody"}


def _own(module: str, name: str) -> Any:
    found = vars(importlib.import_module(f"nnfront.{module}"))
    return found.get(_RENAMED.get(name, name))


def _register_compiled_layers(module: Module) -> None:
    for name, value in list(raw_attributes(module).items()):
        if name not in module._modules and module._is_new_wrapped_layer(name, value):
            module._put(module._modules, name, value)


def _default(name: str, value: object, owner: Any) -> None:
    raw_attributes(owner).setdefault(name, value)


def _upgrade_group(group: ParamGroup) -> None:
    _default("_inputs", ObservedDict(), group)
    _default("_changed", (), group)
    moments = group._moments
    moments.update({key: Moment(x) for key, x in moments.items() if isinstance(x, Slot)})


def _upgrade_optimizer(optimizer: GroupedOptimizer) -> None:
    _default("_count_is_lost", False, optimizer)
    for group in optimizer.param_groups:
        _default("_count", optimizer._count, group)


def _declare_public(prefix: str, package: ModuleType) -> None:
    for name in package.__all__:
        if isinstance(value := getattr(package, name), ModuleType):
            _declare_public(f"{prefix}.{name}", value)
        elif callable(value):
            declare(f"{prefix}.{name}", value)


def install(package: ModuleType) -> None:
    """Declares every name. Call it once ``nnfront`` has all of its own."""
    _declare_public("nnfront", package)
    for name, path in _PRIVATE.items():
        declare(f"nnfront.({name})", _own(*path.rsplit(".", 1)))
    for old, new in _MOVED.items():
        add_old_names(f"nnfront.{old}", functools.partial(_own, new))
    # Format 1 named `ops` as it happened to be imported.
    sys.modules.setdefault(PRIVATE_NAME, ops)
    add_old_names(f"{PRIVATE_NAME}._registry", vars(ops).get)
    upgrades[Module] = _register_compiled_layers
    upgrades[TransformerEncoder] = functools.partial(_default, "use_nested_tensor", False)
    upgrades[AveragedModel] = functools.partial(_default, "multi_avg_fn", None)
    upgrades[GroupedOptimizer] = _upgrade_optimizer
    upgrades[ParamGroup] = _upgrade_group
