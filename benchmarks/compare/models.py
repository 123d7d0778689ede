"""The models to train. They are written once, in nnfront, and translated for each peer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import nnfront as nn
import nnfront.functional as F

LEARNING_RATES = {"sgd": 0.01, "adam": 1e-3}
MOMENTUM = 0.9


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Sequential() if shortcut is None else shortcut

    def forward(self, x: jax.Array) -> jax.Array:
        return self.body(x) + self.shortcut(x)


class Skip(nn.Module):
    """A U-Net's connection: the input's channels, then the body's."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x: jax.Array) -> jax.Array:
        return jnp.concatenate([x, self.body(x)], axis=1)


class Beside(nn.Module):
    """The channels of two branches, side by side."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: jax.Array) -> jax.Array:
        return jnp.concatenate([self.first(x), self.second(x)], axis=1)


class Tokens(nn.Module):
    """An image's pixels as a sequence."""

    def forward(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], -1).swapaxes(1, 2)


class FirstToken(nn.Module):
    def forward(self, x: jax.Array) -> jax.Array:
        return x[:, 0]


class Recurrent(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, batch_first=True)

    def forward(self, x: jax.Array) -> jax.Array:
        return self.lstm(x)[0]


class Positions(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(jax.random.normal(nn.next_key(), (1, length, width)))

    def forward(self, x: jax.Array) -> jax.Array:
        return x + self.weight


class Attention(nn.Module):
    """Attention over queries, keys and values that lie side by side in the last axis."""

    def __init__(self, heads: int, p: float, is_causal: bool) -> None:
        super().__init__()
        self.heads, self.p, self.is_causal = heads, p, is_causal

    def forward(self, x: jax.Array) -> jax.Array:
        parts = x.reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*parts, dropout_p=self.p, is_causal=self.is_causal)
        return mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1)


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(conv_norm(inputs, outputs, size, stride, groups), nn.ReLU())


def head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def lenet() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def vgg() -> nn.Module:
    return nn.Sequential(
        *(unit(3, 32), unit(32, 32), nn.MaxPool2d(2)),
        *(unit(32, 64), unit(64, 64), nn.MaxPool2d(2)),
        *(unit(64, 128), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(2048, 10)),
    )


def residual_block(inputs: int, width: int, stride: int, bottleneck: bool) -> nn.Module:
    if bottleneck:
        outputs = 4 * width
        body = [unit(inputs, width, 1), unit(width, width, 3, stride), conv_norm(width, outputs, 1)]
    else:
        outputs = width
        body = [unit(inputs, width, 3, stride), conv_norm(width, width, 3)]
    shortcut = None if (inputs, stride) == (outputs, 1) else conv_norm(inputs, outputs, 1, stride)
    return nn.Sequential(Residual(nn.Sequential(*body), shortcut), nn.ReLU())


def resnet(stem: nn.Module, depths: list[int], bottleneck: bool, classes: int) -> nn.Module:
    blocks, channels = [], 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for index in range(depth):
            stride = 2 if stage and not index else 1
            blocks.append(residual_block(channels, width, stride, bottleneck))
            channels = width * (4 if bottleneck else 1)
    return nn.Sequential(stem, *blocks, head(channels, classes))


def resnet18() -> nn.Module:
    return resnet(unit(3, 64), [2, 2, 2, 2], bottleneck=False, classes=10)


def resnet50() -> nn.Module:
    stem = nn.Sequential(unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1))
    return resnet(stem, [3, 4, 6, 3], bottleneck=True, classes=1000)


def mobilenet() -> nn.Module:
    blocks = [
        nn.Sequential(unit(inputs, inputs, 3, stride, groups=inputs), unit(inputs, outputs, 1))
        for inputs, outputs, stride in [(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2)]
    ]
    return nn.Sequential(unit(3, 32, stride=2), *blocks, head(256, 10))


def unet() -> nn.Module:
    def level(channels: int, *inner: nn.Module) -> nn.Module:
        down = nn.MaxPool2d(2), unit(channels, 2 * channels)
        up = nn.ConvTranspose2d(2 * channels, channels, 2, stride=2)
        return nn.Sequential(Skip(*down, *inner, up), unit(2 * channels, channels))

    return nn.Sequential(unit(3, 16), level(16, level(32, unit(64, 64))), nn.Conv2d(16, 4, 1))


def resnext() -> nn.Module:
    """Two blocks from each of the first three stages of ResNeXt-50 (32x4d)."""
    blocks, channels = [], 64
    for width, stride in [(128, 1), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
        grouped = unit(width, width, 3, stride, groups=32)
        body = nn.Sequential(unit(channels, width, 1), grouped, conv_norm(width, 2 * width, 1))
        shortcut = None if channels == 2 * width else conv_norm(channels, 2 * width, 1, stride)
        blocks.append(nn.Sequential(Residual(body, shortcut), nn.ReLU()))
        channels = 2 * width
    return nn.Sequential(unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), *blocks, head(channels, 10))


def vit() -> nn.Module:
    """Four layers of ViT-Ti/16."""
    encoder = transformer(10, 196, 192, 3, 4, is_causal=False)
    patches = nn.Conv2d(3, 192, 16, 16)
    return nn.Sequential(patches, Tokens(), *encoder[1:-1], FirstToken(), encoder[-1])


def deeplab_head() -> nn.Module:
    """DeepLabv3's atrous pyramid on 33x33 features, and its scores at 257x257."""
    pooled = nn.AdaptiveAvgPool2d(1), nn.Conv2d(256, 128, 1), nn.ReLU()
    pyramid = Beside(unit(256, 128, 1), nn.Sequential(*pooled, nn.Upsample(33, mode="bilinear")))
    for rate in (6, 12, 18):
        atrous = nn.Conv2d(256, 128, 3, padding=rate, dilation=rate, bias=False)
        pyramid = Beside(pyramid, nn.Sequential(atrous, nn.BatchNorm2d(128), nn.ReLU()))
    scores = unit(640, 128, 1), unit(128, 128), nn.Conv2d(128, 21, 1)
    return nn.Sequential(pyramid, *scores, nn.Upsample(257, mode="bilinear"))


def dcgan() -> nn.Module:
    """The generator, then the discriminator, for 32x32 images. One step trains both."""

    def grow(inputs: int, outputs: int, stride: int = 2) -> nn.Module:
        conv = nn.ConvTranspose2d(inputs, outputs, 4, stride, stride - 1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

    def shrink(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2))

    return nn.Sequential(
        *(grow(100, 256, 1), grow(256, 128), grow(128, 64), nn.ConvTranspose2d(64, 3, 4, 2, 1)),
        *(nn.Tanh(), nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2), shrink(64, 128)),
        *(shrink(128, 256), nn.Conv2d(256, 2, 4), nn.Flatten()),
    )


def lstm() -> nn.Module:
    layers = Recurrent(128, 256), Recurrent(256, 256)
    return nn.Sequential(nn.Embedding(256, 128), *layers, nn.Linear(256, 256))


def transformer(
    words: int,
    length: int,
    width: int,
    heads: int,
    depth: int,
    p: float = 0,
    is_causal: bool = True,
) -> nn.Module:
    def branch(inner: int, middle: nn.Module, outer: int) -> nn.Module:
        layers = nn.Linear(width, inner), middle, nn.Linear(outer, width), nn.Dropout(p)
        return Residual(nn.Sequential(nn.LayerNorm(width), *layers))

    layers = [nn.Embedding(words, width), Positions(length, width)]
    for _ in range(depth):
        layers.append(branch(3 * width, Attention(heads, p, is_causal), width))
        layers.append(branch(4 * width, nn.GELU(), 4 * width))
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, words))


def narrow(layers: int) -> nn.Module:
    """So little arithmetic that a step is mostly overhead."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(layers)))


@dataclass(frozen=True)
class Workload:
    """A model, trained with cross-entropy on one batch of images, vectors or tokens."""

    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    target_shape: tuple[int, ...]
    classes: int
    optimizer: str = "sgd"
    bfloat16: bool = False
    # Gives nnfront the very optimizer of the JAX peers, in place of its own `nn.optim`.
    with_optax: bool = False

    @property
    def has_tokens(self) -> bool:
        return self.input_shape == self.target_shape

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        targets = random.integers(self.classes, size=self.target_shape, dtype=np.int32)
        if self.has_tokens:
            return np.roll(targets, 1, axis=1), targets
        return random.standard_normal(self.input_shape, np.float32), targets


OVERHEAD = {
    "100 parameters": Workload(partial(narrow, 50), (8, 16), (8,), 16, "adam", with_optax=True),
    "1,000 parameters": Workload(partial(narrow, 500), (8, 16), (8,), 16, "adam", with_optax=True),
    "100, with nn.optim": Workload(partial(narrow, 50), (8, 16), (8,), 16, "adam"),
}
CONV_NETS = {
    "LeNet": Workload(lenet, (64, 1, 28, 28), (64,), 10),
    "VGG-like": Workload(vgg, (32, 3, 32, 32), (32,), 10),
    "ResNet-18": Workload(resnet18, (32, 3, 32, 32), (32,), 10),
    "MobileNet": Workload(mobilenet, (16, 3, 64, 64), (16,), 10),
    "U-Net": Workload(unet, (8, 3, 64, 64), (8, 64, 64), 4),
}
TRAINING = CONV_NETS | {
    "LSTM": Workload(lstm, (32, 64), (32, 64), 256, "adam"),
    "Transformer": Workload(
        partial(transformer, 256, 128, 128, 4, 4, p=0.1), (16, 128), (16, 128), 256, "adam"
    ),
}
# These are translated for torch alone.
PUBLISHED = {
    "ResNeXt": Workload(resnext, (8, 3, 96, 96), (8,), 10),
    "ViT": Workload(vit, (8, 3, 224, 224), (8,), 10, "adam"),
    "DeepLab head": Workload(deeplab_head, (2, 256, 33, 33), (2, 257, 257), 21),
    "DCGAN": Workload(dcgan, (32, 100, 1, 1), (32,), 2),
}
LARGE = {
    "ResNet-50": Workload(resnet50, (128, 3, 224, 224), (128,), 1000, bfloat16=True),
    "GPT-2": Workload(
        partial(transformer, 50304, 1024, 768, 12, 12), (8, 1024), (8, 1024), 50304, "adam", True
    ),
}
