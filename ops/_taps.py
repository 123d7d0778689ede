"""Which input elements each output element of a resized axis reads, and with what weights.

The tables are worked out on the host while tracing. Positions are rounded as torch rounds them,
in the dtype of the data, since that decides which pixel a borderline position falls in.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Table = np.ndarray[Any, Any]

# With more taps than this, one gather and a sum take the place of a gather for each tap.
MAX_UNROLLED = 8


def cubic_weight(distance: Any, sharpness: float) -> Any:
    """Keys' cubic convolution kernel at distances from 0 to 2, for NumPy or JAX arrays."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    far = sharpness * (((distance - 5) * distance + 8) * distance - 4)
    return distance.__array_namespace__().where(distance <= 1, near, far)


# Each antialiasing filter's radius, and its weight at distances below that.
FILTERS: dict[str, tuple[int, Callable[[Table], Table]]] = {
    "linear": (1, lambda distance: 1 - distance),
    "cubic": (2, lambda distance: cubic_weight(distance, -0.5)),
    "lanczos": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3)),
}


@dataclass(frozen=True)
class Taps:
    """A sparse matrix with a column for each output: ``sum(weights * input[sources], axis=0)``.

    Columns are filled up to one length with entries that are not ``used``. Those are masked, not
    weighted by zero, so that a NaN or an infinity reaches only the outputs that read it.
    """

    sources: Table
    weights: Table
    used: Table

    @classmethod
    def dense(cls, sources: Table, weights: Table) -> Self:
        return cls(sources, weights, np.ones(sources.shape, bool))

    def transposed(self, input_size: int) -> "Taps":
        """The taps that gather the gradient of each input element, with no scatter."""
        sources = self.sources[self.used]
        order = np.argsort(sources, kind="stable")
        readers = np.nonzero(self.used)[1][order]
        counts = np.bincount(sources, minlength=input_size)
        ranks = np.arange(counts.max())[:, None]
        used = ranks < counts
        entries = np.where(used, np.cumsum(counts) - counts + ranks, 0)
        return Taps(readers[entries], self.weights[self.used][order][entries], used)

    def apply(self, array: jax.Array, axis: int) -> jax.Array:
        """Resize one axis. Only gathers and elementwise steps, so that TF32 never comes in."""
        count = len(self.sources)
        if count > MAX_UNROLLED:
            return self._terms(array, axis, slice(None)).sum(axis)
        terms = [self._terms(array, axis, tap) for tap in range(count)]
        return sum(terms[1:], terms[0])

    def apply_to_bytes(self, array: jax.Array, axis: int) -> jax.Array:
        """Resize one axis of a uint8 image in fixed point, with torch's 16-bit weights."""
        # Taps that the border puts on one element are rounded as one.
        weights, largest = self.weights.copy(), self.weights[0].max()
        for tap in range(1, len(weights)):
            moved = np.where(self.sources[tap] == self.sources[tap - 1], weights[tap - 1], 0)
            weights[tap - 1] -= moved
            weights[tap] += moved
            largest = max(largest, weights[tap].max())
        bits = next((n for n in range(22) if largest * 2 ** (n + 1) + 0.5 >= 2**15), 22)
        whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
        total = Taps(self.sources, whole, weights != 0).apply(array.astype(np.int32), axis)
        return jnp.clip((total + 2 ** (bits - 1)) >> bits, 0, 255).astype(np.uint8)

    def _terms(self, array: jax.Array, axis: int, taps: int | slice) -> jax.Array:
        picked = take(array, self.sources[taps], axis)
        shape = (1,) * axis + self.sources[taps].shape + (1,) * (array.ndim - axis - 1)
        terms = picked * self.weights[taps].astype(array.dtype).reshape(shape)
        used = self.used[taps]
        return terms if used.all() else jnp.where(used.reshape(shape), terms, 0)


def take(array: jax.Array, sources: Table, axis: int) -> jax.Array:
    """Gather along an axis, or slice if the sources are evenly spaced."""
    steps = np.unique(np.diff(sources))
    if sources.ndim == 1 and len(steps) == 1 and steps[0] > 0:
        return lax.slice_in_dim(array, int(sources[0]), int(sources[-1]) + 1, int(steps[0]), axis)
    return jnp.take(array, sources.astype(np.int32), axis, mode="clip")


@dataclass(frozen=True)
class Axis:
    """One axis to resize. ``scale``, if given, stands in for ``output_size / input_size``."""

    input_size: int
    output_size: int
    scale: float | None
    align_corners: bool
    dtype: np.dtype[Any]

    @property
    def step(self) -> Any:
        """The distance between two outputs, in input elements."""
        real = self.dtype.type
        if self.align_corners:
            gaps = self.output_size - 1
            return real(self.input_size - 1) / real(gaps) if gaps else real(0)
        if self.scale is None:
            return real(self.input_size) / real(self.output_size)
        return real(1 / self.scale)

    def _positions(self, offset: float) -> Table:
        positions: Table = self.step * (np.arange(self.output_size, dtype=self.dtype) + offset)
        return positions

    def _centres(self) -> Table:
        return self._positions(0) if self.align_corners else self._positions(0.5) - 0.5

    def _inside(self, positions: Table) -> Table:
        sources: Table = np.clip(positions, 0, self.input_size - 1).astype(np.int64)
        return sources

    def nearest(self, exact: bool) -> Table:
        """The one source of each output."""
        return self._inside(self._positions(0.5 if exact else 0).astype(np.float32))

    def linear(self) -> Taps | None:
        if self.input_size == self.output_size:
            return None
        centres = np.maximum(self._centres(), 0)
        left = self._inside(centres)
        fraction = np.minimum(centres - left, 1)
        sources = np.stack([left, self._inside(left + 1)])
        return Taps.dense(sources, np.stack([1 - fraction, fraction]))

    def cubic(self) -> Taps:
        centres = self._centres()
        neighbours = np.floor(centres) + np.arange(-1, 3)[:, None]
        weights = cubic_weight(np.abs(centres - neighbours), -0.75)
        return Taps.dense(self._inside(neighbours), weights)

    def antialiased(self, filter: str) -> Taps | None:
        """When shrinking, the filter is stretched so that every input element counts."""
        if self.input_size == self.output_size:
            return None
        radius, weigh = FILTERS[filter]
        stretch = max(self.step, 1)
        centres = self._positions(0.5)
        starts = np.maximum(centres - radius * stretch + 0.5, 0).astype(np.int64)
        stops = np.minimum(centres + radius * stretch + 0.5, self.input_size).astype(np.int64)
        sources = starts + np.arange((stops - starts).max())[:, None]
        used = sources < stops
        distances = np.abs(sources + 0.5 - centres) / stretch
        weights = np.where(used & (distances < radius), weigh(distances), 0)
        totals = weights.sum(0)
        return Taps(self._inside(sources), weights / np.where(totals == 0, 1, totals), used)
