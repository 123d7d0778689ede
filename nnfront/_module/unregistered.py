"""Finding layers and parameters that a model holds, but would not train, save or move."""

from __future__ import annotations

import gc
import inspect
import itertools
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .._cells.cells import Buffer, Parameter
from .._state.containers import leaves_in
from .._state.stateful import ObservedDict, is_stateful, raw_attributes
from .advice import torch_base
from .base import MEMBERS, ModuleBase
from .call_stack import join, printable

# How many items of an attribute are searched, as `parameters()` may be called on every step.
_ITEMS_SEARCHED = 1000
_NEVER_MEMBERS = {ObservedDict, bool, int, float, str, type(None)}
# For each module, the ids of what it holds that a model around it has registered.
_registered_outside: weakref.WeakKeyDictionary[ModuleBase, set[int]] = weakref.WeakKeyDictionary()


def layer_inside(wrapper: object) -> ModuleBase | None:
    """The layer that ``nn.jit``, ``nn.autocast`` or another decorator made this callable from."""
    if is_stateful(wrapper) or not callable(wrapper):
        return None
    inner = inspect.getattr_static(wrapper, "__wrapped__", None)
    return inner if isinstance(inner, ModuleBase) else layer_inside(inner)


def refuse_unregistered(modules: Sequence[tuple[str, ModuleBase]]) -> None:
    """Raises if one of ``modules``, which are named by path, holds what no model registers."""
    for path, owner in modules:
        if type(owner)._may_hold_unregistered:
            continue
        for name, value in list(raw_attributes(owner).items()):
            if type(value) in _NEVER_MEMBERS:
                continue
            # A namespace is the way to hold a model on purpose without registering it.
            leaves = leaves_in(value, closed=(SimpleNamespace,))
            for leaf in itertools.islice(leaves, _ITEMS_SEARCHED):
                item = leaf if (layer := layer_inside(leaf)) is None else layer
                if _is_member(item) and not _is_registered(item, owner, modules[0][1]):
                    label = join(type(modules[0][1]).__name__, join(path, name))
                    raise TypeError(_message(printable(label), value, item))


def _is_member(value: Any) -> bool:
    if isinstance(value, (Parameter, Buffer, ModuleBase)):
        return True
    kind = torch_base(value)
    return kind == "Parameter" or (kind == "Module" and next(value.parameters(), None) is not None)


def _tree(model: Any) -> dict[int, Any]:
    """A model's layers and cells by id. Read unseen, so that it adds no guard to a trace."""
    found, pending = {}, [model]
    while pending:
        member = pending.pop()
        if member is not None and id(member) not in found:
            found[id(member)] = member
            own = raw_attributes(member) if isinstance(member, ModuleBase) else {}
            for kind in MEMBERS:
                pending += own.get(kind, {}).values()
    return found


def _is_registered(item: Any, owner: ModuleBase, root: ModuleBase) -> bool:
    if id(item) in _registered_outside.get(owner, ()):
        return True
    inside = _tree(item)
    if id(owner) in inside:  # a way back to the parent
        return True
    needed = {key for key, x in inside.items() if not isinstance(x, ModuleBase) or _has_modes(x)}
    if needed <= _tree(root).keys():
        return True
    # `root` may be one part of a model. Modules do not know their parents, so look at them all.
    models = (x for x in gc.get_objects() if issubclass(type(x), ModuleBase))
    if not any({id(owner), *needed} <= _tree(model).keys() for model in models):
        return False
    _registered_outside.setdefault(owner, set()).add(id(item))
    return True


def _has_modes(layer: ModuleBase) -> bool:
    code = getattr(getattr(type(layer), "forward", None), "__code__", None)
    return code is not None and "training" in code.co_names


def _message(label: str, holder: object, item: object) -> str:
    kind = type(item).__name__
    if torch_base(item):
        return (
            f"{label} holds torch's {kind}, which nnfront will not train, save or move. "
            "Build it from nnfront, and copy its values with load_state_dict."
        )
    shape = "List" if isinstance(holder, (list, tuple, set)) else "Dict"
    remedy = f"nn.{'Module' if isinstance(item, ModuleBase) else 'Parameter'}{shape}"
    return (
        f"{label} keeps a {kind} in a plain {type(holder).__name__}, where parameters(), "
        "state_dict(), to() and eval() do not find it, so it would not be trained or saved. "
        f"Use {'register_buffer' if isinstance(item, Buffer) else remedy}. If it is meant to be no "
        "part of the model, hold it in a types.SimpleNamespace."
    )
