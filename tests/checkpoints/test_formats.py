"""What the corpus leaves out: kinds of file object, rarer values, and rarer tensors."""

import argparse
import collections
import copy
import gc
import gzip
import io
import pickle
import tarfile
import weakref
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import legacy_compat
from legacy_compat import CheckpointError, Placeholder
from legacy_compat._checkpoints.checksums import PART_BYTES
from legacy_compat._checkpoints.dtypes import SAFETENSORS_DTYPES
from legacy_compat._checkpoints.formats import open_checkpoint

from .files import (
    CORPUS,
    SIX,
    Lua,
    LuaFunction,
    Ops,
    call,
    instance,
    legacy_file,
    load,
    module,
    parameter,
    tensor,
    torch7_file,
    zip_file,
    zipped,
)

MATRIX = tensor((2, 3), (3, 1))


class Config(dict):
    pass


class History(list):
    pass


class Slotted:
    __slots__ = ("depth",)


Point = collections.namedtuple("Point", "x y")


def round_trip(value, protocol=2, **options):
    return load(legacy_file(Ops(pickle.dumps(value, protocol)[:-1])), **options)


def through_torch(value, **options):
    stream = io.BytesIO()
    pytest.importorskip("torch").save(value, stream, **options)
    return load(stream.getvalue())


@pytest.mark.parametrize("protocol", range(6))
def test_python_values(protocol):
    values = [
        *(None, True, -1, 2**70, 0.5, 1 + 2j, "naïve\n", b"\xff\0", b"", bytearray(b"ab")),
        *((), (1,), (1, 2, 3, 4), {1, (2, 3)}, frozenset("a"), {(1, 2): [3]}),
        *(collections.OrderedDict(b=1, a=2), collections.Counter("aab")),
    ]
    loaded = round_trip(values, protocol)
    assert loaded == values
    assert list(map(type, loaded)) == list(map(type, values))
    assert round_trip(collections.defaultdict(list, a=[1]), protocol) == {"a": [1]}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(SIX.reshape(2, 3)),
        SIX.astype(">f8"),
        np.array(["a", "模型"]),
        np.array([[1, "a"], [None, 2.5]], object).T,
        np.zeros((0, 2), bool),
        np.float16(1.5),
        np.str_("text"),
    ],
)
def test_numpy_values(array, protocol):
    first, second = round_trip([array, array], protocol)
    assert first is second
    assert type(first) is type(array)
    assert first.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(first, array)


def test_a_structured_array_keeps_its_bytes():
    array = np.ones(2, [("a", "i1")])
    assert round_trip(array).saved_state[-1] == array.tobytes()


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_unknown_classes_keep_their_data(protocol):
    config, history = Config(lr=0.1, items=3), History([1, 2])
    history.note = "kept"
    args = argparse.Namespace(config=config, history=history)
    args.itself = args
    loaded = round_trip(args, protocol)
    for found in (loaded, copy.deepcopy(loaded)):
        assert isinstance(found, Placeholder)
        assert list(vars(found)) == ["config", "history", "itself"]
        assert found.saved_class == "argparse.Namespace"
        assert found.itself is found
        assert (found.config, found.config.lr) == (config, 0.1)
        assert (found.history, found.history.note) == ([1, 2], "kept")
    with pytest.raises(AttributeError, match=r"argparse\.Namespace has no attribute 'lr'"):
        _ = loaded.lr


def test_slots_and_named_tuples():
    slotted = Slotted()
    slotted.depth = 3
    assert round_trip(slotted).depth == 3
    assert round_trip(Point(1, 2)).saved_args == (1, 2)


def test_classes_binds_plain_classes_and_functions():
    classes = {f"{__name__}.{cls.__name__}": cls for cls in (Config, Point, round_trip)}
    classes["argparse.Namespace"] = argparse.Namespace
    value = argparse.Namespace(config=Config(a=1), point=Point(1, 2), function=round_trip)
    loaded = round_trip(value, classes=classes)
    assert loaded == value
    assert (type(loaded.config), type(loaded.point)) == (Config, Point)


@pytest.mark.parametrize("classes", [[Config], {Config: Config}, {"a.B": "B"}])
def test_classes_is_checked(classes):
    with pytest.raises(TypeError, match="classes must"):
        round_trip(1, classes=classes)


def test_a_cycle_through_a_tuple():
    cycle = ([],)
    cycle[0].append(cycle)
    loaded = round_trip(cycle)
    assert loaded[0][0] is loaded


def test_a_python2_string_that_is_not_utf8_keeps_its_bytes():
    assert load(legacy_file(Ops(b"U\x02\xe9a"))).encode("utf-8", "surrogateescape") == b"\xe9a"


def test_views_share_memory_and_outlive_their_file(tmp_path):
    path = tmp_path / "views.pth"
    path.write_bytes(zip_file([MATRIX, tensor((2,), (3,), offset=1)]))
    matrix, column = legacy_compat.load(path)
    path.write_bytes(b"")
    matrix += 10
    assert column.tolist() == [11, 14]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_large_storages_read_side_by_side_stay_apart(pack, tmp_path):
    arrays = {str(i): np.full(300_000 + i, i, np.float32) for i in range(6)}
    views = [tensor(a.shape, (1,), count=a.size, key=key) for key, a in arrays.items()]
    (tmp_path / "large.pth").write_bytes(pack(legacy_file(views, arrays)))
    for found, saved in zip(
        legacy_compat.load(tmp_path / "large.pth"), arrays.values(), strict=True
    ):
        np.testing.assert_array_equal(found, saved)


def test_an_open_file_is_read_from_its_position_and_left_after_the_checkpoint():
    stream = io.BytesIO(b"junk" + legacy_file(MATRIX, {"0": SIX}) + legacy_file("second"))
    stream.seek(4)
    assert legacy_compat.load(stream).shape == (2, 3)
    assert legacy_compat.load(stream) == "second"


def test_a_stream_that_cannot_seek():
    class Pipe:
        read = io.BytesIO(zip_file(MATRIX)).read

    np.testing.assert_array_equal(legacy_compat.load(Pipe()).ravel(), SIX)


def test_a_stream_that_unpacks_as_it_goes():
    with gzip.open(CORPUS / "written/torch160_py37/gzip.state.pth.gz") as file:
        assert legacy_compat.load(file)["fc1.weight"].shape == (5, 4)


def test_an_unbuffered_file():
    with open(CORPUS / "written/torch100_py37/views.pth", "rb", buffering=0) as file:
        assert legacy_compat.load(file)["scalar"] == 2.5


def test_wrong_arguments_are_not_blamed_on_the_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        legacy_compat.load(tmp_path / "absent.pth")
    for wrong in (io.StringIO("text"), b"bytes", 3):
        with pytest.raises(TypeError, match="binary mode"):
            legacy_compat.load(wrong)


@pytest.mark.parametrize(
    "data",
    [
        zip_file({"w": MATRIX}, compression=zipfile.ZIP_DEFLATED),
        zip_file({"w": MATRIX}, SIX.byteswap(), byteorder=b"big"),
        torch7_file({"w": SIX.reshape(2, 3)}),
        safetensors.numpy.save({"w": SIX.reshape(2, 3)}),
    ],
    ids=["deflated", "big-endian", "torch7", "safetensors"],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_other_encodings(data, pack):
    np.testing.assert_array_equal(load(pack(data))["w"], SIX.reshape(2, 3), strict=True)


def test_every_safetensors_dtype():
    torch = pytest.importorskip("torch")
    from safetensors.torch import save

    names = [dtype.name for dtype in SAFETENSORS_DTYPES.values()]
    loaded = load(save({name: torch.ones(2).to(getattr(torch, name)) for name in names}))
    for name in names:
        assert (loaded[name].dtype.name, loaded[name].tolist()) == (name, [1, 1])


@pytest.mark.parametrize(
    "path",
    ["torch100_py37/views.pth", "torch213_zip/views.pth", "synthesized_lua/convnet_long4.t7"],
)
def test_every_truncation_is_called_that(path):
    data = (CORPUS / "written" / path).read_bytes()
    for length in range(4, len(data), 23):
        with pytest.raises(CheckpointError, match="truncated"):
            load(data[:length])


def test_an_archive_of_something_else_lists_its_members():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pth"))
    for data in (stream.getvalue(), zipped({"model.pth": b""})):
        with pytest.raises(CheckpointError, match=r"not a checkpoint: it holds model\.pth"):
            load(data)


def test_a_parameter_as_torch_04_pickled_it():
    assert load(zip_file(call("torch.nn.parameter.Parameter", MATRIX, False))).shape == (2, 3)


def test_a_tensor_can_be_a_key():
    ((key, value),) = load(zip_file({parameter((2,), (1,)): 5})).items()
    assert (key.saved_args[0].tolist(), value) == ([0, 1], 5)


def test_calling_a_placeholder_says_how_to_bind_it():
    with pytest.raises(NotImplementedError, match=r'classes=\{"data.Crop": Crop\}'):
        load(zip_file(instance("data.Crop", {})))(1)


def test_lua_tables():
    cycle = [1]
    cycle.append(cycle)
    saved = {
        "cycle": cycle,
        "holes": {1: 0.5, 3: True},
        "empty": [],
        "object": Lua("A", f=LuaFunction()),
    }
    loaded = load(torch7_file(saved))
    assert loaded["cycle"][1] is loaded["cycle"]
    assert (loaded["holes"], loaded["empty"]) == ({1: 0.5, 3: True}, [])
    assert loaded["object"].f.bytecode == b"\x1bLJ"


@pytest.mark.parametrize(
    ("shape", "strides"), [((300, 200), (1, 300)), ((3, 5), (20_000, 7)), ((4, 900), (0, 60))]
)
def test_a_view_read_in_pieces_is_the_same(shape, strides):
    data = zip_file(tensor(shape, strides, count=60_000), np.arange(60_000, dtype=np.float32))
    with open_checkpoint(io.BytesIO(data)) as checkpoint:
        pieces = [piece.ravel() for piece in checkpoint.content.pieces(4000)]
    assert max(piece.nbytes for piece in pieces) <= 4000
    np.testing.assert_array_equal(np.concatenate(pieces), load(data).ravel())


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
@pytest.mark.parametrize("shape", [(4, 6), (2, 4, 6), (4, 6, 2)])
def test_sparse_layouts(layout, shape):
    torch = pytest.importorskip("torch")
    dense = torch.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    is_hybrid = shape[-1] == 2
    dense.narrow(-2 if is_hybrid else -1, 0, 3).zero_()
    sparse = dense.to_sparse(
        layout=getattr(torch, f"sparse_{layout}"),
        blocksize=(2, 3) if layout.startswith("b") else None,
        dense_dim=int(is_hybrid),
    )
    np.testing.assert_array_equal(np.asarray(through_torch(sparse)), dense.numpy(), strict=True)


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_rarer_values_of_torch():
    torch = pytest.importorskip("torch")
    noted = torch.ones(2)
    noted.note = "an attribute"
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    quantized = torch.quantize_per_tensor(torch.tensor([0.5, 1.0]), 0.25, 1, torch.qint8)
    others = [torch.Size([2]), torch.device("cuda:1"), torch.float16]
    loaded = through_torch([noted, numbers.conj(), numbers.clone().conj().imag, quantized, others])
    assert [array.tolist() for array in loaded[:3]] == [[1, 1], [1 - 2j, 3 + 4j], [-2, 4]]
    assert (loaded[3].int_repr.tolist(), loaded[3].scale, loaded[3].zero_point) == ([3, 5], 0.25, 1)
    assert loaded[4] == [(2,), "cuda:1", np.float16]


def test_an_optimizer_pickled_whole_has_a_state_dict():
    torch = pytest.importorskip("torch")
    weights = [torch.nn.Parameter(torch.ones(2)) for _ in range(2)]
    saved = {"state": {weights[1]: {"step": 3}}, "param_groups": [{"params": weights, "lr": 0.5}]}
    loaded = through_torch(argparse.Namespace(**saved)).state_dict()
    assert loaded == {"state": {1: {"step": 3}}, "param_groups": [{"params": [0, 1], "lr": 0.5}]}


def test_a_storage_that_is_read_in_parts_is_checked_whole(tmp_path):
    values = np.arange(2 * PART_BYTES // 4 + 5, dtype=np.float32)
    data = bytearray(zip_file(tensor(values.shape, (1,), count=values.size), values))
    path = tmp_path / "large"
    path.write_bytes(data)
    assert np.array_equal(legacy_compat.load(path), values)
    data[len(data) // 3] ^= 1
    path.write_bytes(data)
    with pytest.raises(CheckpointError, match="checksum"):
        legacy_compat.load(path)
    assert gc.isenabled()


def test_a_layer_whose_weight_has_no_data_is_a_placeholder():
    weight = call("torch.nn.parameter.UninitializedParameter", True)
    saved = module("torch.nn.modules.linear.Linear", {"weight": weight})
    with pytest.raises(NotImplementedError, match="weight was not saved"):
        load(legacy_file(saved))(SIX)


def test_memory_is_freed_without_waiting_for_the_collector():
    gc.disable()
    try:
        buffer = weakref.ref(load(zip_file({"a": tensor((6,), (1,))}))["a"].base)
        assert buffer() is None and not gc.isenabled()
    finally:
        gc.enable()
