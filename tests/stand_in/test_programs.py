import gzip
import json

import pytest

from tests.helpers import near
from tests.stand_in import torch

from .programs import PROGRAMS, plain
from .record import STORED

OUTCOMES = json.loads(gzip.decompress(STORED.read_bytes()))


def assert_same(found, expected):
    if isinstance(expected, dict) and "values" in expected:
        assert found["type"] == expected["type"]
        near(found["values"], expected["values"])
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_does_what_torch_did(name):
    assert_same(plain(PROGRAMS[name](torch)), OUTCOMES[name])
