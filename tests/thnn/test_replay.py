"""Replays what THNN's kernels gave, through every way of calling an op.

For every fourth op, the usual run compiles the last call of each function, as one program in
float32. The other calls, eager calls and float64 are marked `exhaustive`.
"""

import inspect

import jax
import pytest

import legacy_compat
import nnfront as nn

from .recordings import C_API, C_CASES, CASES, SIGNATURES, as_tuple, assert_recorded, decode, family

OPS = sorted({family(case) for case in CASES.values()})
BACKEND = legacy_compat.type2backend["torch.FloatTensor"]


def c_op(case):
    return C_API[case["fn"]].get("op", "threshold")


def variants(name):
    stems = {name, name.removesuffix("_forward")}
    names = {stem + suffix for stem in stems for suffix in ("", "_out", "_")}
    return sorted(names & SIGNATURES.keys() - {name})


def last_calls(cases):
    """The last call of each function, and the calls whose scratch arrays these take."""
    wanted = {case["id"] for case in {case["fn"]: case for case in cases}.values()}
    for case in reversed(cases):
        if case["id"] in wanted:
            wanted.update(a.get("scratch_of") for a in case["args"] if isinstance(a, dict))
    return [case for case in cases if case["id"] in wanted]


class Replay:
    """Makes calls, and keeps what they gave and what was recorded under the same labels."""

    def __init__(self, arrays):
        self.arrays = arrays
        self.earlier, self.actual, self.recorded = {}, {}, {}

    def decode(self, argument):
        if not isinstance(argument, dict):
            return argument
        if "scratch_of" in argument:
            return self.earlier[argument["scratch_of"]][argument["index"]]
        return nn.Buffer() if "empty" in argument else self.arrays[argument["array"]]

    def expect(self, label, value, recorded):
        self.actual[label] = value.value if isinstance(value, nn.Buffer) else value
        self.recorded[label] = recorded

    def call(self, case):
        results = as_tuple(getattr(legacy_compat, case["fn"])(*map(self.decode, case["args"])))
        self.earlier[case["id"]] = results
        for i, (result, recorded) in enumerate(zip(results, case["returns"], strict=True)):
            self.expect(f"{case['id']}: result {i}", result, recorded)

    def call_variant(self, case, name):
        """Call it by keyword, with a Buffer for all that it writes."""
        given = zip(SIGNATURES[case["fn"]]["args"], case["args"], strict=True)
        known = {argument["name"]: self.decode(value) for argument, value in given}
        declared = SIGNATURES[name]["args"]
        written = [argument["name"] for argument in declared if argument["type"] == "Tensor&"]
        for target, recorded in zip(written, case["returns"], strict=False):
            known[target] = None if recorded is None else nn.Buffer(known.get(target))

        keywords = {argument["name"]: known[argument["name"]] for argument in declared}
        results = as_tuple(getattr(legacy_compat, name)(**keywords))
        assert len(results) == SIGNATURES[name]["returns"]
        for i, (result, recorded) in enumerate(zip(results, case["returns"], strict=False)):
            self.expect(f"{case['id']}: result {i} of {name}", result, recorded)
        for target, recorded in zip(written, case["returns"], strict=False):
            self.expect(f"{case['id']}: {target} of {name}", known[target], recorded)

    def call_c(self, case):
        declared = C_API[case["fn"]]["args"]
        args = self.earlier[case["id"]] = list(map(self.decode, case["args"]))
        for i, argument in enumerate(declared):
            if argument["role"] in ("out", "inout") and isinstance(args[i], jax.Array):
                args[i] = nn.Buffer(args[i])
        getattr(BACKEND, case["fn"])(*args)
        for argument, value, given in zip(declared, args, case["args"], strict=True):
            name = argument["name"]
            if name in case["writes"] or isinstance(value, nn.Buffer):
                self.expect(f"{case['id']}: {name}", value, case["writes"].get(name, given))


def replays():
    slow = pytest.mark.exhaustive
    for position, op in enumerate([*OPS, "threshold"]):
        if position % 4 == 0:
            yield pytest.param(op, True, False, last_calls, id=f"compiled-last-{op}")
        yield pytest.param(op, True, False, list, id=f"compiled-float32-{op}", marks=slow)
        yield pytest.param(op, False, False, list, id=f"eager-float32-{op}", marks=slow)
        yield pytest.param(op, False, True, list, id=f"eager-float64-{op}", marks=slow)


@pytest.mark.parametrize(("op", "compiled", "x64", "choose"), list(replays()))
def test_recorded_calls(op, compiled, x64, choose):
    cases = choose([case for case in CASES.values() if family(case) == op and "returns" in case])
    c_cases = choose([case for case in C_CASES.values() if c_op(case) == op])
    last_of_each = {case["fn"]: case for case in cases}.values()
    recorded = {}

    def run(arrays):
        replay = Replay(arrays)
        for case in cases:
            replay.call(case)
        for case in last_of_each if compiled else cases:
            for name in variants(case["fn"]):
                replay.call_variant(case, name)
        for case in c_cases:
            replay.call_c(case)
        recorded.update(replay.recorded)
        return replay.actual

    given = [a for case in cases + c_cases for a in case["args"] if isinstance(a, dict)]
    with jax.enable_x64(x64):
        arrays = {a["array"]: decode(a) for a in given if "array" in a}
        actual = (nn.jit(run) if compiled else run)(arrays)
        assert recorded
        for label, expected in recorded.items():
            assert_recorded(actual[label], expected, label)
    jax.clear_caches()


@pytest.mark.parametrize("id", [id for id, case in CASES.items() if case.get("raises")])
def test_recorded_refusals(id):
    function, args = getattr(legacy_compat, CASES[id]["fn"]), list(map(decode, CASES[id]["args"]))
    inspect.signature(function).bind(*args)
    with pytest.raises((ValueError, IndexError, TypeError)):
        function(*args)


def test_the_replay_reaches_every_recording_and_name():
    assert (len(CASES), len(C_CASES)) == (1307, 214)
    assert {c_op(case) for case in C_CASES.values()} <= {*OPS, "threshold"}
    called = {case["fn"] for case in CASES.values() if "returns" in case}
    assert called.union(*map(variants, called)) == SIGNATURES.keys()
