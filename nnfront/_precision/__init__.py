"""Mixed precision."""

from .casting import autocast

__all__ = ["autocast"]
