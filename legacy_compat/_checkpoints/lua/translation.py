"""Rewrites the records of Lua layers in the form in which torch pickles its modules."""

from dataclasses import replace
from typing import Any

from ..errors import CheckpointError
from ..reading import LUA_SCRATCH, Reading
from ..records import Global, Record, module_record
from ..tensors import Tensor
from .catalogue import BUFFERS, LAYERS, TENSORS
from .fields import Fields, Unsupported, kind_of, starts_in_place
from .graph import layers_of

_BRANCHING = ("ConcatTable", "Concat", "DepthConcat")


def translate(records: list[Record], reading: Reading) -> None:
    """Give every layer among a file's records torch's layout, and our class if we have one."""
    translated = [(record, _module(record, reading)) for record in records if _is_layer(record)]
    # Only now, since translating a container looks at the Lua fields of its children.
    for record, module in translated:
        reading.set_aside(LUA_SCRATCH, record.state)
        record.state, record.layer, record.obstacle = module.state, module.layer, module.obstacle


def _is_layer(record: Record) -> bool:
    fields = record.attributes
    if kind_of(record) is not None:
        return isinstance(record.state, dict)
    return "output" in fields and "gradInput" in fields


def _children(record: Record) -> list[Any]:
    if kind_of(record) == "gModule" and (layers := layers_of(record.attributes)):
        return layers
    children = record.attributes.get("modules")
    if not isinstance(children, list):
        return []
    # The others are its replicas.
    return children[:1] if kind_of(record) == "DataParallelTable" else children


def _module(record: Record, reading: Reading) -> Record:
    fields, children = record.attributes, _children(record)
    reading.values.spend(len(fields) + len(children), "its network")
    cls = obstacle = None
    settings = {name: value for name, value in fields.items() if name not in ("modules", "train")}
    tensors: dict[str, Tensor | None] = {
        name: settings.pop(name) for name in TENSORS if type(fields.get(name)) is Tensor
    }
    if kind_of(record) in LAYERS:
        try:
            _check_behaviour(record)
            cls, settings, tensors = LAYERS[str(kind_of(record))](Fields(record, reading))
        except (Unsupported, CheckpointError, TypeError, ValueError, ArithmeticError) as error:
            obstacle = str(error)
    # These may have changed or stopped the gradient, as a backward hook does.
    if own := [name for name in ("updateGradInput", "backward") if name in fields]:
        settings["_backward_hooks"] = {name: Global(f"{record.name}.{name}") for name in own}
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
    for method in ("updateOutput", "forward"):
        if method in record.attributes:
            raise Unsupported(f"it was given its own {method} function")
    branches = _children(record)
    if kind_of(record) in _BRANCHING and len(branches) > 1 and any(map(starts_in_place, branches)):
        raise Unsupported("one branch changes, in place, the input that the others share")
