"""``nn.stack``: equal modules as one, whose arrays have a leading axis."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._cells.cells import Parameter
from .._module.module import Module
from .._state.frames import is_differentiating
from .._state.slot import Slot
from .._state.stateful import ObservedDict, origin_of, set_origin
from .blueprint import Blueprint, equal_blueprints


@dataclass(frozen=True)
class _StackMark:
    """A pre-hook that tells a stack from a slice of it by the rank of one array."""

    path: str
    rank: int

    def is_on_stack(self, module: Module) -> bool:
        found: object = module
        for name in self.path.split("."):
            found = getattr(found, name, None)
        return getattr(found, "ndim", 0) > self.rank

    def __call__(self, module: Module, args: Any) -> None:
        if self.is_on_stack(module):
            raise TypeError(
                f"This {type(module).__name__} is a stack from nn.stack, which cannot be called "
                "whole. Pass it as xs to nn.scan, or as in "
                "nn.vmap(lambda member: member(x))(stack)."
            )


def is_stack(module: Module) -> bool:
    hooks = [hook.function for hook in module._forward_pre_hooks.values()]
    return any(isinstance(hook, _StackMark) and hook.is_on_stack(module) for hook in hooks)


def stack(modules: Iterable[Module]) -> Any:
    """Copy equal modules into one of the same class, whose arrays have a new leading axis.

    The result trains, moves and saves like any module. It cannot be called whole: pass it to
    ``nn.scan`` to run the members one after another, or to ``nn.vmap`` to run them side by side.
    The compiled program is then as small for many members as for one.

    Args:
        modules: One or more modules that differ only in the contents of their arrays, and share no
            parameter. They are copied, so give the optimizer the stack.

    >>> import nnfront as nn
    >>> layers = nn.stack(nn.Linear(3, 2) for _ in range(5))
    >>> layers.weight.shape
    (5, 2, 3)
    """
    members = list(modules) if isinstance(modules, Iterable) else [None]
    if not members or not all(isinstance(member, Module) for member in members):
        raise TypeError(
            "nn.stack needs one or more modules in a list, ModuleList or Sequential. For arrays, "
            "use jnp.stack."
        )
    _refuse_ties(members)
    blueprints = equal_blueprints(members, "nn.stack", "modules")
    if not blueprints[0].cells:
        raise ValueError(f"nn.stack: a {type(members[0]).__name__} has no parameters or buffers.")
    positions = range(len(blueprints[0].leaves))
    stacked, made = blueprints[0].build([_stacked_leaf(blueprints, i) for i in positions])
    for part in made:
        if isinstance(part, Parameter):
            part._hooks = ObservedDict()
        elif isinstance(part, Module) and not is_stack(part):
            _mark(part)
    if is_differentiating():
        # Its arrays lead back to the members, which get the gradients.
        for part in made:
            set_origin(part, origin_of(stacked)._replace(is_copy=True))
    return stacked


def _refuse_ties(members: Sequence[Module]) -> None:
    first_seen: dict[int, str] = {}
    for position, member in enumerate(members):
        for name, parameter in member.named_parameters():
            label = f"modules[{position}].{name}"
            if first_seen.setdefault(id(parameter), label) != label:
                raise ValueError(
                    f"nn.stack would untie {first_seen[id(parameter)]} and {label}, which are one "
                    "parameter. Keep it outside the stack, or pass the list itself to nn.scan."
                )


def _stacked_leaf(blueprints: Sequence[Blueprint], position: int) -> Any:
    leaves = [blueprint.leaves[position] for blueprint in blueprints]
    if not isinstance(leaves[0], Slot):
        return (np if isinstance(leaves[0], np.ndarray) else jnp).stack(leaves)
    if leaves[0] not in blueprints[0].cells:
        return Slot()  # a gradient
    cells = [each.cells[slot] for each, slot in zip(blueprints, leaves, strict=True)]
    return Slot(jnp.stack([cell.value for cell in cells]))


def _mark(module: Module) -> None:
    for path, cell in itertools.chain(module.named_parameters(), module.named_buffers()):
        module.register_forward_pre_hook(_StackMark(path, cell.ndim - 1), prepend=True)
        return
