"""Deciding how each parameter and buffer is split. Nothing here moves an array."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from jax.sharding import Mesh, PartitionSpec

from .._arrays.placement import axes_of
from .._cells.cells import Cell, Parameter
from .._module.module import Module

Rules: TypeAlias = Mapping[str, PartitionSpec] | Iterable[tuple[str, PartitionSpec]]
# One entry for each dimension: None, a mesh axis, or several.
Spec: TypeAlias = tuple[Any, ...]


class Plan:
    """The checked arguments of ``nn.shard``."""

    def __init__(self, mesh: Mesh, axis: str | Sequence[str] | None, rules: Rules | None) -> None:
        if not isinstance(mesh, Mesh):
            raise TypeError(
                f"nn.shard needs a mesh from jax.make_mesh, but got {type(mesh).__name__}. To give "
                "every parameter one sharding, use model.to(sharding)."
            )
        self.mesh = mesh
        if axis is None:
            axis = mesh.axis_names if rules is None else ()
        if not isinstance(axis, (str, tuple, list)):
            raise TypeError(
                f"nn.shard: axis is the name of a mesh axis, or several, but got {axis!r}. "
                "Pass rules as rules=."
            )
        self.axes = (axis,) if isinstance(axis, str) else tuple(axis)
        self._check_axes(self.axes, "axis")
        self.rules = list(rules.items() if isinstance(rules, Mapping) else rules or ())
        for rule in self.rules:
            kinds = [type(part) for part in rule] if isinstance(rule, (tuple, list)) else None
            if kinds != [str, PartitionSpec]:
                raise TypeError(
                    "nn.shard: a rule pairs a pattern with a PartitionSpec, as in "
                    f"{{'*.linear1.weight': jax.P('model', None)}}, but got {rule!r}."
                )
            self._check_axes(_all_axes(rule[1]), f"the rule {rule[0]!r}")

    def _check_axes(self, axes: Sequence[str], where: str) -> None:
        for axis in axes:
            if axis not in self.mesh.axis_names:
                raise ValueError(
                    f"nn.shard: {where} names {axis!r}, but the mesh has the axes "
                    f"{self.mesh.axis_names}."
                )
            if axes.count(axis) > 1:
                raise ValueError(f"nn.shard: {where} names the mesh axis {axis!r} twice.")

    def specs(self, model: Module) -> dict[Cell, Spec]:
        """The split of each of the model's parameters and buffers."""
        cells: dict[str, Cell] = dict(model.named_parameters(remove_duplicate=False))
        cells.update(model.named_buffers(remove_duplicate=False))
        ruled = self._apply_rules(cells)
        specs = {}
        for cell in cells.values():
            spec = ruled.get(cell, (None,) * cell.ndim)
            kept_whole = cell in ruled and not _all_axes(spec)
            if isinstance(cell, Parameter) and not kept_whole:
                spec = self.split_further(cell.shape, spec, self.axes)
            specs[cell] = spec
        return specs

    def _apply_rules(self, cells: dict[str, Cell]) -> dict[Cell, Spec]:
        specs: dict[Cell, Spec] = {}
        first_names: dict[Cell, str] = {}
        taken: set[str] = set()
        for pattern, given in self.rules:
            names = [name for name in cells if fnmatchcase(name, pattern)]
            if taken.issuperset(names):
                raise _idle_rule(pattern, names, list(cells))
            for name in (name for name in names if name not in taken):
                cell = cells[name]
                spec = self._fitted(pattern, given, name, cell.shape)
                first_name = first_names.setdefault(cell, name)
                if specs.setdefault(cell, spec) != spec:
                    raise ValueError(
                        f"nn.shard: {first_name!r} and {name!r} are tied, but the rules split them "
                        f"as {PartitionSpec(*specs[cell])} and as {given}. Give both the same."
                    )
            taken.update(names)
        return specs

    def _fitted(self, pattern: str, spec: PartitionSpec, name: str, shape: tuple[int, ...]) -> Spec:
        problem = f"nn.shard: the rule {pattern!r}: {spec} does not fit {name!r} of shape {shape}"
        if len(spec) > len(shape):
            raise ValueError(f"{problem}, which has too few dimensions. Narrow the pattern.")
        for size, entry in zip(shape, spec, strict=False):
            if size % self._parts(entry):
                raise ValueError(
                    f"{problem}: {size} does not divide among the {self._parts(entry)} devices of "
                    f"{entry!r}. Split another dimension, or put a rule with jax.P() before it."
                )
        return (*spec, *[None] * (len(shape) - len(spec)))

    def _parts(self, entry: Any) -> int:
        return math.prod(self.mesh.shape[axis] for axis in axes_of(entry))

    def split_further(self, shape: tuple[int, ...], spec: Spec, axes: Sequence[str]) -> Spec:
        """Gives each of ``axes`` to the longest dimension that it divides, if there is one."""
        entries = list(spec)
        for axis in axes:
            lengths = [size // self._parts(e) for size, e in zip(shape, entries, strict=True)]
            fitting = [i for i, length in enumerate(lengths) if length % self._parts(axis) == 0]
            if fitting and axis not in _all_axes(entries):
                best = max(fitting, key=lambda i: (entries[i] is None, lengths[i]))
                entries[best] = axis if entries[best] is None else (*axes_of(entries[best]), axis)
        return tuple(entries)


def _all_axes(spec: Iterable[Any]) -> list[str]:
    return [axis for entry in spec for axis in axes_of(entry)]


def _idle_rule(pattern: str, matched: list[str], names: list[str]) -> ValueError:
    if matched:
        return ValueError(
            f"nn.shard: the rule {pattern!r} never applies, since earlier rules take all that it "
            f"matches, such as {matched[0]!r}. The first match wins, so put it before them."
        )
    return ValueError(
        f"nn.shard: the rule {pattern!r} matches no parameter or buffer. A pattern covers a whole "
        f"name, with * for any text. The nearest names are "
        f"{difflib.get_close_matches(pattern, names, cutoff=0)}."
    )
