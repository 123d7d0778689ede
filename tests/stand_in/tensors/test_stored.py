"""The stand-in gives what torch gave when ``stored.py`` recorded it."""

import builtins

import pytest

from tests.stand_in import torch

from . import calls, expressions, programs, stored
from .calls import differences

_PARTS = 10


def _few_in_the_usual_run(count, usual):
    slow = pytest.mark.exhaustive
    return [pytest.param(i, marks=() if i < usual else slow) for i in range(count)]


@pytest.mark.parametrize("part", _few_in_the_usual_run(_PARTS, 1))
def test_samples(part):
    for call, theirs in stored.load()["samples"][part::_PARTS]:
        dtypes = [x.values.dtype for x in call.data()]
        assert not differences(calls.outcome_of(torch, call), theirs, dtypes), call


@pytest.mark.parametrize("line", expressions.LINES, ids=lambda line: line[:30])
def test_expression(line):
    assert not differences(expressions.outcome_of(torch, line), stored.load()["expressions"][line])


@pytest.mark.parametrize("line", expressions.BAD_LINES)
def test_error(line):
    with pytest.raises(getattr(builtins, stored.load()["errors"][line])):
        expressions.outcome_of(torch, line)


@pytest.mark.parametrize("seed", _few_in_the_usual_run(stored.PROGRAMS, 4))
def test_program(seed):
    lines, theirs = stored.load()["programs"][seed]
    assert not differences(programs.outcome_of(torch, lines), theirs), "\n".join(lines)
