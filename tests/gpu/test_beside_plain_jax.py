import pytest

from benchmarks.plans import rows
from benchmarks.plans.h100 import plan

from . import MIB


@pytest.mark.parametrize("name", rows.MODELS)
def test_a_model_moves_and_holds_about_as_much(name):
    ours, by_hand = map(plan, rows.MODELS[name]())
    assert ours.moved <= 1.1 * by_hand.moved
    assert ours.scratch <= 1.1 * by_hand.scratch


@pytest.mark.parametrize("name", rows.RESAMPLING)
def test_resampling_moves_no_more(name):
    ours, by_hand = map(plan, rows.RESAMPLING[name]())
    assert ours.moved <= by_hand.moved + MIB  # for tables of indices
    assert not ours.scatters
