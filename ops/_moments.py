"""The mean and the variance. An accelerator, which memory holds back, takes them in one pass."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._checks import widen
from ._meshes import is_partitioned

Axes = tuple[int, ...]

# To be fused, a reduction down columns must fit a GPU's shared memory: this count and two floats.
_COUNT = np.uint16
_SHORTEST_RUN = 16


class Moments(NamedTuple):
    """Each is in float32 at least, and has the reduced axes at size 1."""

    # The mean is the sum of these two. Far from zero, a small variance would magnify its rounding.
    origin: jax.Array
    offset: jax.Array
    var: jax.Array

    def centered(self, input: jax.Array) -> jax.Array:
        return widen(input) - self.origin - self.offset


def mean_over(array: jax.Array, axes: Axes) -> jax.Array:
    """With the axes kept. Of nothing it is 0, which keeps NaN out of gradients."""
    count = math.prod(array.shape[axis] for axis in axes)
    return array.sum(axes, keepdims=True) / (1 if count == 0 else count)


def in_passes(input: jax.Array, axes: Axes) -> Moments:
    input = widen(input)
    origin = lax.stop_gradient(mean_over(input, axes))
    offset = mean_over(input - origin, axes)
    return Moments(origin, offset, mean_over(jnp.square(input - origin - offset), axes))


def in_fused_passes(input: jax.Array, axes: Axes) -> Moments:
    """``in_passes`` for long runs, where a CPU then needs no copy of the input."""
    input = widen(input)
    # Two passes: far from zero, a long sum drifts, and the mean square minus the squared mean
    # cancels. Around the first estimate, neither does.
    estimate = mean_over(input, axes)
    # Each difference is spelled in its own way, with its own multiple of the estimate. Whatever a
    # sum shares with another reader would be written out.
    drift = mean_over(input + -estimate, axes)
    var = 4 * mean_over(jnp.square(0.5 * estimate - 0.5 * input), axes) - drift * drift
    return Moments(estimate, jnp.where(jnp.isinf(estimate), 0, drift), jnp.where(var < 0, 0, var))


def _merge(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
    """Chan, Golub and LeVeque's rule for two parts' counts, means and squared deviations."""
    (count, mean, squares), (added, other_mean, other_squares) = left, right
    gap, total = other_mean - mean, count + added
    shift = gap * (added.astype(gap.dtype) / jnp.maximum(total, 1).astype(gap.dtype))
    return total, mean + shift, squares + other_squares + shift * (gap * count.astype(gap.dtype))


def _merge_about_origins(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> tuple[Any, ...]:
    """``_merge`` for means that are measured from an origin, which comes last."""
    count, mean, squares, own_origin = right
    origin = jnp.where(left[0] == 0, own_origin, left[3])
    return *_merge(left[:3], (count, mean + (own_origin - origin), squares)), origin


def _reduce(operands: tuple[jax.Array, ...], merge: Any, axes: Axes) -> list[jax.Array]:
    """Each element is a part with a count of 1. The total count is left out."""
    operands = jnp.ones_like(operands[0], _COUNT), *operands
    empty = tuple(np.zeros((), operand.dtype) for operand in operands)
    return [jnp.expand_dims(x, axes) for x in lax.reduce(operands, empty, merge, axes)[1:]]


def _typical(input: jax.Array, axes: Axes) -> jax.Array:
    """The median of the first, the middle and the last element, so not a lone outlier."""

    def at(fraction: float) -> jax.Array:
        element = input
        for axis in axes:
            element = lax.index_in_dim(element, int(fraction * (input.shape[axis] - 1)), axis)
        return element

    first, last = at(0), at(1)
    return jnp.clip(at(0.5), jnp.minimum(first, last), jnp.maximum(first, last))


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def in_one_pass(input: jax.Array, run: Axes, others: Axes) -> Moments:
    """Reduces over the axes of ``run`` in one go, and then those few results over ``others``."""
    wide = widen(input)
    zeros = jnp.zeros_like(wide)
    if run == (input.ndim - 1,) and not others:  # Rows leave room for a third float.
        means, squares, start = _reduce((zeros, zeros, wide), _merge_about_origins, run)
    else:
        # A half type is never so far from zero that float32 could not follow its deviations.
        start = _typical(wide, run) if wide.dtype == input.dtype else jnp.zeros((), wide.dtype)
        means, squares = _reduce((wide - start, zeros), _merge, run)
    within = squares / math.prod(input.shape[axis] for axis in run)
    if not others:
        return Moments(jnp.broadcast_to(start, means.shape), means, within)
    origin = mean_over(start + means, others)
    gaps = start - origin + means
    # Neither sum waits for the other, so a mesh adds both up in one exchange.
    offset, about_origin = mean_over(gaps, others), mean_over(within + gaps * gaps, others)
    return Moments(origin, offset, jnp.maximum(about_origin - offset * offset, 0))


@in_one_pass.defjvp
def _jvp(run: Axes, others: Axes, primals: Any, tangents: Any) -> tuple[Moments, Moments]:
    found, tangent = in_one_pass(*primals, run, others), widen(*tangents)
    of_mean = mean_over(tangent, others + run)
    of_var = 2 * mean_over(found.centered(*primals) * tangent, others + run)
    return found, Moments(jnp.zeros_like(of_mean), of_mean, of_var)


def _run_among(input: jax.Array, axes: Axes) -> Axes:
    """As many of the last ``axes`` as can be counted. What a mesh splits is left to a plain sum."""
    spec = jax.typeof(input).sharding.spec
    are_split = [bool(spec[axis]) or (axis == 0 and is_partitioned(input)) for axis in axes]
    for first in range(len(axes)):
        if any(are_split[first:]):
            continue
        length = math.prod(input.shape[axis] for axis in axes[first:])
        if not jax.export.is_symbolic_dim(length) and length <= np.iinfo(_COUNT).max:
            return axes[first:] if length >= _SHORTEST_RUN else ()
    return ()


def moments(
    input: jax.Array, axes: Axes, on_cpu: Callable[[jax.Array, Axes], Moments] = in_passes
) -> Moments:
    """Over ``axes``, in rising order. A CPU is quicker in several passes of plain sums."""
    run = _run_among(input, axes)
    if not run:
        return on_cpu(input, axes)
    found: Moments = lax.platform_dependent(
        input,
        cpu=lambda input: on_cpu(input, axes),
        default=lambda input: in_one_pass(input, run, axes[: -len(run)]),
    )
    return found
