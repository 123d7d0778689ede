"""Values and gradients against torch's, at the default precision.

Every layer and function runs one of the test suite's tiny cases, against torch's stored numbers.
Those with their own kernels on a GPU also run at a real size, against torch in float64 on the CPU.
"""

import re
import traceback
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import nnfront as nn
from tests.parity import Case
from tests.parity.cases import FAMILIES, cases_of
from tests.parity.libraries import Nnfront, Torch
from tests.parity.record import stored_outcomes
from tests.parity.running import assert_same, outcome_of

from .machine import has_gpu, to_host
from .parity_cases import cases
from .results import Result, Task, compare, largest_error

# TF32 puts a product off by about 3e-4 of its largest value, and float32 by less than 2e-6. A
# case's own tolerance, 2e-5 unless it says otherwise, tells the two apart.
_TF32 = 2e-3
# Over 32 time steps it adds up to about 1.4e-3.
_TF32_IF_RECURRENT = 6e-3
# The stored cases compare each value with a typical one, not with the largest.
_TF32_IF_STORED = 1e-2
_CONVOLUTION = re.compile(r"conv(_?transpose)?\dd", re.IGNORECASE)
_RECURRENT = re.compile(r"\b(RNN|LSTM|GRU)\(")
# In the small mode. The test suite runs them all on a CPU.
_ONE_STORED_CASE_IN = 40


class _Ours(Nnfront):
    def __init__(self, small: bool) -> None:
        self.small = small

    def to_numpy(self, array: Any) -> np.ndarray:
        return to_host(getattr(array, "value", array), self.small)

    def weighted_sum(self, output: jax.Array, weights: np.ndarray) -> jax.Array:
        # From a constant cotangent, XLA would work out some gradients as it compiles, on the host.
        return super().weighted_sum(output, jax.lax.optimization_barrier(weights))


class _Torch(Torch):
    """Starts from the same rounded inputs, and goes on in float64 if it is ``exact``."""

    def __init__(self, exact: bool) -> None:
        super().__init__()
        self.exact = exact

    def array(self, values: np.ndarray, dtype: str) -> torch.Tensor:
        tensor = super().array(values, dtype)
        return tensor.double() if self.exact and tensor.is_floating_point() else tensor

    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        return super().to_numpy(array.cpu()).copy()


def _arrays(outcome: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: value for name, value in outcome.items() if not isinstance(value, str)}


def _in_torch(case: Case, exact: bool) -> dict[str, np.ndarray]:
    torch.set_default_dtype(torch.float64 if exact else torch.float32)
    try:
        with torch.device("cuda" if has_gpu() and not exact else "cpu"):
            return _arrays(outcome_of(case, _Torch(exact)))
    finally:
        torch.set_default_dtype(torch.float32)


def tolerance_of(case: Case, is_stored: bool) -> float:
    """As in torch, only convolutions and whole recurrent layers may use TF32 on a GPU."""
    for pattern, for_tf32 in ((_RECURRENT, _TF32_IF_RECURRENT), (_CONVOLUTION, _TF32)):
        if has_gpu() and pattern.search(repr(case)):
            return max(case.tolerance, _TF32_IF_STORED if is_stored else for_tf32)
    return case.tolerance


def _torchs_error(case: Case, wanted: dict[str, np.ndarray]) -> float | None:
    """What torch itself loses on this device, which shows whether a tolerance is fair."""
    try:
        error, _ = largest_error(_in_torch(case, exact=False), wanted)
    except RuntimeError:  # No fault of nnfront's.
        traceback.print_exc()
        return None
    return error if np.isfinite(error) else None


def check_real_size(case: Case, small: bool) -> Iterator[Result]:
    found = _arrays(outcome_of(case, _Ours(small), nn.jit))
    wanted = _in_torch(case, exact=True)
    facts = {"torch's error": _torchs_error(case, wanted)}
    yield compare(repr(case), found, wanted, tolerance_of(case, is_stored=False), **facts)


def _check_stored(family: str, label: str, case: Case, small: bool) -> Iterator[Result]:
    tolerance = tolerance_of(case, is_stored=True)
    with warnings.catch_warnings(action="ignore"):
        found = outcome_of(case, _Ours(small), nn.jit if case.compiled else lambda run: run)
    assert_same(found, stored_outcomes(family)[label], tolerance)
    yield Result(f"{family}/{label}", facts={"allowed": tolerance})


def tasks(small: bool) -> dict[str, Task]:
    first: dict[str, tuple[str, Task]] = {}
    for family in FAMILIES:
        for label, case in cases_of(family).items():
            if case.refusal is None:
                task = partial(_check_stored, family, label, case, small)
                first.setdefault(case.name, (f"{family}/{label}", task))
    stored = list(first.values())[:: _ONE_STORED_CASE_IN if small else 1]
    real_size = {repr(case): partial(check_real_size, case, small) for case in cases(small)}
    return real_size | dict(stored)
