"""Turns what the readers found into what the user gets: arrays, modules and placeholders."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .errors import CheckpointError
from .formats.torch_names import TORCH_DTYPES
from .limits import Recursion, byte_allowance, unwind, value_allowance
from .modules import names
from .modules.rebuilding import ModuleBuilder
from .placeholders import (
    DictPlaceholder,
    ListPlaceholder,
    OptimizerPlaceholder,
    Placeholder,
    can_be_attribute,
)
from .records import Global, Record, optimizer_state
from .searching import is_tensor
from .sparse import SavedSparse
from .storage import Array, Storage, read_in_parallel
from .tensors import Tensor

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})


class Builder:
    """Builds each saved object once, so that shared references and cycles are kept."""

    def __init__(self, file_size: int, classes: Mapping[str, Any]) -> None:
        self.classes = classes
        self.bytes = byte_allowance(file_size)
        self.values = value_allowance(file_size)
        self._view_limit = byte_allowance(file_size)
        self._built: dict[int, tuple[Any, Any]] = {}
        self._buffers: dict[Storage, Array] = {}
        # A cycle would keep every array alive after the user has let go of it.
        self._modules = ModuleBuilder(weakref.proxy(self))

    def build(self, node: Any) -> Any:
        return unwind(self.value(node))

    def build_all(self, content: Any) -> Any:
        """A file's whole content."""
        self._read_ahead(content)
        built = self.build(content)
        self._modules.guard_overlaps()
        return built

    def _read_ahead(self, content: Any) -> None:
        """Read the storages of the tensors in plain containers, which are sure to be needed."""
        storages: dict[Storage, None] = {}
        seen, pending = set(), [content]
        while pending:
            node = pending.pop()
            if type(node) is Tensor:
                storages[node.storage] = None
            elif isinstance(node, dict | list | tuple) and id(node) not in seen:
                seen.add(id(node))
                pending += node.values() if isinstance(node, dict) else node
        self._buffers |= read_in_parallel(storages)

    def dense(self, node: Any) -> Any:
        """A tensor that is about to be copied, read without keeping its storage."""
        if not is_tensor(node):
            return self.build(node)
        self.bytes.spend(node.nbytes, f"a tensor of shape {node.shape}")
        if type(node) is SavedSparse:
            return self.build(node).todense()
        return node.read() if type(node) is Tensor else node

    def remember(self, node: Any, value: Any) -> Any:
        # Holding the node keeps its id from being used again.
        return self._built.setdefault(id(node), (node, value))[1]

    def value(self, node: Any) -> Recursion[Any]:
        if type(node) is Tensor and (cell := self._modules.alias(node)) is not None:
            return cell
        if id(node) in self._built:
            return self._built[id(node)][1]
        match node:
            case Tensor():
                return self.remember(node, self._array(node))
            case dict():
                return (yield from self._fill(self.remember(node, type(node)()), node))
            case list():
                items = self.remember(node, [])
                items.extend((yield from self._each(node)))
                return items
            case tuple():
                return self.remember(node, tuple((yield from self._each(node))))
            case set() | frozenset():
                members = yield from self._each(node)
                return self.remember(node, type(node)(map(_hashable, members)))
            case Record() if node.is_module:
                return (yield from self._modules.build(node))
            case Record():
                return (yield from self._record(node))
            case Global():
                return self.remember(node, self._global(node.name))
            case SavedSparse():
                self.bytes.spend(node.stored_bytes, "a sparse tensor")
                return self.remember(node, node.read())
            case np.ndarray() if node.dtype.hasobject:
                array = self.remember(node, np.empty(node.shape, object))
                array.flat = np.fromiter((yield from self._each(node.flat)), object)
                return array
        return node

    def _each(self, nodes: Iterable[Any]) -> Recursion[list[Any]]:
        built = []
        for node in nodes:
            built.append(node if type(node) in _SCALARS else (yield self.value(node)))
        self.values.spend(len(built), "its content")
        return built

    def _fill(self, target: dict[Any, Any], entries: dict[Any, Any]) -> Recursion[Any]:
        keys = yield from self._each(entries)
        values = yield from self._each(entries.values())
        for key, value in zip(keys, values, strict=True):
            target[_hashable(key)] = value
        return target

    def _array(self, tensor: Tensor) -> Array:
        self._view_limit.check(tensor.nbytes, f"a view of shape {tensor.shape}")
        if not tensor.is_view:
            self.bytes.spend(tensor.nbytes, "a tensor")
        storage = tensor.storage
        if storage not in self._buffers:
            self._buffers[storage] = storage.read(0, storage.nbytes)
        return tensor.within(self._buffers[storage], tensor.start)

    def _global(self, name: str) -> Any:
        if name in self.classes:
            return self.classes[name]
        if name in TORCH_DTYPES:
            return TORCH_DTYPES[name]
        return names.layer_class(name) or names.function(name) or Placeholder(name)

    def _record(self, record: Record) -> Recursion[Any]:
        if self.classes.get(record.name) is not None:
            return (yield from self._bound(record, self.classes[record.name]))
        if isinstance(record.plain, dict):
            record.entries = record.plain
        elif record.plain is not None:
            record.items = record.plain
        state = record.state
        cls: type[Placeholder] = Placeholder
        if record.entries is not None:
            cls = DictPlaceholder
        elif record.items is not None:
            cls = ListPlaceholder
        elif (by_position := optimizer_state(record, self.values)) is not None:
            cls, state = OptimizerPlaceholder, by_position
        placeholder = self.remember(record, cls(record.name))
        placeholder.saved_args = yield self.value(record.args)
        yield from self._add_contents(placeholder, record)
        placeholder.saved_state = yield from self._add_attributes(placeholder, state)
        return placeholder

    def _bound(self, record: Record, cls: Any) -> Recursion[Any]:
        """Make an instance of the user's own class, as pickle would have."""
        args = yield self.value(record.args)
        try:
            is_call = record.is_call or not isinstance(cls, type)
            instance = self.remember(record, cls(*args) if is_call else cls.__new__(cls, *args))
        except Exception as error:
            raise CheckpointError(f"classes[{record.name!r}] failed: {error!r}") from error
        yield from self._add_contents(instance, record)
        if record.state is not None and hasattr(instance, "__setstate__"):
            instance.__setstate__((yield self.value(record.state)))
        elif (yield from self._add_attributes(instance, record.state)) is not None:
            raise CheckpointError(
                f"classes[{record.name!r}] needs a __setstate__ for the state that was saved"
            )
        return instance

    def _add_contents(self, target: Any, record: Record) -> Recursion[None]:
        if record.entries is not None:
            yield from self._fill(target, record.entries)
        elif record.items is not None:
            target.extend((yield from self._each(record.items)))

    def _add_attributes(self, target: Any, state: Any) -> Recursion[Any]:
        """Set what can be set, and return the rest of the state."""
        match state:
            case dict():
                attributes = state
            case (None | dict() as own, dict(slots)) if type(state) is tuple:
                attributes = (own or {}) | slots
            case _:
                return (yield self.value(state))
        left_over = {}
        for name, value in (yield from self._fill({}, attributes)).items():
            is_ours = isinstance(target, Placeholder)
            if can_be_attribute(target if is_ours else None, name):
                object.__setattr__(target, name, value)
            else:
                left_over[name] = value
        return left_over or None


def _hashable(key: Any) -> Any:
    """A tensor can be a key in torch and in Lua, but an array cannot."""
    try:
        hash(key)
    except TypeError:
        return Placeholder("key", (key,))
    return key
