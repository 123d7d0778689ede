"""The samples that torch ships for its own tests, in one form for layers and for functions."""

import functools
import importlib
import itertools
import math
import os
import random
import warnings
from collections import defaultdict
from dataclasses import dataclass

import hypothesis
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

_SETTING = os.environ.get("TORCH_SAMPLES", "0")
_SEED = 0 if _SETTING == "all" else int(_SETTING)
# For each entry: how many float32 samples a selection takes, and how many of each other dtype.
_MOST = (math.inf if _SETTING == "all" else 10, 1)
_OTHER_DTYPES = (torch.bfloat16, torch.float16, torch.float64, torch.complex64, torch.int32)
# torch's tests put the argument that has a gradient first.
_WEIGHT_FIRST = ("embedding", "embedding_bag")


@dataclass(frozen=True, repr=False)
class Sample:
    """A call of a function, or of a layer if it has a ``constructor``. Both are (args, kwargs)."""

    name: str
    place: str
    dtype: torch.dtype
    constructor: tuple | None
    call: tuple | None
    training: bool = True
    is_error: bool = False

    def __repr__(self):
        calls = [call for call in (self.constructor, self.call) if call is not None]
        return f"{self.place}: {self.name}" + "".join(map(_show_call, calls))


def _show_call(call):
    named = [f"{key}={_show(value)}" for key, value in call[1].items()]
    return f"({', '.join([*map(_show, call[0]), *named])})"


def _show(value):
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)}".removeprefix("torch.")
    if type(value) in (list, tuple):
        return f"[{', '.join(map(_show, value))}]"
    return type(value).__name__ if isinstance(value, torch.nn.Module) else repr(value)


def _imported(name):
    """Only when a test runs: it takes seconds, and replaces the settings of hypothesis."""
    profile = hypothesis.settings.get_current_profile_name()
    with warnings.catch_warnings(action="ignore"):
        module = importlib.import_module(f"torch.testing._internal.{name}")
    hypothesis.settings.load_profile(profile)
    return module


@functools.cache
def layer_entries():
    """``module_db`` by the layer's name."""
    entries = defaultdict(list)
    for entry in _imported("common_modules").module_db:
        entries[entry.module_cls.__name__].append(entry)
    return dict(entries)


@functools.cache
def function_entries():
    """The part of ``op_db`` that is in ``torch.nn.functional``, by the function's name there."""
    entries = defaultdict(list)
    for entry in _imported("common_methods_invocations").op_db:
        for name in (entry.name, *(alias.name for alias in entry.aliases)):
            if name.startswith("nn.functional."):
                entries[name.removeprefix("nn.functional.")].append(entry)
    return dict(entries)


def _selected(samples, most):
    """One from each of ``most`` equal stretches, since neighbours are alike."""
    if len(samples) <= most:
        return samples
    choose = random.Random(f"{_SEED} {samples[0].place}").choice
    edges = [len(samples) * i // most for i in range(most + 1)]
    return [choose(samples[start:end]) for start, end in itertools.pairwise(edges)]


def _over_dtypes(samples_of, dtypes, most):
    main = [dtype for dtype in (torch.float32, torch.int64) if dtype in dtypes][:1]
    for dtype in [*main, *(dtype for dtype in _OTHER_DTYPES if dtype in dtypes)]:
        torch.manual_seed(_SEED)
        random.seed(_SEED)
        samples = list(samples_of(dtype))
        yield from _selected(samples, most[0] if dtype in main else most[1])


def _has_gradients(dtype):
    return dtype.is_floating_point or dtype.is_complex


def _layer_sample(entry, given, place, dtype, **options):
    calls = [x and (x.args, x.kwargs) for x in (given.constructor_input, given.forward_input)]
    return Sample(entry.module_cls.__name__, place, dtype, *calls, **options)


def _of_layer(entry, most):
    def samples_of(dtype):
        for training in (True, False) if entry.train_and_eval_differ else (True,):
            inputs = entry.module_inputs_func(entry, "cpu", dtype, True, training)
            for i, given in enumerate(inputs):
                place = f"{dtype} {'train' if training else 'eval'} {i}"
                yield _layer_sample(entry, given, place, dtype, training=training)

    yield from _over_dtypes(samples_of, {*entry.dtypes, torch.bfloat16}, most)
    if entry.module_error_inputs_func:
        errors = entry.module_error_inputs_func(entry, "cpu", torch.float32, False, True)
        for i, error in enumerate(errors):
            given = error.module_error_input
            yield _layer_sample(entry, given, f"error {i}", torch.float32, is_error=True)


def _function_sample(name, given, place, dtype, **options):
    args = [given.input, *given.args]
    if name in _WEIGHT_FIRST:
        args[:2] = args[1::-1]
    return Sample(name, place, dtype, None, (tuple(args), dict(given.kwargs)), **options)


def _of_function(name, entry, most):
    variant = f"{entry.variant_test_name} ".lstrip()

    def samples_of(dtype):
        # The reference inputs are the samples and, for some entries, many more.
        more = entry.reference_inputs_func if dtype == torch.float32 else None
        inputs = more or entry.sample_inputs_func
        wants_gradients = _has_gradients(dtype) and entry.supports_autograd
        for i, given in enumerate(inputs(entry, "cpu", dtype, wants_gradients)):
            yield _function_sample(name, given, f"{variant}{dtype} {i}", dtype)

    # A variant for cuDNN lists no dtypes for the CPU, though its samples run there.
    yield from _over_dtypes(samples_of, set(entry.dtypes) or {torch.float32}, most)
    errors = entry.error_inputs_func(entry, "cpu") if entry.error_inputs_func else ()
    for i, error in enumerate(errors):
        place = f"{variant}error {i}"
        yield _function_sample(name, error.sample_input, place, torch.float32, is_error=True)


def _listed(entries, samples_of):
    with warnings.catch_warnings(action="ignore"):
        return [sample for entry in entries for sample in samples_of(entry)]


def layer_samples(name, most=_MOST):
    return _listed(layer_entries().get(name, ()), lambda entry: _of_layer(entry, most))


def function_samples(name, most=_MOST):
    return _listed(function_entries().get(name, ()), lambda entry: _of_function(name, entry, most))
