"""The samples of torch's ``op_db``, as calls of the stand-in's table entries."""

import dataclasses
import functools
import math
import os
import random
import re
import warnings
from collections import defaultdict

import numpy as np

from tests.stand_in import torch as stand_in
from tests.torch_samples.catalogue import _imported, _selected, torch

from .calls import Call, Constant, Data, differences, doubled, outcome_of, values_of
from .entries import NAMES, RANDOM

_SETTING = os.environ.get("TORCH_SAMPLES", "0")
_SEED = 0 if _SETTING == "all" else int(_SETTING)
# For each entry: how many samples a selection takes of its main dtype, and of each other one.
MOST = (math.inf, 2) if _SETTING == "all" else (4, 1)
# A selection takes this many of an entry's other dtypes.
_MOST_DTYPES = math.inf if _SETTING == "all" else 2
_DTYPES = (
    *(torch.float32, torch.int64, torch.bool, torch.float64, torch.bfloat16, torch.float16),
    *(torch.complex64, torch.uint8),
)
# These need a matrix of full rank or a sorted sequence, or spread a NaN as their algorithm goes.
_KEEP_THEIR_VALUES = r"linalg\.(?!.*norm)|fft|i?stft|svd|chol|.*inverse|qr|matrix_|.*det$|.*sorted"
_KEEP_THEIR_VALUES += "|bucketize|triangular"
_SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1, -1])


@functools.cache
def entries():
    """``op_db`` by each name that the tables have too."""
    found = defaultdict(list)
    for entry in _imported("common_methods_invocations").op_db:
        for name in (entry.name, *(alias.name for alias in entry.aliases)):
            # The samples of this variant are factors of the matrix, for a test of torch's own.
            if (name, entry.variant_test_name) == ("linalg.pinv", "singular"):
                continue
            if (name in NAMES or f"{name}_" in NAMES) and name not in RANDOM:
                found[name].append(entry)
    return dict(found)


def _plain(value):
    if isinstance(value, torch.Tensor):
        return Data(values_of(torch, value), value.requires_grad)
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return Constant(str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return str(value)
    return tuple(value) if isinstance(value, torch.Size) else value


# The samples of these give their arguments in another order than torch takes them.
_ORDERS = {
    "einsum": lambda operands, equation: (equation, operands),
    "where": lambda input, condition, other: (condition, input, other),
}


def _call_of(name, sample, place):
    args = (sample.input, *sample.args)
    if name in _ORDERS and "error" not in place:
        args = _ORDERS[name](*args)
    return Call(name, args, dict(sample.kwargs), place=place).mapped(_plain)


def _of_entry(name, entry, most):
    main, *others = [dtype for dtype in _DTYPES if dtype in entry.dtypes]
    if len(others) > _MOST_DTYPES:
        others = random.Random(f"{_SEED} {entry.name}").sample(others, _MOST_DTYPES)
    for dtype in [main, *others] if most[1] else [main]:
        torch.manual_seed(_SEED)
        random.seed(_SEED)
        np.random.seed(_SEED)
        has_gradients = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        samples = entry.sample_inputs_func(entry, "cpu", dtype, has_gradients)
        place = f"{entry.full_name} {str(dtype).removeprefix('torch.')}"
        calls = [_call_of(name, x, f"{place} {i}") for i, x in enumerate(samples)]
        yield from _selected(calls, most[0] if dtype == main else most[1])


def samples(name, most=MOST):
    with warnings.catch_warnings(action="ignore"):
        return [call for entry in entries()[name] for call in _of_entry(name, entry, most)]


def bad_samples(name):
    """Those that torch refuses."""
    found = []
    with warnings.catch_warnings(action="ignore"):
        for entry in entries()[name]:
            errors = entry.error_inputs_func(entry, "cpu") if entry.error_inputs_func else ()
            for i, error in enumerate(errors):
                try:
                    call = _call_of(name, error.sample_input, f"error {i}")
                except (TypeError, ValueError, RuntimeError):  # NumPy cannot hold its tensor.
                    continue
                found += [x for x in forms_of(call)[:1] if in_torch(x) is None]
    return found


def forms_of(call):
    """The call in each form that both libraries have."""
    name, forms = call.name, []
    if "." in name or (hasattr(stand_in, name) and callable(getattr(torch, name, None))):
        forms.append("function")
    if call.args and isinstance(call.args[0], Data):
        for form, method in ("method", name), ("in-place", f"{name}_"):
            if hasattr(stand_in.Tensor, method) and hasattr(torch.Tensor, method):
                forms.append(form)
    if "function" in forms and "out" not in call.kwargs:
        forms.append("out")
    return [dataclasses.replace(call, form=form) for form in forms]


def _with_floats(call, label, change):
    def convert(value):
        is_float = isinstance(value, Data) and value.values.dtype == np.float32
        return change(value) if is_float else value

    return dataclasses.replace(call.mapped(convert), place=f"{call.place} {label}")


def with_ties(call):
    """Small whole numbers, which hit the kinks. The shapes stay, so nothing new is compiled."""

    def rounded(data):
        return Data(np.array(np.round(data.values / 4) + 0.0), data.requires_grad)

    return _with_floats(call, "ties", rounded)


def with_special_values(call):
    generator = np.random.default_rng(_SEED)

    def sprinkled(data):
        shape = data.values.shape
        special = generator.choice(_SPECIAL, shape).astype(np.float32)
        return Data(np.where(generator.random(shape) < 0.3, special, data.values))

    return _with_floats(call, "special", sprinkled)


def variants_of(call):
    """Each form and, for float32, the first form with other values."""
    forms = forms_of(call)
    has_floats = any(x.values.dtype == np.float32 for x in call.data())
    if forms and has_floats and not re.match(_KEEP_THEIR_VALUES, call.name):
        return [*forms, with_ties(forms[0]), with_special_values(forms[0])]
    return forms


def in_torch(call):
    """None if torch refuses it."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return outcome_of(torch, call)
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError):
            return None


def findings_of(call, theirs, find_exact=True):
    """A line for each way in which the stand-in differs from torch's outcome."""
    try:
        ours = outcome_of(stand_in, call)
    except Exception as error:
        return [f"raises {type(error).__name__}: {str(error).partition(chr(10))[0]}"]
    exact = functools.cache(lambda: in_torch(call.mapped(doubled)) or {}) if find_exact else None
    return differences(ours, theirs, [x.values.dtype for x in call.data()], exact)
