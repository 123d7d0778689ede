"""The words in which the docstrings of a family's 1d, 2d and 3d members differ."""

RANKS = {
    1: {
        "n": "1",
        "axes": "L",
        "shapes": "``(N, C, L)`` or ``(C, L)``",
        "legend": "L the length",
        "sizes": "an int, or a tuple of one int",
        "sides": "``(left, right)``",
    },
    2: {
        "n": "2",
        "axes": "H, W",
        "shapes": "``(N, C, H, W)`` or ``(C, H, W)``",
        "legend": "H and W the height and width",
        "sizes": "one int for both axes, or ``(height, width)``",
        "sides": "``(left, right, top, bottom)``",
    },
    3: {
        "n": "3",
        "axes": "D, H, W",
        "shapes": "``(N, C, D, H, W)`` or ``(C, D, H, W)``",
        "legend": "D, H and W the depth, height and width",
        "sizes": "one int for all axes, or ``(depth, height, width)``",
        "sides": "``(left, right, top, bottom, front, back)``",
    },
}

SPATIAL_INPUT = """
Args:
    input: An array of shape $shapes, where N is the batch size,
        C the number of channels, and $legend.
"""
