"""Runs workers side by side, each in its own process and with its own time limit."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .results import Result

ROOT = Path(__file__).parents[2]
# The point is to check the defaults.
_OVERRIDES = {
    "JAX_DEFAULT_MATMUL_PRECISION",
    "JAX_ENABLE_X64",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
}
_SECONDS_TO_DIE = 2


@dataclass
class Job:
    """Every ``shares``-th of the tasks of ``module``, and how they went."""

    stage: str
    module: str
    arguments: list[str] = field(default_factory=list)
    share: int = 0
    shares: int = 1
    environment: dict[str, str] = field(default_factory=dict)

    status: str = "not finished"
    results: list[Result] = field(default_factory=list)
    seconds: float = 0
    log: str = ""


class _Worker:
    def __init__(self, job: Job, limit: float, small: bool, scratch: Path) -> None:
        self.job, self.limit, self.start = job, limit, time.monotonic()
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self.records, self.log = folder / "records", folder / "log"
        self.records.touch()
        order = {"module": job.module, "arguments": job.arguments, "records": str(self.records)}
        order |= {"share": job.share, "shares": job.shares, "small": small}
        environment = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
        environment |= {
            # Several processes share the GPU, and so do torch and JAX in one.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Empty at first, so that torch.compile really compiles.
            "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
            "TRITON_CACHE_DIR": str(scratch / "triton"),
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", f"{__package__}.worker", json.dumps(order)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=ROOT,
                env=environment | job.environment,
                process_group=0,
            )

    def is_over(self) -> bool:
        return self.process.poll() is not None or time.monotonic() - self.start > self.limit

    def collect(self, if_running: str) -> None:
        """Fill in the job. ``if_running`` is its status if the process had to be stopped."""
        job, code = self.job, self.process.poll()
        job.seconds = time.monotonic() - self.start
        self._stop()
        job.log = self.log.read_text(errors="replace")
        # A last line without its end was cut short.
        entries = [json.loads(line) for line in self.records.read_text().split("\n")[:-1]]
        job.results = [Result(**entry["result"]) for entry in entries if "result" in entry]
        left = next((entry["left"] for entry in reversed(entries) if "left" in entry), ["start"])
        has_failed = any(result.problem for result in job.results)
        if code != 0 or left:
            last_words = job.log.strip().rpartition("\n")[2]
            problem = f"the process ended with status {code}: {last_words}"
            if code is None:
                problem = f"{if_running} after {job.seconds:.0f} s"
            if len(left) > 1:
                problem += f" ({len(left) - 1} more did not run)"
            job.results.append(Result(left[0] if left else "exit", problem))
            job.status = if_running if code is None and not has_failed else "failed"
        else:
            job.status = "failed" if has_failed else "passed"

    def _stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_DIE)
        # The group holds the compilers that it started.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def run_jobs(
    jobs: list[Job],
    at_once: int,
    deadline: float,
    small: bool,
    scratch: Path,
    after_each: Callable[[Job], None],
) -> None:
    """``deadline`` is a ``time.monotonic()``. No job can use up the time of those after it."""
    waiting, running = list(jobs), list[_Worker]()
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                limit = (deadline - time.monotonic()) / math.ceil(len(waiting) / at_once)
                running.append(_Worker(waiting.pop(0), limit, small, scratch))
            time.sleep(0.05)
            for worker in [worker for worker in running if worker.is_over()]:
                worker.collect("timed out")
                running.remove(worker)
                after_each(worker.job)
    finally:
        for worker in running:
            worker.collect("interrupted")
