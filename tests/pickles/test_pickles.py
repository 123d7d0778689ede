"""Pickles of earlier releases open, and new ones name only what is public."""

import copy
import gzip
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import legacy_compat
import nnfront as nn
import nnfront.functional as F

from . import objects

STORED = pickle.loads(gzip.decompress(objects.STORED.read_bytes()))
LAYERS = [name for name, (_, expected) in STORED.items() if isinstance(expected, dict)]
OTHERS = [name for name in STORED if name not in LAYERS]


class Unpickler(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(objects.__name__ if module == "objects" else module, name)


@pytest.fixture(scope="module")
def others():
    return objects.others()


def through_format_2(value):
    unpickler = Unpickler(pickle.dumps(value))
    loaded = unpickler.load()
    ours = ("nnfront", "_nnfront", "ops", "legacy_compat", "jax._src")
    assert {name for name in unpickler.names if name.startswith(ours)} == {"nnfront.from_pickle"}
    return loaded


def test_every_layer_of_format_1_opens_whole_and_is_stored_by_public_names():
    fresh = objects.layers()
    assert len(LAYERS) >= 139
    for name in LAYERS:
        data, state = STORED[name]
        layer = through_format_2(Unpickler(data).load())
        assert (type(layer), repr(layer)) == (type(fresh[name]), repr(fresh[name]))
        for loaded, built in zip(layer.modules(), fresh[name].modules(), strict=True):
            assert vars(loaded).keys() == vars(built).keys(), name
        np.testing.assert_equal({k: np.asarray(x) for k, x in layer.state_dict().items()}, state)


@pytest.mark.parametrize("name", OTHERS)
def test_what_format_1_stored_computes_what_it_did(name, others):
    (data, expected), (_, use) = STORED[name], others[name]
    loaded = Unpickler(data).load()
    for value in (through_format_2(loaded), loaded):
        np.testing.assert_allclose(use(value), expected, rtol=1e-5, atol=1e-6)


def test_a_compiled_layer_of_format_1_becomes_a_child():
    assert "function.weight" in Unpickler(STORED["compiled child"][0]).load().state_dict()


def test_a_handle_still_removes_its_hook():
    layer = through_format_2(Unpickler(STORED["hooks"][0]).load())
    with_hook = layer(objects.X)
    layer.handle.remove()
    np.testing.assert_array_equal(2 * layer(objects.X), with_hook)


@pytest.mark.parametrize("file", ["user_class.model.pth", "train_adam.pth.tar"])
def test_a_loaded_checkpoint_is_stored_by_public_names(file):
    loaded = legacy_compat.load(objects.CORPUS / "torch100_py37" / file)
    unpickler = Unpickler(pickle.dumps(loaded))
    assert repr(unpickler.load()) == repr(loaded)
    assert not [x for x in unpickler.names if x.startswith(("nnfront._", "legacy_compat._"))]


def test_a_hook_that_format_1_named_otherwise_is_found():
    hook = pickle.loads(b"clegacy_compat._checkpoints.modules.hooks\n_Missing\n.")("no port")
    with pytest.raises(NotImplementedError, match="no port"):
        hook()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_holds_functions_and_arrays_as_they_are(duplicate):
    model = duplicate(objects.Holder(F.gelu))
    assert model.function is F.gelu and model.offset.dtype == jnp.bfloat16
    assert duplicate(nn.utils.rnn.pack_sequence([objects.X])).padded.shape == (4, 1, 2)


def test_a_list_that_two_layers_share_stays_shared():
    model = nn.Sequential(nn.ReLU(), nn.ReLU())
    model[0].cache = model[1].cache = [jnp.ones(1)]
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded[0].cache is loaded[1].cache


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade nnfront"):
        nn.from_pickle(3, "nnfront.Linear")


OPEN_OPS = """
import pickle
for module in ("ops._registry", "_nnfront_ops._registry"):
    assert pickle.loads(f"c{module}\\nget\\n(Vtanh\\ntR.".encode()) is nnfront.ops.tanh
assert b"_registry" not in pickle.dumps(nnfront.ops.tanh)
assert pickle.loads(pickle.dumps(nnfront.ops.tanh)) is nnfront.ops.tanh
"""


@pytest.mark.parametrize("imports", ["ops, nnfront", "nnfront", "nnfront, ops._activation"])
def test_an_op_opens_under_either_order_of_imports(imports):
    environment = {**os.environ, "PYTHONPATH": str(Path(nn.__file__).parents[1])}
    command = [sys.executable, "-c", f"import {imports}{OPEN_OPS}"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
