"""Take a GPU through parity with torch, attention, the demo, and two timed training steps."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from .jobs import Job, run_jobs
from .report import Report, Stage

# GPT-2 compiles sooner, and leaves the rest of its time to ResNet-50.
MODELS = ["gpt2", "resnet50"]
STAGES = ["parity", "attention", "demo", *MODELS]
_SECONDS, _SECONDS_IF_SMALL = 570, 1800
# Each process takes some of the GPU's memory.
_MOST_PROCESSES = 16
# The part of the time that the stages which share the GPU may take, if timed ones follow.
_SHARED_PART = 0.45
_QUICK_COMPILES = "--xla_backend_optimization_level=0"


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.on_gpu", description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny shapes, for which a CPU will do")
    parser.add_argument(
        "--only", nargs="+", choices=STAGES, default=STAGES, metavar="STAGE", help=", ".join(STAGES)
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for the report; a new temporary folder by default"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        help=f"the limit for the whole run: {_SECONDS}, or {_SECONDS_IF_SMALL} with --small",
    )
    options = parser.parse_args(argv)
    if options.seconds is None:
        options.seconds = _SECONDS_IF_SMALL if options.small else _SECONDS
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    if options.out:
        try:
            options.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"--out must name a folder: {error}")
    return options


def _cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def plan(processes: int, small: bool) -> tuple[Job, list[Job], list[Job]]:
    """The job that looks at the machine, those that share the GPU, and those that need it alone."""
    # The checks mostly wait for XLA's compiler, so they are spread over the cores that are left.
    third = max(1, (processes - len(MODELS) - 1) // 3)
    quick = {"XLA_FLAGS": os.environ.get("XLA_FLAGS", _QUICK_COMPILES)} if small else {}
    shared = [Job(model, f"{__package__}.steps", [model, "compile"]) for model in MODELS]
    for stage, shares in {"parity": 2 * third, "attention": third, "demo": 1}.items():
        module, environment = f"{__package__}.{stage}", {} if stage == "demo" else quick
        shared += [Job(stage, module, [], share, shares, environment) for share in range(shares)]
    alone = [Job(model, f"{__package__}.steps", [model, "time"]) for model in MODELS]
    return Job("machine", f"{__package__}.machine"), shared, alone


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if every stage passed, 1 if one did not, and 2 if none could start."""
    options, start = _parse(argv), time.monotonic()
    processes = min(_cores(), _MOST_PROCESSES)
    machine, *waves = plan(processes, options.small)
    shared, alone = ([job for job in jobs if job.stage in options.only] for jobs in waves)
    stages = [Stage(name, [job for job in shared + alone if job.stage == name]) for name in STAGES]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        end, settings = start + options.seconds, (options.small, Path(scratch))
        run_jobs([machine], 1, end, *settings, lambda job: None)
        if machine.status != "passed":
            problem = machine.results[-1].problem
            print(f"{machine.log}Cannot start: {problem}", file=sys.stderr)
            return 2
        facts = machine.results[0].facts | {"cores": _cores()}
        report = Report(facts, options.small, [stage for stage in stages if stage.jobs])
        out = options.out or Path(tempfile.mkdtemp(prefix="nnfront-on-gpu-"))
        report.write(out)

        def note(job: Job) -> None:
            report.write(out)
            part = [f"{job.share + 1}/{job.shares}"] if job.shares > 1 else job.arguments[1:]
            name, seconds = " ".join([job.stage, *part]), time.monotonic() - start
            print(f"{seconds:4.0f} s  {name}: {job.status}", file=sys.stderr, flush=True)

        try:
            shared_end = start + _SHARED_PART * options.seconds if alone else end
            run_jobs(shared, processes, shared_end, *settings, note)
            for job in alone:
                # A compiler that has just failed must not cost the other contestants their times.
                if any(x.stage == job.stage and x.status != "passed" for x in shared):
                    job.arguments[1:] = ["time-eager"]
            run_jobs(alone, 1, end, *settings, note)
        finally:
            report.write(out)
            print(f"{report.summary()}\nThe full report is {out / 'report.md'}", flush=True)
    return 0 if report.passed else 1
