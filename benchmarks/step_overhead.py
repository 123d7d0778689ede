"""The cost of a training step under nn.jit, as a ratio to hand-written, donated jax.jit.

The model is tiny, so the time is mostly overhead: N x (Linear(16, 16), tanh), batch 8, Adam.

    python benchmarks/step_overhead.py [--layers 50] [--rounds 80] [--no-wait]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nnfront as nn

WIDTH, BATCH, STEPS_PER_ROUND = 16, 8, 30
Step = Callable[[jax.Array], jax.Array]


def build_model(layers: int) -> nn.Module:
    nn.manual_seed(0)
    pairs = [(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


def by_hand(layers: int) -> Step:
    tx = optax.adam(1e-3)
    params = dict(build_model(layers).state_dict())
    state = (params, tx.init(params))

    def loss_fn(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
        for index in range(0, 2 * layers, 2):
            x = jnp.tanh(x @ params[f"{index}.weight"].T + params[f"{index}.bias"])
        return jnp.mean(x**2)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: jax.Array) -> Any:
        params, optimizer_state = state
        loss, grads = jax.value_and_grad(loss_fn)(params, x)
        updates, optimizer_state = tx.update(grads, optimizer_state, params)
        return (optax.apply_updates(params, updates), optimizer_state), loss

    def step(x: jax.Array) -> jax.Array:
        nonlocal state
        state, loss = update(state, x)
        return loss

    return step


def with_nnfront(layers: int, as_arguments: bool) -> Step:
    model = build_model(layers)
    optimizer = nn.Optimizer(model, optax.adam(1e-3))

    def step(model: nn.Module, optimizer: nn.Optimizer, x: jax.Array) -> jax.Array:
        loss = nn.backward(lambda: jnp.mean(model(x) ** 2))
        optimizer.step()
        optimizer.zero_grad()
        return loss

    if as_arguments:
        return partial(nn.jit(step), model, optimizer)
    return nn.jit(lambda x: step(model, optimizer, x))


def milliseconds_per_step(step: Step, x: jax.Array, wait: bool) -> float:
    """With ``wait``, overhead cannot hide behind the work of the step before."""
    start = time.perf_counter()
    for _ in range(STEPS_PER_ROUND):
        loss = step(x)
        if wait:
            loss.block_until_ready()
    loss.block_until_ready()
    return (time.perf_counter() - start) / STEPS_PER_ROUND * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=80)
    parser.add_argument("--no-wait", action="store_true", help="wait once a round, not each step")
    options = parser.parse_args()
    contestants = {
        "jax.jit, by hand": by_hand(options.layers),
        "nn.jit, model in a closure": with_nnfront(options.layers, as_arguments=False),
        "nn.jit, model as an argument": with_nnfront(options.layers, as_arguments=True),
    }
    x = jnp.asarray(np.random.default_rng(0).normal(size=(BATCH, WIDTH)), jnp.float32)

    losses = [[float(step(x)) for _ in range(5)] for step in contestants.values()]
    for found in losses[1:]:
        np.testing.assert_allclose(found, losses[0], rtol=1e-3)

    # Taking turns, and comparing within a round, cancels most of a noisy machine's drift.
    rounds = [
        [milliseconds_per_step(step, x, not options.no_wait) for step in contestants.values()]
        for _ in range(options.rounds)
    ]
    print(f"jax {jax.__version__} on {jax.default_backend()}, {2 * options.layers} parameters")
    for column, name in enumerate(contestants):
        median = statistics.median(times[column] for times in rounds)
        ratio = statistics.median(times[column] / times[0] for times in rounds)
        print(f"{name:30} {median:7.3f} ms  {ratio:.3f}x")


if __name__ == "__main__":
    main()
