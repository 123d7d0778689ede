import argparse
import collections
import dataclasses
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import nnfront as nn
from tests.helpers import mlp

RELEASED = Path(__file__).parent / "data" / "format_1.safetensors"


def checkpoint():
    """What the stored file holds. It was written by `nn.save(checkpoint(), RELEASED)`."""
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    return {
        "model": collections.OrderedDict({"a.weight": matrix.T, "a.count": np.array(2**40)}),
        "model.a": {"weight": matrix.astype(jnp.bfloat16), "empty": np.zeros((0, 2), bool)},
        "optimizer": {"state": {0: {"step": np.float64(3)}}, "betas": (0.9, 0.99), "ids": [0]},
        "key": jax.random.key(5),
        "notes": ["café 模型", None, True, 2**70, float("inf"), {}, {(1, 2): "pair"}],
    }


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert found == expected


def test_a_namespace_and_a_dataclass_come_back_as_dicts(tmp_path):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Run:
        args: argparse.Namespace
        weights: np.ndarray
        betas: tuple = (0.9, 0.99)

    path, weights = tmp_path / "run", np.arange(3.0)
    nn.save([Run(argparse.Namespace(lr=0.1, name=None), weights)], path)
    expected = {"args": {"lr": 0.1, "name": None}, "weights": weights, "betas": (0.9, 0.99)}
    assert_same(nn.load(path), [expected])
    with pytest.raises(TypeError, match=r"Path at 'args\.out'.*str\(\)"):
        nn.save({"args": argparse.Namespace(out=path)}, path)
    with pytest.raises(TypeError, match="type at 'kind'"):
        nn.save({"kind": Run}, path)
    with pytest.raises(TypeError, match="entry of its own"):
        nn.distributed.save(tmp_path / "steps", 1, {"run": argparse.Namespace(model=nn.ReLU())})


def test_a_nested_checkpoint_comes_back_as_it_was(tmp_path):
    nn.save(checkpoint(), tmp_path / "run")
    assert_same(nn.load(tmp_path / "run"), checkpoint())


def test_a_file_of_format_1_opens():
    assert_same(nn.load(RELEASED), checkpoint())


@pytest.mark.parametrize("dtype", ["float16", "uint16", "complex64", "float8_e4m3fn", ">f4"])
def test_uncommon_dtypes_come_back(dtype, tmp_path):
    nn.save(np.arange(3).astype(dtype), tmp_path / "array")
    loaded = nn.load(tmp_path / "array")
    assert loaded.dtype == np.dtype(dtype).newbyteorder("=") and loaded.tolist() == [0, 1, 2]


def test_a_state_dict_with_ties_loads_strictly_in_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    def build(nn):
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        model[2].weight = model[0].weight
        return model

    ours, theirs = build(nn), build(torch.nn)
    nn.save(ours.state_dict(), tmp_path / "model")
    theirs.load_state_dict(load_file(tmp_path / "model"), strict=True)
    assert np.array_equal(theirs[2].weight.detach(), ours[0].weight)


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupted(arrays, path, metadata):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    path = tmp_path / "run"
    nn.save({"epoch": 1}, path)
    with pytest.raises(TypeError, match=r"set at 'a\.0'"):
        nn.save({"a": [set()]}, path)
    monkeypatch.setattr(safetensors.numpy, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nn.save(mlp(), path)
    assert nn.load(path) == {"epoch": 1} and list(tmp_path.iterdir()) == [path]


def test_a_save_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    nn.save({"epoch": 2}, link)
    assert nn.load(target) == {"epoch": 2} and target.stat().st_mode & 0o777 == 0o640


def test_a_checkpoint_that_contains_itself_is_refused(tmp_path):
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        nn.save(loop, tmp_path / "run")


@pytest.mark.parametrize(
    "metadata, message",
    [
        ({"nnfront.version": "2"}, "Upgrade nnfront"),
        ({"nnfront.version": "1", "nnfront.structure": json.dumps({"array": "b"})}, "metadata"),
        ({"nnfront.version": "1", "nnfront.structure": "[" * 100_000}, "metadata"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(metadata, message, tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "run", metadata)
    with pytest.raises(ValueError, match=message):
        nn.load(tmp_path / "run")


def test_other_files(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1)}, tmp_path / "plain")
    assert nn.load(tmp_path / "plain") == {"a": 1}
    (tmp_path / "old.pth").write_bytes(b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.")
    with pytest.raises(ValueError, match=r"legacy_compat\.load"):
        nn.load(tmp_path / "old.pth")


RUN = """
import os, signal, sys, jax, nnfront as nn
path, killed_at = sys.argv[1], int(sys.argv[2])
nn.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
optimizer, start = nn.optim.Adam(model.parameters(), 0.01), 0
if os.path.exists(path):
    saved = nn.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    nn.set_rng_state(saved["random"])
    start = saved["epoch"]

@nn.jit
def step():
    x = jax.random.normal(nn.next_key(), (8, 4))
    nn.backward(lambda: (model(x) ** 2).mean())
    optimizer.step()
    optimizer.zero_grad()

for epoch in range(start, 6):
    step()
    if epoch == killed_at:
        os.kill(os.getpid(), signal.SIGKILL)
    state = {"model": model, "optimizer": optimizer, "random": nn.get_rng_state()}
    nn.save({**state, "epoch": epoch + 1}, path)
"""


@pytest.mark.exhaustive
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    def run(name, killed_at):
        command = [sys.executable, "-c", RUN, tmp_path / name, str(killed_at)]
        return subprocess.run(command, cwd=Path(nn.__file__).parents[1]).returncode

    assert [run("whole", -1), run("resumed", 3), run("resumed", -1)] == [0, -9, 0]
    assert_same(nn.load(tmp_path / "resumed"), nn.load(tmp_path / "whole"))


def test_keys_with_one_hash_are_refused(tmp_path):
    nn.save({n * sys.hash_info.modulus: 0 for n in range(65)}, tmp_path / "run")
    with pytest.raises(ValueError, match="one hash"):
        nn.load(tmp_path / "run")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_an_ordinary_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe"):
        nn.save({"epoch": 1}, tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_mask_is_not_lost(tmp_path):
    with pytest.raises(TypeError, match="masked array at 'a'"):
        nn.save({"a": np.ma.masked_equal([1, 2], 1)}, tmp_path / "run")


def test_a_scaler_is_saved_as_its_state_dict(tmp_path):
    scaler = nn.GradScaler(init_scale=8)
    nn.save({"scaler": scaler}, tmp_path / "run")
    assert nn.load(tmp_path / "run") == {"scaler": scaler.state_dict()}


def test_a_read_only_file_is_not_replaced(tmp_path):
    nn.save([1], path := tmp_path / "best")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as caught:
        nn.save([2], path)
    assert caught.value.filename == str(path) and nn.load(path) == [1]


def test_the_systems_error_comes_with_the_users_path(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**26, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            nn.save(np.zeros(2**26 + 1, np.uint8), tmp_path / "big")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "big"))
    assert os.listdir(tmp_path) == []
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="loop") as caught:
        nn.load(tmp_path / "loop")
    assert caught.value.errno == errno.ELOOP


def test_a_dtype_that_one_side_lacks_is_named(tmp_path):
    with pytest.raises(TypeError, match="'w': safetensors has no dtype int4"):
        nn.save({"w": np.zeros(2, jnp.int4)}, tmp_path / "file")
    with pytest.raises(ValueError, match="'float4' has the dtype F4"):
        nn.load(RELEASED.parents[2] / "checkpoints/corpus/brought/odd_kinds.safetensors")
