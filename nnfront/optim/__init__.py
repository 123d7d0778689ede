"""torch's optimizers: its arguments, arithmetic, parameter groups and saved state."""

from typing import NoReturn

from .._optimizer import Optimizer
from ._averaging import AveragedModel
from ._optimizers import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "AveragedModel", "Optimizer", "RMSprop"]

_ADVICE = {
    "lr_scheduler": (
        "Pass an optax schedule as the rate, as in lr=optax.cosine_decay_schedule(1e-3, 10_000), "
        "or assign group['lr'] for each group in optimizer.param_groups."
    ),
    "swa_utils": "Use nn.optim.AveragedModel, with decay= for an exponential moving average.",
    "LBFGS": "Use nn.Optimizer(parameters, optax.lbfgs()).",
}


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"nn.optim has no {name!r}. {_ADVICE.get(name, '')}".strip())
