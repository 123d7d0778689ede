"""What depth costs: the first call of a training step, and its temporary memory.

python benchmarks/deep_models.py
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import nnfront as nn

WIDTH, BATCH = 64, 1024
Forward = Callable[[Any, jax.Array], jax.Array]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Dropout(0.1),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: jax.Array) -> Any:
        return x + self.branch(x)


def looped(wrap: Callable[[Any], Any]) -> Forward:
    def forward(blocks: Any, x: jax.Array) -> jax.Array:
        for block in blocks:
            x = wrap(block)(x)
        return x

    return forward


def scanned(wrap: Callable[[Any], Any]) -> Forward:
    return lambda blocks, x: nn.scan(lambda x, block: (wrap(block)(x), None), x, blocks)[0]


def plain(block: Any) -> Any:
    return block


def training_step(hold: Callable[[Any], Any], forward: Forward, depth: int) -> Any:
    blocks = hold(Block() for _ in range(depth))
    optimizer = nn.Optimizer(blocks, optax.adam(1e-3))

    @nn.jit
    def step(x: jax.Array) -> Any:
        loss = nn.backward(lambda: (forward(blocks, x) ** 2).mean())
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def first_call(step: Any) -> float:
    """Seconds to trace, compile and run. The batch is small, so that running hardly counts."""
    jax.clear_caches()
    x = jnp.ones((8, WIDTH))
    start = time.perf_counter()
    step(x).block_until_ready()
    return time.perf_counter() - start


def temporary_bytes(step: Any) -> int:
    compiled = step.lower(jnp.ones((BATCH, WIDTH))).compile()
    return int(compiled.memory_analysis().temp_size_in_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depths", type=int, nargs=2, default=(4, 48))
    parser.add_argument("--memory-depth", type=int, default=24)
    options = parser.parse_args()
    ways: dict[str, tuple[Any, Any]] = {
        "nn.scan, nn.stack": (nn.stack, scanned),
        "nn.scan, ModuleList": (nn.ModuleList, scanned),
        "Python loop": (nn.ModuleList, looped),
    }
    first_call(training_step(nn.stack, scanned(plain), 1))  # pays for what a process does once
    few, many = options.depths
    print(f"First call of a training step, for {few} and {many} blocks")
    for name, (hold, run) in ways.items():
        short, long = (first_call(training_step(hold, run(plain), n)) for n in (few, many))
        print(f"  {name:20} {short:6.2f} s {long:6.2f} s  ratio {long / short:.2f}")
    print(f"Temporary memory of {options.memory_depth} blocks, without and with nn.checkpoint")
    for name, (hold, run) in ways.items():
        kept, recomputed = (
            temporary_bytes(training_step(hold, run(wrap), options.memory_depth)) / 2**20
            for wrap in (plain, nn.checkpoint)
        )
        print(f"  {name:20} {kept:6.1f} MiB {recomputed:6.1f} MiB  ratio {recomputed / kept:.2f}")


if __name__ == "__main__":
    main()
