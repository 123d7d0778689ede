"""The three products that a convolution and its transpose are made of, as XLA convolutions.

A transposed convolution's forward is the input gradient of a plain one, and the other way round.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from ._checks import accumulation_dtype
from ._cuda.choice import in_place_of
from ._geometry import Geometry
from ._matmul_precision import users_matmul_precision
from ._meshes import call_on_parts_of_batch, is_partitioned


def _channels_last(
    lhs: jax.Array, rhs: jax.Array, order: tuple[int, ...], **options: Any
) -> jax.Array:
    """The one layout that is fast on a CPU. XLA converts to it, but not inside a loop or branch."""
    first, second, *spatial = order
    image, window = (first, *spatial, second), (*spatial, second, first)
    last = len(order) - 1
    of_image = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(of_image, (last, last - 1, *range(last - 1)), of_image)
    wide = accumulation_dtype(lhs.dtype)
    lhs, rhs = lhs.astype(wide).transpose(image), rhs.astype(wide).transpose(window)
    result = lax.conv_general_dilated(lhs, rhs, dimension_numbers=numbers, **options)
    return result.transpose(np.argsort(image).tolist())


def _product(lhs: jax.Array, rhs: jax.Array, over_batch: bool = False, **options: Any) -> jax.Array:
    """XLA's convolution, with its sums and its result in at least float32.

    It sums over the second axis of both operands or, with ``over_batch``, over the first.
    """
    order = (*((1, 0) if over_batch else (0, 1)), *range(2, lhs.ndim))

    # Accelerators multiply narrow operands faster, and still add in float32. The CPU does neither.
    def as_given(lhs: jax.Array, rhs: jax.Array) -> jax.Array:
        numbers = lax.ConvDimensionNumbers(order, order, order)
        result = lax.conv_general_dilated(lhs, rhs, dimension_numbers=numbers, **options)
        return result.astype(accumulation_dtype(lhs.dtype))

    on_cpu = partial(_channels_last, order=order, **options)
    result: jax.Array = lax.platform_dependent(
        lhs, rhs.astype(lhs.dtype), cpu=on_cpu, default=as_given
    )
    return result


def _grouped_product(lhs: jax.Array, rhs: jax.Array, groups: int, **options: Any) -> jax.Array:
    """``_product`` in groups. On a mesh XLA would gather the batch, unless they are depthwise."""
    product: Callable[..., jax.Array] = partial(_product, feature_group_count=groups, **options)
    if groups == 1 or rhs.shape[1] == 1 or not lhs.size or not is_partitioned(lhs, rhs):
        return product(lhs, rhs)
    return call_on_parts_of_batch(product, lhs, rhs, is_summed=False)


def gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    """Weigh the window at each position: the forward of a convolution."""
    return _grouped_product(
        image,
        weight,
        window_strides=geometry.stride,
        padding=geometry.padding,
        rhs_dilation=geometry.dilation,
        groups=geometry.groups,
    )


def spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    """Add each position's value back onto its window: the input gradient of a convolution."""
    grouped = weight.reshape(geometry.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    swapped = grouped.reshape(-1, *grouped.shape[2:])
    return _grouped_product(
        values,
        lax.rev(swapped, range(2, weight.ndim)),
        window_strides=(1,) * len(image_size),
        padding=geometry.reversed(image_size).padding,
        lhs_dilation=geometry.stride,
        rhs_dilation=geometry.dilation,
        groups=geometry.groups,
    )


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    """Sum the windows, each times its position's value, over the positions and the batch."""
    if geometry.groups == 1:
        return _sum_windows(image, values, geometry, "batch_group_count")
    on_one_device = partial(_grouped_weight_gradient, geometry=geometry)
    if not image.size or not is_partitioned(image, values):
        return on_one_device(image, values)
    # XLA gathers the batch of a grouped convolution that sums over it.
    return call_on_parts_of_batch(on_one_device, image, values, is_summed=True)


def _grouped_weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    """cuDNN has a kernel for the form with batch groups, and none for the other."""
    by_feature, by_batch = (
        partial(_sum_windows, geometry=geometry, grouping=f"{axis}_group_count")
        for axis in ("feature", "batch")
    )
    if jax.__version_info__ >= (0, 12, 1):
        # A CPU multiplies all batch groups with each other and masks that, which spreads a NaN.
        result: jax.Array = lax.platform_dependent(image, values, cpu=by_feature, default=by_batch)
        return result

    # An older XLA doubles batch groups on a 2x2 mesh, which may be unknown until lowering.
    def for_cudnn(image: jax.Array, values: jax.Array) -> list[jax.Array]:
        mapped = by_batch
        for _ in range(image.ndim - 2 - len(geometry.stride)):
            mapped = jax.vmap(mapped)
        with jax.default_matmul_precision(precision):
            return [mapped(image, values)]

    precision = users_matmul_precision()
    chosen: list[jax.Array] = in_place_of([by_feature(image, values)], for_cudnn, [image, values])
    return chosen[0]


def _sum_windows(
    image: jax.Array, values: jax.Array, geometry: Geometry, grouping: str
) -> jax.Array:
    if grouping == "feature_group_count":
        grouped = image.reshape(image.shape[0], geometry.groups, -1, *image.shape[2:])
        image = lax.collapse(grouped.swapaxes(0, 1), 0, 2)
    return _product(
        image,
        values,
        window_strides=geometry.dilation,
        padding=geometry.used_padding(image.shape[2:]),
        rhs_dilation=geometry.stride,
        over_batch=True,
        **{grouping: geometry.groups},
    )
