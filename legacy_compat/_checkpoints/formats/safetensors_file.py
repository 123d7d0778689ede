"""safetensors files, whose header is read here so that no tensor is read before it is needed."""

import json
import math
from collections.abc import Container
from typing import Any

from nnfront._io.saving import join_structure

from ..dtypes import DTYPES, SAFETENSORS_DTYPES
from ..errors import CheckpointError, damaged
from ..limits import MAX_NAME_LENGTH
from ..reading import Checkpoint, Reading
from ..records import Record
from ..source import Source
from ..tensors import Tensor, sizes

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


def matches(head: bytes) -> bool:
    header_size = int.from_bytes(head[:8], "little")
    return 2 <= header_size <= MAX_HEADER_BYTES and head[8:9] == b"{"


def read(source: Source, reading: Reading) -> Checkpoint:
    header = json.loads(reading.admit(source.read(source.unpack("<Q")[0])))
    metadata = header.pop("__metadata__", None) or {}
    tensors: dict[str, Tensor | Record] = {}
    end = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape = SAFETENSORS_DTYPES.get(entry["dtype"]), sizes(entry["shape"])
        stop = sizes(entry["data_offsets"])[1]
        data = source.take(stop - end if dtype is None else math.prod(shape) * dtype.itemsize)
        if entry["data_offsets"] != [end, end + data.size]:
            raise damaged(f"the offsets of {name} do not fit its shape and its neighbours")
        end += data.size
        vector = Tensor.stored_in(data, DTYPES["uint8"] if dtype is None else dtype)
        reading.storages.append(vector.storage)
        if dtype is None:  # Such as a 4-bit float.
            kind = f"safetensors.{entry['dtype']}"[:MAX_NAME_LENGTH]
            tensors[name] = Record(kind, state={"bytes": vector, "shape": shape})
        else:
            tensors[name] = vector.reshaped(shape)
    if source.left:
        raise damaged(f"{source.left:,} bytes follow its last tensor")
    try:
        content = join_structure({name: tensors[name] for name in header}, metadata)
    except ValueError as error:
        raise CheckpointError(str(error)) from error
    return Checkpoint(content, "safetensors", "2022 or later", aliases=ties_in(metadata, tensors))


def ties_in(metadata: dict[str, Any], stored: Container[str]) -> dict[str, str]:
    """``safetensors.torch.save_model`` notes each tied weight that it leaves out."""
    notes = {k: v for k, v in metadata.items() if type(v) is str and k != "format"}
    return {key: to for key, to in notes.items() if key not in stored and to in stored}
