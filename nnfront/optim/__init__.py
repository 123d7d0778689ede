"""torch's optimizers: its arguments, arithmetic, parameter groups and saved state."""

from .._optimizer import Optimizer
from ._optimizers import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
