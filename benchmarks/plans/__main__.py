"""Compile nnfront and hand-written JAX for an H100, and print what each moves and holds."""

import argparse
import os

os.environ["JAX_PLATFORMS"] = "cpu"

from . import rows
from .h100 import plan

parser = argparse.ArgumentParser("python -m benchmarks.plans", description=__doc__)
parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of rows to compile")
parts = parser.parse_args().only

print("| Work | Launches | GB moved | GB of scratch |\n| --- | --- | --- | --- |")
for name, lower in (rows.MODELS | rows.RESAMPLING).items():
    if any(part in name for part in parts):
        ours, by_hand = map(plan, lower())
        print(
            f"| {name} | {ours.launches} / {by_hand.launches} "
            f"| {ours.moved / 1e9:.2f} / {by_hand.moved / 1e9:.2f} "
            f"| {ours.scratch / 1e9:.2f} / {by_hand.scratch / 1e9:.2f} |",
            flush=True,
        )
