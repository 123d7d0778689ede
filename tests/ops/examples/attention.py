import numpy as np

from . import Example, integers, normal

GROUPED = normal(4, 4, 3, 2), normal(4, 2, 5, 2), normal(4, 2, 5, 3)
SEEDS = integers(2**31, 4, 4, 2).astype(np.uint32)

EXAMPLES = [
    Example("attention", *GROUPED, normal(1, 4, 3, 5), scale=0.7, is_causal=True),
    Example("attention", *GROUPED, normal(4, 1, 3, 5) > 0.5),
    Example("attention_with_dropout", *GROUPED, np.array(0.25), SEEDS, normal(4, 1, 1, 5)),
]
