"""Building a checkpoint's content with tensors, and with the stand-in's layers."""

from __future__ import annotations

import argparse
import enum
import sys
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np

import nnfront as nn
from nnfront._state.authors import author_of
from nnfront._state.slot import aliased_slots
from nnfront._state.stateful import raw_attributes

from .._checkpoints import CheckpointError, Placeholder, SparseTensor
from .._checkpoints.accounting import warn_of_losses
from .._checkpoints.building import Builder
from .._checkpoints.formats import open_checkpoint
from .._checkpoints.records import Global, Record, optimizer_state
from .._checkpoints.tensors import Tensor as SavedTensor
from . import optim, sparse
from ._cells import Parameter, adopt
from ._core import dtypes, storage
from ._core.devices import UNKNOWN
from ._core.numpy_memory import Shared
from ._core.tensor import Size, wrap
from ._schedulers import SCHEDULERS
from ._tables import FUNCTIONS
from ._tables.conversion import TYPES, can_be_own_attribute
from ._thnn import Backend
from .nn import functional
from .nn._mirror import adopt_layers
from .nn._module import Module

_FACTORIES = {"long": int} | {x.__name__: x for x in (dict, list, set, int, float, str)}


class _ImportedModules(Mapping[str, Any]):
    """The Module classes that the program has imported. Looking one up runs nothing."""

    def __getitem__(self, name: str) -> Any:
        if not issubclass(found := _imported_class(name), nn.Module):
            raise KeyError(name)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


class ModelBuilder(Builder):
    """Builds the stand-in's layers, and tensors for the arrays that modules hold."""

    cuda_index: int | None = UNKNOWN

    def __init__(self, file_size: int, classes: Mapping[str, Any]) -> None:
        super().__init__(file_size, classes)
        self._tensors: dict[Any, Any] = {}
        self._views: dict[Any, list[tuple[SavedTensor, Any]]] = defaultdict(list)
        self._with_attributes: list[tuple[SavedTensor, Any]] = []
        # Each with the name of the class that it was saved as.
        self.modules: dict[Any, str] = {}

    def wants_tensors(self) -> bool:
        return self._modules._unfinished > 0

    def build_all(self, content: Any) -> Any:
        with jax.enable_x64(True):
            built = super().build_all(content)
            self._restore_attributes()
        self._share_overlaps()
        self._share_with_cells()
        for cell in self._modules._cell_of_node.values():
            self._placed(cell)
        for module in self.modules:
            adopt_layers(module, recurse=False)
        for module in self.modules:
            if not author_of(type(module).__setstate__.__globals__).is_library:
                module.__setstate__(dict(vars(module)))
        return built

    def value(self, node: Any) -> Generator[Any, Any, Any]:
        if (
            type(node) is Record
            and node.name == "torch.nn.backends.thnn._get_thnn_function_backend"
        ):
            return Backend()
        built = yield from super().value(node)
        if type(node) is Record and isinstance(built, nn.Module):
            self.modules[built] = node.name
        if not self.wants_tensors():
            return built
        if type(node) is SavedTensor and node.attributes:
            self._with_attributes.append((node, built))
        if isinstance(built, SparseTensor):
            return sparse.from_dense(wrap(built.todense()))
        return (
            dtypes.BY_NUMPY.get(built, built)
            if type(node) is Global and isinstance(built, np.dtype)
            else built
        )

    def _array(self, tensor: SavedTensor) -> Any:
        """Equal views of a storage are one memory."""
        if not self.wants_tensors():
            return super()._array(tensor)
        if tensor.identity not in self._tensors:
            array = super()._array(tensor)
            if array.dtype not in dtypes.BY_NUMPY:
                raise CheckpointError(f"it holds a tensor of {array.dtype}. Use legacy_compat.load")
            array.flags.writeable = False
            self._tensors[tensor.identity] = wrap(array)
            if tensor.is_view and tensor.size:
                self._views[tensor.storage].append((tensor, self._tensors[tensor.identity]._slot))
        found = self._placed(self._tensors[tensor.identity].detach())
        is_trained = tensor.requires_grad and dtypes.is_inexact(tensor.dtype)
        return (
            Parameter(found, is_trained)
            if tensor.is_parameter
            else found.requires_grad_(is_trained)
        )

    def _placed(self, tensor: Any) -> Any:
        """Also before the program has asked for cuda, as it may yet do so."""
        raw_attributes(tensor)["_cuda_index"] = self.cuda_index
        return tensor

    def _restore_attributes(self) -> None:
        """Those that a program has added. No name in a file may replace one of a tensor's own."""
        done, pending = set[tuple[int, int]](), self._with_attributes
        pending += self._modules._cell_of_node.items()
        while pending:
            saved, tensor = pending.pop()
            if isinstance(saved.attributes, dict) and (id(saved), id(tensor)) not in done:
                done.add((id(saved), id(tensor)))
                for name, value in self.build(saved.attributes).items():
                    if type(name) is str and can_be_own_attribute(name, type(tensor)):
                        raw_attributes(tensor)[name] = value

    def _share_with_cells(self) -> None:
        """As when a model is saved beside its state dict."""
        for saved, cell in self._modules._cell_of_node.items():
            if (tensor := self._tensors.pop(saved.identity, None)) is not None:
                tensor._slot.array, cell._slot = cell._slot.read(), tensor._slot
                aliased_slots.add(cell._slot)

    def _share_overlaps(self) -> None:
        """Views that reach into each other are written in place, in the storage's own memory."""
        for stored, views in self._views.items():
            views.sort(key=lambda view: view[0].start)
            end, overlapping = 0, dict[SavedTensor, Any]()
            for earlier, later in pairwise(views):
                end = max(end, earlier[0].start + earlier[0].span)
                if later[0].start < end:
                    overlapping.update((earlier, later))
            for saved, slot in overlapping.items():
                if isinstance(slot.array, np.ndarray):
                    slot.array = saved.within(self._buffers[stored], saved.start).view(Shared)

    def dense(self, node: Any) -> Any:
        return storage.to_device(super().dense(node))


Module._checkpoint_builder = ModelBuilder  # type: ignore[attr-defined]


class _TensorBuilder(ModelBuilder):
    """Builds tensors everywhere, and optimizers that were saved whole."""

    originals: dict[int, Any]

    def wants_tensors(self) -> bool:
        return True

    def value(self, node: Any) -> Generator[Any, Any, Any]:
        if type(node) is SavedTensor and node.is_parameter and node.dtype in dtypes.BY_NUMPY:
            return (yield from self._parameter(node))
        if id(node) in self._built or id(node) not in self.originals:
            return (yield from super().value(node))
        _, original = self.originals[id(node)]
        if original.name == "torch.Size":
            return self.remember(node, Size((yield from self._each(node))))
        if original.name == "OrderedDict":
            built = yield from super().value(node)
            built._metadata = yield self.value(original.attributes.get("_metadata"))
            return built
        names = [x.name for x in original.args if type(x) is Global]
        factory = _FACTORIES.get(names[0].rpartition(".")[2]) if names else None
        return (yield from self._fill(self.remember(node, defaultdict(factory)), node))

    def _global(self, name: str) -> Any:
        module, _, member = name.rpartition(".")
        functions = {"torch": FUNCTIONS, "torch.nn.functional": functional._ALL}.get(module, {})
        return functions.get(member) or TYPES.get(name) or super()._global(name)

    def _record(self, record: Record) -> Generator[Any, Any, Any]:
        module, _, name = record.name.rpartition(".")
        if module == "torch.optim.lr_scheduler" and name in SCHEDULERS:
            return (yield from self._bound(record, SCHEDULERS[name]))
        is_optimizer = module.startswith("torch.optim.") and name in optim._OPTIMIZERS
        if is_optimizer and (by_position := optimizer_state(record, self.values)) is not None:
            return (yield from self._optimizer(record, optim._OPTIMIZERS[name], by_position))
        placeholder = yield from super()._record(record)
        if (
            isinstance(placeholder, Placeholder)
            and (plain := _as_plain_data(placeholder)) is not None
        ):
            self._built[id(record)] = record, plain
            return plain
        return placeholder

    def _parameter(self, node: Any) -> Generator[Any, Any, Any]:
        """The very one that a module of the file has, if any does."""
        cell = yield from self._modules._cell(nn.Parameter, node, Record("file"), "a parameter")  # type: ignore[arg-type]
        adopt(cell)
        return cell

    def _optimizer(self, record: Record, kind: Any, by_position: Any) -> Generator[Any, Any, Any]:
        groups = []
        for group in record.state["param_groups"]:
            parameters = []
            for node in group["params"]:
                parameters.append((yield from self._parameter(node)))
            groups.append({"params": parameters})
        optimizer = self.remember(record, kind(groups))
        optimizer.load_state_dict((yield self.value(by_position)))
        return optimizer


def _imported_class(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return found if issubclass(type(found), type) and not name.startswith("torch.") else object


def _as_plain_data(saved: Any) -> Any:
    """The object itself, if making it runs none of its class's own code. Otherwise None."""
    name, args = saved.saved_class, saved.saved_args
    kind, items = _imported_class(name), list(saved) if isinstance(saved, list) else []
    if name == "argparse.Namespace":
        return argparse.Namespace(**vars(saved))
    if name == "collections.deque" and (len(args) < 2 or type(args[1]) in (int, type(None))):
        return deque([*(args[0] if args else ()), *items], *args[1:2])
    if name.startswith("pathlib.") and all(type(part) is str for part in args):
        return Path(*args)
    if issubclass(kind, enum.Enum) and len(args) == 1 and type(args[0]) in (int, float, str, tuple):
        return next((member for member in kind if member.value == args[0]), None)
    if issubclass(kind, tuple) and len(getattr(kind, "_fields", ())) == len(args) > 0:
        return tuple.__new__(kind, args)
    return None


def read(file: Any, cuda_index: int | None = UNKNOWN) -> tuple[Any, dict[Any, str]]:
    """What a file holds, and the modules in it with their saved names."""
    with open_checkpoint(file) as checkpoint:
        builder = _TensorBuilder(checkpoint.file_size, _ImportedModules())
        builder.originals, builder.cuda_index = checkpoint.originals, cuda_index
        content = builder.build_all(checkpoint.content)
        warn_of_losses(checkpoint)
    return content, builder.modules
