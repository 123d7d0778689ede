"""Writes checkpoints by hand, wrong ones too, with no need of torch."""

import io
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np

import legacy_compat
import nnfront as nn

CORPUS = Path(__file__).parent / "corpus"
BROUGHT = CORPUS / "brought"
with np.load(BROUGHT / "expected.npz") as _archive:
    EXPECTED = dict(_archive)


def network():
    """The model of the files in `BROUGHT`."""
    return nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2))


def assert_gives(model, output="output"):
    np.testing.assert_allclose(model.eval()(EXPECTED["input"]), EXPECTED[output], atol=1e-6)


def load(data, **options):
    return legacy_compat.load(io.BytesIO(data), **options)


class Ops(bytes):
    """Pickle opcodes, which `ops` passes through."""


def ops(value):
    """The opcodes that push a value."""
    if isinstance(value, Ops):
        return value
    if isinstance(value, tuple | list):
        return Ops(b"(" + b"".join(map(ops, value)) + (b"t" if type(value) is tuple else b"l"))
    if isinstance(value, dict):
        return Ops(b"(" + b"".join(ops(k) + ops(v) for k, v in value.items()) + b"d")
    return Ops(pickle.dumps(value, 3)[2:-1].removesuffix(b"q\0" * isinstance(value, str | bytes)))


def name(path):
    module, _, attribute = path.rpartition(".")
    return Ops(f"c{module}\n{attribute}\n".encode())


def call(path, *args):
    return Ops(name(path) + ops(args) + b"R")


def with_state(value, state):
    return Ops(ops(value) + ops(state) + b"b")


def instance(path, state):
    return with_state(Ops(name(path) + b")\x81"), state)


def put(value, index):
    return Ops(ops(value) + b"r" + struct.pack("<I", index))


def get(index):
    return Ops(b"j" + struct.pack("<I", index))


def storage(count, key="0", kind="Float"):
    return Ops(ops(("storage", name(f"torch.{kind}Storage"), key, "cpu", count, None)) + b"Q")


def tensor(shape, strides, offset=0, count=6, key="0"):
    rebuild = "torch._utils._rebuild_tensor_v2"
    return call(rebuild, storage(count, key), offset, shape, strides, False, {})


def parameter(shape, strides, offset=0, trainable=True):
    return call("torch._utils._rebuild_parameter", tensor(shape, strides, offset), trainable, {})


def module(path, parameters=None, buffers=None, children=None, **attributes):
    tables = {"_parameters": parameters, "_buffers": buffers, "_modules": children}
    return instance(path, {key: table or {} for key, table in tables.items()} | attributes)


def pickled(value):
    return b"\x80\x02" + ops(value) + b"."


SIX = np.arange(6, dtype=np.float32)


def legacy_file(value, storages=None):
    storages = storages or {}
    parts = [0x1950A86A20F9469CFC6C, 1001, {}, value, list(storages)]
    data = [struct.pack("<q", array.size) + array.tobytes() for array in storages.values()]
    return b"".join([*map(pickled, parts), *data])


def zipped(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for path, data in members.items():
            archive.writestr(path, data)
    return stream.getvalue()


def zip_file(value, data=SIX, compression=zipfile.ZIP_STORED, **members):
    members["data.pkl"] = pickled(value)
    if ops("storage") in members["data.pkl"]:
        members["data/0"] = data.tobytes()
    return zipped({f"archive/{path}": data for path, data in members.items()}, compression)


class Lua:
    """An object of a Lua class."""

    def __init__(self, class_name, /, **fields):
        self.class_name, self.fields = class_name, fields


class Table(dict):
    """A Lua table that can be a key."""

    __hash__, __eq__ = object.__hash__, object.__eq__


class LuaFunction:
    pass


class LongStorage(tuple):
    pass


def torch7_file(value):
    """Binary, with an 8-byte long. An object that occurs twice is shared."""
    out, indices = io.BytesIO(), {}

    def write(layout, *numbers):
        out.write(struct.pack("<" + layout, *numbers))

    def text(string):
        write(f"i{len(string.encode())}s", len(string.encode()), string.encode())

    def is_new(tag, item, class_name=None):
        known = id(item) in indices
        write("ii", tag, indices.setdefault(id(item), (len(indices) + 1, item))[0])
        if class_name and not known:
            text("V 1")
            text(class_name)
        return not known

    def array(item):
        kind = {"float32": "Float", "float64": "Double", "int64": "Long"}[item.dtype.name]
        if is_new(4, item, f"torch.{kind}Tensor"):
            flat = np.array(item, order="C")
            strides = [step // item.itemsize for step in flat.strides]
            write(f"i{2 * item.ndim + 1}q", item.ndim, *item.shape, *strides, 1)
            is_new(4, flat, f"torch.{kind}Storage")
            write("q", item.size)
            out.write(flat.tobytes())

    def emit(item):
        if item is None:
            write("i", 0)
        elif isinstance(item, bool):
            write("ii", 5, item)
        elif isinstance(item, int | float):
            write("id", 1, item)
        elif isinstance(item, str):
            write("i", 2)
            text(item)
        elif isinstance(item, np.ndarray):
            array(item)
        elif isinstance(item, LongStorage):
            if is_new(4, item, "torch.LongStorage"):
                write(f"{len(item) + 1}q", len(item), *item)
        elif isinstance(item, LuaFunction):
            if is_new(8, item):
                text("\x1bLJ")
                emit([])
        elif isinstance(item, Lua):
            if is_new(4, item, item.class_name):
                emit(item.fields)
        elif is_new(3, item):
            write("i", len(item))
            for pair in item.items() if isinstance(item, dict) else enumerate(item, 1):
                emit(pair[0])
                emit(pair[1])

    emit(value)
    return out.getvalue()
