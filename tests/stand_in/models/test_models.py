"""Published packages, installed from PyPI and run unedited beside real torch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import HAS_TORCH

from .cases import CASES

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(not HAS_TORCH, reason="needs torch")]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_are_torchs(name, cache):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("check.py"), "--only", name, "--cache", cache],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"XDG_CACHE_HOME": str(cache), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "1 of 1 cases\n", done.stderr
