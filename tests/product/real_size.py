"""Two models of real size, written once for both libraries.

``python -m tests.product.real_size NAME`` trains one under nn.jit, and prints what happened.
``python -m tests.product.record`` stores torch's losses.
"""

import json
import math
import sys

import jax
import numpy as np

import nnfront
from ops import _cpu, _linear, _max_pooling

STEPS = 4


def resnet(library):
    nn = library.nn if hasattr(library, "nn") else library

    def conv(inputs, outputs, size, stride=1):
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs, stride):
            super().__init__()
            first, second = conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3)
            self.body = nn.Sequential(first, nn.ReLU(), second)
            self.skip = conv(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()

        def forward(self, x):
            return nn.functional.relu(self.body(x) + self.skip(x))

    model = nn.Sequential(
        conv(3, 32, 3),
        nn.ReLU(),
        Block(32, 32, 1),
        nn.MaxPool2d(3, 2, 1),
        Block(32, 64, 1),
        Block(64, 128, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )
    rng = np.random.default_rng(0)
    batch = rng.standard_normal((32, 3, 32, 32), np.float32), rng.integers(10, size=32)
    return model, library.optim.SGD(model.parameters(), lr=0.02, momentum=0.9), batch


def transformer(library):
    nn = library.nn if hasattr(library, "nn") else library

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.positions = nn.Embedding(1000, 256), nn.Embedding(128, 256)
            layer = nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)
            self.head = nn.Linear(256, 2048)

        def forward(self, tokens):
            x = 16 * (self.tokens(tokens) + self.positions.weight)
            return self.head(self.encoder(x).mean(1))

    model, rng = Classifier(), np.random.default_rng(0)
    batch = rng.integers(1000, size=(16, 128)), rng.integers(2048, size=16)
    return model, library.optim.AdamW(model.parameters(), lr=3e-4), batch


MODELS = {"resnet": resnet, "transformer": transformer}
# What only the tuned kernels call.
TUNED = {
    "gather": _cpu.unfolded,
    "spread": _cpu.unfolded,
    "weight_gradient": _cpu.unfolded,
    "collect_at_maxima": _max_pooling,
    "written_out": _linear,
}


def seeded_weights(model):
    rng, weights = np.random.default_rng(1), {}
    for name, parameter in model.named_parameters():
        rows, *rest = parameter.shape
        values = rng.standard_normal((rows, *rest), np.float32)
        is_scale = not rest and name.endswith("weight")
        weights[name] = values / math.sqrt(math.prod(rest) if rest else 100) + is_scale
    return weights


def train_in_torch(name, torch):
    model, optimizer, batch = MODELS[name](torch)
    weights = {key: torch.tensor(x) for key, x in seeded_weights(model).items()}
    model.load_state_dict(model.state_dict() | weights)
    x, y = map(torch.tensor, batch)
    losses = []
    for _ in range(STEPS):
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def train(name):
    model, optimizer, batch = MODELS[name](nnfront)
    model.load_state_dict({**model.state_dict(), **seeded_weights(model)})

    @nnfront.jit
    def step(x, y):
        loss = nnfront.backward(lambda: nnfront.functional.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
        return loss

    losses = [float(step(*batch)) for _ in range(STEPS)]
    scratch = sum(x.nbytes for x in jax.live_arrays() if x.dtype == np.uint8)
    return {"losses": losses, "scratch": scratch, "devices": jax.device_count()}


def announcing(name, function):
    def announce(*args, **kwargs):
        print(name)
        return function(*args, **kwargs)

    return announce


if __name__ == "__main__":
    for key, owner in TUNED.items():
        setattr(owner, key, announcing(key, getattr(owner, key)))
    print(json.dumps(train(sys.argv[1])))
