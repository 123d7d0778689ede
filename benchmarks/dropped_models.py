"""Memory while models are built, trained and dropped: ``python benchmarks/dropped_models.py``.

It prints the growth since the first model, with nnfront and with the same step in plain JAX. What
goes with ``jax.clear_caches()`` was in JAX's caches. Each way runs in a process of its own. The
optional arguments are the number of models and one way. It needs Linux with glibc.
"""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nnfront as nn

X, Y = np.ones((16, 32), "float32"), np.zeros(16, "int32")


def train(model: nn.Module, optimizer: nn.Optimizer) -> jax.Array:
    loss = nn.backward(lambda: nn.functional.cross_entropy(model(X), Y))
    optimizer.step()
    optimizer.zero_grad()
    return loss


shared_step = nn.jit(train)


def with_nnfront(shares_step: bool) -> None:
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = nn.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = shared_step if shares_step else nn.jit(train)
    for _ in range(3):
        float(step(model, optimizer))


def with_plain_jax() -> None:
    params = [jnp.ones(shape) for shape in ((32, 64), (64,), (64, 10), (10,))]
    optimizer = optax.sgd(0.1, momentum=0.9)
    state = optimizer.init(params)

    def loss_of(p: list[jax.Array]) -> jax.Array:
        logits = jax.nn.relu(X @ p[0] + p[1]) @ p[2] + p[3]
        return optax.softmax_cross_entropy_with_integer_labels(logits, Y).mean()

    @jax.jit
    def step(params, state):
        loss, grads = jax.value_and_grad(loss_of)(params)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state, loss

    for _ in range(3):
        params, state, loss = step(params, state)
        float(loss)


WAYS = {
    "nnfront, one step for all": lambda: with_nnfront(shares_step=True),
    "nnfront, a new step each": lambda: with_nnfront(shares_step=False),
    "plain JAX, a new step each": with_plain_jax,
}


def measure() -> np.ndarray:
    """Resident megabytes, Python objects and memory mappings."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that the C library holds on to is no leak.
    status = Path("/proc/self/status").read_text()
    resident = int(status.partition("VmRSS:")[2].split()[0]) / 1000
    mappings = Path("/proc/self/maps").read_bytes().count(b"\n")
    return np.array([resident, len(gc.get_objects()), mappings])


def run(way: str, models: int) -> None:
    def report(when: str) -> None:
        size, objects, mappings = measure() - start
        print(f"  {when:24}{size:7.1f} MB{objects:9.0f} objects{mappings:5.0f} maps", flush=True)

    print(way)
    WAYS[way]()
    start = measure()
    for count in range(1, models + 1):
        WAYS[way]()
        if count % 50 == 0 or count == models:
            report(f"after {count} models")
    jax.clear_caches()
    report("after jax.clear_caches()")


if __name__ == "__main__":
    count = sys.argv[1] if len(sys.argv) > 1 else "200"
    if len(sys.argv) > 2:
        run(sys.argv[2], int(count))
    else:
        for name in WAYS:
            subprocess.run([sys.executable, __file__, count, name], check=True)
