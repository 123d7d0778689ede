"""Files that are valid, or that torch itself leaves incomplete, in less common shapes."""

import json
import pickle
import zipfile

import numpy as np
import pytest

import nnfront as nn
from legacy_compat import CheckpointError, load_into
from legacy_compat._checkpoints.converting import convert

from .files import BROUGHT, get, load, module, put, tensor, zip_file, zipped


def test_what_many_models_share_is_searched_once(tmp_path):
    shared = {"words": [None] * 10_000, "table": tensor((2,), (1,))}
    first = module("my.Net", settings=put(shared, 1), mean=put(tensor((3,), (1,)), 2))
    others = [module("my.Net", settings=get(1), mean=get(2))] * 200
    (tmp_path / "in").write_bytes(zip_file([first, *others]))
    convert(tmp_path / "in", tmp_path / "out")
    models = nn.load(tmp_path / "out")
    assert [set(model) for model in models] == [{"mean", "settings.table"}] + [{"mean"}] * 200


@pytest.mark.parametrize("protocol", [0, 1])
@pytest.mark.parametrize("value", [(None, {"a": 1}), ((), [1]), (None, None, "a")])
def test_a_tuple_that_starts_with_nothing(value, protocol):
    assert load(pickle.dumps(value, protocol)) == value


def test_what_a_failed_save_leaves():
    with pytest.raises(CheckpointError, match=r"torch\.save failed"):
        load(zipped({"model/version": b"3", "model/byteorder": b"little"}))


def test_weights_that_torch_left_out_of_a_script_are_named():
    with zipfile.ZipFile(BROUGHT / "frozen.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    code = next(name for name in members if name.endswith(".py"))
    members[code] += b"    weight = ops.prim.ConstantMKLDNNTensor()\n"
    with pytest.warns(UserWarning, match="optimize_for_inference"):
        load(zipped(members))


def test_a_tie_that_an_index_notes_is_loaded_and_converted(tmp_path):
    weight = np.full((2, 2), 3, np.float32)
    nn.save({"0.weight": weight}, tmp_path / "shard")
    notes = {"total_size": 16, "1.weight": "0.weight"}
    index = tmp_path / "model.index.json"
    index.write_text(json.dumps({"metadata": notes, "weight_map": {"0.weight": "shard"}}))
    convert(index, tmp_path / "out")
    assert list(nn.load(tmp_path / "out")) == ["0.weight"]
    for path in index, tmp_path / "out":
        untied = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        assert load_into(untied, path).tied == {"1.weight": "0.weight"}
        np.testing.assert_array_equal(untied[1].weight, weight)
