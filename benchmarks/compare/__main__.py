"""Run nnfront and its peers in turn, after checking that they compute the same thing."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

# torch needs room on the GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from . import models, report, single_ops, sweep, training
from .timing import OURS

PEERS = [name for name in training.CONTESTANTS if name != OURS]
LIBRARIES = {"torch": "torch", "torch.compile": "torch", "NNX": "flax", "Equinox": "equinox"}
# Each section's work, how it is measured, the peers that have it, and the usual number of rounds.
SECTIONS = {
    "overhead": (models.OVERHEAD, training.measure, ["torch", "NNX", "Equinox", "jax.jit"], 25),
    "resampling": (single_ops.RESAMPLING, single_ops.measure, ["torch", "jax.jit"], 7),
    "convolutions": (single_ops.CONVOLUTIONS, single_ops.measure, ["torch", "jax.jit"], 7),
    "sweep": (sweep.SETTINGS, sweep.measure, ["torch"], 5),
    "losses": (single_ops.LOSSES, single_ops.measure, ["torch"], 7),
    "eager": (single_ops.EAGER, single_ops.measure_eager, [], 7),
    "training": (models.TRAINING, training.measure, PEERS, 7),
    "published": (models.PUBLISHED, training.measure, ["torch"], 7),
    "large": (models.LARGE, training.measure, ["torch", "torch.compile"], 15),
}


def parse_arguments() -> argparse.Namespace:
    usual = [name for name in SECTIONS if name != "large" or jax.default_backend() == "gpu"]
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=usual)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of rows to run")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, help="turns for each contestant")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups in this image file")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    names = [name for section in options.sections for name in SECTIONS[section][0]]
    for part in options.only:
        if not any(part in name for name in names):
            parser.error(f"no row has {part!r} in its name; they are: {'; '.join(names)}")
    return options


def describe_run(peers: list[str]) -> str:
    libraries = dict.fromkeys(LIBRARIES.get(peer, "jax") for peer in [OURS, *peers])
    try:
        versions = ", ".join(f"{name} {metadata.version(name)}" for name in libraries)
    except metadata.PackageNotFoundError as error:
        sys.exit(f'{error}. Run pip install ".[benchmarks]", or choose with --peers.')
    return f"{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores; {versions}"


def main() -> None:
    options = parse_arguments()
    print(describe_run(options.peers), end="\n\n", flush=True)
    rows = []
    for section in options.sections:
        cases, measure, peers, rounds = SECTIONS[section]
        contestants = [OURS, *(peer for peer in peers if peer in options.peers)]
        found = []
        for name in (name for name in cases if any(part in name for part in options.only)):
            print(f"{section}: {name}", file=sys.stderr, flush=True)
            found.append(measure(section, name, cases[name], contestants, options.rounds or rounds))
            if options.json:
                options.json.write_text(json.dumps([*map(dataclasses.asdict, rows + found)]))
        if section == "sweep":
            found.sort(key=lambda row: row.speedup.get("torch", 1))
        if found:
            print(report.tables(found), flush=True)
        if section == "sweep" and "torch" in contestants:
            for family, names in sweep.FAMILIES.items():
                print(report.summary(family, [row for row in found if row.name in names], "torch"))
        rows += found
    if options.chart:
        report.draw_chart([row for row in rows if row.section != "sweep"] or rows, options.chart)


# An empty cache, so that torch.compile's first call really compiles.
with tempfile.TemporaryDirectory() as cache:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
    main()
