"""Comparing the two libraries on one sample. A *finding* is a line on how they differ."""

import dataclasses
import dis
import math
import re
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nnfront as nn
from tests.helpers import eager

from . import in_nnfront, in_torch
from .trees import map_leaves

torch = pytest.importorskip("torch")

_OURS = tuple(str(Path(nn.__file__).parents[1] / name) for name in ("nnfront", "ops"))
# The error allowed, relative to each value plus its array's typical size, as in tests/parity.
_TOLERANCES = {2: 0, 4: 2e-5, 8: 1e-11}
# These draw even where torch need not, take a module, or get their shape from the values.
_NOT_PURE = "dropout|rrelu|fractional|with_distance|one_hot"


class TorchCannot(Exception):
    """torch has no kernel for this sample's dtype."""


def findings_of(sample, transform=None):
    dtypes = [sample.dtype]
    map_leaves(lambda x: dtypes.append(getattr(x, "dtype", x)), (sample.constructor, sample.call))
    with jax.enable_x64(any(dtype is torch.float64 for dtype in dtypes)), warnings.catch_warnings():
        # The samples include doubtful calls, at which both libraries warn.
        warnings.simplefilter("ignore", UserWarning)
        if sample.is_error:
            return _findings_on_error(sample)
        return _findings_on_values(sample, transform)


def _findings_on_error(sample):
    with warnings.catch_warnings(action="ignore"):
        assert in_torch.refuses(sample), f"torch takes {sample}"
    findings = set()
    for transform in eager, nn.jit:
        try:
            in_nnfront.attempt(sample, transform)
            findings.add("takes it")
        except Exception as error:
            if not _is_deliberate(error):
                findings.add(f"fails with {_described(error)}")
    return sorted(findings)


def _is_deliberate(error):
    """Whether a ``raise`` of ours made it, and not a failure somewhere in JAX or NumPy."""
    place = error.__traceback__
    while place.tb_next:
        place = place.tb_next
    code = place.tb_frame.f_code
    is_raise = dis.opname[code.co_code[place.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and code.co_filename.startswith(_OURS)


def _described(error):
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _reference_of(sample, cotangents=None):
    with warnings.catch_warnings(action="ignore"):
        return in_torch.reference_of(sample, cotangents)


def _findings_on_values(sample, transform):
    try:
        reference = _reference_of(sample)
    except RuntimeError as error:
        if sample.dtype != torch.float32 and "not implemented for" in str(error):
            raise TorchCannot from error
        raise
    try:
        ours = in_nnfront.outcome_of(sample, reference, transform or _quickest(sample, reference))
    except Exception as error:
        return [f"{'refuses' if _is_deliberate(error) else 'fails'} with {_described(error)}"]
    theirs = reference.outcome
    if ours.keys() != theirs.keys():
        return [f"gives {sorted(ours)}, and torch {sorted(theirs)}"]
    findings = [
        f"{name} is {_type(ours[name])}, and torch's {_type(theirs[name])}"
        for name in theirs
        if _type(ours[name]) != _type(theirs[name])
    ]
    if findings:
        return findings
    if reference.is_random:
        # The streams differ, so the values are compared with the chance taken out.
        certain = _without_chance(sample)
        return _findings_on_values(certain, transform) if certain else []
    return _differences(sample, reference, ours)


def _quickest(sample, reference):
    """Plain ``jax.jit`` takes half the time of the others, but carries no state and no stream."""
    is_pure = sample.constructor is None and not re.search(_NOT_PURE, sample.name)
    return jax.jit if is_pure and not reference.is_random else eager


def _without_chance(sample):
    if sample.constructor is not None and sample.training:
        return dataclasses.replace(sample, training=False)
    args, kwargs = sample.call
    if sample.name == "multi_head_attention_forward":
        return dataclasses.replace(sample, call=(args, kwargs | {"training": False}))
    if kwargs.get("dropout_p"):
        return dataclasses.replace(sample, call=(args, kwargs | {"dropout_p": 0.0}))
    if sample.name.startswith("fractional"):
        dims = int(sample.name[-2])
        planes = (1, *args[0].shape[:-dims])[-2:]
        if math.prod(planes):
            fixed = {"_random_samples": torch.rand(*planes, dims).to(sample.dtype)}
            return dataclasses.replace(sample, call=(args, kwargs | fixed))
    return None


def _type(array):
    return f"{array.dtype}{list(array.shape)}".replace("int64", "int32")


def _differences(sample, reference, ours):
    theirs = reference.outcome
    doubtful = [name for name in theirs if _error(ours[name], theirs[name], sample).max() > 1]
    if not doubtful:
        return []
    # Where the two round differently, we must be as near to the exact result as torch is.
    exact = _reference_of(sample, reference.cotangents).outcome
    findings = []
    for name in doubtful:
        error, torchs = (_error(x[name], exact[name], sample) for x in (ours, theirs))
        if error.max() > max(1, 2 * torchs[np.isfinite(torchs)].max(initial=0)):
            worst = error.argmax()
            found, wanted = (x[name].flat[worst] for x in (ours, theirs))
            findings.append(f"{name} has {found}, and torch's {wanted}")
    return findings


def _error(found, wanted, sample):
    """Of each element, in units of what is allowed."""
    if not found.size:
        return np.zeros(1)
    if not jnp.issubdtype(found.dtype, jnp.inexact):
        return np.where(found == wanted, 0, np.inf).ravel()
    # A wide result is only as exact as the narrow input's arithmetic.
    dtypes = [found.dtype, in_nnfront.translated(sample.dtype)]
    limits = [jnp.finfo(x) for x in dtypes if jnp.issubdtype(x, jnp.inexact)]
    allowed = max(max(_TOLERANCES[x.bits // 8], 2 * float(x.eps)) for x in limits)
    found, wanted = (x.astype(np.complex128).ravel() for x in (found, wanted))
    sizes = np.abs(wanted[np.isfinite(wanted)])
    typical = max(np.median(sizes), 1) if sizes.size else 1
    with np.errstate(all="ignore"):
        error = np.abs(found - wanted) / (allowed * (np.abs(wanted) + typical))
    is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(is_same, 0, np.where(np.isnan(error), np.inf, error))
