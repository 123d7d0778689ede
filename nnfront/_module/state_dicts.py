"""Collecting a module's state, and loading it all or not at all."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax

from .._arrays.convert import as_array, detach
from .._arrays.loading import Checked, Write, checked_like, made, write_all
from .._arrays.writable import unwrap
from .._cells.cells import Cell
from .._cells.uninitialized import being_filled, is_lazy
from .._state.authors import author_of
from .._state.foreign import as_numpy
from .._state.interrupts import HeldInterrupts
from .base import ModuleBase

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What ``load_state_dict`` could not match.

    Args:
        missing_keys: The model's keys that the state dict lacks.
        unexpected_keys: The state dict's keys that the model lacks.
    """

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return "IncompatibleKeys(missing_keys={}, unexpected_keys={})".format(*self)
        return "<All keys matched successfully>"


def _stored_cells(module: ModuleBase) -> Iterator[tuple[str, Cell]]:
    for name, cell in (module._parameters | module._buffers).items():
        if cell is not None and name not in module._non_persistent_buffers:
            yield name, cell


def collect(module: ModuleBase, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for hook in list(module._state_dict_pre_hooks.values()):
        hook.function(module, prefix, keep_vars)
    for name, cell in _stored_cells(module):
        key = prefix + name
        if keep_vars:
            destination[key] = cell
        else:
            label = f"the value {key!r} of a state_dict() without keep_vars=True"
            destination[key] = cell._detached_view(label)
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

    def __init__(self, assign: bool, copies: bool) -> None:
        self.assign, self.copies = assign, copies
        self.keys = IncompatibleKeys([], [])
        self.errors: list[str] = []
        self.arrays: dict[Cell, Checked | jax.Array] = {}
        # The cells of the missing keys. One that is tied may yet be given under another.
        self.lacking: dict[str, Cell] = {}
        self.extra_states: list[tuple[ModuleBase, Any]] = []
        self.hooked: list[ModuleBase] = []
        # The shapes that lazy cells are to get, and what their layers then do.
        self.shapes: dict[Cell, tuple[int, ...]] = {}
        self.afterwards: list[Callable[[], None]] = []

    def visit(self, module: ModuleBase, state: dict[str, Any], prefix: str) -> None:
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

    def excuse_ties(self, given: Collection[Cell]) -> None:
        tied = {key for key, cell in self.lacking.items() if cell in given}
        self.keys.missing_keys[:] = [key for key in self.keys.missing_keys if key not in tied]

    def stage(self, key: str, cell: Cell, value: Any) -> None:
        if is_lazy(value):
            if not is_lazy(cell):
                self.errors.append(f"{key}: it was taken from a lazy layer before its first call.")
            return
        value = detach(unwrap(value))
        if not isinstance(value, jax.Array):
            if not hasattr(value, "__array__") or as_numpy(value).dtype.kind in "OSU":
                self.errors.append(f"{key}: expected an array, but got {type(value).__name__}.")
                return
            value = as_numpy(value).copy() if self.copies else as_numpy(value)
        shape = self.shapes.setdefault(cell, value.shape) if is_lazy(cell) else cell.shape
        if shape == () and value.shape == (1,):
            value = value[0]  # torch had no scalars before 0.4
        if value.shape != shape:
            self.refuse_shape(key, value.shape, shape)
            return
        try:
            new = as_array(value) if self.assign else checked_like(value, cell._slot.peek())
            self.arrays[cell] = new if isinstance(new, Checked) else cell._checked(new)
        except (OverflowError, TypeError) as error:
            self.errors.append(f"{key}: {error}")

    def refuse_shape(self, key: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        self.errors.append(
            f"size mismatch for {key}: the checkpoint has shape {found}, the model {wanted}."
        )

    def problems(self, strict: bool) -> list[str]:
        lines = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}."
            for kind, keys in zip(("Missing", "Unexpected"), self.keys, strict=True)
            if keys and strict
        ]
        return lines + self.errors

    def refuse_if_wrong(self, module: ModuleBase, strict: bool) -> None:
        if problems := self.problems(strict):
            heading = f"Cannot load the state_dict into {type(module).__name__}; nothing changed."
            raise RuntimeError("\n\t".join([heading, *problems]))

    def commit(self, module: ModuleBase, strict: bool) -> None:
        if not self.extra_states and not self.hooked:
            for cell in self.arrays:
                cell.detach()  # raises the error of an earlier step
            write_all([Write(cell._slot, new, cell.set_data) for cell, new in self.arrays.items()])
            return
        # Extra state and post-hooks are user code, and a post-hook may yet excuse a key. So the
        # old arrays have to stay until the end.
        arrays = {cell: made(new) for cell, new in self.arrays.items()}
        arrays_before = {cell: cell.detach() for cell in self.arrays}
        extra_before = [
            (owner, owner.get_extra_state())
            for owner, _ in self.extra_states
            if hasattr(type(owner), "get_extra_state")
        ]
        try:
            _write(arrays, self.extra_states)
            for owner in self.hooked:
                for hook in list(owner._load_state_dict_post_hooks.values()):
                    _require_none(hook.function(owner, self.keys), "load_state_dict post-hook")
            self.refuse_if_wrong(module, strict)
        except Exception:
            _write(arrays_before, extra_before)
            raise


def _write(arrays: dict[Cell, jax.Array], extra_states: list[tuple[ModuleBase, Any]]) -> None:
    with HeldInterrupts():
        for cell, array in arrays.items():
            cell.set_data(array)
        for owner, state in extra_states:
            owner.set_extra_state(state)


def stage_own_state(
    module: ModuleBase,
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
                if cell is not None:
                    load.lacking[key] = cell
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


def _runs_users_code(module: ModuleBase) -> bool:
    """Such code may change a NumPy array between its check and its write."""
    loader = getattr(module._load_from_state_dict, "__globals__", {})
    if module._load_state_dict_pre_hooks or not author_of(loader).is_library:
        return True
    return any(_runs_users_code(child) for child in module._modules.values() if child is not None)


def load(
    module: ModuleBase, state: Mapping[str, Any], strict: bool, assign: bool
) -> IncompatibleKeys:
    if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
        raise TypeError(
            f"load_state_dict expects a mapping from names to arrays, but got "
            f"{type(state).__name__}. Read a file first, with nn.load or legacy_compat.load."
        )
    loading = _Load(assign, copies=_runs_users_code(module))
    loading.visit(module, OrderedDict(state), "")
    loading.excuse_ties(loading.arrays)
    if loading.errors or not loading.hooked:
        loading.refuse_if_wrong(module, strict)
    with being_filled(loading.arrays):
        loading.commit(module, strict)
    for finish in loading.afterwards:
        finish()
    return loading.keys


def load_in_parts(
    module: ModuleBase,
    parts: list[list[str]],
    read: Callable[[list[str]], dict[str, Any]],
    strict: bool,
) -> IncompatibleKeys:
    """Load a state dict of which ``read`` gives a part at a time, all of it or none.

    Each part is read twice: to check it, and once all are checked, to write it.
    """
    if len(parts) == 1 or _needs_whole_state(module):
        whole = read([key for part in parts for key in part])
        keys: IncompatibleKeys = module.load_state_dict(whole, strict=strict)
        return keys
    summary, given = _Load(assign=False, copies=False), set[Cell]()
    for part in parts:
        trial = _Load(assign=False, copies=False)
        trial.visit(module, read(part), "")
        given.update(trial.arrays)
        summary.errors += trial.errors
        summary.keys.unexpected_keys.extend(trial.keys.unexpected_keys)
        summary.lacking |= trial.lacking
        del trial
    present = {key for part in parts for key in part}
    summary.keys.missing_keys.extend(key for key in summary.lacking if key not in present)
    summary.excuse_ties(given)
    summary.refuse_if_wrong(module, strict)
    with HeldInterrupts():
        for part in parts:
            load(module, read(part), strict=False, assign=False)
    return summary.keys


def _needs_whole_state(root: ModuleBase) -> bool:
    """Hooks, extra state and lazy layers may look at several keys together."""
    pending = [root]
    while pending:
        module = pending.pop()
        has_extra_state = hasattr(type(module), "set_extra_state")
        has_lazy_cells = any(is_lazy(cell) for _, cell in _stored_cells(module))
        if module._load_state_dict_post_hooks or has_extra_state or has_lazy_cells:
            return True
        pending += [child for child in module._modules.values() if child is not None]
    loader = getattr(root.load_state_dict, "__globals__", {})
    return _runs_users_code(root) or not author_of(loader).is_library
