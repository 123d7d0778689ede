"""The three products that a convolution and its transpose are made of, as XLA convolutions.

A transposed convolution's forward is the input gradient of a plain one, and the other way round.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import lax

from ._checks import accumulation_dtype
from ._geometry import Geometry
from ._meshes import is_partitioned


def _product(lhs: jax.Array, rhs: jax.Array, **options: Any) -> jax.Array:
    """XLA's convolution, with its sums and its result in at least float32."""
    convolve: Callable[..., jax.Array] = partial(lax.conv_general_dilated, **options)
    wide = accumulation_dtype(lhs.dtype)
    if lhs.dtype == rhs.dtype == wide:
        return convolve(lhs, rhs)
    # Accelerators multiply narrow operands faster, and still add in float32. The CPU does neither.
    result: jax.Array = lax.platform_dependent(
        lhs,
        rhs.astype(lhs.dtype),
        cpu=lambda lhs, rhs: convolve(lhs.astype(wide), rhs.astype(wide)),
        default=lambda lhs, rhs: convolve(lhs, rhs).astype(wide),
    )
    return result


def _grouped_product(lhs: jax.Array, rhs: jax.Array, groups: int, **options: Any) -> jax.Array:
    """``_product`` in groups. On a mesh XLA would gather the batch, unless they are depthwise."""
    if groups == 1 or rhs.shape[1] == 1 or not lhs.size or not is_partitioned(lhs):
        return _product(lhs, rhs, feature_group_count=groups, **options)
    inputs = lhs.reshape(lhs.shape[0], groups, -1, *lhs.shape[2:]).swapaxes(0, 1)
    weights = rhs.reshape(groups, -1, *rhs.shape[1:])
    outputs: jax.Array = lax.map(lambda pair: _product(*pair, **options), (inputs, weights))
    return outputs.swapaxes(0, 1).reshape(lhs.shape[0], rhs.shape[0], *outputs.shape[3:])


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


def _may_miscount_batch_groups() -> bool:
    """On a 2x2 mesh, JAX 0.10 doubles a convolution that has ``batch_group_count``."""
    return jax.__version_info__ < (0, 12, 1) and jax.device_count() >= 4


def weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
    """Sum the windows, each times its position's value, over the positions and the batch."""
    if geometry.groups > 1 and is_partitioned(image):
        # XLA gathers the batch of a grouped convolution that sums over it.
        each = jax.vmap(partial(_sum_windows, geometry=geometry, grouping="feature_group_count"))
        return each(image[:, None], values[:, None]).sum(0)
    by_feature = geometry.groups > 1 and _may_miscount_batch_groups()
    grouping = "feature_group_count" if by_feature else "batch_group_count"
    return _sum_windows(image, values, geometry, grouping)


def _sum_windows(
    image: jax.Array, values: jax.Array, geometry: Geometry, grouping: str
) -> jax.Array:
    batch_as_channels = (1, 0, *range(2, image.ndim))
    if grouping == "feature_group_count":
        grouped = image.reshape(len(image), geometry.groups, -1, *image.shape[2:]).swapaxes(0, 1)
        image = grouped.reshape(-1, *grouped.shape[2:])
    return _product(
        image,
        values,
        window_strides=geometry.dilation,
        padding=geometry.used_padding(image.shape[2:]),
        rhs_dilation=geometry.stride,
        dimension_numbers=lax.ConvDimensionNumbers(*[batch_as_channels] * 3),
        **{grouping: geometry.groups},
    )
