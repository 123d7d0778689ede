"""Small models and a training step, all written with one device in mind."""

import jax.numpy as jnp
import numpy as np

import nnfront as nn
import nnfront.functional as F

# No other dimension has this size, so it marks an activation in a compiled program.
BATCH = 20
CLASSES = 3


def mlp():
    return nn.Sequential(
        nn.Linear(8, 16, bias=False),
        nn.BatchNorm1d(16),
        nn.Tanh(),
        nn.Dropout(0.25),
        nn.Linear(16, CLASSES),
    )


def conv_net():
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, groups=2),
        nn.Dropout2d(0.25),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, CLASSES),
    )


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(12, 8)
        self.position = nn.Parameter(np.linspace(-1, 1, 48, dtype=np.float32).reshape(6, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, tokens):
        return self.head(self.block(self.embed(tokens) + self.position).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 8, batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Joining(nn.Module):
    """JAX refuses its concatenation on explicit axes."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(np.ones((1, 8), np.float32))
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x):
        return self.head(jnp.concatenate([jnp.broadcast_to(self.token, x.shape), x], axis=1))


_SHAPES = {mlp: (8,), conv_net: (2, 6, 6), Recurrent: (5, 3), Joining: (8,)}


def batches(build, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        if build is Transformer:
            x = random.integers(0, 12, (BATCH, 6), np.int32)
        else:
            x = random.standard_normal((BATCH, *_SHAPES[build]), np.float32)
        yield x, random.integers(0, CLASSES, BATCH, np.int32)


def make_step(model, optimizer):
    def step(x, y):
        loss = nn.backward(lambda: F.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step
