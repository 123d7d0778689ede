"""Where the windows of a pooling lie, and the checks of the settings that place them."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from ._checks import Sizes, as_sizes, format_size, is_batched


@dataclass(frozen=True)
class Sliding:
    """``count`` evenly spaced windows of ``length`` elements, along an axis of ``size``."""

    size: int
    count: int
    length: int
    stride: int
    padding: int = 0
    dilation: int = 1

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first place of each window, which is negative in the padding."""
        return np.arange(self.count, dtype=np.int64) * self.stride - self.padding

    @property
    def margins(self) -> tuple[int, int]:
        """How far the windows reach past each end. Negative if they stop short of it."""
        reach = (self.count - 1) * self.stride + (self.length - 1) * self.dilation + 1
        return self.padding, reach - self.padding - self.size

    def elements(self, padded: jax.Array, axis: int, place: int) -> jax.Array:
        """The element at ``place`` in every window."""
        first = place * self.dilation
        last = first + (self.count - 1) * self.stride
        return lax.slice_in_dim(padded, first, last + 1, self.stride, axis)


def pad_axis(
    array: jax.Array, axis: int, margins: tuple[int, int], value: float = 0, gaps: int = 0
) -> jax.Array:
    """Pad one axis at its ends, and with ``gaps`` between its elements. Negative margins crop."""
    widths = [(0, 0, 0)] * array.ndim
    widths[axis] = (*margins, gaps)
    return lax.pad(array, np.array(value, array.dtype), widths)


def along(axis: int, ndim: int, value: int) -> tuple[int, ...]:
    """``value`` for one axis and 1 for the others."""
    return tuple(value if other == axis % ndim else 1 for other in range(ndim))


def image_size(
    where: str, input: jax.Array, spatial_dims: int, needs_channels: bool = True
) -> tuple[int, ...]:
    """The spatial axes of ``([N,] C, *image)``. Refuses other ranks, and empty images."""
    if spatial_dims < 1:
        raise ValueError(f"{where}: spatial_dims must be at least 1, got {spatial_dims}")
    batched = is_batched(where, input, spatial_dims)
    if 0 in input.shape[batched if needs_channels else -spatial_dims :]:
        raise ValueError(f"{where}: only the batch may be empty, got input of shape {input.shape}")
    return input.shape[-spatial_dims:]


def sliding_windows(
    where: str,
    shape: tuple[int, ...],
    *,
    spatial_dims: int,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    dilation: Sizes = 1,
) -> list[Sliding]:
    """Check the settings of a pooling of an input of ``shape``, and lay out each spatial axis."""
    image = shape[-spatial_dims:]
    lengths = as_sizes(where, "kernel_size", kernel_size, spatial_dims, minimum=1)
    strides = as_sizes(
        where, "stride", lengths if stride in (None, ()) else stride, spatial_dims, minimum=1
    )
    paddings = as_sizes(where, "padding", padding, spatial_dims, minimum=0)
    dilations = as_sizes(where, "dilation", dilation, spatial_dims, minimum=1)

    axes = []
    for size, length, step, pad, gap in zip(
        image, lengths, strides, paddings, dilations, strict=True
    ):
        if pad > length // 2:
            raise ValueError(
                f"{where}: padding can be at most half of kernel_size, got padding={padding} "
                f"with kernel_size={kernel_size}"
            )
        slack = size + 2 * pad - (length - 1) * gap - 1
        count = (slack + (step - 1 if ceil_mode else 0)) // step + 1
        if (count - 1) * step >= size + pad:  # Rounding up adds no window that starts outside.
            count -= 1
        if count < 1:
            dilated = f" with dilation={dilation}" if max(dilations) > 1 else ""
            raise ValueError(
                f"{where}: a {format_size(lengths)} window{dilated} does not fit the "
                f"{format_size(image)} image in input of shape {shape} with padding={padding}. "
                "Use a larger input, a smaller kernel_size, or adaptive pooling."
            )
        axes.append(Sliding(size, count, length, step, pad, gap))
    return axes


def tiles(size: int, count: int) -> Sliding:
    """The windows that cut ``size`` into ``count`` equal parts."""
    return Sliding(size, count, length=size // count, stride=size // count)


def adaptive_windows(size: int, count: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """The starts and lengths of the smallest windows that cover ``count`` equal parts of ``size``.

    They are worked out on the host, as the products overflow 32 bits on a long signal.
    """
    edges = np.arange(count + 1, dtype=np.int64) * size
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    return starts.astype(np.int32), (stops - starts).astype(np.int32)
