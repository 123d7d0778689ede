"""The tables' entries do what torch does on the samples and error inputs of its ``op_db``.

Each entry gives a seeded selection of its samples. ``TORCH_SAMPLES=7`` is another seed, and
``TORCH_SAMPLES=all`` runs every sample of an entry's main dtype, and two of each other one.
"""

import re

import jax
import pytest

from tests.stand_in import torch as stand_in

from . import catalogue, expressions
from .calls import outcome_of
from .declared import DIFFERENCES
from .entries import NAMES, NOT_COMPARED, RANDOM

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.exhaustive

# The tests go by our names, since torch's list takes too long to import in every collection.
STEMS = sorted({re.sub(r"(?<!_)_$", "", name) for name in NAMES})


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def findings_on_error(call):
    try:
        outcome_of(stand_in, call)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return []
    return ["takes it"]


def undeclared(call, findings):
    declared = next((x for x in DIFFERENCES if findings and x.covers(call, findings)), None)
    if declared is None:
        return [f"{call} {finding}" for finding in findings]
    if declared.amended is None:
        return []
    amended = declared.amended(call)
    return catalogue.findings_of(amended, catalogue.in_torch(amended))


@pytest.mark.parametrize("initial", sorted({name[:2] for name in STEMS}))
def test_samples(initial, record_property):
    problems, total = [], 0
    for name in [x for x in STEMS if x[:2] == initial and x in catalogue.entries()]:
        count = 0
        for sample in catalogue.samples(name):
            for call in catalogue.variants_of(sample):
                if (theirs := catalogue.in_torch(call)) is not None:
                    problems += undeclared(call, catalogue.findings_of(call, theirs))
                    count, total = count + 1, total + 1
                    if total % 1000 == 0:  # Each program holds memory mappings, which are few.
                        jax.clear_caches()
        for call in catalogue.bad_samples(name):
            problems += undeclared(call, findings_on_error(call))
        if not count:
            problems.append(f"torch takes no sample of {name}")
    record_property("calls", total)
    jax.clear_caches()
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def test_no_entry_is_left_out():
    sampled = {f"{name}{end}" for name in catalogue.entries() for end in ("", "_")}
    lines = "\n".join(x.partition(" ~ ")[0] for x in expressions.LINES + expressions.BAD_LINES)
    written = {name for name in NAMES if re.search(rf"\.{re.escape(name)}\b", lines)}
    assert set(NAMES) - sampled - written - RANDOM == NOT_COMPARED.keys()


def test_a_wrong_result_is_found(monkeypatch):
    call = next(x for x in catalogue.samples("sin") if x.args[0].requires_grad)
    right, theirs = stand_in.sin, catalogue.in_torch(call)
    wrong = {
        "result has": lambda x: right(x) + 0.001,
        "gradient 0 has": lambda x: right(2 * x - x.detach()),
        "result is float64": lambda x: right(x).double(),
    }
    for expected, function in wrong.items():
        monkeypatch.setattr(stand_in, "sin", function)
        (finding,) = catalogue.findings_of(call, theirs)
        assert finding.startswith(expected)
