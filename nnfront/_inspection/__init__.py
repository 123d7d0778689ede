"""Looking at a model: its tree, its shapes and cost, and where its numbers go wrong."""

from .anomaly import detect_anomaly
from .summarizing import summary

__all__ = ["detect_anomaly", "summary"]
