"""Convolution and its transpose, in any number of dimensions.

Both are made of the same three products: a transposed convolution's forward is the input
gradient of a plain one, and the other way round.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ._checks import accumulation_dtype, as_sizes, check_factors, is_batched
from ._meshes import is_partitioned
from ._registry import define, register

Sizes = int | tuple[int, ...]
Padding = str | int | tuple[int, ...] | tuple[tuple[int, int], ...]
Gradients = tuple[jax.Array | None, ...]


@dataclass(frozen=True)
class Geometry:
    """How a window moves over an image, with one item for each spatial axis."""

    window: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    groups: int

    @property
    def span(self) -> tuple[int, ...]:
        """The window's extent, with its gaps."""
        return _spans(self.window, self.dilation)

    def slack(self, image: tuple[int, ...]) -> list[int]:
        """How far the window can move in the padded image."""
        axes = zip(image, self.padding, self.span, strict=True)
        return [size + sum(padding) - span for size, padding, span in axes]

    def used_padding(self, image: tuple[int, ...]) -> list[tuple[int, int]]:
        """The padding, less the end of the padded image that the last window does not reach."""
        axes = zip(self.padding, self.slack(image), self.stride, strict=True)
        return [(before, after - slack % stride) for (before, after), slack, stride in axes]

    def smallest_image(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        """The size of the image in which the window has just this many positions."""
        axes = zip(positions, self.stride, self.span, self.padding, strict=True)
        return tuple((count - 1) * stride + span - sum(pads) for count, stride, span, pads in axes)


def _spans(window: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((size - 1) * step + 1 for size, step in zip(window, dilation, strict=True))


def format_size(sizes: tuple[int, ...]) -> str:
    """Write a size as in ``3x3``."""
    return "x".join(map(str, sizes))


def _padding_pairs(where: str, padding: Any, span: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    if padding == "same":
        return tuple(((size - 1) // 2, size // 2) for size in span)
    if padding == "valid":
        return ((0, 0),) * len(span)
    if isinstance(padding, str):
        raise ValueError(f"{where}: padding must be 'same', 'valid' or sizes, got {padding!r}")
    if isinstance(padding, tuple) and [type(pair) for pair in padding] == [tuple] * len(span):
        pairs = [as_sizes(where, "padding", pair, 2, minimum=0) for pair in padding]
        return tuple((before, after) for before, after in pairs)
    return tuple((size, size) for size in as_sizes(where, "padding", padding, len(span), minimum=0))


def _geometry(
    weight: jax.Array,
    *,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None = None,
) -> Geometry:
    """Check the settings. With ``output_padding``, describe the convolution being transposed."""
    where = _name(weight, transposed=output_padding is not None)
    window = weight.shape[2:]
    strides = as_sizes(where, "stride", stride, len(window), minimum=1)
    dilations = as_sizes(where, "dilation", dilation, len(window), minimum=1)
    if padding == "same" and max(strides) > 1:
        raise ValueError(f"{where}: padding='same' needs a stride of 1, got stride={stride}")
    pairs = _padding_pairs(where, padding, _spans(window, dilations))
    if output_padding is not None:
        if isinstance(padding, str):
            raise TypeError(f"{where}: padding must be given as sizes, got {padding!r}")
        extras = as_sizes(where, "output_padding", output_padding, len(window), minimum=0)
        if any(
            extra >= max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)
        ):
            raise ValueError(
                f"{where}: output_padding={output_padding} must be smaller than "
                f"stride={stride} or dilation={dilation}"
            )
        axes = zip(pairs, extras, strict=True)
        pairs = tuple((before, after - extra) for (before, after), extra in axes)
    return Geometry(window, strides, dilations, pairs, groups)


def _name(weight: jax.Array, transposed: bool) -> str:
    return f"conv{'_transpose' if transposed else ''}{weight.ndim - 2}d"


def _check_arrays(
    input: jax.Array, weight: jax.Array, bias: jax.Array | None, groups: int, transposed: bool
) -> tuple[int, ...]:
    """Check all that does not depend on the window's movement, and return the image's size."""
    if weight.ndim < 3 or weight.size == 0:
        raise ValueError(
            "convolution: weight needs two channel axes and at least one spatial axis, none of "
            f"them empty, got shape {weight.shape}"
        )
    where = _name(weight, transposed)
    check_factors(where, input=input, weight=weight, bias=bias)
    batched = is_batched(where, input, weight.ndim - 2)
    if not isinstance(groups, int) or groups < 1 or weight.shape[0] % groups:
        raise ValueError(
            f"{where}: groups must be a positive int that divides the first axis of weight, "
            f"got groups={groups} and weight of shape {weight.shape}"
        )
    channels = (weight.shape[1] * groups, weight.shape[0])
    in_channels, out_channels = reversed(channels) if transposed else channels
    found, *image = input.shape[batched:]
    if found != in_channels:
        channels_last = input.shape[-1] == in_channels
        hint = " Channels go before the spatial axes: move them with jnp.moveaxis."
        raise ValueError(
            f"{where}: weight of shape {weight.shape} with groups={groups} takes {in_channels} "
            f"channels, but input of shape {input.shape} has {found}.{hint * channels_last}"
        )
    if bias is not None and bias.shape != (out_channels,):
        raise ValueError(f"{where}: bias must have shape ({out_channels},), got {bias.shape}")
    if 0 in image and input.shape[0] != 0:
        raise ValueError(f"{where}: only the batch may be empty, got input of shape {input.shape}")
    return tuple(image)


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


def _gather(image: jax.Array, weight: jax.Array, geometry: Geometry) -> jax.Array:
    """Weigh the window at each position: the forward of a convolution."""
    return _grouped_product(
        image,
        weight,
        window_strides=geometry.stride,
        padding=geometry.padding,
        rhs_dilation=geometry.dilation,
        groups=geometry.groups,
    )


def _spread(
    values: jax.Array, weight: jax.Array, geometry: Geometry, image_size: tuple[int, ...]
) -> jax.Array:
    """Add each position's value back onto its window: the input gradient of a convolution."""
    grouped = weight.reshape(geometry.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    swapped = grouped.reshape(-1, *grouped.shape[2:])
    axes = zip(geometry.span, geometry.used_padding(image_size), strict=True)
    return _grouped_product(
        values,
        lax.rev(swapped, range(2, weight.ndim)),
        window_strides=(1,) * len(image_size),
        padding=[(span - 1 - before, span - 1 - after) for span, (before, after) in axes],
        lhs_dilation=geometry.stride,
        rhs_dilation=geometry.dilation,
        groups=geometry.groups,
    )


def _may_miscount_batch_groups() -> bool:
    """On a 2x2 mesh, JAX 0.10 doubles a convolution that has ``batch_group_count``."""
    return jax.__version_info__ < (0, 12, 1) and jax.device_count() >= 4


def _weight_gradient(image: jax.Array, values: jax.Array, geometry: Geometry) -> jax.Array:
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


def _forward(
    product: Callable[[jax.Array], jax.Array], input: jax.Array, rank: int, bias: jax.Array | None
) -> jax.Array:
    """Apply ``product`` to a batch of this rank, add the bias and round once."""
    output = product(input if input.ndim == rank else input[None])
    if bias is not None:
        output += lax.broadcast_in_dim(bias.astype(output.dtype), output.shape, (1,))
    return (output if input.ndim == rank else output[0]).astype(input.dtype)


def _backward(
    grad: jax.Array,
    input: jax.Array,
    weight: jax.Array,
    *,
    wanted: tuple[str, ...],
    **settings: Any,
) -> Gradients:
    """The backward of both ops; only the transposed one has the setting ``output_padding``."""
    geometry = _geometry(weight, **settings)
    input_shape = input.shape
    if input.ndim < weight.ndim:
        grad, input = grad[None], input[None]

    if "output_padding" in settings:
        for_input = partial(_gather, grad, weight, geometry)
        for_weight = partial(_weight_gradient, grad, input, geometry)
    else:
        for_input = partial(_spread, grad, weight, geometry, input.shape[2:])
        for_weight = partial(_weight_gradient, input, grad, geometry)
    if input.size == 0:
        for_input, for_weight = partial(jnp.zeros_like, input), partial(jnp.zeros_like, weight)
    return (
        for_input().reshape(input_shape) if "input" in wanted else None,
        for_weight() if "weight" in wanted else None,
        grad.sum((0, *range(2, grad.ndim)), dtype=accumulation_dtype(grad.dtype)),
    )


@define("convolution", needs=("input", "weight"))
def convolution(
    input: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> None:
    """Slide ``weight``, of shape ``(out, in / groups, *window)``, over ``([N,] in, *image)``.

    ``padding`` is sizes, a ``(before, after)`` pair for each axis, ``"same"`` or ``"valid"``.
    """
    image = _check_arrays(input, weight, bias, groups, transposed=False)
    geometry = _geometry(weight, stride=stride, padding=padding, dilation=dilation, groups=groups)
    if min(geometry.slack(image)) < 0:
        raise ValueError(
            f"{_name(weight, False)}: a {format_size(geometry.window)} window with "
            f"dilation={dilation} does not fit the {format_size(image)} image in input of shape "
            f"{input.shape} with padding={padding!r}. Use a larger input, more padding, or a "
            "smaller kernel_size."
        )


@register(convolution)
def _convolution_forward(
    input: jax.Array, weight: jax.Array, bias: jax.Array | None, **settings: Any
) -> jax.Array:
    geometry = _geometry(weight, **settings)
    return _forward(lambda batch: _gather(batch, weight, geometry), input, weight.ndim, bias)


@define("convolution_transpose", needs=("input", "weight"))
def convolution_transpose(
    input: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> None:
    """The transpose of ``convolution``, with ``weight`` of shape ``(in, out / groups, *window)``.

    ``padding`` crops both ends of the output, and ``output_padding`` extends its far end.
    """
    image = _check_arrays(input, weight, bias, groups, transposed=True)
    as_sizes(_name(weight, True), "output_padding", output_padding, len(image))
    geometry = _geometry(
        weight,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        dilation=dilation,
        groups=groups,
    )
    output_size = geometry.smallest_image(image)
    if min(output_size) < 1:
        raise ValueError(
            f"{_name(weight, True)}: padding={padding} leaves an output of size {output_size} "
            f"for input of shape {input.shape}. Use a larger input or less padding."
        )


@register(convolution_transpose)
def _convolution_transpose_forward(
    input: jax.Array, weight: jax.Array, bias: jax.Array | None, **settings: Any
) -> jax.Array:
    geometry = _geometry(weight, **settings)
    size = geometry.smallest_image(input.shape[2 - weight.ndim :])
    return _forward(lambda batch: _spread(batch, weight, geometry, size), input, weight.ndim, bias)


register(convolution, _backward, backward=True)
register(convolution_transpose, _backward, backward=True)
