"""nnfront inspect and nnfront convert."""

import json
import pickle
import sys
import tracemalloc
import types
from collections import OrderedDict

import jax
import numpy as np
import pytest

import legacy_compat
import nnfront as nn
from legacy_compat._checkpoints import converting
from legacy_compat._cli import main

from .files import CORPUS, SIX, Ops, instance, legacy_file, tensor, zip_file
from .test_corpus import entries
from .test_fuzz import mutants
from .test_safety import doubling

WRITTEN = CORPUS / "written"
TRAINING = WRITTEN / "torch100_py27/train_adam.pth.tar"


@pytest.fixture
def nnfront(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, error = capsys.readouterr()
        assert len(error.splitlines()) == status
        return error or out

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture
def file_of(tmp_path):
    def write(data):
        (tmp_path / "in.pth").write_bytes(data)
        return tmp_path / "in.pth"

    return write


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_inspect(nnfront):
    lines = nnfront("inspect", TRAINING).splitlines()
    assert lines[:2] == ["format: PyTorch legacy stream", "era: PyTorch 0.4 or later, Python 2"]
    assert "unknown classes: argparse.Namespace" in lines
    assert {"    fc1.weight: float32 [5, 4]", "  epoch: 12", "    arch: 'mlp'"} <= set(lines)
    assert "    milestones: list of 2 [30, 60]" in lines


def test_inspect_as_json(nnfront):
    found = json.loads(nnfront("inspect", WRITTEN / "torch160_py37/user_class.model.pth", "--json"))
    assert (found["format"], found["era"]) == ("PyTorch zip", "PyTorch 1.6 to 2.0")
    assert (found["tensors"], found["elements"]) == (9, 56)
    assert found["unknown_classes"] == ["__main__.GatedNet"]
    gate = {"key": "gate", "type": "tensor", "dtype": "float32", "shape": [5]}
    assert found["content"]["children"][0] == gate


def test_every_file_of_the_corpus_is_inspected_and_converted(nnfront, out):
    for entry in entries(CORPUS):
        path, status = CORPUS / entry["file"], int(entry["origin"] == "damaged")
        text = nnfront("inspect", path, "--json", status=status)
        nnfront("convert", path, out, "--force", status=status)
        if status:
            continue
        unknown = json.loads(text)["unknown_classes"]
        assert bool(unknown) == any(word in path.name for word in ("script", "user", "train"))
        converted, loaded = legacy_compat.load(out), legacy_compat.load(path)
        if isinstance(loaded, nn.Module):
            assert list(converted) == list(loaded.state_dict())
            loaded = loaded.state_dict()
        for key, value in loaded.items():
            if hasattr(value, "__array__"):
                np.testing.assert_array_equal(converted[key], np.asarray(value))


def test_a_training_checkpoint_keeps_its_structure(nnfront, out):
    assert "args: the class argparse.Namespace" in nnfront("convert", TRAINING, out)
    expected = legacy_compat.load(TRAINING)
    expected["args"] = vars(expected["args"])
    expected = jax.tree.map(lambda x: x.item() if isinstance(x, np.generic) else x, expected)
    assert_same(nn.load(out), expected)
    assert_same(legacy_compat.load(out), expected)


def test_a_converted_model_loads_strictly_in_torch(nnfront, out):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    path = WRITTEN / "torch100_py27/tied.model.pth"
    nnfront("convert", path, out)
    model = torch.nn.Sequential(torch.nn.Embedding(7, 4), torch.nn.Tanh(), torch.nn.Linear(4, 7))
    model.load_state_dict(load_file(out))
    np.testing.assert_array_equal(model[2].weight.detach(), legacy_compat.load(path)[0].weight)


def test_what_nn_save_wrote_loads_and_converts_alike(nnfront, out, tmp_path):
    saved = {"model": OrderedDict(w=SIX), "best": 2.5, "more": {1: (None, "a", [SIX])}}
    nn.save(saved | {"key": jax.random.key(3)}, out)
    nnfront("convert", out, tmp_path / "again")
    for path in (out, tmp_path / "again"):
        loaded = legacy_compat.load(path)
        assert loaded.pop("key") == jax.random.key(3)
        assert_same(loaded, saved)


def test_convert_says_what_it_leaves_out(nnfront, out, file_of):
    cycle = [b"bytes", 1]
    cycle.append(cycle)
    saved = {"cycle": cycle, "wide": np.ones(1, complex), "code": len, "\udcff": 1, "w": SIX}
    text = nnfront("convert", file_of(legacy_file(Ops(pickle.dumps(saved, 3)[:-1]))), out)
    places = [line.split(":")[0].strip() for line in text.splitlines()[2:]]
    assert places == ["cycle.0", "cycle.2", "wide", "code", r"\udcff"]
    assert_same(nn.load(out), {"cycle": [None, 1, None], "w": SIX})


def test_a_large_sparse_tensor_is_kept_in_parts(nnfront, out, monkeypatch):
    monkeypatch.setattr(converting, "_MAX_DENSE_BYTES", 8)
    path = WRITTEN / "torch160_py37/sparse.pth"
    nnfront("convert", path, out)
    rebuilt = legacy_compat.SparseTensor(**nn.load(out)["coo"])
    np.testing.assert_array_equal(rebuilt.todense(), legacy_compat.load(path)["coo"].todense())


def test_convert_replaces_a_file_only_by_force_and_only_on_success(nnfront, out, file_of):
    out.write_bytes(b"precious")
    assert "--force" in nnfront("convert", TRAINING, out, status=1)
    assert "another name" in nnfront("convert", out, out, "--force", status=1)
    changed = file_of(zip_file(tensor((6,), (1,))).replace(SIX.tobytes(), bytes(24)))
    assert "checksum" in nnfront("convert", changed, out, "--force", status=1)
    assert out.read_bytes() == b"precious"
    assert set(out.parent.iterdir()) == {out, changed}


def test_wrong_paths(nnfront, out, tmp_path):
    assert "absent: No such file" in nnfront("inspect", tmp_path / "absent", status=1)
    assert "not a folder" in nnfront("convert", TRAINING, tmp_path / "absent/out", status=1)
    assert "is a folder" in nnfront("convert", TRAINING, tmp_path, "--force", status=1)


def test_text_from_a_file_stays_text(nnfront, out, file_of):
    escape = "\x1b]0;x\x07\x9b\u202e"
    path = file_of(legacy_file({escape: instance("a.B\x1b[2J", {escape: [escape, b"\x1b"]})}))
    for arguments in (("inspect", path), ("inspect", path, "--json"), ("convert", path, out)):
        assert nnfront(*arguments).replace("\n", "").isprintable()


def test_shared_references_are_not_followed_for_ever(nnfront, out, file_of):
    path = file_of(legacy_file({"x" * 10**5: doubling(60, close=b"l")}))
    assert len(nnfront("inspect", path).splitlines()) < 100
    assert "expands past" in nnfront("convert", path, out, status=1)


def test_memory_does_not_grow_with_the_tensors(nnfront, out, file_of, monkeypatch):
    monkeypatch.setattr(converting, "_PIECE_BYTES", 2**18)
    count = 2**22
    path = file_of(zip_file(tensor((count,), (1,), count=count), np.ones(count, np.float32)))
    tracemalloc.start()
    try:
        nnfront("inspect", path)
        nnfront("convert", path, out)
        assert tracemalloc.get_traced_memory()[1] < count
    finally:
        tracemalloc.stop()


# For each mutant: both commands work, only inspect does, or neither.
SIGNS = {(0, 0): "+", (0, 1): "i", (1, 1): "."}
OUTCOMES = {
    "synthesized_lua/convnet_ascii.t7": "...........+...+..............++....+.++",
    "synthesized_py27/v01_tar.model.pth": ".++.+.....+....++......+...+......+.+...",
    "torch100_py27/gzip.state.pth.gz": "........................................",
    "torch100_py37/spectral_norm.model.pth": "......+.++...+.+.++..+..+.++....+.....++",
    "torch160_py37/lstm.model.pth": "........+.......+.+......i.......i++....",
    "torch213_zip/user_class.model.pth": "...+...i.+....++.i+...++...........+...+",
    "safetensors": "............+..+.+...........+..........",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", OUTCOMES)
def test_mutants_give_their_recorded_status_and_one_message(seed, nnfront, capsys, out, file_of):
    source = WRITTEN / seed
    if seed == "safetensors":
        nnfront("convert", TRAINING, source := out)
    statuses = []
    for data in mutants(source.read_bytes(), seed):
        path = str(file_of(data))
        for arguments in (["inspect", path], ["convert", path, str(out), "--force"]):
            statuses.append(status := main(arguments))
            assert len(capsys.readouterr().err.splitlines()) == status
    pairs = zip(statuses[::2], statuses[1::2], strict=True)
    assert "".join(SIGNS[pair] for pair in pairs)[:40] == OUTCOMES[seed]


def test_demo_runs_the_demo(nnfront, monkeypatch):
    demo = types.SimpleNamespace(run=lambda: print("ran"))
    monkeypatch.setitem(sys.modules, "legacy_compat._demo", demo)
    assert nnfront("demo") == "ran\n"


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"nnfront {nn.__version__}\n"
