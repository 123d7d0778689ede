"""Rematerialisation, loops, branches and vectorisation that carry state."""

from .checkpoint import checkpoint
from .cond import cond
from .scan import scan
from .stack import stack
from .vmap import vmap

__all__ = ["checkpoint", "cond", "scan", "stack", "vmap"]
