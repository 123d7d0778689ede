"""Times checkpoint loading against torch.load, and measures peak memory. Needs torch and Linux.

Usage: python benchmarks/checkpoint_loading.py [--megabytes 1000] [--tensors 2000] [--repeats 3]

Each measurement is a fresh process that reads from a warm page cache. A load includes summing
every tensor, so that nothing gains by being lazy. The best time and the worst memory count.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MEGABYTE = 10**6
FORMATS = {"legacy": False, "zip": True}


class Measurement(NamedTuple):
    seconds: float
    peak: int
    above_imports: int


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def read_every_byte(state: dict[str, Any]) -> None:
    for tensor in state.values():
        np.asarray(tensor).view(np.uint32).sum(dtype=np.uint32)


def prepare(job: str, path: str) -> Callable[[], object]:
    """Import what a job needs, and return the job."""
    if job == "torch.load":
        import torch

        return lambda: read_every_byte(torch.load(path))
    import legacy_compat
    from legacy_compat._cli import main

    if job == "load":
        return lambda: read_every_byte(legacy_compat.load(path))
    output = [f"{path}.safetensors", "--force"] if job == "convert" else []
    return lambda: main([job, path, *output]) and sys.exit(f"{job} failed")


def measure_here(job: str, path: str) -> Measurement:
    run = prepare(job, path)
    imports, start = memory("VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        run()
    return Measurement(time.perf_counter() - start, memory("VmHWM"), memory("VmHWM") - imports)


def measure(job: str, path: Path, repeats: int) -> Measurement:
    command = [sys.executable, __file__, "--job", job, str(path)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
    seconds, peaks, above_imports = zip(*runs, strict=True)
    return Measurement(min(seconds), max(peaks), max(above_imports))


def write(path: Path, elements: list[int], as_zip: bool) -> None:
    import torch

    state = {f"layer{index}.weight": torch.rand(count) for index, count in enumerate(elements)}
    torch.save(state, path, _use_new_zipfile_serialization=as_zip)


def large_file(path: Path, label: str, megabytes: int, repeats: int) -> None:
    # As in a language model: one large embedding, and many smaller matrices and vectors.
    total = megabytes * MEGABYTE // 4
    write(path, [total // 5, *[total // 125, 1000] * 100], FORMATS[label])
    size = path.stat().st_size
    print(f"\n{label}, {size / MEGABYTE:.0f} MB")
    for job in ("torch.load", "load", "inspect", "convert"):
        seconds, peak, above_imports = measure(job, path, repeats)
        print(
            f"  {job:<11}{seconds:7.3f} s   peak {peak / MEGABYTE:6.0f} MB   "
            f"{above_imports / size:5.2f} of the file above the imports"
        )


def many_tensors(path: Path, label: str, count: int, repeats: int) -> None:
    times: dict[str, list[float]] = {"torch.load": [], "load": [], "convert": []}
    for tensors in (count, 10 * count):
        write(path, [16] * tensors, FORMATS[label])
        for job, seconds in times.items():
            seconds.append(measure(job, path, repeats).seconds)
    print(f"\n{label}, {count:,} and {10 * count:,} small tensors")
    for job, (few, many) in times.items():
        print(f"  {job:<11}{few:7.3f} s {many:7.3f} s   {many / few:5.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--tensors", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(json.dumps(measure_here(*args.job)))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "checkpoint.pth"
        for label in FORMATS:
            large_file(path, label, args.megabytes, args.repeats)
            many_tensors(path, label, args.tensors, args.repeats)


if __name__ == "__main__":
    main()
