"""The manual's table of old names is complete, and leads to functions that exist."""

import re
from pathlib import Path

import nnfront.functional as F

from .recordings import C_API, CASES, family

MANUAL = (Path(__file__).parents[2] / "docs" / "thnn.md").read_text(encoding="utf-8")


def test_every_op_and_c_module_is_listed():
    old_names = {*map(family, CASES.values()), *(name.partition("_")[0] for name in C_API)}
    assert [name for name in old_names if not re.search(rf"`{name}[`_]", MANUAL)] == []


def test_todays_functions_exist():
    assert [name for name in re.findall(r"`F\.(\w+)", MANUAL) if not hasattr(F, name)] == []
