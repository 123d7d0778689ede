"""A training step beside torch's, eager and under ``torch.compile``.

XLA, cuDNN and Inductor each pick kernels by timing them, so they too must have the GPU alone. Only
Inductor's slow code generation is done beforehand, beside the other stages.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import torch._inductor.config

import nnfront as nn

from ..compare import models, training
from ..compare.timing import OURS, seconds, take_turns
from .machine import to_host
from .results import Result, Task, compare


def _small_resnet() -> nn.Module:
    stem = nn.Sequential(models.unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
    return models.resnet(stem, [1], bottleneck=True, classes=10)


_NAMES = {"resnet50": "ResNet-50", "gpt2": "GPT-2"}
_SMALL = {
    "ResNet-50": models.Workload(_small_resnet, (4, 3, 32, 32), (4,), 10, bfloat16=True),
    "GPT-2": models.Workload(
        partial(models.transformer, 64, 16, 32, 2, 1), (2, 16), (2, 16), 64, "adam", True
    ),
}


def _compile(work: models.Workload) -> Iterator[Result]:
    (trainer,) = training.make_trainers(work, ["torch.compile"], dropout=False).values()
    yield Result("torch.compile from an empty cache", facts={"s": round(seconds(trainer.step))})


def _time(name: str, work: models.Workload, peers: list[str], small: bool) -> Iterator[Result]:
    to_host(jnp.zeros(1), small)
    trainers = training.make_trainers(work, [OURS, *peers], dropout=False)
    first_calls, losses = training.first_steps(trainers)
    shown = {key: ", ".join(f"{loss:.4f}" for loss in found) for key, found in losses.items()}
    for peer in peers:
        yield compare(
            f"the first losses are {peer}'s",
            {"a loss": losses[OURS]},
            {"a loss": losses[peer]},
            training.loss_tolerance(work),
            losses=f"{shown[OURS]} against {shown[peer]}",
        )
    steps = {contestant: trainer.step for contestant, trainer in trainers.items()}
    row = take_turns("Step", name, steps, rounds=2 if small else 15)
    row.first_call_seconds = first_calls
    yield Result("timed", timing=dataclasses.asdict(row))
    row.peak_megabytes = {key: trainer.peak_bytes() / 1e6 for key, trainer in trainers.items()}
    yield Result("memory measured", timing=dataclasses.asdict(row))


def tasks(small: bool, model: str, part: str) -> dict[str, Task]:
    # Inductor must not keep the choices that it makes on a busy GPU.
    torch._inductor.config.autotune_local_cache = False
    name = _NAMES[model]
    work = (_SMALL if small else models.LARGE)[name]
    if part == "compile":
        return {"torch.compile from an empty cache": partial(_compile, work)}
    peers = {"time": ["torch", "torch.compile"], "time-eager": ["torch"]}[part]
    return {name: partial(_time, name, work, peers, small)}
