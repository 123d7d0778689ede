"""Looking at a model: its tree, its shapes and cost, and where its numbers go wrong."""

from .summarizing import summary

__all__ = ["summary"]
