from . import Example, normal

WINDOWS = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
GROUPED = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}

EXAMPLES = [
    Example("convolution", normal(4, 4, 6, 5), normal(6, 2, 3, 2), normal(6), **GROUPED),
    Example("convolution", normal(2, 7), normal(3, 2, 4), padding="same"),
    Example("convolution", normal(2, 1, 4, 3, 4), normal(2, 1, 2, 2, 3), padding=[(0, 3)] * 3),
    Example("convolution_transpose", normal(4, 6, 3, 5), normal(6, 1, 3, 2), normal(2), **GROUPED),
    Example("convolution_transpose", normal(2, 4), normal(2, 3, 2), dilation=3, output_padding=2),
    Example("im2col", normal(4, 2, 4, 6), **WINDOWS),
    Example("col2im", normal(4, 12, 8), output_size=(4, 6), **WINDOWS),
]
