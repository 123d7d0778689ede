"""What torch gave for some samples, expressions and programs, so that tests run without it.

``python -m tests.stand_in.tensors.stored`` records them afresh, and needs torch and expecttest.
"""

import builtins
import functools
import json
import lzma
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from . import expressions, programs
from .calls import Call, Constant, Data

_FILE = Path(__file__).with_name("stored.json.xz")
PROGRAMS = 40
# The most elements in the tensors of a stored sample.
_LARGEST = 150


def _encoded(value):
    """JSON has lists, dicts and real numbers. Anything else is a dict of its kind and its parts."""
    if type(value) is list:
        return list(map(_encoded, value))
    if type(value) is dict:
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        parts = [value.dtype.str, value.shape, value.tobytes().hex()]
    elif isinstance(value, (Call, Constant, Data)):
        parts = list(vars(value).values())
    elif isinstance(value, slice):
        parts = [value.start, value.stop, value.step]
    elif isinstance(value, complex):
        parts = [value.real, value.imag]
    elif isinstance(value, tuple) or value is ...:
        parts = [] if value is ... else list(value)
    else:
        return value
    return {"$": type(value).__name__, "parts": _encoded(parts)}


_MAKERS = {
    "ndarray": lambda dtype, shape, text: np.frombuffer(bytes.fromhex(text), dtype).reshape(shape),
    "tuple": lambda *items: items,
    "ellipsis": lambda: ...,
    **{kind.__name__: kind for kind in (Call, Constant, Data, slice, complex)},
}


def _decoded(value):
    return _MAKERS[value["$"]](*value["parts"]) if "$" in value else value


@functools.cache
def load():
    return json.loads(lzma.decompress(_FILE.read_bytes()), object_hook=_decoded)


def _sample_of(catalogue, name):
    """The largest that is small, of the entry's main dtype."""
    found = []
    for sample in catalogue.samples(name, most=(30, 0)):
        call, *_ = catalogue.forms_of(sample) or [None]
        if call is None or not (theirs := catalogue.in_torch(call)):
            continue
        size = max(x.size for x in [*theirs.values(), *(x.values for x in call.data())])
        if size <= 3 * _LARGEST and all(x.dtype != jnp.bfloat16 for x in theirs.values()):
            found.append((abs(size - _LARGEST / 3), call, theirs))
    # One that needs the exact result to be judged, or a declared difference, is of no use here.
    for _, call, theirs in sorted(found, key=lambda x: x[0]):
        if not catalogue.findings_of(call, theirs, find_exact=False):
            return [call, theirs]
    return None


def _error_of(torch, line):
    try:
        expressions.outcome_of(torch, line)
    except Exception as error:
        return next(x.__name__ for x in type(error).__mro__ if hasattr(builtins, x.__name__))
    raise AssertionError(f"torch takes {line}")


def record():
    import jax
    import torch

    from . import catalogue

    jax.config.update("jax_explicit_x64_dtypes", "allow")
    warnings.simplefilter("ignore")
    names = [name for name, found in catalogue.entries().items() if found[0].name == name]
    lines = [programs.program_of(torch, seed) for seed in range(PROGRAMS)]
    recorded = {
        "samples": [x for name in sorted(names) if (x := _sample_of(catalogue, name))],
        "expressions": {x: expressions.outcome_of(torch, x, -1) for x in expressions.LINES},
        "errors": {x: _error_of(torch, x) for x in expressions.BAD_LINES},
        "programs": [[x, programs.outcome_of(torch, x)] for x in lines],
    }
    _FILE.write_bytes(lzma.compress(json.dumps(_encoded(recorded)).encode()))


if __name__ == "__main__":
    record()
