import numpy as np

from . import Example, normal, uniform

WINDOWS = {"kernel_size": (3, 2), "stride": (2, 1), "padding": 1, "ceil_mode": True}
LARGE = {"kernel_size": (6, 5), "stride": (2, 3), "padding": 2}
PLACES = np.argsort(normal(4, 2, 20))[..., :6].reshape(4, 2, 2, 3).astype(np.int32)

EXAMPLES = [
    Example(
        "avg_pool", normal(4, 2, 6, 9), spatial_dims=2, kernel_size=(3, 5), stride=2, padding=1
    ),
    Example("avg_pool", normal(2, 6, 5), spatial_dims=2, count_include_pad=False, **WINDOWS),
    Example("avg_pool", normal(1, 2, 4, 5, 3), spatial_dims=3, kernel_size=2, divisor_override=3),
    Example("max_pool", normal(4, 2, 9, 8), spatial_dims=2, **LARGE),
    Example("max_pool", normal(2, 6, 5), spatial_dims=2, dilation=(1, 2), **WINDOWS),
    Example("adaptive_avg_pool", normal(4, 2, 7, 4, 3), spatial_dims=3, output_size=(3, 2, 5)),
    Example("adaptive_avg_pool", normal(2, 3, 5), spatial_dims=2, output_size=1),
    Example("adaptive_max_pool", normal(4, 2, 7, 3), spatial_dims=2, output_size=(3, 5)),
    Example("adaptive_max_pool", normal(2, 6), spatial_dims=1, output_size=2),
    Example(
        "fractional_max_pool",
        normal(4, 2, 7, 8),
        uniform(0.1, 0.9, 4, 2, 2),
        spatial_dims=2,
        kernel_size=(2, 3),
        output_size=(4, 3),
    ),
    Example("max_unpool", normal(4, 2, 2, 3), PLACES, spatial_dims=2, output_size=(4, 5)),
]
