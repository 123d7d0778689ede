"""Stores torch's losses on the models of real size: ``python -m tests.product.record``."""

import json
from pathlib import Path

from .real_size import MODELS, train_in_torch

STORED = Path(__file__).parent / "stored" / "losses.json"

if __name__ == "__main__":
    import torch

    losses = {name: train_in_torch(name, torch) for name in MODELS}
    STORED.write_text(json.dumps(losses, indent=2) + "\n")
