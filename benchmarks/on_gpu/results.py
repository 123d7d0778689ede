"""What a stage finds out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Result:
    """One line of the report."""

    name: str
    # Empty if it passed.
    problem: str = ""
    # The line's other cells, by their column.
    facts: dict[str, Any] = field(default_factory=dict)
    # The fields of a ``benchmarks.compare.timing.Row``.
    timing: dict[str, Any] | None = None


# A stage's module has ``tasks(small, *arguments)``, which returns these by their name.
Task = Callable[[], Iterable[Result]]


def _relative_error(found: Any, wanted: Any) -> float:
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    if found.shape != wanted.shape or not (np.isfinite(found) & np.isfinite(wanted)).all():
        return np.inf
    return float(np.abs(found - wanted).max() / (np.abs(wanted).max() or 1))


def largest_error(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> tuple[float, str]:
    """The worst difference, as a part of its array's largest value, and that array's name."""
    if found.keys() != wanted.keys():
        raise ValueError(f"expected the arrays {sorted(wanted)}, got {sorted(found)}")
    return max((_relative_error(found[name], wanted[name]), name) for name in wanted)


def compare(
    name: str, found: Mapping[str, Any], wanted: Mapping[str, Any], tolerance: float, **facts: Any
) -> Result:
    error, where = largest_error(found, wanted)
    facts = {"error": error if error < np.inf else None, "allowed": tolerance, **facts}
    if error == np.inf:
        return Result(name, f"{where} is not finite, or has the wrong shape", facts)
    problem = f"{where} is off by {error:.1e}, and {tolerance:.0e} is allowed"
    return Result(name, problem if error > tolerance else "", facts)
