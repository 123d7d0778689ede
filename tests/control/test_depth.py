"""What the transforms are for: less memory, and programs that do not grow with depth."""

import re

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nnfront as nn

from .models import loop, through


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 8))

    def forward(self, x):
        return x + self.branch(x)


def lowered_step(layers, scan, step):
    optimizer = nn.Optimizer(layers, optax.sgd(0.1))

    @nn.jit
    def train(x):
        loss = nn.backward(lambda: (scan(step, x, layers)[0] ** 2).mean())
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return train.lower(np.ones((512, 8), np.float32))


@pytest.mark.parametrize(
    ("hold", "scan"),
    [(nn.stack, nn.scan), pytest.param(nn.ModuleList, loop, marks=pytest.mark.exhaustive)],
)
def test_checkpoint_halves_the_temporary_memory_of_24_blocks(hold, scan):
    layers = hold(Residual() for _ in range(24))
    kept, recomputed = (
        lowered_step(layers, scan, step).compile().memory_analysis().temp_size_in_bytes
        for step in (through, nn.checkpoint(through))
    )
    assert recomputed <= kept / 2


def test_the_program_for_48_stacked_blocks_is_no_larger_than_for_4():
    def size(depth):
        layers = nn.stack(nn.Sequential(nn.Linear(8, 8, False), nn.Dropout()) for _ in range(depth))
        return len(re.sub(r"\d+", "0", lowered_step(layers, nn.scan, through).as_text()))

    assert size(48) <= size(4)


def test_a_loop_small_enough_for_one_kernel_can_be_checkpointed():
    weight = nn.Parameter(1.0)
    step = nn.checkpoint(lambda h, x: (jnp.sin(h * weight) + x, None))
    xs = np.zeros(2, np.float32)
    nn.jit(lambda: nn.backward(lambda: nn.scan(step, np.float32(1), xs)[0]))()
    assert float(weight.grad) == pytest.approx(np.cos(np.sin(1)) * (np.sin(1) + np.cos(1)), 1e-5)
