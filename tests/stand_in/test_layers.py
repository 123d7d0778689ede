"""The parity tables' cases, run through the stand-in against torch's stored outcomes."""

import itertools
import warnings

import jax
import pytest

from tests.parity.cases import FAMILIES, cases_of
from tests.parity.libraries import Torch
from tests.parity.record import stored_outcomes
from tests.parity.running import assert_same, outcome_of
from tests.stand_in import torch

CASES = {
    (family, label): case
    for family in FAMILIES
    for label, case in cases_of(family).items()
    if case.refusal is None
}
FINISHED = itertools.count(1)


class StandIn(Torch):
    def __init__(self):
        self.torch, self.nn = torch, torch.nn

    def to_numpy(self, array):
        return super().to_numpy(array).copy()


def selection():
    """The first case of each layer and function, and in the usual run of every third family."""
    names, families = set(), set()
    for (family, label), case in CASES.items():
        if case.name not in names:
            is_usual = family not in families and FAMILIES.index(family) % 3 == 0
            marks = () if is_usual else pytest.mark.exhaustive
            yield pytest.param(family, label, id=f"{family}/{label}", marks=marks)
        names.add(case.name)
        families.add(family)


@pytest.mark.parametrize(("family", "label"), list(selection()))
def test_case(family, label):
    if next(FINISHED) % 100 == 0:  # A process has a limited number of memory mappings.
        jax.clear_caches()
    case = CASES[family, label]
    with warnings.catch_warnings(action="ignore" if case.warns else "error"):
        found = outcome_of(case, StandIn())
    assert_same(found, stored_outcomes(family)[label], case.tolerance)
