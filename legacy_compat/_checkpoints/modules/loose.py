"""The tensors that a saved model holds outside its state dict."""

from collections.abc import Iterator
from typing import Any

from ..limits import Allowance
from ..records import Record, SavedModule
from ..searching import is_tensor, key_text, tensors_under
from ..tensors import Tensor
from . import hooks
from .saved import SavedModules

# What a Lua layer keeps from its last step.
_LUA_SCRATCH = ("output", "gradInput", "gradWeight", "gradBias", "finput", "fgradInput")
# What a quantized layer needs besides its packed weights.
_QUANTIZATION = ("scale", "zero_point")


def loose_tensors(
    root: Record, state: dict[str, Any], modules: SavedModules, values: Allowance, seen: set[int]
) -> dict[str, Any]:
    """Plain attributes, packed weights and a frozen script's constants, by where they are.

    A file's models share ``seen``, so that an object which many refer to is searched only once.
    """
    tree = dict(_tree(root, "", modules, set()))
    found: dict[str, Any] = {}
    roots = []
    for record, prefix in tree.items():
        saved = modules.open(record)
        values.spend(len(saved.attributes), "its tree of modules")
        for name, value in saved.attributes.items():
            if name in _QUANTIZATION and ".quantized." in saved.name:
                found[prefix + name] = value
            elif not _is_derived(name, saved):
                roots.append((prefix + key_text(name), value))
    known = {value.identity for value in state.values() if type(value) is Tensor}
    seen -= {id(value) for _, value in roots if is_tensor(value)}
    seen.update(map(id, [*tree, *state.values()]))
    for key, tensor in tensors_under(roots, values, seen):
        if type(tensor) is not Tensor or (tensor.size and tensor.identity not in known):
            found[key] = tensor
    return {key: value for key, value in found.items() if key not in state}


def _tree(
    record: Record, prefix: str, modules: SavedModules, seen: set[Record]
) -> Iterator[tuple[Record, str]]:
    seen.add(record)
    yield record, prefix
    for name, child in modules.open(record).children.items():
        if child is not None and child not in seen:
            yield from _tree(child, f"{prefix}{name}.", modules, seen)


def _is_derived(name: Any, saved: SavedModule) -> bool:
    if type(name) is not str:
        return False
    is_computed = any(name + suffix in saved.parameters for suffix in ("_orig", "_g"))
    is_scratch = name in _LUA_SCRATCH and "gradInput" in saved.attributes
    return is_computed or is_scratch or name in hooks.ATTRIBUTES or name == "_flat_weights"
