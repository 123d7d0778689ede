"""Whole training steps: agreement, time, first call and memory."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

import nnfront as nn

from .models import LEARNING_RATES, MOMENTUM, Workload
from .timing import OURS, Row, check_agreement, seconds, take_turns

# Each contestant's file and function. A peer's library is imported only if it takes part.
CONTESTANTS = {
    OURS: ("with_nnfront", "trainer"),
    "torch": ("with_torch", "trainer"),
    "torch.compile": ("with_torch", "compiled_trainer"),
    "NNX": ("with_nnx", "trainer"),
    "Equinox": ("with_equinox", "trainer"),
    "jax.jit": ("with_jax", "trainer"),
}
_STEPS_COMPARED = 3


@dataclass
class Trainer:
    """``step`` trains on the batch, waits, and returns the loss."""

    step: Callable[[], Any]
    peak_bytes: Callable[[], int]


def optax_optimizer(work: Workload) -> optax.GradientTransformation:
    rate = LEARNING_RATES[work.optimizer]
    return optax.sgd(rate, MOMENTUM) if work.optimizer == "sgd" else optax.adam(rate)


def planned_bytes(compiled: Any) -> int:
    """All that XLA sets aside for a program: arguments, results and scratch space."""
    plan = compiled.memory_analysis()
    results = plan.output_size_in_bytes - plan.alias_size_in_bytes
    return plan.argument_size_in_bytes + results + plan.temp_size_in_bytes


def make_trainers(work: Workload, contestants: list[str], dropout: bool) -> dict[str, Trainer]:
    trainers = {}
    for contestant in contestants:
        nn.manual_seed(0)
        model = work.build()
        for layer in model.modules():
            if hasattr(layer, "p") and not dropout:
                layer.p = 0
        file, function = CONTESTANTS[contestant]
        make = getattr(importlib.import_module(f".{file}", __package__), function)
        trainers[contestant] = make(model, work)
    return trainers


def first_steps(trainers: dict[str, Trainer]) -> tuple[dict[str, float], dict[str, list[Any]]]:
    """The seconds that each contestant's first step takes, and the losses of its first few."""
    losses: dict[str, list[Any]] = {contestant: [] for contestant in trainers}

    def record(contestant: str) -> None:
        losses[contestant].append(np.array(float(trainers[contestant].step())))

    first_calls = {contestant: seconds(partial(record, contestant)) for contestant in trainers}
    for contestant in list(trainers) * (_STEPS_COMPARED - 1):
        record(contestant)
    return first_calls, losses


def loss_tolerance(work: Workload) -> float:
    is_rounded = work.bfloat16 or jax.default_backend() != "cpu"  # A GPU convolves in TF32.
    return 2e-2 if is_rounded else 2e-3


def measure(section: str, name: str, work: Workload, contestants: list[str], rounds: int) -> Row:
    """Masks differ between libraries, so the losses are compared without dropout."""
    jax.clear_caches()
    trainers = make_trainers(work, contestants, dropout=False)
    first_calls, losses = first_steps(trainers)
    check_agreement(name, losses, loss_tolerance(work))
    if any(getattr(layer, "p", 0) for layer in work.build().modules()):
        jax.clear_caches()
        trainers = make_trainers(work, contestants, dropout=True)
        first_calls = {key: seconds(trainer.step) for key, trainer in trainers.items()}
    row = take_turns(section, name, {key: x.step for key, x in trainers.items()}, rounds)
    row.first_call_seconds = first_calls
    row.peak_megabytes = {key: trainer.peak_bytes() / 1e6 for key, trainer in trainers.items()}
    return row
