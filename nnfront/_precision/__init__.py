"""Mixed precision."""

from .casting import autocast
from .scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
