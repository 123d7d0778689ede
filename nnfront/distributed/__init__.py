"""Training across processes: global batches, and checkpoints that each process has a part in."""

# Floor 7: it uses floors 1 to 6.

from ._batches import global_batch
from ._checkpoints import latest_step, load, save

__all__ = ["global_batch", "latest_step", "load", "save"]
