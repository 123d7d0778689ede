"""The past: THNN under its old names, and old checkpoints."""

from ._checkpoints import *  # noqa: F403
