"""safetensors files, whose header is read here so that no tensor is read before it is needed."""

import json
import math

from nnfront._saving import join_structure

from ..dtypes import SAFETENSORS_DTYPES
from ..errors import CheckpointError, damaged
from ..reading import Checkpoint, Reading
from ..source import Source
from ..tensors import Tensor, sizes

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


def matches(head: bytes) -> bool:
    header_size = int.from_bytes(head[:8], "little")
    return 2 <= header_size <= MAX_HEADER_BYTES and head[8:9] == b"{"


def read(source: Source, reading: Reading) -> Checkpoint:
    header = json.loads(reading.admit(source.read(source.unpack("<Q")[0])))
    metadata = header.pop("__metadata__", None) or {}
    tensors, end = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in SAFETENSORS_DTYPES:
            raise CheckpointError(f"{name} has dtype {entry['dtype']}, which NumPy lacks")
        dtype, shape = SAFETENSORS_DTYPES[entry["dtype"]], sizes(entry["shape"])
        data = source.take(math.prod(shape) * dtype.itemsize)
        if entry["data_offsets"] != [end, end + data.size]:
            raise damaged(f"the offsets of {name} do not fit its shape and its neighbours")
        end += data.size
        tensors[name] = Tensor.stored_in(data, dtype).reshaped(shape)
    if source.left:
        raise damaged(f"{source.left:,} bytes follow its last tensor")
    try:
        content = join_structure({name: tensors[name] for name in header}, metadata)
    except ValueError as error:
        raise CheckpointError(str(error)) from error
    return Checkpoint(content, "safetensors", "2022 or later")
