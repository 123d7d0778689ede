"""Every public signature has torch's names, order, kinds and defaults."""

import re

import pytest

import nnfront as nn
from tests.helpers import read_stored

from .signatures import PATH, describe_torch, ours, parameters_of

TORCH = read_stored(PATH)
EXCEPTIONS = {
    r"Lazy\w+\.initialize_parameters": "all take further arguments, as torch's convolutions do",
    r"Module\.__init__": "torch's *args and **kwargs only serve to raise an error",
    r"Module\.register_(forward|full_backward)(_pre)?_hook": "host=True is added",
    r"Module\.state_dict": "the deprecated positional arguments are gone",
    r"optim\.\w+\.step": "it takes gradients by name in place of a closure",
    r"optim\.swa_utils\.AveragedModel\.__init__": "decay= is added",
    r"utils\.rnn\.PackedSequence\.(to|cpu|cuda)": "torch passes on *args and **kwargs",
}


def test_the_stored_signatures_are_current():
    pytest.importorskip("torch")
    assert describe_torch() == TORCH, "Run `python -m tests.parity.signatures`."


def test_signatures_are_those_of_torch():
    differences, used = [], set()
    for path, wanted in TORCH["signatures"].items():
        found = parameters_of(ours(path))
        if found != wanted:
            excuses = {pattern for pattern in EXCEPTIONS if re.fullmatch(pattern, path)}
            used |= excuses
            if not excuses:
                differences.append(f"{path}\n  ours:  {found}\n  torch: {wanted}")
    assert not differences, "\n".join(differences)
    assert used == EXCEPTIONS.keys()


def test_every_initialiser_is_there():
    assert set(TORCH["initialisers"]) <= set(nn.init.__all__)
