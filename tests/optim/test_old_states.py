"""States that old versions of torch really saved, with `write_old_states.py`."""

import functools
from pathlib import Path

import jax.numpy as jnp
import pytest

import legacy_compat
import nnfront as nn
from tests.helpers import close

from .write_old_states import OPTIMIZERS, SCHEDULERS, minimise, options, schedule

every_version = pytest.mark.parametrize("version", ["1.0.0", "1.4.0", "1.12.1"])


@functools.cache
def saved_by(version):
    return legacy_compat.load(Path(__file__).parent / "stored" / f"torch{version}.pth")


@every_version
def test_optimizers_go_on_as_they_did(version):
    saved = {name: x for name, x in saved_by(version).items() if name in OPTIMIZERS}
    assert len(saved) >= 6
    for name, theirs in saved.items():
        optimizer = getattr(nn.optim, name)(
            [nn.Parameter(jnp.array(theirs["start"]))], **options(name)
        )
        optimizer.load_state_dict(theirs["optimizer"])
        close(minimise(optimizer, nn.backward, 8, 12), theirs["end"], err_msg=name)


@every_version
def test_schedulers_go_on_as_they_did(version):
    saved = {name: x for name, x in saved_by(version).items() if name in SCHEDULERS}
    assert len(saved) >= 6
    for name, theirs in saved.items():
        optimizer = nn.optim.SGD([nn.Parameter(jnp.ones(2))])
        optimizer.load_state_dict(theirs["optimizer"])
        scheduler = getattr(nn.optim.lr_scheduler, name)(optimizer, *SCHEDULERS[name])
        scheduler.load_state_dict(theirs["scheduler"])
        close(schedule(scheduler, 20, 40), theirs["rates"], 1e-9, 0, err_msg=name)
