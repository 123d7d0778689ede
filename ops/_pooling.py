"""The pooling pairs, each for any number of spatial axes."""

from ._avg_pooling import adaptive_avg_pool, avg_pool
from ._max_pooling import adaptive_max_pool, fractional_max_pool, max_pool, max_unpool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "fractional_max_pool",
    "max_pool",
    "max_unpool",
]
