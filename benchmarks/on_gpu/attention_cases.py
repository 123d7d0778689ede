"""The kinds of attention that are checked, and their inputs."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from .machine import has_gpu

Arrays = dict[str, Any]
_BATCH = 2


@dataclass(frozen=True)
class Case:
    # Of the queries and of the keys.
    lengths: tuple[int, int]
    heads: int = 4
    key_heads: int | None = None
    width: int = 64
    value_width: int | None = None
    is_causal: bool = False
    mask: Literal["boolean", "padding", "bias", "shared bias", "-inf", "min"] | None = None
    has_blind_rows: bool = False
    # A call of the function, that under ``vmap``, its second derivative, or ``MultiheadAttention``.
    how: Literal["call", "vmap", "twice", "layer"] = "call"
    need_weights: bool = False
    # Whether the half types must reach cuDNN, on any card that it has a kernel for.
    must_fuse: bool = True
    # Whether it must be cut into tiles, if it is not fused.
    is_long: bool = False

    def arrays(self, dtype: str) -> tuple[Arrays, Arrays, np.ndarray]:
        """Those that are differentiated, the others, and a cotangent. All are rounded to dtype."""
        random = np.random.default_rng(0)
        *shapes, output = self._shapes()
        names = ["query", "key", "value"]
        moving = {name: random.normal(size=x) for name, x in zip(names, shapes, strict=True)}
        cotangent, fixed = random.normal(size=output), {}
        if self.how == "layer":
            size = self.heads * self.width
            for prefix, outputs in (("in_proj_", 3 * size), ("out_proj.", size)):
                moving[f"{prefix}weight"] = random.normal(0, size**-0.5, (outputs, size))
                moving[f"{prefix}bias"] = random.normal(0, 0.1, outputs)
        if self.mask:
            (moving if "bias" in self.mask else fixed)["mask"] = self._mask(random, dtype)
        if self.mask == "min" and self.has_blind_rows:
            # Such a row averages the values. Its scores are rounded away, so they have no one right
            # gradient, and a loss leaves it out.
            cotangent[..., ::5, :] = 0
        return jax.tree.map(
            lambda x: x if x.dtype == bool else x.astype(jnp.dtype(dtype)),
            (moving, fixed, cotangent),
        )

    def _shapes(self) -> list[tuple[int, ...]]:
        """Of the query, the key, the value and the output."""
        queries, keys = self.lengths
        if self.how == "layer":
            return [(_BATCH, n, self.heads * self.width) for n in (queries, keys, keys, queries)]
        batch = (3, _BATCH) if self.how == "vmap" else (_BATCH,)
        key_heads, value_width = self.key_heads or self.heads, self.value_width or self.width
        return [
            (*batch, self.heads, queries, self.width),
            (*batch, key_heads, keys, self.width),
            (*batch, key_heads, keys, value_width),
            (*batch, self.heads, queries, value_width),
        ]

    def _mask(self, random: np.random.Generator, dtype: str) -> np.ndarray:
        keys = self.lengths[1]
        if self.mask == "padding":
            return np.arange(keys) < np.reshape([keys - 1, keys // 3], (_BATCH, 1, 1, 1))
        if self.mask == "shared bias":
            return random.normal(size=(1, self.heads, *self.lengths))
        if self.mask == "bias":
            return random.normal(size=(_BATCH, self.heads, *self.lengths))
        is_seen = random.random((_BATCH, 1, *self.lengths)) < 0.7
        is_seen[..., 0] = True
        if self.has_blind_rows:
            is_seen[..., ::5, :] = False
        if self.mask == "boolean":
            return is_seen
        return np.where(is_seen, 0, float(jnp.finfo(dtype).min) if self.mask == "min" else -np.inf)


def cases(small: bool) -> dict[str, Case]:
    n = 16 if small else 256
    square = n, n
    # Just too many scores to be done whole.
    long = (2100, 2100) if has_gpu() else (520, 520)
    return {
        "plain": Case(square),
        "causal": Case(square, width=128, is_causal=True),
        "causal, fewer queries": Case((n // 2, n), is_causal=True),
        "causal, fewer keys": Case((n, n // 2), is_causal=True),
        "boolean mask": Case(square, mask="boolean"),
        "padding mask": Case(square, mask="padding"),
        "causal, padding mask": Case(square, mask="padding", is_causal=True),
        "bias": Case(square, mask="bias"),
        "bias shared by the batch": Case(square, mask="shared bias"),
        "rows all False": Case(square, mask="boolean", has_blind_rows=True),
        "rows all -inf": Case(square, mask="-inf", has_blind_rows=True),
        "finfo.min mask": Case(square, mask="min"),
        "rows all finfo.min": Case(square, mask="min", has_blind_rows=True),
        "grouped heads": Case(square, key_heads=2, is_causal=True),
        "one head of keys": Case(square, key_heads=1),
        # Short, so that a key which was added as padding would weigh enough to show.
        "odd lengths": Case((13, 9)),
        "odd lengths, causal": Case((n + 1, n + 1), is_causal=True),
        "odd lengths, bias": Case((13, 9), mask="bias"),
        "heads 20 wide": Case(square, width=20),
        "values of another width": Case(square, width=40, value_width=12),
        "heads 256 wide": Case(square, width=256, must_fuse=False),
        "one query": Case((1, n), must_fuse=False),
        "vmap": Case(square, is_causal=True, how="vmap"),
        "second derivative": Case(square, is_causal=True, how="twice", must_fuse=False),
        "long, causal": Case(long, width=32, is_causal=True, is_long=True),
        "long, padding mask": Case(long, width=32, mask="padding", is_long=True),
        "MultiheadAttention, causal": Case(square, is_causal=True, how="layer"),
        "MultiheadAttention, padding mask": Case((n // 2, n), mask="padding", how="layer"),
        "MultiheadAttention, with its weights": Case(
            square, mask="padding", how="layer", need_weights=True, must_fuse=False
        ),
    }
