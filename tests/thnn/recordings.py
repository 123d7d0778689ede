"""The calls recorded from PyTorch 1.0.0; `data/README.md` describes their format."""

import functools
import json
from pathlib import Path

import jax
import numpy as np

DATA = Path(__file__).parent / "data"
SIGNATURES = json.loads((DATA / "signatures.json").read_text())
C_API = json.loads((DATA / "c_api.json").read_text())
TOLERANCES = {"float32": {"rtol": 1e-4, "atol": 1e-5}, "float64": {"rtol": 1e-9, "atol": 1e-11}}


def _read_cases(name):
    return {case["id"]: case for case in map(json.loads, (DATA / name).read_text().splitlines())}


CASES = _read_cases("cases.jsonl")
C_CASES = _read_cases("c_api_cases.jsonl")


def family(case):
    """The op or the C module of a case."""
    return case["id"].partition("/")[0]


@functools.cache
def _arrays():
    with np.load(DATA / "arrays.npz") as arrays:
        return dict(arrays)


def decode(argument):
    """A literal as it is, and an array in the current precision."""
    return jax.device_put(_arrays()[argument["array"]]) if isinstance(argument, dict) else argument


def assert_recorded(result, recorded, label):
    if recorded is None:
        assert result is None, label
    elif recorded != "scratch":
        actual, expected = np.asarray(result), _arrays()[recorded["array"]]
        assert actual.shape == expected.shape, label
        if expected.dtype.kind == "f":
            assert actual.dtype == jax.dtypes.canonicalize_dtype(float), label
            tolerance = TOLERANCES[actual.dtype.name]
            np.testing.assert_allclose(actual, expected, **tolerance, err_msg=label)
        else:
            assert actual.dtype.kind == "i", label
            np.testing.assert_array_equal(actual, expected, err_msg=label)


def as_tuple(returned):
    return returned if isinstance(returned, tuple) else (returned,)
