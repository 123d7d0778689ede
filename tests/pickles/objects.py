"""One of every kind of thing that can be pickled, built with names that every release has.

``data/format_1.pickle.gz`` was written by running this file on the release 980202b:

    PYTHONPATH=that_checkout:this_folder python -c "import objects; objects.write()"
"""

import functools
import gzip
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import legacy_compat
import nnfront as nn
import nnfront.functional as F
from tests.parity.cases import FAMILIES, cases_of
from tests.parity.libraries import Nnfront
from tests.parity.running import build

STORED = Path(__file__).parent / "data" / "format_1.pickle.gz"
CORPUS = Path(__file__).parents[1] / "checkpoints" / "corpus" / "written"
X = np.arange(8, dtype=np.float32).reshape(4, 2) / 4 - 1


class Holder(nn.Module):
    """A user's module, with a function and an array among its attributes."""

    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(2, 2), function
        self.offset = jnp.arange(2, dtype=jnp.bfloat16)
        self.register_buffer("key", jax.random.key(3), persistent=False)

    def forward(self, x):
        return self.function(self.linear(x)) + self.offset


def doubled(module, args, output):
    return 2 * output


def observed(*_):
    pass


def no_state(_):
    return ()


def descend(grads, state, _):
    return jax.tree.map(jnp.negative, grads), state


def layers():
    """Each layer class, by name, as its first parity case builds it."""
    cases = [case for family in FAMILIES for case in cases_of(family).values()]
    first = {x.name: x for x in reversed(cases) if x.constructor is not None and x.refusal is None}
    return {name: build(case, Nnfront(), name) for name, case in first.items()}


def hooked():
    layer = nn.Linear(2, 2)
    layer.handle = layer.register_forward_hook(doubled)
    layer.register_forward_pre_hook(observed, host=True)
    layer.register_full_backward_hook(observed)
    layer.register_full_backward_pre_hook(observed)
    layer.register_state_dict_post_hook(observed)
    layer.register_load_state_dict_pre_hook(observed)
    return layer


def trained(make_optimizer):
    model = nn.Linear(2, 2)
    optimizer = make_optimizer(model)
    step((model, optimizer))
    return model, optimizer


def step(pair):
    model, optimizer = pair
    nn.backward(lambda: (model(X) ** 2).sum())
    optimizer.step()
    optimizer.zero_grad()
    return model.weight.value


def scaled_step(scaler):
    model = nn.Linear(2, 2)
    scaler.backward(lambda: model(X).sum())
    scaler.step(nn.optim.SGD(model.parameters(), 0.1))
    scaler.update()
    return scaler.get_scale()


def call(function):
    return function(X)


def others():
    """By name, an object and a function that gives an array from it."""
    linear = functools.partial(nn.Linear, 2, 2)
    mesh = jax.make_mesh((1,), ("data",))
    packed = nn.utils.rnn.pack_sequence([X, X[:2]])
    plain = optax.GradientTransformation(no_state, descend)
    lua = legacy_compat.load(CORPUS / "synthesized_lua" / "convnet_long8.t7")
    return {
        "parameter": (nn.Parameter(X), np.asarray),
        "buffer": (nn.Buffer(X), np.asarray),
        "data": (nn.Parameter(X).data, np.asarray),
        "function": (Holder(F.gelu), call),
        "partial": (Holder(functools.partial(F.leaky_relu, negative_slope=0.5)), call),
        "op": (Holder(nn.ops.tanh), call),
        "compiled child": (Holder(nn.jit(linear())), call),
        "compiled": (nn.jit(linear()), call),
        "checkpointed": (nn.checkpoint(linear()), call),
        "vectorised": (nn.vmap(linear()), call),
        "stack": (nn.stack([linear(), linear()]), lambda x: nn.vmap(call)(x)),
        "sharded": (nn.shard(linear(), mesh), call),
        "weight norm": (nn.utils.weight_norm(linear()), call),
        "spectral norm": (nn.utils.spectral_norm(linear()), call),
        "hooks": (hooked(), call),
        "averaged": (nn.optim.AveragedModel(linear(), decay=0.5), call),
        "SGD": (trained(lambda x: nn.optim.SGD(x.parameters(), 0.1, momentum=0.9)), step),
        "Adam": (trained(lambda x: nn.optim.Adam(x.parameters(), 0.1)), step),
        "AdamW": (trained(lambda x: nn.optim.AdamW(x.parameters(), 0.1)), step),
        "RMSprop": (trained(lambda x: nn.optim.RMSprop(x.parameters(), 0.1)), step),
        "optax": (trained(lambda x: nn.Optimizer(x, plain)), step),
        "scaler": (nn.GradScaler(init_scale=4, growth_interval=1), scaled_step),
        "packed": (packed, lambda x: x.data),
        "Lua": (lua, lambda x: next(x.parameters()).value),
    }


def write():
    """Each object is pickled by itself, beside its state or what it gives."""
    stored = {}
    for name, layer in layers().items():
        state = {key: np.asarray(value) for key, value in layer.state_dict().items()}
        stored[name] = pickle.dumps(layer), state
    for name, (value, use) in others().items():
        stored[name] = pickle.dumps(value), np.asarray(use(value))
    STORED.write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
