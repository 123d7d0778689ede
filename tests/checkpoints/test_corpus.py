"""Files written by five releases of torch, and by Lua Torch, load as their manifests record."""

import json
import re

import numpy as np
import pytest

from legacy_compat import CheckpointError, load

from .files import CORPUS
from .manifest_checks import apply_check

# Real Torch7 files belong to other people, so they are used only where they lie beside us.
OUTSIDE = CORPUS.parents[3] / "shared" / "checkpoints"


def entries(folder):
    return json.loads((folder / "manifest.json").read_text(encoding="utf-8"))


def cases(is_damaged):
    chosen = [entry for entry in entries(CORPUS) if (entry["origin"] == "damaged") == is_damaged]
    return pytest.mark.parametrize("entry", chosen, ids=lambda entry: entry["file"])


def check_entry(folder, entry):
    arrays = {}
    if "arrays" in entry:
        with np.load(folder / entry["arrays"]) as archive:
            arrays = dict(archive)
    loaded = load(folder / entry["file"])
    for check in entry["checks"]:
        apply_check(loaded, check, arrays)


@pytest.mark.filterwarnings("ignore:log_softmax. no dim")  # As in torch.
@cases(is_damaged=False)
def test_file_loads_as_recorded(entry):
    check_entry(CORPUS, entry)


@cases(is_damaged=True)
def test_damaged_file_is_refused_with_its_cause(entry):
    path = CORPUS / entry["file"]
    with pytest.raises(CheckpointError) as caught:
        load(path)
    name, _, cause = str(caught.value).partition(": ")
    assert name == str(path)
    assert re.search(entry["checks"][0]["error"], cause, re.IGNORECASE)


@pytest.mark.skipif(not (OUTSIDE / "public").is_dir(), reason="the real Torch7 files are absent")
def test_real_torch7_files():
    public = [entry for entry in entries(OUTSIDE) if entry["origin"] == "public"]
    assert public
    for entry in public:
        check_entry(OUTSIDE, entry)
