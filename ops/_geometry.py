"""Where a convolution's windows lie."""

from dataclasses import dataclass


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
        return spans(self.window, self.dilation)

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


def spans(window: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((size - 1) * step + 1 for size, step in zip(window, dilation, strict=True))
