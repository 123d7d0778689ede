"""Small models, and loops in plain Python that the transforms must equal."""

import copy

import jax
import jax.numpy as jnp
import numpy as np

import nnfront as nn

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 4)).astype(np.float32)
XS = RANDOM.normal(size=(3, 4, 4)).astype(np.float32)


class Block(nn.Module):
    """Has a parameter, a statistic and a random draw, and is quick to compile."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(RANDOM.normal(size=(4, 4)).astype(np.float32) / 2)
        self.level = nn.Buffer(np.zeros(4, np.float32))

    def forward(self, x):
        y = jnp.tanh(x @ self.weight + self.level.detach())
        self.level.copy_(0.5 * self.level.detach() + jax.lax.stop_gradient(y).mean(0))
        nn.next_key()
        # The stream's position decides a key, and costs far less to compile.
        return y * (1 + nn.get_rng_state()[3] / 8)


def blocks(count=3):
    return nn.ModuleList(Block() for _ in range(count))


def real_block():
    return nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout())


def through(x, layer):
    return layer(x), None


def loop(fn, carry, xs, reverse=False):
    ys = []
    for x in list(xs)[:: -1 if reverse else 1]:
        carry, y = fn(carry, x)
        ys.append(y)
    return carry, jax.tree.map(lambda *y: jnp.stack(y), *ys[:: -1 if reverse else 1])


def each(fn):
    return lambda *args: loop(lambda _, row: (None, fn(*row)), None, zip(*args, strict=True))[1]


def weighed(output):
    """A loss with a different cotangent for each element."""
    leaves = jax.tree.leaves(output)
    return sum((x * np.cos(np.arange(x.size)).reshape(x.shape)).sum() for x in leaves)


def outcome(forward, model, compile=nn.jit):
    """All that one training step on a copy of the model leaves behind."""
    model = copy.deepcopy(model)
    nn.manual_seed(1)
    loss = compile(lambda: nn.backward(lambda: weighed(forward(model))))()
    grads = {name: p.grad for name, p in model.named_parameters()}
    return {"loss": loss, "grads": grads, "state": dict(model.state_dict()), "rng": rng_state()}


def rng_state():
    return np.asarray(nn.get_rng_state())


def stacked(arrays, count=3):
    """From the dict of a ModuleList to that of its stack."""
    names = [name[2:] for name in arrays if name.startswith("0.")]
    return {name: np.stack([arrays[f"{i}.{name}"] for i in range(count)]) for name in names}
