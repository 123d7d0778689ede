"""A module as a collapsible tree, in HTML without scripts. It reads no array's values."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .._cells.cells import Cell, Parameter
from .._cells.uninitialized import is_lazy
from .base import ModuleBase
from .call_stack import join
from .display import count_bytes, count_trainable, count_values, describe_totals, escape, page

_LONGEST_SETTINGS = 200
_SHORTEST_RUN = 4


class _Row(NamedTuple):
    """HTML for what follows a member's name, and for what unfolds below it."""

    head: str
    body: str = ""

    def html(self, name: str, unfolded: bool = False) -> str:
        if not self.body:
            return f"<dt>{name} {self.head}</dt>"
        return (
            f"<details{' open' if unfolded else ''}><summary>{name} {self.head}</summary>"
            f"<dl>{self.body}</dl></details>"
        )


def tree_html(model: ModuleBase) -> str:
    parameters = [parameter for parameter in model.parameters() if not is_lazy(parameter)]
    nbytes = count_bytes([*parameters, *(x for x in model.buffers() if not is_lazy(x))])
    totals = describe_totals(count_values(parameters), count_trainable(parameters), nbytes)
    root = _Tree(model).module_row(model, "", training=True)
    return page(f"{root.html('', unfolded=True)}<p><i>{totals}</i></p>")


def _cells(module: ModuleBase) -> Iterator[tuple[str, Cell]]:
    members = module._parameters | module._buffers
    return ((name, cell) for name, cell in members.items() if cell is not None)


def _mark(text: str, kind: str = "") -> str:
    return f" <mark{f' class={kind}' if kind else ''}>{escape(text)}</mark>"


class _Tree:
    """One model's rows, and what has been shown so far."""

    def __init__(self, model: ModuleBase) -> None:
        self.first_paths: dict[int, str] = {}
        self.parameters: dict[int, set[Parameter]] = {}
        self.cell_paths: dict[Cell, list[str]] = defaultdict(list)
        for path, module in model.named_modules():
            for name, cell in _cells(module):
                self.cell_paths[cell].append(join(path, name))

    def module_row(self, module: ModuleBase, path: str, training: bool) -> _Row:
        """``training`` is the parent's mode, which is not repeated."""
        head = f"<b>{escape(type(module).__name__)}</b>"
        if id(module) in self.first_paths:
            first = self.first_paths[id(module)] or "the model"
            return _Row(head + _mark(f"shared with {first}", "tied"))
        self.first_paths[id(module)] = path

        cells = dict(_cells(module))
        children = {name: child for name, child in module._modules.items() if child is not None}
        rows = {name: self._cell_row(cell, join(path, name)) for name, cell in cells.items()}
        own = {p for p in cells.values() if isinstance(p, Parameter) and not is_lazy(p)}
        for name, child in children.items():
            rows[name] = self.module_row(child, join(path, name), module.training)
            own.update(self.parameters.get(id(child), ()))  # none for a way back to a parent
        self.parameters[id(module)] = own

        if module.training != training:
            head += _mark("train" if module.training else "eval")
        if frozen := sum(not parameter.requires_grad for parameter in own):
            head += _mark("frozen" if frozen == len(own) else "partly frozen", "frozen")
        if any(len(self.cell_paths[cell]) > 1 for cell in cells.values()):
            head += _mark("tied", "tied")
        if own:
            head += f" <small>{count_values(own):,}</small>"
        # Last, as it may wrap around.
        if settings := " ".join(module.extra_repr().split()):
            ellipsis = "..." * (len(settings) > _LONGEST_SETTINGS)
            head += f" <i>{escape(settings[:_LONGEST_SETTINGS])}{ellipsis}</i>"
        return _Row(head, "".join(_folded(rows)))

    def _cell_row(self, cell: Cell, path: str) -> _Row:
        if is_lazy(cell):
            return _Row(_mark("uninitialized"))
        head = f"{cell.shape} <i>{escape(str(cell.dtype))}</i>"
        if not isinstance(cell, Parameter):
            head += _mark("buffer")
        elif not cell.requires_grad:
            head += _mark("frozen", "frozen")
        paths = self.cell_paths[cell]
        if len(paths) > 1:
            more = f" and {len(paths) - 2} more" * (len(paths) > 2)
            head += _mark(f"tied to {paths[path == paths[0]]}{more}", "tied")
        if isinstance(cell, Parameter):
            head += f" <small><i>{cell.size:,}</i></small>"
        return _Row(head)


def _folded(rows: dict[str, _Row]) -> Iterator[str]:
    """A run of numbered members that look alike is shown once."""
    numbered = list(rows) == [str(position) for position in range(len(rows))]
    for row, run in itertools.groupby(rows, rows.__getitem__):
        names = list(run)
        if numbered and len(names) >= _SHORTEST_RUN:
            each = _Row(row.head.replace("<small>", "<small><i>each</i> "), row.body)
            yield each.html(f"{names[0]}-{names[-1]}: {len(names)} &times;")
        else:
            yield from (row.html(f"{escape(name)}:") for name in names)
