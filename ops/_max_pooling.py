"""Max pooling over sliding, adaptive and fractional windows.

Indices are int32 offsets into one flattened plane: one channel of one sample.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._checks import (
    Sizes,
    accumulation_dtype,
    as_sizes,
    check_floating,
    check_same_dtype,
    format_size,
    nan_where,
)
from ._cpu.batches import ELEMENTS_AT_ONCE, map_parts
from ._cpu.fences import written_out
from ._docstrings import documented
from ._max_collect import collect_at_maxima, overlap
from ._max_search import (
    Maxima,
    adaptive_maxima,
    flatten_planes,
    placed_maxima,
    sliding_maxima,
)
from ._pool_windows import Sliding, image_size, sliding_windows, tiles
from ._registry import define, register, register_tuned
from ._texts import MAXIMA, POOLING
from ._values import detected_by

# With more overlap than this, a scatter is the cheaper backward.
_MOST_OVERLAP, _MOST_OVERLAP_ON_CPU = 32, 9


def check_indexable(where: str, image: tuple[int, ...]) -> None:
    if math.prod(image) > np.iinfo(np.int32).max:
        raise ValueError(
            f"{where}: a {format_size(image)} plane has more elements than int32 indices can "
            "number. Work on it in parts."
        )


def check_indices(where: str, indices: jax.Array, shape: tuple[int, ...]) -> None:
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"{where}: indices must be integers, got {indices.dtype}")
    if indices.shape != shape:
        raise ValueError(
            f"{where}: indices must have the pooled shape {shape}, got {indices.shape}. "
            "Pass those that the pooling returned with return_indices=True."
        )


def scatter_to_planes(
    start: jax.Array, indices: jax.Array, values: jax.Array, spatial_dims: int, method: str
) -> jax.Array:
    """Update a copy of the flat plane ``start`` for each plane, with a method of ``.at``."""

    def scatter(places: jax.Array, updates: jax.Array) -> Any:
        return getattr(start.at[places], method)(updates, mode="drop", wrap_negative_indices=False)

    flat = (flatten_planes(part, spatial_dims) for part in (indices, values))
    planes: jax.Array = jnp.vectorize(scatter, signature="(m),(m)->(n)")(*flat)
    return planes


def _route_to_maxima(
    grad: jax.Array, indices: jax.Array, *, spatial_dims: int, input_shape: tuple[int, ...]
) -> jax.Array:
    """A backward for any max pooling."""
    check_indices(f"the backward of max_pool{spatial_dims}d", indices, grad.shape)
    zeros = jnp.zeros(math.prod(input_shape[-spatial_dims:]), grad.dtype)
    return scatter_to_planes(zeros, indices, grad, spatial_dims, "add").reshape(input_shape)


@define("max_pool", byproducts=("indices",), needs=("indices", "input_shape"))
@documented(MAXIMA, POOLING)
def max_pool(
    input: jax.Array,
    *,
    spatial_dims: int,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> None:
    """Take the maximum of each window of an image, in any number of dimensions.

    Without ``ceil_mode``, each side shrinks to ``(size + 2 * padding - dilation * (kernel_size - 1)
    - 1) // stride + 1``.
    """
    where = f"max_pool{spatial_dims}d"
    if not jnp.issubdtype(input.dtype, jnp.integer):
        check_floating(where, input=input)
    check_indexable(where, image_size(where, input, spatial_dims))
    sliding_windows(
        where,
        input.shape,
        spatial_dims=spatial_dims,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )


@register(max_pool)
def _max_pool_forward(input: jax.Array, **settings: Any) -> Maxima:
    return sliding_maxima(input, sliding_windows("max_pool", input.shape, **settings))


@register_tuned(max_pool)
def _max_pool_forward_on_cpu(input: jax.Array, **settings: Any) -> Maxima:
    axes = sliding_windows("max_pool", input.shape, **settings)
    # XLA writes out a padded input, so pad only a little at a time.
    is_padded = any(max(windows.margins) > 0 for windows in axes)
    most = ELEMENTS_AT_ONCE * len(input) // input.size if is_padded else len(input)
    return map_parts(lambda part: sliding_maxima(part, axes), input, most)


@define("adaptive_max_pool", byproducts=("indices",), needs=("indices", "input_shape"))
@documented(MAXIMA, POOLING)
def adaptive_max_pool(input: jax.Array, *, spatial_dims: int, output_size: Sizes) -> None:
    """Take the maxima of windows that are chosen to give an output of ``output_size``."""
    where = f"adaptive_max_pool{spatial_dims}d"
    check_floating(where, input=input)
    check_indexable(where, image_size(where, input, spatial_dims))
    as_sizes(where, "output_size", output_size, spatial_dims, minimum=0)


@register(adaptive_max_pool)
def _adaptive_max_pool_forward(
    input: jax.Array, *, spatial_dims: int, output_size: Sizes
) -> Maxima:
    counts = as_sizes("adaptive_max_pool", "output_size", output_size, spatial_dims)
    return adaptive_maxima(input, counts)


def _outside_unit_interval(samples: Any) -> Any:
    return ~((samples >= 0) & (samples <= 1))


@detected_by(lambda samples, **_: _outside_unit_interval(samples))
def _check_samples(random_samples: jax.Array, *, spatial_dims: int) -> None:
    samples = np.asarray(random_samples).astype(np.float64)
    bad = samples[_outside_unit_interval(samples)]
    if bad.size:
        raise ValueError(
            f"fractional_max_pool{spatial_dims}d: the random samples must lie between 0 and 1, "
            f"got {bad[0]:g}"
        )


@define(
    "fractional_max_pool",
    byproducts=("indices",),
    needs=("indices", "input_shape"),
    check_values=_check_samples,
)
@documented(MAXIMA, POOLING)
def fractional_max_pool(
    input: jax.Array,
    random_samples: jax.Array,
    *,
    spatial_dims: int,
    kernel_size: Sizes,
    output_size: Sizes,
    skip_nan: bool = False,
) -> None:
    """Take the maxima of windows that are spaced unevenly, to give an output of ``output_size``.

    Args:
        random_samples: Numbers from 0 to 1, of shape ``(N, C, spatial_dims)``, which place each
            channel's windows. The last axis runs (W, H) in two dimensions and (D, H, W) in three.
        skip_nan: Whether a NaN is passed over, as in THNN. Otherwise it is its window's maximum.
    """
    where = f"fractional_max_pool{spatial_dims}d"
    check_floating(where, input=input)
    check_same_dtype(where, input=input, random_samples=random_samples)
    image = image_size(where, input, spatial_dims)
    check_indexable(where, image)
    lengths = as_sizes(where, "kernel_size", kernel_size, spatial_dims, minimum=1)
    counts = as_sizes(where, "output_size", output_size, spatial_dims, minimum=0)
    spare = 0 if spatial_dims == 3 else 1  # torch asks for one more element in three dimensions.
    needed = tuple(count + length - spare for count, length in zip(counts, lengths, strict=True))
    if any(size < need for size, need in zip(image, needed, strict=True)):
        raise ValueError(
            f"{where}: a {format_size(counts)} output with kernel_size={kernel_size} needs an "
            f"image of at least {format_size(needed)}, got input of shape {input.shape}. "
            "Use a smaller output or kernel_size."
        )
    batch, channels = (1, *input.shape[:-spatial_dims])[-2:]
    if random_samples.shape[1:] != (channels, spatial_dims) or len(random_samples) < batch:
        raise ValueError(
            f"{where}: input of shape {input.shape} needs random samples of shape "
            f"{(batch, channels, spatial_dims)}, got {random_samples.shape}"
        )


def _fractional_starts(samples: jax.Array, slack: int, count: int) -> jax.Array:
    """Spread ``count`` starts from 0 to ``slack``, with each plane's sample as the phase."""
    spacing = np.array(slack, samples.dtype) / np.array(max(count - 1, 1), samples.dtype)
    numbers = jax.lax.broadcasted_iota(np.int32, (*samples.shape, count), samples.ndim)
    phases = samples[..., None]
    shifted = (numbers.astype(samples.dtype) + phases) * spacing
    starts = shifted.astype(np.int32) - (phases * spacing).astype(np.int32)
    return jnp.where(numbers == count - 1, slack, starts)


@register(fractional_max_pool)
def _fractional_max_pool_forward(
    input: jax.Array,
    random_samples: jax.Array,
    *,
    spatial_dims: int,
    kernel_size: Sizes,
    output_size: Sizes,
    skip_nan: bool,
) -> Maxima:
    lengths = as_sizes("fractional_max_pool", "kernel_size", kernel_size, spatial_dims)
    counts = as_sizes("fractional_max_pool", "output_size", output_size, spatial_dims)
    batched = input.ndim == spatial_dims + 2
    samples = random_samples[: len(input)] if batched else random_samples[0]
    samples = samples.astype(accumulation_dtype(samples.dtype))
    if spatial_dims == 2:
        samples = samples[..., ::-1]
    starts = [
        _fractional_starts(samples[..., axis], input.shape[axis] - lengths[axis], counts[axis])
        for axis in range(-spatial_dims, 0)
    ]
    output, indices = placed_maxima(input, starts, lengths, skip_nan)
    bad = _outside_unit_interval(samples).any(-1)
    return nan_where(jnp.expand_dims(bad, range(-spatial_dims, 0)), output), indices


register(fractional_max_pool, _route_to_maxima, backward=True, upcast=True)


def _sliding_backward(
    grad: jax.Array, indices: jax.Array, axes: Sequence[Sliding], input_shape: tuple[int, ...]
) -> jax.Array:
    scatter = partial(_route_to_maxima, spatial_dims=len(axes), input_shape=input_shape)
    is_fit = indices.dtype == np.int32 and indices.shape == grad.shape
    if not is_fit or any(map(jax.export.is_symbolic_dim, input_shape[-len(axes) :])):
        return scatter(grad, indices)

    def gather(grad: jax.Array, indices: jax.Array) -> jax.Array:
        # Or else a CPU runs the search again for each element of the input.
        return collect_at_maxima(grad, written_out(indices), axes)

    on_cpu, elsewhere = (
        gather if overlap(axes) <= most else scatter
        for most in (_MOST_OVERLAP_ON_CPU, _MOST_OVERLAP)
    )
    if on_cpu is elsewhere:
        return on_cpu(grad, indices)
    result: jax.Array = jax.lax.platform_dependent(grad, indices, cpu=on_cpu, default=elsewhere)
    return result


@register(max_pool, backward=True, upcast=True)
def _max_pool_backward(
    grad: jax.Array,
    indices: jax.Array,
    *,
    input_shape: tuple[int, ...],
    wanted: tuple[str, ...],
    **settings: Any,
) -> jax.Array:
    axes = sliding_windows("max_pool", input_shape, **settings)
    return _sliding_backward(grad, indices, axes, input_shape)


@register(adaptive_max_pool, backward=True, upcast=True)
def _adaptive_max_pool_backward(
    grad: jax.Array, indices: jax.Array, *, spatial_dims: int, input_shape: tuple[int, ...]
) -> jax.Array:
    sizes = list(zip(input_shape[-spatial_dims:], grad.shape[-spatial_dims:], strict=True))
    if all(count and size % count == 0 for size, count in sizes):
        return _sliding_backward(grad, indices, [tiles(*axis) for axis in sizes], input_shape)
    return _route_to_maxima(grad, indices, spatial_dims=spatial_dims, input_shape=input_shape)
