"""Seeded mutations of our files each load, or raise a CheckpointError, as recorded here.

Set NNFRONT_FUZZ_ROUNDS to go on with mutants that have no record, in search of other errors.
"""

import io
import os
import random
import warnings
import zipfile

import pytest

import legacy_compat
from legacy_compat import CheckpointError

from .files import BROUGHT, CORPUS, load, zipped
from .test_brought import STATE, sharded
from .test_lua_graphs import LSTM_FILE

ROUNDS = max(int(os.environ.get("NNFRONT_FUZZ_ROUNDS", "0")), 40)
# For each file, which of its first mutants load. A change to a value leaves a valid file.
LOADS = {
    "synthesized_lua/convnet_ascii.t7": "...........+...+..............++....+.++",
    "synthesized_lua/convnet_long4.t7": "...+.+..+++.....+.+..+.+++......+..++..+",
    "synthesized_lua/convnet_long8.t7": "...+...+....+...+.....+.+++.+...+....+..",
    "synthesized_py27/v01_tar.model.pth": ".++.+.....+....++......+...+......+.+...",
    "synthesized_py37/v01_tar_views_cuda.pth": "+...++...+...+.+........................",
    "synthesized_py37/v03_views_variables.pth": "...+........++.........+.+....+..+....+.",
    "torch100_py27/gzip.state.pth.gz": "........................................",
    "torch100_py27/train_adam.pth.tar": ".+.....+..++.......+.....++.....+++.....",
    "torch100_py37/script.pt": ".+..........+.+++.++...+++..++.+++++.+++",
    "torch100_py37/spectral_norm.model.pth": "......+.++...+.+.++..+..+.++....+.....++",
    "torch140_py37/protocol4.model.pth": "..........+.......+...+.................",
    "torch140_py37/sparse.pth": "+....+..............+.....+.........+...",
    "torch160_py37/lstm.model.pth": "........+.......+.+...............++....",
    "torch213_zip/recent_dtypes.pth": "+++.....++....+++..+.+.+.....+......++.+",
    "torch213_zip/script.pt": ".+...+++.++...+..+..+..+...+++...++.++++",
    "torch213_zip/user_class.model.pth": "...+.....+....++..+...++...........+...+",
    "../brought/state_0.pkl": "......+++...+...............+.....+.++..",
    "../brought/model_5.pkl": ".............++.....+.....++..........+.",
    "../brought/plain_dill.pkl": ".+..+.+..+...+.+++.....+.++.+......+....",
    "../brought/cloudpickle.pt": "+.+..+..++...+++.++......+.++...++.+....",
    "../brought/quantized_frozen.pt": "+...+..+++++.+.+..+++...+...+..+.++.+...",
    "../brought/fx.pt": "..............+......+..............+..+",
    "../brought/odd_kinds.pt": "..+++.++.+++..+.+.+...++..+...++........",
    "../brought/odd_kinds.safetensors": ".......+....+...+..+.....+..............",
    "../brought/omegaconf.pt": "......++.+..........+...........+..+..+.",
    "graph": "+++..+.....++++....+....+.+........+.+..",
    "index": "..............+.........................",
    "unzipped": ".+...+.................+..+.....+.+.....",
}
SEEDS = list(LOADS)
EXTREMES = [b"\0", b"\xff", b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0\0\0\x80", b"\x01", b"\x02"]


def mutate(data, rng):
    data = bytearray(data.rstrip(b"\0") or b"\0")  # Most of a small tar is padding.
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                del data[at + 1 : at + rng.choice([2, 9, len(data)])]
            case 1:
                data[at:at] = data[other : other + rng.randrange(1, 40)]
            case 2 | 3:
                extreme = rng.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case 4:
                data[at] = data[other]
            case _:
                data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutant(data, rng):
    if not data.startswith(b"PK") or rng.random() < 0.3:
        return mutate(data, rng) + bytes(len(data) - len(data.rstrip(b"\0")))
    # A zip's checksums would stop every other mutation before it reached a parser.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {path: archive.read(path) for path in archive.namelist()}
    path = rng.choice([path for path in members if path.endswith(("data.pkl", ".json", ".py"))])
    if (
        path.endswith("data.pkl")
        and len(members.get(constants := path[:-8] + "constants.pkl", "")) > 9
    ):
        path = constants
    return zipped(members | {path: mutate(members[path], rng)})


def mutants(data, seed):
    rng = random.Random(seed)
    return (mutant(data, rng) for _ in range(ROUNDS))


def target(seed, folder):
    """The bytes to mutate, and the function that loads them."""
    if seed == "graph":
        return LSTM_FILE, load
    if seed == "index":
        victim = sharded(folder / "model", STATE)
    elif seed == "unzipped":
        with zipfile.ZipFile(BROUGHT / "pruned.pt") as archive:
            archive.extractall(folder)
        victim = folder / "pruned/data.pkl"
    else:
        return (CORPUS / "written" / seed).read_bytes(), load

    def load_folder(data):
        victim.write_bytes(data)
        legacy_compat.load(victim.parent)

    return victim.read_bytes(), load_folder


@pytest.mark.parametrize("seed", SEEDS)
def test_mutants_load_as_recorded(seed, tmp_path):
    original, load_mutant = target(seed, tmp_path)
    outcomes = ""
    for data in mutants(original, seed):
        try:
            with warnings.catch_warnings(action="ignore"):
                load_mutant(data)
            outcomes += "+"
        except CheckpointError as error:
            assert str(error).isprintable()
            outcomes += "."
    assert outcomes[:40] == LOADS[seed]
