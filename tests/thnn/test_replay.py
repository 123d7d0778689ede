"""Replays what THNN's kernels gave, through every way of calling an op.

All that concerns one op is one test, so that its calls share their compiled programs.
"""

import inspect

import jax
import numpy as np
import pytest

import legacy_compat
import nnfront as nn

from .recordings import (
    C_API,
    C_CASES,
    CASES,
    SIGNATURES,
    as_tuple,
    assert_recorded,
    decode,
    family,
)

OPS = sorted({family(case) for case in CASES.values()})
BACKEND = legacy_compat.type2backend["torch.FloatTensor"]


def c_op(case):
    return C_API[case["fn"]].get("op", "threshold")


def check_refusal(case):
    function, args = getattr(legacy_compat, case["fn"]), list(map(decode, case["args"]))
    inspect.signature(function).bind(*args)
    with pytest.raises((ValueError, IndexError, TypeError)):
        function(*args)


def check_variant(name, case, args):
    """Call a variant of the case's function by keyword, with a Buffer for all that it writes."""
    declared = SIGNATURES[case["fn"]]["args"]
    known = {argument["name"]: value for argument, value in zip(declared, args, strict=True)}
    names = [argument["name"] for argument in SIGNATURES[name]["args"]]
    written = [a["name"] for a in SIGNATURES[name]["args"] if a["type"] == "Tensor&"]
    for target, recorded in zip(written, case["returns"], strict=False):
        known[target] = None if recorded is None else nn.Buffer(known.get(target))

    results = as_tuple(getattr(legacy_compat, name)(**{key: known[key] for key in names}))
    assert len(results) == SIGNATURES[name]["returns"]
    for result, recorded in zip(results, case["returns"], strict=False):
        assert_recorded(result, recorded, f"{case['id']} through {name}")
    for target, recorded in zip(written, case["returns"], strict=False):
        assert_recorded(known[target], recorded, f"{case['id']}: {target} of {name}")
    return results


def variants(name):
    stems = {name, name.removesuffix("_forward")}
    names = {stem + suffix for stem in stems for suffix in ("", "_out", "_")}
    return sorted(names & SIGNATURES.keys() - {name})


def check_c_call(case, earlier):
    declared = C_API[case["fn"]]["args"]
    args = [decode(argument, earlier) for argument in case["args"]]
    for i, argument in enumerate(declared):
        if argument["role"] in ("out", "inout") and isinstance(args[i], jax.Array):
            args[i] = nn.Buffer(args[i])
    getattr(BACKEND, case["fn"])(*args)
    for argument, value, given in zip(declared, args, case["args"], strict=True):
        name = argument["name"]
        if name in case["writes"]:
            assert_recorded(value, case["writes"][name], f"{case['id']}: {name}")
        elif isinstance(value, nn.Buffer):
            np.testing.assert_array_equal(value, decode(given, earlier))
    return args


@pytest.fixture(params=["float32", pytest.param("float64", marks=pytest.mark.exhaustive)])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield
    jax.clear_caches()


@pytest.mark.parametrize("op", [*OPS, "threshold"])
def test_recorded_calls(op, precision):
    earlier = {}
    for id, case in CASES.items():
        if family(case) != op:
            continue
        if case.get("raises"):
            check_refusal(case)
            continue
        args = [decode(argument, earlier) for argument in case["args"]]
        earlier[id] = as_tuple(getattr(legacy_compat, case["fn"])(*args))
        for result, recorded in zip(earlier[id], case["returns"], strict=True):
            assert_recorded(result, recorded, id)
        for name in variants(case["fn"]):
            check_variant(name, case, args)

    for id, case in C_CASES.items():
        if c_op(case) == op:
            earlier[id] = check_c_call(case, earlier)
    assert earlier


def test_the_replay_reaches_every_recording_and_name():
    assert (len(CASES), len(C_CASES)) == (1307, 214)
    assert {c_op(case) for case in C_CASES.values()} <= {*OPS, "threshold"}
    called = {case["fn"] for case in CASES.values() if not case.get("raises")}
    assert called.union(*map(variants, called)) == SIGNATURES.keys()
