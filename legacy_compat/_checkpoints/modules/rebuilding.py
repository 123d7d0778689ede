"""Makes a working module of a pickled one: its members, attributes, ties and hooks."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

import nnfront as nn

from ..errors import CheckpointError, damaged
from ..limits import Recursion
from ..placeholders import ModulePlaceholder, can_be_attribute
from ..records import Record, SavedModule, ValueBuilder
from ..searching import is_tensor
from ..tensors import Tensor
from . import hooks, layers, overlaps
from .names import layer_class
from .saved import SavedModules

# The rest of what torch's Module sets on itself.
_BOOKKEEPING = frozenset({"training", "_non_persistent_buffers_set", "_compiled_call_impl"})
_OUR_BOOKKEEPING = frozenset(vars(nn.Module()))


class ModuleBuilder:
    def __init__(self, builder: ValueBuilder) -> None:
        self._builder = builder
        self._saved = SavedModules(builder.values)
        self._cells: dict[object, nn.Parameter | nn.Buffer] = {}
        self._cell_of_node: dict[Tensor, nn.Parameter | nn.Buffer] = {}
        self._members: list[overlaps.Member] = []
        self._unfinished = 0

    def alias(self, tensor: Tensor) -> nn.Parameter | nn.Buffer | None:
        """The cell for a member that a module also keeps elsewhere, such as in a list."""
        return self._cell_of_node.get(tensor) if self._unfinished else None

    def guard_overlaps(self) -> None:
        """To be called once all modules are built."""
        overlaps.guard(self._members, self._builder.values)

    def build(self, record: Record) -> Recursion[nn.Module]:
        saved = _without_odd_members(self._saved.open(record))
        attributes = {
            name: value
            for name, value in saved.attributes.items()
            if name not in _BOOKKEEPING and name not in hooks.ATTRIBUTES
        }
        module = self._create(record, saved, attributes)
        self._builder.remember(record, module)
        module.training = saved.attributes.get("training", True) is not False
        self._unfinished += 1
        yield from self._add_members(module, saved)
        yield from self._add_attributes(module, saved, attributes)
        yield from hooks.restore(module, saved, self._builder)
        self._unfinished -= 1
        return module

    def _create(self, record: Record, saved: SavedModule, attributes: dict[Any, Any]) -> nn.Module:
        """Make the bare module, and leave in ``attributes`` what it has yet to be given."""
        if (ported := self._builder.classes.get(saved.name)) is not None:
            if not (isinstance(ported, type) and issubclass(ported, nn.Module)):
                raise CheckpointError(
                    f"{saved.name} is a module, so classes= must map it to a subclass of "
                    f"nnfront.Module, not to {ported!r}"
                )
            return layers.without_constructor(ported)
        cls, obstacle = record.layer or layer_class(saved.name), saved.obstacle
        if cls is not None and obstacle is None:
            try:
                return layers.create(cls, saved, attributes)
            except layers.Unfit as error:
                obstacle = str(error)
        return ModulePlaceholder(saved.name, obstacle)

    def _add_members(self, module: nn.Module, saved: SavedModule) -> Recursion[None]:
        try:
            for name, node in saved.parameters.items():
                parameter = yield from self._cell(nn.Parameter, node, saved, name)
                module.register_parameter(name, parameter)
            for name, node in saved.buffers.items():
                buffer = yield from self._cell(nn.Buffer, node, saved, name)
                module.register_buffer(name, buffer, saved.is_persistent(name))
            for name, node in saved.children.items():
                module.add_module(name, (yield self._builder.value(node)))
        except KeyError as error:
            raise CheckpointError(f"{saved.name} cannot be rebuilt: {error.args[0]}") from error

    def _cell(self, kind: Any, node: Any, saved: SavedModule, name: str) -> Recursion[Any]:
        if node is None:
            return None
        if not is_tensor(node):
            raise damaged(f"{name} of a {saved.name} is not a tensor with data")
        trainable = getattr(node, "requires_grad", False) and kind is nn.Parameter
        # Distinct tensors over the same memory are tied as surely as one tensor used twice.
        key = (kind, trainable, node.identity if type(node) is Tensor else id(node))
        owner = f"{name} of a {saved.name}"
        if key not in self._cells:
            array = self._builder.dense(node)
            trainable = trainable and jnp.issubdtype(array.dtype, np.inexact)
            try:
                self._cells[key] = kind(array, trainable) if kind is nn.Parameter else kind(array)
            except OverflowError as error:
                raise CheckpointError(f"{owner}: {error}") from error
            if type(node) is Tensor:
                self._members.append(overlaps.Member(node, self._cells[key], owner))
        cell = self._cells[key]
        if type(node) is Tensor:
            is_new = node not in self._cell_of_node
            self._cell_of_node[node] = cell
            if is_new and isinstance(cell, nn.Parameter):
                yield from hooks.restore_on_parameter(cell, node.hooks, owner, self._builder)
        return cell

    def _add_attributes(
        self, module: nn.Module, saved: SavedModule, attributes: dict[Any, Any]
    ) -> Recursion[None]:
        left_over = {}
        for name, node in attributes.items():
            value = yield self._builder.value(node)
            if name in _OUR_BOOKKEEPING or not _can_set(module, name):
                left_over[name] = value
            elif not any(name in t for t in (saved.parameters, saved.buffers, saved.children)):
                # It replaces a default, even one that is a member, and does not become a member.
                if hasattr(module, name) and not hasattr(type(module), name):
                    delattr(module, name)
                vars(module)[name] = value
        if isinstance(module, ModulePlaceholder):
            module.saved_state = left_over or None


def _without_odd_members(saved: SavedModule) -> SavedModule:
    """A lazy, quantized or meta-device weight cannot be a cell, and is kept as an attribute."""
    odd = {k: v for k, v in (saved.parameters | saved.buffers).items() if type(v) is Record}
    if not odd:
        return saved
    return replace(
        saved,
        attributes=saved.attributes | odd,
        parameters={k: v for k, v in saved.parameters.items() if k not in odd},
        buffers={k: v for k, v in saved.buffers.items() if k not in odd},
        obstacle=f"its {next(iter(odd))} was not saved as an ordinary tensor",
    )


def _can_set(module: nn.Module, name: Any) -> bool:
    if can_be_attribute(module, name):
        return True
    # A class may give a plain default for a setting, which the saved value then overrides.
    is_public = type(name) is str and not name.startswith(("_", "saved_"))
    return is_public and isinstance(getattr(type(module), name), int | float | str | tuple | None)
