"""What many parameters cost an optimizer: the first call of a step, and the later ones.

python -m benchmarks.many_layers --layers 100 1000

Ratios are to the first way that is listed, in the same run.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nnfront as nn
import nnfront.functional as F

WIDTH, BATCH, RATE = 16, 8, 1e-3
Step = Callable[[jax.Array, jax.Array], jax.Array]
Times = dict[str, list[tuple[float, float]]]


def with_nnfront(layers: int, make_optimizer: Callable[[nn.Module], Any]) -> Step:
    pairs = [(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)]
    model = nn.Sequential(*(layer for pair in pairs for layer in pair))
    optimizer = make_optimizer(model)

    @nn.jit
    def step(x: jax.Array, y: jax.Array) -> Any:
        loss = nn.backward(lambda: F.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def by_hand(layers: int) -> Step:
    random, adam = np.random.default_rng(0), optax.adam(RATE)
    drawn = random.uniform(-0.25, 0.25, (layers, WIDTH + 1, WIDTH)).astype(np.float32)
    parameters = jax.device_put([(x[1:], x[0]) for x in drawn])
    state = [parameters, adam.init(parameters)]

    def loss_of(parameters: Any, x: jax.Array, y: jax.Array) -> Any:
        for weight, bias in parameters:
            x = jnp.tanh(x @ weight + bias)
        return optax.softmax_cross_entropy_with_integer_labels(x, y).mean()

    @jax.jit(donate_argnums=(0, 1))
    def update(parameters: Any, moments: Any, x: jax.Array, y: jax.Array) -> Any:
        loss, grads = jax.value_and_grad(loss_of)(parameters, x, y)
        changes, moments = adam.update(grads, moments)
        return loss, optax.apply_updates(parameters, changes), moments

    def step(x: jax.Array, y: jax.Array) -> Any:
        loss, *state[:] = update(*state, x, y)
        return loss

    return step


WAYS: dict[str, Callable[[int], Step]] = {
    "nn.Optimizer": lambda n: with_nnfront(n, lambda m: nn.Optimizer(m, optax.adam(RATE))),
    "nn.optim": lambda n: with_nnfront(n, lambda m: nn.optim.Adam(m.parameters(), RATE)),
    "jax.jit": by_hand,
}


def timed(step: Step, calls: int = 1) -> tuple[float, float]:
    """Seconds for each call, on the clock and of this process's CPU time."""
    random = np.random.default_rng(0)
    x = jnp.asarray(random.standard_normal((BATCH, WIDTH), np.float32))
    y = jnp.asarray(random.integers(WIDTH, size=BATCH))
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(calls):
        step(x, y).block_until_ready()
    return (time.perf_counter() - wall) / calls, (time.process_time() - cpu) / calls


def show(title: str, times: Times, unit: float) -> None:
    medians = {way: list(map(statistics.median, zip(*x, strict=True))) for way, x in times.items()}
    peer = next(iter(medians.values()))
    print(title)
    for way, (wall, cpu) in medians.items():
        print(
            f"  {way:13} wall {wall / unit:7.2f} ({wall / peer[0]:.2f})"
            f"  CPU {cpu / unit:7.2f} ({cpu / peer[1]:.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[50])
    parser.add_argument("--ways", nargs="+", choices=list(WAYS), default=list(WAYS))
    parser.add_argument("--rounds", type=int, default=1, help="of first calls")
    options = parser.parse_args()
    for way in options.ways:
        timed(WAYS[way](1))  # pays for what a process does once
    for layers in options.layers:
        first: Times = {way: [] for way in options.ways}
        steady: Times = {way: [] for way in options.ways}
        for way in options.ways * options.rounds:
            jax.clear_caches()
            step = WAYS[way](layers)
            first[way].append(timed(step))
            steady[way] += [timed(step, 3) for _ in range(15)]
        show(f"{layers} layers, first call in s", first, 1)
        show(f"{layers} layers, a step in ms", steady, 1e-3)


if __name__ == "__main__":
    main()
