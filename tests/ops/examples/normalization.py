from . import Example, normal, uniform

EXAMPLES = [
    Example("batch_norm", normal(4, 3, 2), normal(3), normal(3), eps=0.01),
    Example("batch_norm", normal(5, 3)),
    Example(
        "batch_norm_inference", normal(4, 3, 2), normal(3), uniform(1, 2, 3), normal(3), normal(3)
    ),
    Example("batch_norm_inference", normal(1, 3), normal(3), uniform(1, 2, 3)),
    Example("cross_map_lrn", normal(4, 6, 2, 2), size=4, alpha=0.9, k=2),
    Example("cross_map_lrn", normal(2, 2, 3), size=7, alpha=0.9),
    Example("layer_norm", normal(4, 3, 2), normal(3, 2), normal(3, 2), dims=2, eps=0.01),
    Example("layer_norm", normal(5)),
    Example("softmax", normal(4, 3, 2), dim=1),
]
