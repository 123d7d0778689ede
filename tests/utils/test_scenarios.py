"""Parametrizations, pruning, lazy layers and fusion give torch's keys, text and numbers."""

import pytest

import nnfront as nn
from tests.helpers import eager, read_stored
from tests.parity.running import assert_same

from .scenarios import PATH, SCENARIOS, USUAL, Kit

STORED = read_stored(PATH)
TOLERANCE = 2e-5


def runs():
    for name in SCENARIOS:
        marks = () if name in USUAL else pytest.mark.exhaustive
        yield pytest.param(name, nn.jit, id=name, marks=marks)
        yield pytest.param(name, eager, id=f"{name} eagerly", marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(("name", "transform"), list(runs()))
def test_scenario(name, transform):
    nn.manual_seed(0)
    assert_same(SCENARIOS[name](Kit(False, transform)), STORED[name], TOLERANCE)


@pytest.mark.exhaustive
def test_the_stored_values_are_current():
    pytest.importorskip("torch")
    assert STORED.keys() == SCENARIOS.keys(), "Run `python -m tests.utils.scenarios`."
    for name, run in SCENARIOS.items():
        assert_same(run(Kit(is_torch=True)), STORED[name], TOLERANCE)
