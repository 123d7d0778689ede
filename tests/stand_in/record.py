"""Stores what real torch gives for each program: `python -m tests.stand_in.record`."""

import gzip
import json
import warnings
from pathlib import Path

from .programs import PROGRAMS, plain

STORED = Path(__file__).with_name("programs.json.gz")

if __name__ == "__main__":
    import torch

    with warnings.catch_warnings(action="ignore"):
        outcomes = {name: plain(program(torch)) for name, program in PROGRAMS.items()}
    STORED.write_bytes(gzip.compress(json.dumps(outcomes).encode(), mtime=0))
