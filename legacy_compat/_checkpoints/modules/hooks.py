"""Pickled hooks. torch's own become ours; any other is the user's to port, and is never lost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import nnfront as nn
from nnfront._cells.hooks import add_hook
from nnfront.utils._pruning import attach_pruning
from nnfront.utils._spectral_norm import attach_spectral_norm
from nnfront.utils._weight_norm import attach_weight_norm

from ..errors import damaged, printable
from ..limits import Recursion
from ..records import Global, Record, SavedModule, ValueBuilder

_FORWARD = {
    "_forward_pre_hooks": "register_forward_pre_hook",
    "_forward_hooks": "register_forward_hook",
}
_REGISTRARS = _FORWARD | {
    "_backward_pre_hooks": "register_full_backward_pre_hook",
    "_backward_hooks": "register_full_backward_hook",
    "_state_dict_pre_hooks": "register_state_dict_pre_hook",
    "_state_dict_hooks": "register_state_dict_post_hook",
    "_load_state_dict_pre_hooks": "register_load_state_dict_pre_hook",
    "_load_state_dict_post_hooks": "register_load_state_dict_post_hook",
}
# The tables in which torch marks hooks, by their id, as having an option.
_OPTIONS = {
    "_forward_pre_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_always_called": "always_call",
}
ATTRIBUTES = frozenset({*_REGISTRARS, *_OPTIONS, "_is_full_backward_hook"})

_WEIGHT_NORM = "torch.nn.utils.weight_norm.WeightNorm"
_SPECTRAL_NORM = "torch.nn.utils.spectral_norm.SpectralNorm"
_PRUNING = {
    f"torch.nn.utils.prune.{method}"
    for method in (
        *("Identity", "CustomFromMask", "PruningContainer"),
        *("L1Unstructured", "LnStructured", "RandomStructured", "RandomUnstructured"),
    )
}
_WRAPPER = "torch.nn.modules.module._WrappedHook"
# attach_spectral_norm does what these did.
_SPECTRAL_HELPERS = {f"{_SPECTRAL_NORM}StateDictHook", f"{_SPECTRAL_NORM}LoadStateDictPreHook"}

KNOWN_HOOKS = frozenset({_WEIGHT_NORM, _SPECTRAL_NORM, _WRAPPER, *_PRUNING, *_SPECTRAL_HELPERS})


@dataclass(frozen=True)
class Refusal:
    """A hook that raises, at the point where going on might differ from the saved model."""

    message: str

    def __call__(self, *args: Any) -> NoReturn:
        raise NotImplementedError(self.message)


def restore(module: nn.Module, saved: SavedModule, builder: ValueBuilder) -> Recursion[None]:
    for table, key, hook in _saved_hooks(saved):
        builder.values.spend(1, "its hooks")
        name = _name_of(hook)
        register = getattr(module, _REGISTRARS[table])
        if name in builder.classes:
            if builder.classes[name] is not None:
                options = _options(saved, key) if table in _FORWARD else {}
                register((yield builder.value(hook)), **options)
        elif name not in _SPECTRAL_HELPERS and not _reparametrize(module, hook):
            register(_missing(saved.name, name))


def restore_on_parameter(
    parameter: nn.Parameter, hooks: Any, owner: str, builder: ValueBuilder
) -> Recursion[None]:
    # Not register_hook, which refuses a frozen parameter: it may be unfrozen later.
    for hook in hooks.values() if isinstance(hooks, dict) else ():
        builder.values.spend(1, "its hooks")
        name = _name_of(hook)
        if name not in builder.classes:
            add_hook(parameter, "_hooks", _missing(owner, name))
        elif builder.classes[name] is not None:
            add_hook(parameter, "_hooks", (yield builder.value(hook)))


def _name_of(hook: Any) -> str:
    return hook.name if isinstance(hook, Record | Global) else type(hook).__name__


def _missing(owner: str, name: str) -> Refusal:
    message = (
        f"{owner} was saved with the hook {name}, and code is never loaded from a checkpoint. "
        f'Pass classes={{"{name}": your_hook}} to legacy_compat.load, or None in place of '
        "your_hook to go without it."
    )
    return Refusal(printable(message, 4000))


def _saved_hooks(saved: SavedModule) -> Iterator[tuple[str, Any, Any]]:
    for table in _REGISTRARS:
        hooks = saved.attributes.get(table) or {}
        if not isinstance(hooks, dict):
            raise damaged(f"{table} of a {saved.name} is not a dict")
        for key, hook in hooks.items():
            is_wrapped = type(hook) is Record and hook.name == _WRAPPER
            yield table, key, hook.attributes.get("hook") if is_wrapped else hook


def _options(saved: SavedModule, key: Any) -> dict[str, bool]:
    marked = (table for table in _OPTIONS if key in saved.attributes.get(table, ()))
    return {_OPTIONS[table]: True for table in marked}


def _reparametrize(module: nn.Module, hook: Any) -> bool:
    """If this is one of torch's hooks that compute a weight, replace the stale weight."""
    if type(hook) is not Record:
        return False
    match hook.state:
        case {"name": str(name), "dim": int() | None as dim} if hook.name == _WEIGHT_NORM:
            attach_weight_norm(module, name, dim)
        case {"name": str(name), "n_power_iterations": int(rounds), "eps": float(eps)} if (
            hook.name == _SPECTRAL_NORM and type(dim := hook.state.get("dim", 0)) is int
        ):
            attach_spectral_norm(module, name, rounds, eps, dim)
        case {"_tensor_name": str(name)} if hook.name in _PRUNING:
            attach_pruning(module, name)
        case _:
            return False
    return True
