"""Where a convolution's windows lie."""

from dataclasses import dataclass, replace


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

    def positions(self, image: tuple[int, ...]) -> tuple[int, ...]:
        """How many positions the window has: the size of the output."""
        axes = zip(self.slack(image), self.stride, strict=True)
        return tuple(slack // stride + 1 for slack, stride in axes)

    def reversed(self, image: tuple[int, ...]) -> "Geometry":
        """How the flipped window moves over the output, spread out by the stride, to the image."""
        axes = zip(self.span, self.used_padding(image), strict=True)
        padding = tuple((span - 1 - before, span - 1 - after) for span, (before, after) in axes)
        return replace(self, stride=(1,) * len(image), padding=padding)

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
