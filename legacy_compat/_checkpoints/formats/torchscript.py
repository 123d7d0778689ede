"""The modules of a TorchScript archive, with their weights and without their code."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from ..dtypes import CLASS_DTYPES
from ..errors import damaged
from ..limits import MAX_MODULE_NESTING, MAX_NAME_LENGTH, too_deep
from ..reading import Reading, decode_text
from ..records import MEMBER_TABLES, Record, module_record
from ..tensors import Tensor
from .zip_archive import Archive

_JSON_DTYPES = {
    name: CLASS_DTYPES[kind]
    for name, kind in {
        "FLOAT": "Float",
        "DOUBLE": "Double",
        "FLOAT16": "Half",
        "INT8": "Char",
        "UINT8": "Byte",
        "INT16": "Short",
        "INT32": "Int",
        "INT64": "Long",
        "BOOL": "Bool",
    }.items()
}

_DECLARATION = re.compile(
    r"^class (\w+)\(Module\):$|^  (__parameters__|__buffers__) = \[(.*)\]$", re.MULTILINE
)
_NEVER_SAVED = (
    "the weights that torch.jit.optimize_for_inference gave to MKLDNN, which torch does not save; "
    "use the model from before that step"
)


def from_json(archive: Archive, reading: Reading) -> Record:
    """The first archives describe their modules and tensors in ``model.json``."""
    model = json.loads(reading.admit(archive.read("model.json")))
    entries = model.get("tensors", [])
    storages = {key: archive.storage(key) for key in {entry["data"]["key"] for entry in entries}}
    reading.storages += storages.values()
    tensors = []
    members: set[Tensor] = set()
    for entry in entries:
        vector = Tensor.over(storages[entry["data"]["key"]], _JSON_DTYPES[entry["dataType"]])
        shape, strides = ([int(n) for n in entry.get(key, [])] for key in ("dims", "strides"))
        tensors.append(vector.view(int(entry.get("offset", 0)), shape, strides))
        tensors[-1].requires_grad = entry.get("requiresGrad") is True

    def module(entry: dict[str, Any]) -> Record:
        parameters: dict[str, Tensor] = {}
        buffers: dict[str, Tensor] = {}
        for member in entry.get("parameters", []):
            table = buffers if member.get("isBuffer") else parameters
            table[member["name"]] = tensors[int(member.get("tensorId", 0))]
            members.add(table[member["name"]])
        children = {child["name"]: module(child) for child in entry.get("submodules", [])}
        return module_record("torch.jit.ScriptModule", {}, parameters, buffers, children)

    root = module(model["mainModule"])
    return _with_constants(root, tuple(tensor for tensor in tensors if tensor not in members))


def _with_constants(root: Record, constants: Any) -> Record:
    """The values that the code refers to. In a frozen model, those are all its weights."""
    if constants != ():
        is_taken = any(
            "constants" in names for names in (root.state, *map(root.members, MEMBER_TABLES))
        )
        root.state["constants_" if is_taken else "constants"] = constants
    return root


@dataclass
class _Declared:
    """The names that a class's code lists. Before 1.6 it does not list the buffers."""

    lists: dict[str, set[str]] = field(default_factory=dict)

    def is_parameter(self, name: str) -> bool:
        return name in self.lists.get("__parameters__", ())

    def is_buffer(self, name: str) -> bool:
        return "__buffers__" not in self.lists or name in self.lists["__buffers__"]


def from_pickle(root: Any, constants: Any, archive: Archive, reading: Reading) -> Record:
    """Later archives pickle all attributes alike; only the code says which are weights."""
    classes = _declarations(archive, reading)
    done: dict[Record, Record] = {}

    def is_module(value: Any) -> bool:
        return type(value) is Record and value.name in classes

    def module(record: Record, depth: int) -> Record:
        if record in done:
            return done[record]
        if depth > MAX_MODULE_NESTING:
            raise too_deep("its modules", MAX_MODULE_NESTING)
        reading.values.spend(len(record.attributes), "its modules")
        declared = classes[record.name]
        attributes, parameters, buffers, children = {}, {}, {}, {}
        if not isinstance(record.state, dict):  # The class has a __getstate__ of its own.
            attributes["state"] = record.state
        for name, value in record.attributes.items():
            if is_module(value):
                children[name] = module(value, depth + 1)
            elif type(value) is Tensor and declared.is_parameter(name):
                parameters[name] = value
            elif type(value) is Tensor and declared.is_buffer(name):
                buffers[name] = value
            else:
                attributes[name] = value
        done[record] = module_record(record.name, attributes, parameters, buffers, children)
        return done[record]

    if not is_module(root):
        raise damaged("the TorchScript archive does not hold a module")
    return _with_constants(module(root, 0), constants)


def _declarations(archive: Archive, reading: Reading) -> dict[str, _Declared]:
    classes = {}
    for path in archive.names:
        if len(path) > MAX_NAME_LENGTH:
            raise damaged(f"a member's name is over {MAX_NAME_LENGTH:,} characters long")
        if not (path.startswith("code/") and path.endswith(".py")):
            continue
        package = path.removeprefix("code/").removesuffix(".py").replace("/", ".")
        declared = _Declared()
        code = decode_text(reading.admit(archive.read(path)))
        if "prim.ConstantMKLDNNTensor(" in code and _NEVER_SAVED not in reading.unread:
            reading.unread.append(_NEVER_SAVED)
        for found in _DECLARATION.finditer(code):
            name, kind, listed = found.groups()
            if name:
                declared = classes[f"{package}.{name}"] = _Declared()
            else:
                declared.lists[kind] = set(listed.split('"')[1::2])
    return classes
