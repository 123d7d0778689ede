import numpy as np

from . import Example, integers, normal, uniform

LABELS = np.array([[3, 0, -1, 1, 2], [-1, 0, 0, 0, 0], [2, 2, 4, -1, 0], [0, 1, 2, 3, 4]], np.int32)
PROBABILITIES = uniform(0.1, 0.9, 4, 3), uniform(0, 1, 4, 3)

EXAMPLES = [
    Example("l1_loss", normal(4, 3), normal(4, 3)),
    Example("mse_loss", normal(4, 3), normal(4, 3), reduction="none"),
    Example("smooth_l1_loss", normal(4, 3), normal(4, 3), reduction="sum", beta=0.7),
    Example("soft_margin_loss", normal(4, 3), normal(4, 3)),
    Example("binary_cross_entropy", *PROBABILITIES, uniform(0.5, 2, 3)),
    Example("binary_cross_entropy", *PROBABILITIES, reduction="none", thnn=True),
    Example("nll_loss", normal(4, 3, 2), integers(3, 4, 2), uniform(0.5, 2, 3), ignore_index=1),
    Example("nll_loss", normal(3), integers(3), reduction="none"),
    Example("multi_margin_loss", normal(4, 5), integers(5, 4), uniform(0.5, 2, 5), p=2),
    Example("multi_margin_loss", normal(5), integers(5), margin=2.0, reduction="none"),
    Example("multilabel_margin_loss", normal(4, 5), LABELS),
]
