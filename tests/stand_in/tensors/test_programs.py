"""Random programs of views and writes leave the same values and gradients as in torch."""

import pytest

from tests.stand_in import torch as stand_in

from .calls import differences
from .programs import outcome_of, program_of
from .stored import PROGRAMS

torch = pytest.importorskip("torch")


def check(seeds, length):
    for seed in seeds:
        lines = program_of(torch, seed, length)
        findings = differences(outcome_of(stand_in, lines), outcome_of(torch, lines))
        assert not findings, "\n".join([f"# seed {seed}", *lines])


def test_a_few_programs():
    check(range(PROGRAMS, PROGRAMS + 6), length=16)


@pytest.mark.exhaustive
def test_many_longer_programs():
    check(range(1000, 1150), length=24)
