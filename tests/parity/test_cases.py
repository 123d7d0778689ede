"""Every case of every table, against torch and its stored outcome.

The usual run has every refusal, and compiles the first case of each layer and function. The other
cases, and most eager runs, are marked `exhaustive`.
"""

import itertools
from contextlib import nullcontext
from pathlib import Path

import jax
import pytest

import nnfront as nn
from tests.helpers import HAS_TORCH, eager

from .cases import FAMILIES, cases_of
from .libraries import Nnfront
from .record import stored_outcomes
from .running import REFUSED, assert_same, attempt, outcome_of, target_of, torch_outcome

CASES = {(family, label): case for family in FAMILIES for label, case in cases_of(family).items()}
# Reversed, so that the first case of each name is the one that stays.
FIRST = {case.name: case for case in reversed(CASES.values()) if case.refusal is None}
LAYERS = (Path(__file__).parent / "torch_nn_layers.txt").read_text().split()
REFUSALS = (ValueError, TypeError, RuntimeError, IndexError)
FINISHED = itertools.count(1)


@pytest.fixture(autouse=True)
def _release_compiled_programs_often():
    """Each compiled program holds memory mappings, of which a process has a limited number."""
    yield
    if next(FINISHED) % 200 == 0:
        jax.clear_caches()


def check(case, expected, transform):
    library = Nnfront()
    target_of(case, library)
    if case.refusal is not None:
        assert expected == REFUSED
        with pytest.raises(REFUSALS, match=case.refusal or None):
            attempt(case, library)
        return
    with pytest.warns() if case.warns else nullcontext():
        assert_same(outcome_of(case, library, transform), expected, case.tolerance)


def runs():
    families_run_eagerly = set()
    for (family, label), case in CASES.items():
        if case.refusal is not None:
            yield pytest.param(family, label, eager, id=f"{family}/{label}")
            continue
        is_first = case is FIRST[case.name]
        if case.compiled:
            marks = () if is_first else pytest.mark.exhaustive
            yield pytest.param(family, label, nn.jit, id=f"{family}/{label}", marks=marks)
        if case.eager or not case.compiled or is_first:
            is_usual = is_first and (not case.compiled or family not in families_run_eagerly)
            families_run_eagerly.add(family)
            marks = () if is_usual else pytest.mark.exhaustive
            yield pytest.param(family, label, eager, id=f"{family}/{label} eagerly", marks=marks)


@pytest.mark.parametrize(("family", "label", "transform"), list(runs()))
def test_case(family, label, transform):
    case, stored = CASES[family, label], stored_outcomes(family).get(label)
    if HAS_TORCH:
        live = torch_outcome(case)
        check(case, live, transform)
    assert stored, f"No stored values. Run `python -m tests.parity.record {family}`."
    if HAS_TORCH:
        assert_same(stored, live, case.tolerance)
    else:
        check(case, stored, transform)


def test_every_layer_has_a_case():
    assert [name for name in LAYERS if name not in FIRST] == []
