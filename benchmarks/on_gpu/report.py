"""The report, as Markdown and as JSON, and a log for each stage."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from ..compare.report import tables
from ..compare.timing import Row
from .jobs import Job
from .results import Result

_WORST_FIRST = ["failed", "timed out", "interrupted", "not finished", "passed"]
_MOST_PROBLEMS_SHOWN = 20


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1e}"
    text = " ".join(("" if value is None else str(value)).split()).replace("|", "\\|")
    return text if len(text) <= 200 else f"{text[:200]}..."


def _table(lines: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for line in lines for column in line))
    body = [[_cell(line.get(column)) for column in columns] for line in lines]
    return "".join(f"| {' | '.join(row)} |\n" for row in [columns, ["---"] * len(columns), *body])


@dataclasses.dataclass
class Stage:
    name: str
    jobs: list[Job]

    @property
    def status(self) -> str:
        return min((job.status for job in self.jobs), key=_WORST_FIRST.index)

    @property
    def results(self) -> list[Result]:
        return [result for job in self.jobs for result in job.results]

    @property
    def seconds(self) -> int:
        """Those of its longest process."""
        return round(max(job.seconds for job in self.jobs))

    def overview(self) -> dict[str, Any]:
        passed = sum(not result.problem for result in self.results)
        checks = f"{passed} of {len(self.results)}"
        return {"Stage": self.name, "Result": self.status, "Passed": checks, "s": self.seconds}

    def details(self) -> str:
        lines = [{"Check": x.name, "Result": x.problem or "ok", **x.facts} for x in self.results]
        return f"## {self.name}\n\n{_table(lines)}"


@dataclasses.dataclass
class Report:
    machine: dict[str, Any]
    small: bool
    stages: list[Stage]

    @property
    def passed(self) -> bool:
        return all(stage.status == "passed" for stage in self.stages)

    def summary(self) -> str:
        parts = [f"# nnfront on {self.machine['device']}\n"]
        if self.small:
            parts.append("Run with `--small`: the shapes are tiny, and the times mean nothing.\n")
        parts += [_table([self.machine]), _table([stage.overview() for stage in self.stages])]
        results = [(stage.name, result) for stage in self.stages for result in stage.results]
        rows = [Row(**result.timing) for _, result in results if result.timing]
        if rows:
            parts.append(
                "In brackets is a peer's time over nnfront's. torch.compile's first call finds its "
                "kernels compiled. Memory is XLA's plan, or the peak of torch's allocator.\n"
            )
        # A later row adds to an earlier one of its name.
        parts += [tables([row]) for row in {row.name: row for row in rows}.values()]
        problems = [
            {"Stage": stage, "Check": result.name, "Problem": result.problem}
            for stage, result in results
            if result.problem
        ]
        if problems:
            parts.append(_table(problems[:_MOST_PROBLEMS_SHOWN]))
        if len(problems) > _MOST_PROBLEMS_SHOWN:
            parts.append(f"And {len(problems) - _MOST_PROBLEMS_SHOWN} more problems.\n")
        return "\n".join(parts)

    def write(self, folder: Path) -> None:
        details = [stage.details() for stage in self.stages if stage.results]
        stages = {
            stage.name: {
                "status": stage.status,
                "seconds": stage.seconds,
                "results": [dataclasses.asdict(result) for result in stage.results],
            }
            for stage in self.stages
        }
        data = {"machine": self.machine, "small": self.small, "passed": self.passed}
        files = {
            "report.md": "\n".join([self.summary(), *details]),
            "report.json": json.dumps(data | {"stages": stages}, indent=1),
            **{f"{x.name}.log": "".join(job.log for job in x.jobs) for x in self.stages},
        }
        for name, text in files.items():
            # If the command is killed now, the last report stays whole.
            draft = folder / f"{name}.part"
            draft.write_text(text, encoding="utf-8")
            draft.replace(folder / name)
