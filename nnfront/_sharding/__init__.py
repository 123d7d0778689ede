"""Splitting a model's parameters over the devices of a mesh."""

from .shard import shard

__all__ = ["shard"]
