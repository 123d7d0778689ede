from . import Example, normal, uniform

EXAMPLES = [
    Example("upsample_nearest", normal(4, 2, 3, 5), output_size=(6, 7)),
    Example("upsample_nearest", normal(1, 2, 2), output_size=(23,), scales=(11.7,), exact=True),
    Example("upsample_linear", normal(4, 2, 3, 5), output_size=(7, 3)),
    Example("upsample_linear", normal(1, 1, 2, 3, 2), output_size=(1, 3, 11), align_corners=True),
    Example("upsample_cubic", normal(4, 2, 3, 5), output_size=(4, 3), scales=(1.5, None)),
    Example("resize_antialiased", normal(4, 2, 3, 13), output_size=(4, 2), filter="linear"),
    Example("grid_sample", normal(4, 2, 3, 5), uniform(-1.3, 1.3, 4, 2, 3, 2)),
]
