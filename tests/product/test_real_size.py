"""Training as users run it: real sizes, one device and XLA's defaults, unlike the other tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import close

from . import real_size
from .record import STORED

KERNELS = {
    "resnet": {"gather", "spread", "weight_gradient", "collect_at_maxima"},
    "transformer": {"written_out"},
}
every_model = pytest.mark.parametrize("name", real_size.MODELS)


def assert_torchs_losses(losses, name):
    close(losses, json.loads(STORED.read_text())[name], rtol=1e-4, atol=0)


@every_model
def test_training_gives_torchs_losses(name):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_"))}
    printed = subprocess.check_output(
        [sys.executable, "-m", real_size.__name__, name],
        cwd=Path(__file__).parents[2],
        env=environment | {"JAX_PLATFORMS": "cpu"},
        text=True,
    )
    *kernels, last = printed.splitlines()
    found = json.loads(last)
    assert_torchs_losses(found["losses"], name)
    assert found["devices"] == 1
    assert set(kernels) == KERNELS[name]
    # Only Linux keeps scratch memory.
    assert (found["scratch"] > 2**24) == (sys.platform == "linux")


@pytest.mark.exhaustive
@every_model
def test_the_stored_losses_are_current(name):
    assert_torchs_losses(real_size.train_in_torch(name, pytest.importorskip("torch")), name)
