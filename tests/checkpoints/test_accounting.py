"""Every storage of every file in the corpus is in what convert writes, or is named as left out."""

import re
import zipfile

import numpy as np
import pytest
import safetensors

from legacy_compat._checkpoints.converting import convert
from legacy_compat._checkpoints.formats import open_checkpoint
from legacy_compat._checkpoints.limits import value_allowance
from legacy_compat._checkpoints.searching import tensors_under
from legacy_compat._checkpoints.tensors import Tensor

from .files import BROUGHT, CORPUS
from .test_corpus import OUTSIDE, entries

FILES = [CORPUS / x["file"] for x in entries(CORPUS) if x["origin"] != "damaged"]
FILES += sorted(x for x in BROUGHT.iterdir() if x.suffix in (".pt", ".ptl", ".pkl", ".safetensors"))
if (OUTSIDE / "public").is_dir():
    FILES += [OUTSIDE / x["file"] for x in entries(OUTSIDE) if x["origin"] == "public"]


def views_by_storage(checkpoint):
    views = {storage: [] for storage in checkpoint.storages if storage.nbytes}
    roots = [("", checkpoint.content), ("", checkpoint.aside)]
    for _, node in tensors_under(roots, value_allowance(2**30), set()):
        if type(node) is Tensor:
            views.get(node.storage, []).append(node)
        elif hasattr(node, "indices"):  # A sparse tensor is written as a dense one.
            for part in (node.values, *node.indices):
                views.get(part.storage, []).append(node)
        elif hasattr(node, "attributes"):
            for part in node.attributes.values():
                views.get(getattr(part, "storage", None), []).append(part)
    return views


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_storage_is_carried_or_named(path, tmp_path):
    notes = convert(path, tmp_path / "out").notes
    written = {
        bytes(x["data"]) for _, x in safetensors.deserialize((tmp_path / "out").read_bytes())
    }
    counts = (re.match(r"([\d,]+) tensors?, ", note) for note in notes)
    named = sum(int(count[1].replace(",", "")) for count in counts if count)
    with open_checkpoint(path) as checkpoint:
        # Such as the shape of a Lua View, which becomes a setting.
        settings = {storage for storage in checkpoint.storages if storage.was_read}
        lost = [
            storage
            for storage, views in views_by_storage(checkpoint).items()
            if not any(np.asarray(view).tobytes() in written for view in views)
        ]
    assert len(set(lost) - settings) <= named
    if zipfile.is_zipfile(path) and "gzip" not in checkpoint.format:
        with zipfile.ZipFile(path) as archive:
            members = [x for x in archive.namelist() if re.search(r"/\d+(\.storage)?$", x)]
        assert len(checkpoint.storages) == len(members)
