"""No file runs code, reads outside its storage, or costs much more than its size."""

import gzip
import struct
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import legacy_compat
from legacy_compat._checkpoints import CheckpointError, Placeholder, limits, reading

from .files import (
    SIX,
    Ops,
    call,
    get,
    instance,
    legacy_file,
    load,
    name,
    ops,
    put,
    storage,
    tensor,
    torch7_file,
    with_state,
    zip_file,
    zipped,
)


def doubling(levels, close=b"t"):
    """A few bytes that hold 2**levels values, if shared references are followed."""
    steps = [b"0(" + get(0) + get(0) + put(Ops(close), 0) for _ in range(levels)]
    return Ops(put(1, 0) + b"".join(steps))


def numpy_dtype(code, flags=0):
    state = (3, "<", None, None, None, -1, -1, flags)
    return with_state(call("numpy.dtype", code, False, True), state)


def numpy_array(dtype, shape, data):
    empty = call("numpy.core.multiarray._reconstruct", name("numpy.ndarray"), (0,), b"b")
    return with_state(empty, (1, shape, dtype, False, data))


@pytest.mark.parametrize(
    "spell",
    [
        lambda path: call("os.mkdir", path),
        lambda path: Ops(ops("os") + ops("mkdir") + b"\x93" + ops((path,)) + b"R"),
        lambda path: Ops(b"(" + ops(path) + b"ios\nmkdir\n"),
        lambda path: Ops(b"(" + name("os.mkdir") + ops(path) + b"o"),
        lambda path: Ops(call("builtins.getattr", name("os.path"), "mkdir") + ops((path,)) + b"R"),
        lambda path: call("copyreg._reconstructor", name("os.mkdir"), name("os.mkdir"), path),
        lambda path: call("torch._tensor._rebuild_from_type_v2", name("os.mkdir"), 0, (path,), {}),
    ],
)
def test_a_named_function_is_not_called(spell, tmp_path):
    assert isinstance(load(legacy_file(spell(str(tmp_path / "made")))), Placeholder)
    assert not (tmp_path / "made").exists()


def test_a_named_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "named_by_a_file.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert load(legacy_file(instance("named_by_a_file.Thing", {"a": 1}))).a == 1
    assert "named_by_a_file" not in sys.modules


def test_a_file_cannot_give_a_placeholder_special_attributes():
    pointer = {"data": (8, False), "shape": (4,), "typestr": "<f4", "version": 3}
    state = {"__array_interface__": pointer, "__class__": 1, "saved_class": "x", "kept": 2}
    loaded = load(legacy_file(instance("a.B", state)))
    assert vars(loaded) == {"kept": 2}
    assert loaded.saved_class == "a.B"
    assert list(loaded.saved_state) == ["__array_interface__", "__class__", "saved_class"]


def test_the_flags_of_a_numpy_dtype_are_not_trusted():
    loaded = load(legacy_file(numpy_array(numpy_dtype("i8", flags=63), (1,), b"\1" + bytes(7))))
    assert loaded.tolist() == [1]
    assert not loaded.dtype.hasobject


REFUSED = {
    "state of a class": (with_state(name("collections.OrderedDict"), {"a": 1}), "state of a"),
    "state of a list": (with_state([], {"append": 1}), "state of a list"),
    "unknown opcode": (Ops(b"\xff"), "stops making sense at byte 3"),
    "extension code": (Ops(b"\x82\x01"), "outside the file"),
    "out-of-band buffer": (Ops(b"\x97"), "outside the file"),
    "bytes as pointers": (numpy_array(numpy_dtype("O8"), (1,), b"A" * 8), "wrong kind"),
    "scalar as pointer": (
        call("numpy.core.multiarray.scalar", numpy_dtype("O8"), b"A" * 8),
        "wrong kind",
    ),
    "short NumPy data": (numpy_array(numpy_dtype("f4"), (2**40,), b"1234"), "has 4 bytes"),
    "invalid character": (numpy_array(numpy_dtype("U1"), (1,), b"\xff" * 4), "invalid character"),
    "long string": (Ops(b"\x8d" + struct.pack("<Q", 2**50)), "truncated"),
    "long bytearray": (Ops(b"\x96" + struct.pack("<Q", 2**50)), "truncated"),
    "deep lists": (Ops(b"]" * 10_050 + b"a" * 10_049), "nested more than 10,000"),
    "deep key": (Ops(b"})" + b"\x85" * 20_000 + b"Ns"), "key has over 256 parts"),
    "doubling key": (Ops(b"}" + doubling(60) + b"Ns"), "key has over 256 parts"),
    "doubling member": (call("builtins.set", [doubling(60)]), "key has over 256 parts"),
    "colliding keys": ({n * (2**61 - 1): 0 for n in range(100)}, "one hash"),
    "doubling shape": (tensor(doubling(60), (1, 1)), "no integer"),
    "past the end": (tensor((7,), (1,)), "outside its storage of 6"),
    "offset past the end": (tensor((2,), (1,), offset=5), "outside its storage"),
    "stride past the end": (tensor((2, 2), (2**62, 1)), "outside its storage"),
    "negative stride": (tensor((2,), (-1,), offset=1), "negative"),
    "negative offset": (tensor((2,), (1,), offset=-1), "negative"),
    "missing stride": (tensor((2, 3), (1,)), "has strides"),
    "stride 0": (tensor((10**6, 10**6), (0, 0)), "expands past"),
    "claimed storage": (tensor((2**40,), (1,), count=2**40), "has 24 bytes"),
    "two sizes": ([storage(6), storage(5)], "two sizes"),
    "absent storage": (storage(6, key="1"), "lacks data/1"),
    "sparse index": (
        call(
            "torch._utils._rebuild_sparse_tensor",
            "torch.sparse_coo",
            (
                call("torch._utils._rebuild_tensor", storage(6, kind="Int"), 0, (1, 2), (2, 1)),
                tensor((2,), (1,)),
                (3,),
            ),
        ),
        "outside its shape",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_is_refused(case):
    value, message = REFUSED[case]
    with pytest.raises(CheckpointError, match=message):
        load(zip_file(value))


@pytest.mark.parametrize(
    "value", [put(7, 2**32 - 1), call("builtins.bytearray", 2**33), call("builtins.bytes", 2**33)]
)
def test_a_claimed_size_is_not_allocated(value):
    tracemalloc.start()
    try:
        load(legacy_file(value))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_shared_references_stay_shared():
    loaded = load(legacy_file(instance("a.B", {"tree": doubling(60, close=b"l")})))
    assert loaded.tree[0] is loaded.tree[1]
    assert repr(loaded) == "<placeholder a.B(tree=<list>)>"


def test_nesting_beyond_pythons_own_limit_loads():
    loaded, depth = load(legacy_file(Ops(b"]" * 5000 + b"a" * 4999))), 1
    while loaded:
        loaded, depth = loaded.pop(), depth + 1
    assert depth == 5000


def test_deep_lua_tables_are_refused():
    levels = (struct.pack("<iiiid", 3, index, 1, 1, 1.0) for index in range(10_050))
    with pytest.raises(CheckpointError, match="nested more than 10,000"):
        load(b"".join(levels))


def test_a_lua_table_cannot_claim_a_length():
    with pytest.raises(CheckpointError, match="truncated"):
        load(torch7_file([])[:-4] + struct.pack("<i", 2**31 - 1))


def test_the_stated_limits():
    assert limits.byte_allowance(1000).limit == 256 * 2**20 + 100 * 1000
    assert limits.value_allowance(1000).limit == 1_000_000 + 4 * 1000


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(reading, "byte_allowance", lambda _: limits.Allowance(10**5, "bytes"))
    monkeypatch.setattr(reading, "value_allowance", lambda _: limits.Allowance(10**4, "values"))


ZEROS = np.zeros(10**5, np.float32)
BOMBS = {
    "gzip": gzip.compress(legacy_file(storage(10**5), {"0": ZEROS})),
    "zip": zip_file(storage(10**5), ZEROS, zipfile.ZIP_DEFLATED),
    "json": zipped({"a/model.json": b"[" + b"[]," * 10**4 + b"[]]"}, zipfile.ZIP_DEFLATED),
    "directory": zipped({f"{index}".zfill(5000): b"" for index in range(70)}),
    "refused list": legacy_file([put([0] * 1000, 0), *[call("builtins.dict", get(0))] * 20]),
    "opcodes": legacy_file([None] * 20_000),
    "copied list": legacy_file([put([0] * 1000, 0), *[call("builtins.list", get(0))] * 20]),
    "copied bytes": legacy_file(
        [put("a" * 10**4, 0), *[call("_codecs.encode", get(0), "latin1")] * 20]
    ),
    "copied array": legacy_file(
        [put(bytes(10**4), 0), *[numpy_array(numpy_dtype("u1"), (10**4,), get(0))] * 20]
    ),
}


@pytest.mark.parametrize("case", BOMBS)
def test_expansion_is_limited(case, low_limits):
    with pytest.raises(CheckpointError, match="expands past"):
        load(BOMBS[case])


def test_a_changed_byte_in_a_zip_is_noticed():
    data = zip_file(storage(6)).replace(SIX.tobytes(), (SIX + 1).tobytes())
    with pytest.raises(CheckpointError, match="checksum"):
        load(data)


def test_a_changed_byte_in_a_large_storage_is_noticed(tmp_path):
    data = bytearray(zip_file(storage(10**5), ZEROS))
    data[len(data) // 2] = 1
    (tmp_path / "changed.pth").write_bytes(data)
    with pytest.raises(CheckpointError, match="checksum"):
        legacy_compat.load(tmp_path / "changed.pth")


def test_a_message_holds_no_control_characters():
    with pytest.raises(CheckpointError) as caught:
        load(zip_file(storage(6, key="\x1b[2J\n\u202e")))
    assert str(caught.value).isprintable()
