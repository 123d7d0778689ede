"""Stores torch's outcomes, for machines without it: ``python -m tests.parity.record [FAMILY]``."""

import functools
import gzip
import json
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from .cases import FAMILIES, cases_of
from .running import torch_outcome


def _path(family):
    return Path(__file__).parent / "stored" / f"{family}.json.gz"


def _encode(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "hex": array.tobytes().hex()}


def _decode(entry):
    if "hex" not in entry:
        return entry
    values = np.frombuffer(bytes.fromhex(entry["hex"]), jnp.dtype(entry["dtype"]))
    return values.reshape(entry["shape"])


def record(family):
    outcomes = {}
    for label, case in cases_of(family).items():
        try:
            outcomes[label] = torch_outcome(case)
        except Exception as error:
            error.add_note(f"in {family}/{label}")
            raise
    text = json.dumps(outcomes, default=_encode)
    _path(family).parent.mkdir(exist_ok=True)
    _path(family).write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"{family}: {len(outcomes)} cases, {_path(family).stat().st_size} bytes")


@functools.cache
def stored_outcomes(family):
    if not _path(family).exists():
        return {}
    return json.loads(gzip.decompress(_path(family).read_bytes()), object_hook=_decode)


if __name__ == "__main__":
    for name in sys.argv[1:] or FAMILIES:
        record(name)
