"""Reads the checkpoints of every PyTorch and of Lua Torch, without torch and without their code.

A reader in ``formats`` parses a file into plain data, unread tensors and inert records.
``building`` then makes arrays, modules and placeholders of those. ``inspecting`` and
``converting`` work on the parsed form, and so need little memory.
"""

from .errors import CheckpointError
from .loading import load
from .placeholders import Placeholder
from .sparse import SparseTensor

__all__ = ["CheckpointError", "Placeholder", "SparseTensor", "load"]
