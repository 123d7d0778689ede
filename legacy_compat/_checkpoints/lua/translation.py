"""Rewrites the records of Lua layers in the form in which torch pickles its modules."""

from dataclasses import replace
from typing import Any

from ..errors import CheckpointError
from ..limits import MAX_MODULE_NESTING
from ..reading import Reading
from ..records import Record, module_record
from ..tensors import Tensor
from .catalogue import BUFFERS, LAYERS, TENSORS
from .fields import Fields, Unsupported

_PACKAGES = ("nn", "cudnn", "inn")
_BRANCHING = ("ConcatTable", "Concat", "DepthConcat")


def translate(records: list[Record], reading: Reading) -> None:
    """Give every layer among a file's records torch's layout, and our class if we have one."""
    translated = [(record, _module(record, reading)) for record in records if _is_layer(record)]
    # Only now, since translating a container looks at the Lua fields of its children.
    for record, module in translated:
        record.state, record.layer, record.obstacle = module.state, module.layer, module.obstacle


def _kind(record: Record) -> str | None:
    package, _, kind = record.name.partition(".")
    return kind if package in _PACKAGES else None


def _is_layer(record: Record) -> bool:
    fields = record.attributes
    if _kind(record) is not None:
        return isinstance(record.state, dict)
    return "output" in fields and "gradInput" in fields


def _children(record: Record) -> list[Any]:
    children = record.attributes.get("modules")
    if not isinstance(children, list):
        return []
    # The others are its replicas.
    return children[:1] if _kind(record) == "DataParallelTable" else children


def _module(record: Record, reading: Reading) -> Record:
    fields, children = record.attributes, _children(record)
    reading.values.spend(len(fields) + len(children), "its network")
    cls = obstacle = None
    settings = {name: value for name, value in fields.items() if name not in ("modules", "train")}
    tensors: dict[str, Tensor | None] = {
        name: settings.pop(name) for name in TENSORS if type(fields.get(name)) is Tensor
    }
    if _kind(record) in LAYERS:
        try:
            _check_behaviour(record)
            cls, settings, tensors = LAYERS[str(_kind(record))](Fields(record, reading))
        except (Unsupported, CheckpointError, TypeError, ValueError, ArithmeticError) as error:
            obstacle = str(error)
    # Lua has no flag for freezing: the idiom is to give the layer an empty accGradParameters.
    trainable = "accGradParameters" not in fields
    module = module_record(
        record.name,
        settings | {"training": fields.get("train") is not False},
        {
            name: tensor and replace(tensor, requires_grad=trainable)
            for name, tensor in tensors.items()
            if name not in BUFFERS
        },
        {name: tensor for name, tensor in tensors.items() if name in BUFFERS},
        {str(position): child for position, child in enumerate(children)},
    )
    module.layer, module.obstacle = cls, obstacle
    return module


def _check_behaviour(record: Record) -> None:
    if "updateOutput" in record.attributes:
        raise Unsupported("it was given an updateOutput function of its own")
    branches = _children(record)
    if _kind(record) in _BRANCHING and len(branches) > 1 and any(map(_starts_in_place, branches)):
        raise Unsupported("one branch changes, in place, the input that the others share")


def _starts_in_place(layer: Any) -> bool:
    for _ in range(MAX_MODULE_NESTING):
        if type(layer) is not Record:
            break
        if _kind(layer) != "Sequential" or not _children(layer):
            return layer.attributes.get("inplace") is True
        layer = _children(layer)[0]
    return False
