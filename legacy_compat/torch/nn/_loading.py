"""``load_state_dict`` as torch does it: a module at a time, keeping what fitted after an error."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax

import nnfront as nn
from nnfront._cells.uninitialized import being_filled
from nnfront._module.state_dicts import IncompatibleKeys, _Load

from .._core.numpy_memory import require_no_overlap
from .._core.storage import array_of
from .._core.tensor import Tensor, type_of


class StepwiseLoad(_Load):
    """nnfront's load, which writes each module's values as soon as it has checked them."""

    def __init__(self, assign: bool, copies: bool) -> None:
        super().__init__(assign, copies)
        self._assigned: dict[Any, Tensor] = {}

    def stage(self, key: str, cell: Any, value: Any) -> None:
        if not self.assign:
            require_no_overlap(cell._slot)
        if not isinstance(value, Tensor):
            super().stage(key, cell, value)
            return
        super().stage(key, cell, array_of(value.detach()))
        is_assigned = self.assign and isinstance(cell, Tensor) and cell in self.arrays
        if is_assigned and type_of(cell).shape == type_of(value).shape:
            del self.arrays[cell]
            self._assigned[cell] = value

    def write_staged(self, module: Any) -> None:
        for cell, value in self._assigned.items():
            cell.data = value.detach()
        self._assigned.clear()
        errors, self.errors = self.errors, []  # They are raised at the end.
        with being_filled(self.arrays):
            self.commit(module, strict=False)
        self.errors = errors
        self.arrays.clear()
        self.extra_states.clear()


def load(model: Any, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict expects a dict of tensors, not a {type(state).__name__}.")
    loading, metadata = StepwiseLoad(assign, copies=True), getattr(state, "_metadata", None) or {}

    def visit(module: nn.Module, own: dict[str, Any], prefix: str) -> None:
        local = {**metadata.get(prefix[:-1], {}), "load": loading}
        module._load_from_state_dict(own, prefix, local, True, *loading.keys, loading.errors)
        loading.write_staged(module)
        for name, child in module._modules.items():
            if child is not None:
                start = f"{prefix}{name}."
                visit(child, {k: x for k, x in own.items() if k.startswith(start)}, start)
        for hook in list(module._load_state_dict_post_hooks.values()):
            hook.function(module, loading.keys)

    with jax.enable_x64(True):
        visit(model, OrderedDict(state), "")
    for finish in loading.afterwards:
        finish()
    if problems := loading.problems(strict):
        heading = f"Error(s) in loading state_dict for {type(model).__name__}:"
        raise RuntimeError("\n\t".join([heading, *problems]))
    return loading.keys
