"""Cuts attention into tiles, so that it never holds all of its scores.

A tile is some queries of some heads and samples, with every key that they may see. Each array has
a layout, with a letter for each axis: ``b`` samples, ``h`` heads of the keys, ``l`` queries, ``s``
keys, and ``.`` for an axis that stays whole. An axis of size 1 is broadcast.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ._meshes import device_count, vary_like

_FEWEST_QUERIES = 128
# Causal attention skips hidden keys in this many steps. Each is a loop to compile.
_CAUSAL_STEPS = 4


@dataclass(frozen=True)
class Budget:
    """How many scores one device may hold."""

    untiled: int
    in_a_tile: int


class Span(NamedTuple):
    """Blocks of one size, side by side along an axis."""

    start: int
    size: int
    blocks: int


# The tiles of one loop: a span for each letter.
Region = dict[str, Span]


def _cut(start: int, stop: int, size: int) -> list[Span]:
    blocks, rest = divmod(stop - start, size)
    spans = [Span(start, size, blocks), Span(stop - rest, rest, 1)]
    return [span for span in spans if span.size and span.blocks]


def _query_spans(queries: int, size: int, is_causal: bool) -> Iterator[Span]:
    step = size * math.ceil(queries / size / _CAUSAL_STEPS) if is_causal else queries
    for start in range(0, queries, step):
        yield from _cut(start, min(start + step, queries), size)


def plan(query: jax.Array, keys: int, is_causal: bool, budget: Budget) -> list[Region]:
    """For a query of shape ``(batch, heads, group, L, E)``. Empty if it is best done whole."""
    batch, heads, group, queries, _ = query.shape
    scores, devices = batch * heads * group * queries * keys, device_count(query)
    if jax.export.is_symbolic_dim(scores) or scores <= budget.untiled * devices:
        return []
    # A loop over samples or heads would make a mesh gather them.
    per_query = group * keys * (batch * heads if devices > 1 else 1)
    most = math.ceil(queries / _CAUSAL_STEPS) if is_causal else queries
    rows = min(queries, max(_FEWEST_QUERIES, min(most, budget.in_a_tile * devices // per_query)))
    planes = batch * heads if devices > 1 else max(1, budget.in_a_tile // (per_query * rows))
    together = max(size for size in range(1, heads + 1) if heads % size == 0 and size <= planes)
    samples = min(batch, planes // heads) if together == heads else 1
    return [
        {
            "b": of_batch,
            "h": Span(0, together, heads // together),
            "l": span,
            "s": Span(0, min(keys, span.start + span.size * span.blocks) if is_causal else keys, 1),
        }
        for of_batch in _cut(0, batch, samples)
        for span in _query_spans(queries, rows, is_causal)
    ]


def _window(
    array: jax.Array, layout: str, region: Region, corner: dict[str, Any]
) -> tuple[list[Any], list[int]]:
    """The start and the size of a tile's part of ``array``."""
    axes = [
        (jnp.int32(0), size)
        if letter == "." or size == 1
        else (corner[letter], region[letter].size)
        for letter, size in zip(layout, array.shape, strict=True)
    ]
    return [start for start, _ in axes], [size for _, size in axes]


def sum_over_tiles(
    function: Callable[..., Sequence[jax.Array]],
    regions: list[Region],
    operands: Sequence[tuple[jax.Array | None, str]],
    totals: Sequence[tuple[jax.Array, str]],
) -> list[jax.Array]:
    """Add ``function(first_query, *parts of operands)`` onto each tile's part of ``totals``."""

    def add_region(region: Region, sums: list[jax.Array]) -> list[jax.Array]:
        def add_tile(index: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            corner = {}
            for letter, span in reversed(region.items()):
                block = lax.rem(index, jnp.int32(span.blocks)) if span.blocks > 1 else jnp.int32(0)
                corner[letter] = span.start + block * span.size
                index = lax.div(index, jnp.int32(span.blocks))
            parts = [
                None if x is None else lax.dynamic_slice(x, *_window(x, layout, region, corner))
                for x, layout in operands
            ]
            added = []
            for total, (_, layout), term in zip(
                sums, totals, function(corner["l"], *parts), strict=True
            ):
                start, size = _window(total, layout, region, corner)
                term += lax.dynamic_slice(total, start, size)
                added.append(lax.dynamic_update_slice(total, term, start))
            return added

        count = math.prod(span.blocks for span in region.values())
        tiles = jnp.arange(count, dtype=jnp.int32)
        return lax.scan(lambda sums, index: (add_tile(index, sums), None), sums, tiles)[0]

    sums: list[jax.Array] = vary_like([total for total, _ in totals], [x for x, _ in operands])
    keys = next(
        x.shape[layout.index("s")] for x, layout in operands if x is not None and "s" in layout
    )
    for region in regions:
        # A count of FLOPs reads this name, to include the hidden keys as torch's does.
        with jax.named_scope(f"{region['s'].size}_of_{keys}_keys"):
            sums = add_region(region, sums)
    return sums
