"""The wiring of an nngraph ``gModule``, from the nodes that it was saved with."""

from typing import Any, NamedTuple

from ..records import Record
from .fields import Fields, Unsupported, kind_of, shares_memory, starts_in_place


class Step(NamedTuple):
    """One node, as ``tables.Graph`` runs it."""

    layer: str | None
    sources: tuple[int, ...]
    item: int | None
    overwrites: tuple[int, ...]


def _node_data(fields: dict[Any, Any]) -> list[dict[Any, Any]]:
    """Each node's own table, in the order in which the nodes run."""
    nodes = fields.get("forwardnodes")
    if not isinstance(nodes, list):
        return []
    tables = [node.attributes.get("data") if type(node) is Record else None for node in nodes]
    return [table for table in tables if isinstance(table, dict)]


def layers_of(fields: dict[Any, Any]) -> list[Any]:
    return [data["module"] for data in _node_data(fields) if "module" in data]


def steps_of(f: Fields) -> tuple[Step, ...]:
    nodes = _node_data(f.all)
    if len(nodes) != len(f.table("forwardnodes")) or not nodes:
        raise Unsupported("its nodes are in no known form")
    positions: dict[int, int] = {}
    steps: list[Step] = []
    layers = 0
    for data in nodes:
        sources = _sources(data, positions, f)
        if bool(sources) != bool(steps):
            raise Unsupported("it has a node, besides its input, that nothing feeds")
        item = data.get("selectindex")
        if item is not None and (type(item) is not int or item < 1 or "module" in data):
            raise Unsupported("a split in it is in no known form")
        layer = str(layers) if "module" in data else None
        layers += "module" in data
        positions[id(data)] = len(steps)
        steps.append(Step(layer, sources, item and item - 1, ()))
    output = f.all.get("outnode")
    if type(output) is not Record or output.attributes.get("data") is not nodes[-1]:
        raise Unsupported("its last node is not its output")
    return _with_overwrites(steps, [data.get("module") for data in nodes], f)


def _sources(data: dict[Any, Any], positions: dict[int, int], f: Fields) -> tuple[int, ...]:
    """``mapindex`` lists the tables of a node's inputs, and also maps each back to its number."""
    table = data.get("mapindex") or {}
    if isinstance(table, list):
        table = dict(enumerate(table, 1))
    if not isinstance(table, dict):
        raise Unsupported("its nodes are in no known form")
    f.reading.values.spend(len(table), "its network")
    inputs = [table.get(n) for n in range(1, sum(type(key) is int for key in table) + 1)]
    if not all(id(source) in positions for source in inputs):
        raise Unsupported("a node in it runs before its input")
    return tuple(positions[id(source)] for source in inputs)


def _with_overwrites(steps: list[Step], layers: list[Any], f: Fields) -> tuple[Step, ...]:
    """A layer that works in place changes what later nodes read, as in pix2pix's U-Net."""
    last_read = {source: at for at, step in enumerate(steps) for source in step.sources}
    # For each node: the first node whose result is the very same, and those it may overlap.
    same: list[int] = []
    overlapping: list[set[int]] = []
    for at, (step, layer) in enumerate(zip(steps, layers, strict=True)):
        is_in_place = type(layer) is Record and layer.attributes.get("inplace") is True
        passes_on = layer is None or kind_of(layer) == "Identity"
        is_same = is_in_place or (passes_on and step.item is None and len(step.sources) == 1)
        same.append(same[step.sources[0]] if is_same and step.sources else at)
        overlapping.append({at})
        if layer is None or is_in_place or shares_memory(layer, f.reading.values):
            for source in step.sources[: 1 if is_in_place else None]:
                f.reading.values.spend(len(overlapping[source]), "its network")
                overlapping[at] |= overlapping[source]
        if step.sources and starts_in_place(layer):
            f.reading.values.spend(at, "its network")
            written = overlapping[step.sources[0]]
            live = [n for n in range(at) if last_read.get(n, 0) > at and overlapping[n] & written]
            if any(same[n] != same[at] for n in live):
                raise Unsupported("a layer in it changes, in place, a part of another's input")
            steps[at] = step._replace(overwrites=tuple(live))
    return tuple(steps)
