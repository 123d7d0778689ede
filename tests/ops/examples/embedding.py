import numpy as np

from . import Example, integers, normal

OFFSETS = np.array([0, 2, 2, 5], np.int32)

EXAMPLES = [
    Example("embedding", integers(5, 4, 3), normal(5, 2)),
    Example("embedding_bag", integers(5, 4, 3), normal(5, 2), None, normal(4, 3), mode="sum"),
    Example("embedding_bag", integers(5, 7), normal(5, 2), OFFSETS, mode="max", padding_idx=1),
]
