"""torch's optimizers: its arguments, arithmetic, parameter groups and saved state."""

# Floor 6: it uses floors 1 to 5.

from typing import NoReturn

from . import lr_scheduler, swa_utils
from ._adam import Adam, Adamax, AdamW, NAdam, RAdam
from ._adaptive import Adadelta, Adafactor, Adagrad, RMSprop
from ._averaging import AveragedModel
from ._descent import ASGD, SGD, Muon, Rprop
from ._lbfgs import LBFGS
from ._optimizer import Optimizer

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "AveragedModel",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
    "swa_utils",
]


def __getattr__(name: str) -> NoReturn:
    advice = " Gradients are dense here, so use Adam." if name == "SparseAdam" else ""
    raise AttributeError(f"nn.optim has no {name!r}.{advice}")
