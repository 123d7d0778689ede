"""Collecting a module's state, and loading it all or not at all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from ._arrays import as_array, cast_like, detach
from ._cell_base import unwrap
from ._cells import Cell
from ._state.interrupts import HeldInterrupts

if TYPE_CHECKING:
    from ._module import Module

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What ``load_state_dict`` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return "IncompatibleKeys(missing_keys={}, unexpected_keys={})".format(*self)
        return "<All keys matched successfully>"


def _stored_cells(module: Module) -> Iterator[tuple[str, Cell]]:
    for name, cell in (module._parameters | module._buffers).items():
        if cell is not None and name not in module._non_persistent_buffers:
            yield name, cell


def collect(module: Module, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for hook in list(module._state_dict_pre_hooks.values()):
        hook.function(module, prefix, keep_vars)
    for name, cell in _stored_cells(module):
        destination[prefix + name] = cell if keep_vars else cell.detach()
    if hasattr(type(module), "get_extra_state"):
        destination[prefix + _EXTRA_STATE] = module.get_extra_state()
    for name, child in module._modules.items():
        if child is not None:
            child.state_dict(
                destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
            )
    for hook in list(module._state_dict_hooks.values()):
        _require_none(hook.function(module, destination, prefix, {}), "state_dict post-hook")


def _require_none(result: object, what: str) -> None:
    if result is not None:
        raise RuntimeError(f"A {what} must edit its argument in place and return None.")


class _Load:
    """One call of ``load_state_dict``. Nothing changes before ``commit``."""

    def __init__(self, assign: bool) -> None:
        self.assign = assign
        self.keys = IncompatibleKeys([], [])
        self.errors: list[str] = []
        self.arrays: dict[Cell, jax.Array] = {}
        self.extra_states: list[tuple[Module, Any]] = []
        self.hooked: list[Module] = []

    def visit(self, module: Module, state: dict[str, Any], prefix: str) -> None:
        arguments = (state, prefix, {"load": self}, True, *self.keys, self.errors)
        module._load_from_state_dict(*arguments)
        by_child: dict[str, dict[str, Any]] = {}
        for key, value in state.items():
            child_name, dot, _ = key[len(prefix) :].partition(".")
            if dot and key.startswith(prefix):
                by_child.setdefault(child_name, {})[key] = value
        for name, child in module._modules.items():
            if child is not None:
                self.visit(child, by_child.get(name, {}), f"{prefix}{name}.")
        if module._load_state_dict_post_hooks:
            self.hooked.append(module)

    def stage(self, key: str, cell: Cell, value: Any) -> None:
        value = detach(unwrap(value))
        if not isinstance(value, jax.Array):
            if not hasattr(value, "__array__") or np.asarray(value).dtype.kind in "OSU":
                self.errors.append(f"{key}: expected an array, but got {type(value).__name__}.")
                return
            value = np.asarray(value)
        if cell.shape == () and value.shape == (1,):
            value = value[0]  # torch had no scalars before 0.4
        if value.shape != cell.shape:
            self.errors.append(
                f"size mismatch for {key}: the checkpoint has shape {value.shape}, "
                f"the model {cell.shape}."
            )
            return
        try:
            array = as_array(value) if self.assign else cast_like(value, cell._slot.peek())
            self.arrays[cell] = cell._checked(array)
        except (OverflowError, TypeError) as error:
            self.errors.append(f"{key}: {error}")

    def refuse_if_wrong(self, module: Module, strict: bool) -> None:
        lines = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}."
            for kind, keys in zip(("Missing", "Unexpected"), self.keys, strict=True)
            if keys and strict
        ]
        if lines or self.errors:
            heading = f"Cannot load the state_dict into {type(module).__name__}; nothing changed."
            raise RuntimeError("\n\t".join([heading, *lines, *self.errors]))

    def commit(self, module: Module, strict: bool) -> None:
        # Extra state and post-hooks are user code, and a post-hook may yet excuse a key.
        arrays_before = {cell: cell.detach() for cell in self.arrays}
        extra_before = [
            (owner, owner.get_extra_state())
            for owner, _ in self.extra_states
            if hasattr(type(owner), "get_extra_state")
        ]
        try:
            _write(self.arrays, self.extra_states)
            for owner in self.hooked:
                for hook in list(owner._load_state_dict_post_hooks.values()):
                    _require_none(hook.function(owner, self.keys), "load_state_dict post-hook")
            self.refuse_if_wrong(module, strict)
        except Exception:
            _write(arrays_before, extra_before)
            raise


def _write(arrays: dict[Cell, jax.Array], extra_states: list[tuple[Module, Any]]) -> None:
    with HeldInterrupts():
        for cell, array in arrays.items():
            cell.set_data(array)
        for owner, state in extra_states:
            owner.set_extra_state(state)


def stage_own_state(
    module: Module,
    state: dict[str, Any],
    prefix: str,
    metadata: dict[str, Any],
    strict: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    load: _Load = metadata["load"]
    for hook in list(module._load_state_dict_pre_hooks.values()):
        hook.function(module, state, prefix, metadata, strict, missing, unexpected, errors)
    own: dict[str, Cell | None] = dict(_stored_cells(module))
    if hasattr(type(module), "set_extra_state"):
        own[_EXTRA_STATE] = None
    for name, cell in own.items():
        key = prefix + name
        if key not in state:
            if strict:
                missing.append(key)
        elif cell is None:
            load.extra_states.append((module, state[key]))
        else:
            load.stage(key, cell, state[key])
    children = module._modules
    for key in state:
        name, dot, _ = key[len(prefix) :].partition(".")
        known = children.get(name) is not None if dot else name in own
        if strict and key.startswith(prefix) and not known:
            unexpected.append(key)


def load(module: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise TypeError(
            f"load_state_dict expects a mapping from names to arrays, but got "
            f"{type(state).__name__}. Read a file first, with nn.load or legacy_compat.load."
        )
    loading = _Load(assign)
    loading.visit(module, OrderedDict(state), "")
    if loading.errors or not loading.hooked:
        loading.refuse_if_wrong(module, strict)
    loading.commit(module, strict)
    return loading.keys
