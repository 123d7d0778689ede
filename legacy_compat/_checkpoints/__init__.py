"""Reads the checkpoints of every PyTorch and of Lua Torch, without torch and without their code.

A reader in ``formats`` parses a file into plain data, unread tensors and inert records.
``building`` then makes arrays, modules and placeholders of those. ``inspecting`` and
``converting`` work on the parsed form, and so need little memory.
"""

from .errors import CheckpointError
from .loading import load
from .placeholders import ModulePlaceholder, Placeholder
from .sparse import SparseTensor
from .weights import LoadReport, load_into

__all__ = [
    "CheckpointError",
    "LoadReport",
    "ModulePlaceholder",
    "Placeholder",
    "SparseTensor",
    "load",
    "load_into",
]
