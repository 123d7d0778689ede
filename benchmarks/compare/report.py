"""Turns measured rows into Markdown tables and a chart."""

import statistics
from collections.abc import Callable
from pathlib import Path

from .timing import OURS, Row


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _table(title: str, rows: list[Row], cell: Callable[[Row, str], str]) -> list[list[str]]:
    columns = list(rows[0].milliseconds)
    body = [[row.name, *(cell(row, column) for column in columns)] for row in rows]
    return [[title, *columns], ["---"] * (1 + len(columns)), *body]


def _time_and_speedup(row: Row, contestant: str) -> str:
    time = _number(row.milliseconds[contestant])
    return time if contestant == OURS else f"{time} ({row.speedup[contestant]:.2f}x)"


def tables(rows: list[Row]) -> str:
    """The tables of one section. In brackets is a peer's time over ours."""
    section, peers = rows[0].section, list(rows[0].speedup)[1:]
    found = [_table(f"{section}, ms", rows, _time_and_speedup)]
    means = [statistics.geometric_mean(row.speedup[peer] for row in rows) for peer in peers]
    if len(rows) > 1:
        found[0].append(["Geometric mean", "", *(f"{mean:.2f}x" for mean in means)])
    if rows[0].peak_megabytes:
        found += [
            _table("First call, s", rows, lambda row, key: _number(row.first_call_seconds[key])),
            _table("Peak memory, MB", rows, lambda row, key: _number(row.peak_megabytes[key])),
        ]
    return "\n".join("".join(f"| {' | '.join(line)} |\n" for line in table) for table in found)


def summary(title: str, rows: list[Row], peer: str) -> str:
    ratios = [row.speedup[peer] for row in rows]
    if not ratios:
        return f"{title}: not run"
    mean = statistics.geometric_mean(ratios)
    return f"{title}: {mean:.2f}x in geometric mean over {len(rows)}; lowest {min(ratios):.2f}x"


def draw_chart(rows: list[Row], path: Path) -> None:
    """A panel for each section, with a mark for each peer. Left of the line, the peer wins."""
    from matplotlib.figure import Figure

    sections: dict[str, list[Row]] = {}
    for row in rows:
        sections.setdefault(row.section, []).append(row)
    heights = [len(found) + 1 for found in sections.values()]
    figure = Figure(figsize=(7.5, 1 + 0.23 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(sections), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    peers = list(dict.fromkeys(peer for row in rows for peer in row.speedup if peer != OURS))
    marks = {}
    for panel, (section, found) in zip(panels, sections.items(), strict=True):
        for index, peer in enumerate(peers):
            if peer in found[0].speedup:
                points = [row.speedup[peer] for row in found], [row.name for row in found]
                marks[peer] = panel.scatter(*points, c=f"C{index}", marker="osD^x"[index], zorder=2)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=section, ylim=(len(found) - 0.4, -0.6))
        panel.grid(axis="y", alpha=0.3)
    panels[-1].set_xscale("log", base=2)
    panels[-1].xaxis.set_major_formatter("{x:g}x")
    panels[-1].set_xlabel("A peer's time over nnfront's. Left of the line, the peer is faster.")
    figure.legend(marks.values(), marks, loc="outside upper center", ncols=len(marks))
    figure.savefig(path, dpi=110)
