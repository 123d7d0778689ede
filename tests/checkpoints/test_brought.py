"""Pickles, folders, frozen scripts and wrapped models, as their own libraries wrote them."""

import gzip
import io
import json
import pickle
import shutil
import tracemalloc
import zipfile

import numpy as np
import pytest

import legacy_compat
import nnfront as nn
from legacy_compat import CheckpointError, ModulePlaceholder, Placeholder, load, load_into
from legacy_compat._checkpoints.converting import convert
from legacy_compat._checkpoints.inspecting import describe

from . import files
from .files import BROUGHT, EXPECTED, SIX, assert_gives, call, name, network, pickled

STATE = {key: EXPECTED[key] for key in network().state_dict()}


@pytest.fixture
def converted(tmp_path):
    def run(path):
        notes = convert(path, tmp_path / "out.safetensors").notes
        return nn.load(tmp_path / "out.safetensors"), notes

    return run


@pytest.mark.parametrize("file", ["frozen.pt", "mobile.ptl"])
def test_a_frozen_script_keeps_its_constants(file, converted):
    carried, _ = converted(BROUGHT / file)
    assert list(carried) == [f"constants.{n}" for n in range(4)]
    for found in (load(BROUGHT / file).constants, carried.values()):
        for ours, theirs in zip(found, STATE.values(), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("file", ["quantized.pt", "quantized_script.pt", "quantized_frozen.pt"])
def test_packed_weights_are_carried_with_their_scale(file, converted):
    carried, _ = converted(BROUGHT / file)
    weight = next(value for value in carried.values() if isinstance(value, dict))
    np.testing.assert_array_equal(weight["int_repr"], EXPECTED["quantized"])
    scale = weight["scale"]
    np.testing.assert_allclose(weight["int_repr"] * scale, STATE["0.weight"], atol=scale)
    assert any(np.array_equal(value, STATE["2.bias"]) for value in carried.values())


def test_plain_attributes_are_carried_and_the_rest_is_named(converted):
    carried, notes = converted(BROUGHT / "unregistered.pt")
    assert [key for key in carried if not key.startswith("body.")] == [
        *("mean", "heads.0.weight", "heads.0.bias")
    ]
    assert notes[-1] == "1 tensor, what is neither a weight nor plain data: scale"
    assert converted(BROUGHT / "attribute_script.pt")[0]["mean"].tolist() == [0, 1, 2, 3]


def test_load_into_takes_a_plain_attribute_if_the_model_has_a_place_for_it():
    model = nn.ModuleDict({"body": network()})
    model.register_buffer("mean", np.zeros(4, np.float32))
    report = load_into(model, BROUGHT / "unregistered.pt")
    assert model.mean.tolist() == [0, 1, 2, 3]
    assert report.dropped == ["heads.0.weight", "heads.0.bias"]


def test_load_names_the_tensors_that_it_cannot_give():
    inner = (files.storage(6), 0, (3,), (1,), False, {})
    extra = {"absmax": files.tensor((6,), (1,), key="1")}
    rebuild = name("torch._utils._rebuild_tensor_v2")
    saved = call("torch._tensor._rebuild_from_type_v2", rebuild, name("lib.Packed"), inner, extra)
    with pytest.warns(UserWarning, match="1 tensor, the Python attributes of a tensor: absmax"):
        assert files.load(files.legacy_file(saved, {"0": SIX, "1": SIX})).tolist() == [0, 1, 2]
    with pytest.warns(UserWarning, match="nothing in the file refers to: 24 bytes"):
        assert files.load(files.zip_file(1, **{"data/7": SIX.tobytes()})) == 1


def test_several_archives_in_a_row_are_refused():
    one = (BROUGHT / "pruned.pt").read_bytes()
    shard = (BROUGHT / "distributed/__0_0.distcp").read_bytes()
    for data in (one + one, files.zip_file(1) + one, one + files.legacy_file(1), shard):
        with pytest.raises(CheckpointError, match="several archives"):
            files.load(data)
    with pytest.raises(CheckpointError, match=r"distributed checkpoint.*dcp_to_torch"):
        load(BROUGHT / "distributed")
    with pytest.raises(CheckpointError, match="several checkpoints: a, b"):
        files.load(files.zipped({"a/data.pkl": pickled(1), "b/data.pkl": pickled(2)}))


@pytest.mark.parametrize("write", [files.legacy_file, pickle.dumps])
def test_streams_in_a_row_are_read_in_turn_and_never_pass_for_one(write, tmp_path, converted):
    (path := tmp_path / "two").write_bytes(write([1]) + write([2]))
    with path.open("rb") as file:
        assert [load(file), load(file)] == [[1], [2]]
    with pytest.warns(UserWarning, match="after the first saved object"):
        assert load(path) == [1]
    assert "after the first saved object" in converted(path)[1][0]


class Regressor(nn.Module):
    def forward(self, x):
        return self.body(x)


@pytest.mark.parametrize(
    "file", ["cloudpickle.pt", "dill.pt", "plain_cloudpickle.pkl", "plain_dill.pkl"]
)
def test_a_class_saved_by_value_keeps_its_name(file):
    assert "__main__.Regressor" in describe(BROUGHT / file)["unknown_classes"]
    loaded = load(BROUGHT / file, classes={"__main__.Regressor": Regressor})
    model = loaded["model"] if isinstance(loaded, dict) else loaded
    del model.heads  # A Module refuses layers in a plain list.
    assert_gives(model)
    assert "scale" not in model.state_dict()


def test_older_cloudpickle_gives_the_module_with_the_body():
    maker = "cloudpickle.cloudpickle._make_skeleton_class"
    skeleton = files.put(call(maker, name("builtins.type"), "Net", (), {}, "id", None), 1)
    filled = call(
        "cloudpickle.cloudpickle_fast._class_setstate", skeleton, ({"__module__": "m"}, {})
    )
    assert files.load(pickled(files.Ops(filled + b"0h\x01)\x81"))).saved_class == "m.Net"


def test_dills_values_are_what_they_were():
    loaded = load(BROUGHT / "dill.pt")
    assert loaded["mean"].tolist() == [0, 1, 2]
    assert (loaded["seen"], loaded["frozen"]) == ({1, 2}, frozenset({3}))
    assert (loaded["pair"].saved_class, loaded["pair"].saved_args) == ("__main__.Pair", (1, 2))


@pytest.mark.parametrize("protocol", range(6))
def test_a_plain_pickle_at_any_protocol(protocol):
    load_into(model := network(), BROUGHT / f"state_{protocol}.pkl")
    assert_gives(model)
    blobs = {"conv1_w": np.asfortranarray(EXPECTED["input"])}
    for whole, key in (({"blobs": blobs}, "blobs"), ([blobs], 0), (("name", blobs), 1)):
        found = files.load(gzip.compress(pickle.dumps(whole, protocol)))[key]["conv1_w"]
        np.testing.assert_array_equal(found, EXPECTED["input"], strict=True)


@pytest.mark.parametrize("file", ["model_0.pkl", "model_5.pkl", "compiled.pt"])
def test_a_whole_model_runs(file):
    assert_gives(load(BROUGHT / file))


def test_python_2s_text_protocol_holds_any_bytes():
    dtype = b"cnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntb"
    start = b"(dp0\nS'w'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
    data = start + b"(I1\n(I3\nt" + dtype + b"I00\nS'\\xff\\n\\x80'\ntbs."
    assert files.load(data)["w"].tolist() == [255, 10, 128]
    with pytest.raises(CheckpointError, match="Windows line endings"):
        files.load(data.replace(b"\n", b"\r\n"))


def test_old_releases_pickled_their_numbers_as_lists():
    storage = call("torch.FloatStorage", [0.0, 1.0, 2.0])
    view = call("torch._utils._rebuild_tensor", storage, 1, (2,), (1,))
    found = files.load(pickled([view, call("torch.LongTensor", [[1, 2], [3, 4]])]))
    assert [x.tolist() for x in found] == [[1, 2], [[1, 2], [3, 4]]]


def test_a_plain_pickle_runs_nothing(tmp_path):
    found = files.load(pickled(call("os.mkdir", str(tmp_path / "made"))))
    assert found.saved_class == "os.mkdir" and not (tmp_path / "made").exists()


def test_a_traced_model_keeps_its_weights():
    traced = load(BROUGHT / "fx.pt")
    assert isinstance(traced, ModulePlaceholder) and "def forward" in traced._code
    load_into(model := network(), BROUGHT / "fx.pt")
    assert_gives(model)


@pytest.mark.parametrize("file", ["odd_kinds.pt", "odd_kinds_legacy.pt", "odd_kinds.safetensors"])
def test_a_tensor_of_an_unknown_kind_spares_the_rest(file, converted):
    loaded = load(BROUGHT / file)
    assert loaded.pop("bias").tolist() == [1, 1]
    assert loaded and all(isinstance(value, Placeholder) for value in loaded.values())
    assert not any("neither a weight" in note for note in converted(BROUGHT / file)[1])


def test_a_storage_of_an_unknown_class_keeps_all_its_bytes():
    saved = files.storage(6, kind="Odd")
    assert files.load(files.zip_file(saved)).bytes.tobytes() == SIX.tobytes()
    with pytest.raises(CheckpointError, match=r"torch\.OddStorage"):
        files.load(files.legacy_file(saved, {"0": SIX}))


def test_omegaconf_reads_by_attribute_and_item(converted):
    config = load(BROUGHT / "omegaconf.pt")["cfg"]
    assert (config.model.width, config["model"].layers[1].kind) == (5, "conv")
    model = {"width": 5, "layers": [1, {"kind": "conv"}], "head": None, "seed": "???"}
    plain = {"model": model, "width": 5, "run": "w5", "home": "${oc.env:HOME}"}
    assert config == converted(BROUGHT / "omegaconf.pt")[0]["cfg"] == plain


def test_other_formats_are_named_with_the_way_on():
    np.savez(arrays := io.BytesIO(), weight=SIX)
    zips = json.loads((BROUGHT / "members.json").read_text())
    cases = {files.zipped(dict.fromkeys(members, b"")): kind for kind, members in zips.items()}
    cases |= {path.read_bytes(): "joblib.load" for path in BROUGHT.glob("*.joblib")}
    cases |= {arrays.getvalue(): "numpy.load", pickled(files.storage(6)): "pass its folder"}
    assert len(cases) == 6
    for data, advice in cases.items():
        with pytest.raises(CheckpointError, match=advice):
            files.load(data)


def test_a_damaged_ascii_file_is_blamed_by_line():
    with pytest.raises(CheckpointError, match="a number is due, but not there, in line 6"):
        files.load(b"3\n1\n1\n2\n3\nnetwork\n1\n0.5\n")


def test_convert_gives_one_note_for_a_class_and_numbers_as_numbers(converted, tmp_path):
    steps = [files.instance("pipeline.Step", {"n": n}) for n in range(300)]
    losses = files.Ops(pickle.dumps([np.float32(0.5), np.int64(3)], 2)[2:-1])
    (tmp_path / "in").write_bytes(pickled({"steps": steps, "losses": losses}))
    carried, (note,) = converted(tmp_path / "in")
    assert "(300 in all): the class pipeline.Step" in note
    assert [(type(x), x) for x in carried["losses"]] == [(float, 0.5), (int, 3)]


@pytest.fixture
def unzipped(tmp_path):
    legacy_compat.save(STATE, tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "model.pt") as archive:
        archive.extractall(tmp_path / "download")
    return next((tmp_path / "download").iterdir())


def test_an_unzipped_checkpoint(unzipped, converted):
    for folder in (unzipped, unzipped.parent):
        load_into(model := network(), folder)
        assert_gives(model)
    assert describe(unzipped)["format"] == "PyTorch zip, unzipped"
    assert list(converted(unzipped)[0]) == list(STATE)


def test_an_unzipped_checkpoint_reads_nothing_outside_it(unzipped, tmp_path):
    shutil.move(unzipped / "data/0", tmp_path / "secret")
    with pytest.raises(CheckpointError, match="lacks data/0"):
        load(unzipped)
    (unzipped / "data/0").symlink_to(tmp_path / "secret")
    with pytest.raises(CheckpointError, match="is a link"):
        load(unzipped)
    (unzipped / "data.pkl").write_bytes(pickled(files.storage(1, key="../../../secret")))
    with pytest.raises(CheckpointError, match="lacks"):
        load(unzipped)


def sharded(folder, state, kind="safetensors", encoding="utf-8"):
    folder.mkdir()
    places = {key: f"layer-{key.split('.')[0]}.{kind}" for key in state}
    for shard in set(places.values()):
        part = {key: state[key] for key in state if places[key] == shard}
        (legacy_compat.save if kind == "bin" else nn.save)(part, folder / shard)
    index = folder / f"{'pytorch_' * (kind == 'bin')}model.{kind}.index.json"
    index.write_text(json.dumps({"weight_map": places}, indent=2), encoding, newline="\r\n")
    (folder / "config.json").write_text("{}")
    return index


@pytest.mark.parametrize("kind", ["bin", "safetensors"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sharded_model(kind, encoding, tmp_path, converted):
    index = sharded(tmp_path / "model", STATE, kind, encoding)
    for path in (index, index.parent):
        model = network()
        assert load_into(model, path).loaded == list(STATE)
        assert_gives(model)
        assert describe(path)["tensors"] == 4
        assert converted(path)[1] == []
    with pytest.raises(FileExistsError, match="a part of"):
        convert(index, index.with_name(f"layer-0.{kind}"))


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        *((path, "only files in its own folder") for path in ("../x", "/x", "..\\x", "C:x", 5)),
        ("absent.bin", r"1 of its 2 shards are not in its folder: absent\.bin"),
        ("layer-2.safetensors", r"puts 0\.bias in layer-2\.safetensors, which lacks it"),
    ],
)
def test_a_wrong_index_is_refused(shard, cause, tmp_path):
    index = sharded(tmp_path / "model", STATE)
    places = {"0.weight": "layer-0.safetensors", "0.bias": shard}
    index.write_text(json.dumps({"weight_map": places}))
    with pytest.raises(CheckpointError, match=cause):
        load(index)


def test_shards_are_held_one_at_a_time_and_load_all_or_not_at_all(tmp_path):
    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(12)))
    state = {key: np.ones((512, 512), np.float32) for key in model.state_dict()}
    before = np.array(model[0].weight)
    with pytest.raises(RuntimeError, match=r"size mismatch for 11\.weight"):
        load_into(model, sharded(tmp_path / "bad", state | {"11.weight": SIX}))
    with pytest.raises(RuntimeError, match=r"Missing key\(s\) in state_dict: '11\.weight'\."):
        load_into(model, sharded(tmp_path / "short", dict(list(state.items())[:-1])))
    np.testing.assert_array_equal(model[0].weight, before)
    index = sharded(tmp_path / "good", state)
    tracemalloc.start()
    try:
        load_into(model, index)
        weights, peak = tracemalloc.get_traced_memory()
        assert peak < weights + 4 * 2**20
    finally:
        tracemalloc.stop()
    assert all(np.all(weight == 1) for weight in model.state_dict().values())


def test_a_folder_gives_its_usual_file_and_names_its_other_parts(tmp_path):
    with pytest.raises(CheckpointError, match="holds no checkpoint"):
        load(tmp_path)
    nn.save(STATE, tmp_path / "a.safetensors")
    assert list(load(tmp_path)) == list(STATE)
    nn.save({}, tmp_path / "b.safetensors")
    with pytest.raises(CheckpointError, match=r"several checkpoints: a\.safetensors, b\."):
        load(tmp_path)
    (tmp_path / "model.safetensors").symlink_to("a.safetensors")  # As in Hugging Face's cache.
    (tmp_path / "2_Dense").mkdir()
    nn.save({"w": SIX}, tmp_path / "2_Dense/model.safetensors")
    with pytest.warns(UserWarning, match=r"2_Dense/model\.safetensors"):
        assert list(load(tmp_path)) == list(STATE)
