"""torch.nn's way of building models, compiled by JAX."""

from ._ops import ops

__all__ = ["ops"]
