"""Convolution and its transpose, in any number of dimensions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from . import _conv_products
from ._checks import Sizes, accumulation_dtype, as_sizes, check_factors, format_size, is_batched
from ._cpu import convolution as cpu_products
from ._cpu.fences import written_out
from ._docstrings import documented
from ._geometry import Geometry, spans
from ._registry import define, register, register_tuned
from ._texts import WINDOWS

Padding = str | int | tuple[int, ...] | tuple[tuple[int, int], ...]
Gradients = tuple[jax.Array | None, ...]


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
    pairs = _padding_pairs(where, padding, spans(window, dilations))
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


def _forward(
    product: Callable[[jax.Array], jax.Array], input: jax.Array, rank: int, bias: jax.Array | None
) -> jax.Array:
    """Apply ``product`` to a batch of this rank, add the bias and round once."""
    output = product(input if input.ndim == rank else input[None])
    if bias is not None:
        output += lax.broadcast_in_dim(bias.astype(output.dtype), output.shape, (1,))
    return (output if input.ndim == rank else output[0]).astype(input.dtype)


def _backward(
    products: ModuleType,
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
        for_input = partial(products.gather, grad, weight, geometry)
        for_weight = partial(products.weight_gradient, grad, input, geometry)
    else:
        for_input = partial(products.spread, grad, weight, geometry, input.shape[2:])
        for_weight = partial(products.weight_gradient, input, grad, geometry)
    if input.size == 0:
        for_input, for_weight = partial(jnp.zeros_like, input), partial(jnp.zeros_like, weight)
    return (
        for_input().reshape(input_shape) if "input" in wanted else None,
        for_weight() if "weight" in wanted else None,
        grad.sum((0, *range(2, grad.ndim)), dtype=accumulation_dtype(grad.dtype)),
    )


@define("convolution", needs=("input", "weight"), precision="high")
@documented(WINDOWS)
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
    """Slide filters over an image with as many dimensions as the filters have.

    The output is ``(N, out, *positions)``, where each side has shrunk to ``(size + 2 * padding -
    dilation * (window - 1) - 1) // stride + 1``. The backward needs ``input`` and ``weight``.

    Args:
        input: ``(N, in, *image)``, or ``(in, *image)`` for an output without ``N``.
        weight: The filters, of shape ``(out, in / groups, *window)``.
        padding: The zeros around the image: one int, one for each axis, a ``(before, after)`` pair
            for each axis, ``"same"`` or ``"valid"``.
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


def _convolution_forward(
    products: ModuleType,
    input: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    **settings: Any,
) -> jax.Array:
    geometry = _geometry(weight, **settings)
    return _forward(
        lambda batch: products.gather(batch, weight, geometry), input, weight.ndim, bias
    )


@define("convolution_transpose", needs=("input", "weight"), precision="high")
@documented(WINDOWS)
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
    """The transpose of ``convolution``, in which each input element adds a window to the output.

    The output has ``out`` channels, and each side grows to ``(size - 1) * stride - 2 * padding +
    dilation * (window - 1) + output_padding + 1``. The backward needs ``input`` and ``weight``.

    Args:
        input: ``(N, in, *image)`` or ``(in, *image)``.
        weight: The filters, of shape ``(in, out / groups, *window)``.
        padding: How much is cropped from both ends of each axis of the output.
        output_padding: How much is added to the far end of each axis of the output.
    """
    image = _check_arrays(input, weight, bias, groups, transposed=True)
    # _geometry would read None as "not transposed".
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


def _convolution_transpose_forward(
    products: ModuleType,
    input: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    **settings: Any,
) -> jax.Array:
    geometry = _geometry(weight, **settings)
    size = geometry.smallest_image(input.shape[2 - weight.ndim :])
    return _forward(
        lambda batch: products.spread(batch, weight, geometry, size), input, weight.ndim, bias
    )


def _backward_on_cpu(
    grad: jax.Array, input: jax.Array, weight: jax.Array, **settings: Any
) -> Gradients:
    # Each product reads `grad` in its own order, and would work it out again in that order.
    return _backward(cpu_products, written_out(grad), input, weight, **settings)


for _op, _kernel in (
    (convolution, _convolution_forward),
    (convolution_transpose, _convolution_transpose_forward),
):
    register(_op, partial(_kernel, _conv_products))
    register(_op, partial(_backward, _conv_products), backward=True)
    register_tuned(_op)(partial(_kernel, cpu_products))
    register_tuned(_op, backward=True)(_backward_on_cpu)
