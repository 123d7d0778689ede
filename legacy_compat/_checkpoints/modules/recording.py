"""Modules, optimizers and functions as torch would have pickled them."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from types import FunctionType
from typing import Any

import nnfront as nn
from nnfront._state.authors import author_of, author_of_class
from nnfront.utils._spectral_norm import SpectralNorm, _PowerIteration, _UpgradeKeys
from nnfront.utils._weight_norm import WeightNorm

from ..placeholders import ModulePlaceholder
from ..records import MEMBER_TABLES, Global, Record
from .names import FUNCTION_NAMES, LAYER_NAMES

_SAVED_AS = {path.rpartition(".")[2]: path for path in LAYER_NAMES}
_FUNCTIONS = {name: path for path, name in reversed(FUNCTION_NAMES.items())}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_HOOKS += (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)  # type: ignore[assignment]
_OURS_ALONE = ("_computed", "_non_persistent_buffers", "_dims")
_DERIVED = ("_all_weights", "_reversed_padding_repeated_twice")


def recorded(value: Any) -> Any:
    """A ``Record`` or a ``Global`` in the place of what is nnfront's. Other values stay."""
    if isinstance(value, nn.Module):
        return Record(_class_name(value), state=_module_state(value))
    if isinstance(value, nn.Optimizer):
        return _optimizer(value)
    if isinstance(value, nn.optim.lr_scheduler.LRScheduler):
        kind = type(value)
        module = (
            "torch.optim.lr_scheduler"
            if kind.__module__.startswith(("nnfront.", "legacy_compat."))
            else kind.__module__
        )
        return Record(f"{module}.{kind.__name__}", state=dict(vars(value)))
    if isinstance(value, FunctionType) and value.__name__ in _FUNCTIONS:
        is_ours = author_of(value.__globals__).is_library and value.__module__.startswith(
            ("nnfront", "legacy_compat")
        )
        return Global(_FUNCTIONS[value.__name__]) if is_ours else value
    return value


def _refusal(value: Any, problem: str) -> TypeError:
    return TypeError(
        f"{type(value).__name__} cannot be saved whole in torch's format, as {problem}. "
        "Save its state_dict()."
    )


def _class_name(value: Any) -> str:
    kind = type(value)
    if isinstance(value, ModulePlaceholder):
        return value.saved_class
    if not author_of_class(kind).is_library:
        if "." in kind.__qualname__:
            raise _refusal(value, "its class is defined inside a function or a class")
        return f"{kind.__module__}.{kind.__name__}"
    if isinstance(value, nn.Optimizer) and hasattr(value, "param_groups"):
        return f"torch.optim.{kind.__name__.lower()}.{kind.__name__}"
    if kind.__name__ not in _SAVED_AS:
        raise _refusal(value, "torch has no such class to load it into")
    return _SAVED_AS[kind.__name__]


def _module_state(module: Any) -> dict[str, Any]:
    state = {name: x for name, x in module.__getstate__().items() if name not in _OURS_ALONE}
    state |= {name: OrderedDict(state[name]) for name in MEMBER_TABLES}
    state |= {name: getattr(module, name) for name in _DERIVED if hasattr(type(module), name)}
    state["_non_persistent_buffers_set"] = set(module._non_persistent_buffers)
    if isinstance(module, nn.RNNBase):
        state["_flat_weights_names"] = [x for names in module._all_weights for x in names]
        state["_flat_weights"] = [getattr(module, x) for x in state["_flat_weights_names"]]
    for table in _HOOKS:
        hooks = {k: x for k, x in state[table].items() if not isinstance(x.function, _UpgradeKeys)}
        state[table] = OrderedDict((key, _hook(x.function)) for key, x in hooks.items())
        if table.startswith("_forward"):
            state[f"{table}_with_kwargs"] = OrderedDict(
                (k, True) for k, x in hooks.items() if x.with_kwargs
            )
    state["_is_full_backward_hook"] = True if state["_backward_hooks"] else None
    for position, (name, compute) in enumerate(module._computed.items()):
        if not isinstance(compute, (WeightNorm, SpectralNorm)):
            raise _refusal(module, f"its {name} is pruned or parametrized")
        state[name] = compute(module)
        if isinstance(compute, WeightNorm):
            settings = {"name": name, "dim": -1 if compute.dim is None else compute.dim}
            hook = Record("torch.nn.utils.weight_norm.WeightNorm", state=settings)
            state["_forward_pre_hooks"][-1 - position] = hook
    return state


def _hook(function: Any) -> Any:
    if not isinstance(function, _PowerIteration):
        return function
    settings = {"name": function.norm.name, "dim": function.norm.dim, "eps": function.eps}
    settings["n_power_iterations"] = function.rounds
    return Record("torch.nn.utils.spectral_norm.SpectralNorm", state=settings)


def _optimizer(optimizer: Any) -> Record:
    name, saved = _class_name(optimizer), optimizer.state_dict()
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    groups = [{**x, "params": [parameters[i] for i in x["params"]]} for x in saved["param_groups"]]
    states = {parameters[k] if type(k) is int else k: x for k, x in saved["state"].items()}
    return Record(
        name,
        state={
            "defaults": dict(optimizer.defaults),
            "state": defaultdict(dict, states),
            "param_groups": groups,
        },
    )
