"""Plain torch code on the stand-in, beside real torch and beside the same step written for nnfront.

python -m benchmarks.stand_in
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import legacy_compat
import nnfront

ROUNDS = 7


def resnet18(nn, _):
    def conv(inputs, outputs, size, stride=1):
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.first, self.second = conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3)
            self.skip = conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            h = self.second(self.relu(self.first(x)))
            h += self.skip(x)
            return self.relu(h)

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def gpt(nn, split):
    width, heads, F = 192, 6, nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.out = nn.Linear(width, width)
            wide = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), *wide)

        def forward(self, x):
            parts = (y.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for y in split(self.mix(x)))
            attended = F.scaled_dot_product_attention(*parts, is_causal=True)
            x = x + self.out(attended.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    head = nn.LayerNorm(width), nn.Linear(width, 512), nn.Flatten(0, 1)
    return nn.Sequential(nn.Embedding(512, width), *(Block() for _ in range(4)), *head)


_random = np.random.default_rng(0)
MODELS = {
    "ResNet-18": (resnet18, _random.normal(size=(16, 3, 96, 96)).astype("f"), np.arange(16) % 10),
    "GPT": (gpt, _random.integers(512, size=(8, 128)), _random.integers(512, size=8 * 128)),
}


def torch_step(torch, name, state=None, wrap=lambda step: step):
    build, *batch = MODELS[name]
    model, (x, y) = build(torch.nn, lambda x: x.chunk(3, -1)), map(torch.tensor, batch)
    if state is not None:
        model.load_state_dict({key: torch.tensor(np.array(x)) for key, x in state.items()})
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step, last = wrap(step), list(model.parameters())[-1]
    return lambda: (step(x, y).item(), last.tolist())[0]


def native_step(name):
    import jax.numpy as jnp

    build, *batch = MODELS[name]
    model, (x, y) = build(nnfront, lambda x: jnp.split(x, 3, -1)), map(jnp.asarray, batch)
    optimizer = nnfront.optim.SGD(model.parameters(), 1e-3, 0.9)

    @nnfront.jit
    def step(x, y):
        optimizer.zero_grad()
        loss = nnfront.backward(lambda: nnfront.functional.cross_entropy(model(x), y))
        optimizer.step()
        return loss

    last = list(model.parameters())[-1]
    return model.state_dict(), lambda: (step(x, y).item(), last.tolist())[0]


def times(steps):
    """Each step's seconds in each round, once their losses are seen to agree."""
    for _ in range(2):
        losses = [step() for step in steps]
        np.testing.assert_allclose(losses, losses[0], rtol=2e-3)

    def seconds(step):
        step()  # A function that has run last keeps its scratch memory.
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return np.array([[seconds(step) for step in steps] for _ in range(ROUNDS)]).T


def show(label, ours, theirs):
    ratio = np.median(ours / theirs)
    print(
        f"{label}: {1e3 * np.median(ours):.0f} ms, {ratio:.2f} of {1e3 * np.median(theirs):.0f} ms"
    )


def library(name):
    if name == "torch":
        import torch

        return torch
    with legacy_compat.as_torch() as torch:
        return torch


def peak_megabytes(library_name, name):
    """How far a warm step raises the resident memory, in a process that gives freed memory back."""
    command = [sys.executable, "-m", "benchmarks.stand_in", "--memory", library_name, name]
    settings = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    return json.loads(subprocess.run(command, env=settings, check=True, capture_output=True).stdout)


def _own_peak(library_name, name):
    def megabytes(field):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    step = torch_step(library(library_name), name)
    step(), step()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    step()
    return megabytes("VmHWM") - before


def small_op(torch, requires_grad):
    x = torch.ones(8, requires_grad=requires_grad) * 1

    def microseconds():
        start = time.perf_counter()
        for _ in range(500):
            y = x * x
        y.tolist()
        return (time.perf_counter() - start) / 500 * 1e6

    return statistics.median(microseconds() for _ in range(ROUNDS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS, help="one model")
    parser.add_argument("--memory", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.memory:
        print(_own_peak(*args.memory))
        return
    ours, real = library("stand-in"), library("torch")
    for is_taped in False, True:
        found = small_op(ours, is_taped), small_op(real, is_taped)
        print("A small op{}: {:.1f} µs, torch {:.1f} µs".format(", taped" * is_taped, *found))
    for name in [args.only] if args.only else MODELS:
        state, native = native_step(name)
        steps = [torch_step(ours, name, state, ours.compile(fullgraph=True)), native]
        steps += [torch_step(ours, name, state), torch_step(real, name, state)]
        compiled, written_natively, eager, in_torch = times(steps)
        show(f"{name}, torch.compile against nn.jit", compiled, written_natively)
        show(f"{name}, eager against torch", eager, in_torch)
        peaks = [peak_megabytes(x, name) for x in ("stand-in", "torch")]
        print("{}, eager peak: {:.0f} MB, torch {:.0f} MB".format(name, *peaks))


if __name__ == "__main__":
    main()
