"""Every family of layers, at settings from published architectures, forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import nnfront as nn

from .timing import OURS, Row, check_agreement, take_turns

Shape = tuple[int, ...]


class Setting(NamedTuple):
    """``build`` makes the layer from ``nnfront`` or ``torch.nn``. ``call`` runs it on one input."""

    shape: Shape
    build: Callable[[Any], Any]
    call: Callable[[Any, Any], Any] = lambda layer, x: layer(x)


def of(shape: Shape, name: str, *args: Any, **options: Any) -> Setting:
    return Setting(shape, lambda library: getattr(library, name)(*args, **options))


def conv(shape: Shape, outputs: int, size: Any, stride: Any = 1, **options: Any) -> Setting:
    half = np.multiply(size, options.get("dilation", 1)) - options.get("dilation", 1)
    options.setdefault("padding", (half // 2).tolist())
    return of(shape, f"Conv{len(shape) - 2}d", shape[1], outputs, size, stride, **options)


def transposed(shape: Shape, outputs: int, *args: Any, **options: Any) -> Setting:
    return of(shape, f"ConvTranspose{len(shape) - 2}d", shape[1], outputs, *args, **options)


def resize(shape: Shape, mode: str, *size: int, **options: Any) -> Setting:
    return of(shape, "Upsample", size, mode=mode, **options)


def recurrent(shape: Shape, name: str, width: int, **options: Any) -> Setting:
    return of(shape, name, shape[-1], width, **options)._replace(call=lambda rnn, x: rnn(x)[0])


def attention(shape: Shape, heads: int) -> Setting:
    setting = of(shape, "MultiheadAttention", shape[-1], heads, batch_first=True)
    return setting._replace(call=lambda layer, x: layer(x, x, x, need_weights=False)[0])


CONVOLUTIONS = {
    "ResNeXt 3x3, 32 groups of 4": conv((8, 128, 28, 28), 128, 3, groups=32),
    "ResNeXt 3x3, 32 groups of 16, stride 2": conv((8, 512, 14, 14), 512, 3, 2, groups=32),
    "RegNet 3x3, 7 groups of 24": conv((8, 168, 28, 28), 168, 3, groups=7),
    "ShuffleNet 1x1, 3 groups": conv((16, 240, 28, 28), 60, 1, groups=3),
    "AlexNet 5x5, 2 groups": conv((4, 96, 27, 27), 256, 5, groups=2),
    "Xception depthwise 3x3, multiplier 2": conv((8, 64, 38, 38), 128, 3, groups=64),
    "EfficientNet depthwise 5x5, stride 2": conv((8, 144, 56, 56), 144, 5, 2, groups=144),
    "ConvNeXt depthwise 7x7": conv((8, 192, 28, 28), 192, 7, groups=192),
    "RepLKNet depthwise 13x13": conv((4, 128, 28, 28), 128, 13, groups=128),
    "Conformer depthwise 31": conv((8, 256, 400), 256, 31, groups=256),
    "ConvNeXt 2x2, stride 2": conv((8, 96, 56, 56), 192, 2, 2, padding=0),
    "ViT patches 16x16": conv((4, 3, 224, 224), 384, 16, 16, padding=0),
    "AlexNet 11x11, stride 4": conv((8, 3, 224, 224), 64, 11, 4),
    "ResNet 3x3": conv((8, 64, 56, 56), 64, 3),
    "ResNet 3x3 at 7x7": conv((16, 512, 7, 7), 512, 3),
    "ResNet 1x1, stride 2": conv((8, 256, 28, 28), 512, 1, 2),
    "Inception 1x7": conv((8, 160, 17, 17), 160, (1, 7)),
    "DeepLab 3x3, dilation 12": conv((2, 512, 33, 33), 256, 3, dilation=12),
    "style transfer 9x9, 3 to 32": conv((2, 3, 128, 128), 32, 9),
    "style transfer 9x9, 32 to 3": conv((2, 32, 128, 128), 3, 9),
    "3D U-Net 3x3x3": conv((1, 16, 32, 32, 32), 32, 3),
    "3D U-Net transposed 2x2x2": transposed((1, 64, 16, 16, 16), 32, 2, 2),
    "3D GAN transposed 4x4x4": transposed((2, 64, 8, 8, 8), 32, 4, 2, 1),
    "DCGAN 4x4, stride 2": conv((32, 64, 32, 32), 128, 4, 2),
    "DCGAN transposed 4x4": transposed((32, 128, 16, 16), 64, 4, 2, 1),
    "CycleGAN transposed 3x3": transposed((2, 128, 64, 64), 64, 3, 2, 1, 1),
    "FCN transposed 16x16, stride 8": transposed((2, 21, 28, 28), 21, 16, 8, 4),
    "WaveNet 2, dilation 64": conv((4, 64, 4000), 128, 2, dilation=64),
    "HiFi-GAN 11, dilation 5": conv((2, 64, 4096), 64, 11, dilation=5),
    "HiFi-GAN transposed 16, stride 8": transposed((4, 256, 128), 128, 16, 8, 4),
    "MelGAN 41, stride 4, 16 groups": conv((4, 64, 2048), 256, 41, 4, groups=16),
}
RESAMPLING = {
    "SPP adaptive average 60x52 to 7x7": of((8, 128, 60, 52), "AdaptiveAvgPool2d", 7),
    "PSPNet adaptive average 65 to 6": of((2, 512, 65, 65), "AdaptiveAvgPool2d", 6),
    "adaptive average 1d, 1000 to 96": of((16, 128, 1000), "AdaptiveAvgPool1d", 96),
    "adaptive average 3d to 4x7x7": of((2, 64, 15, 30, 30), "AdaptiveAvgPool3d", (4, 7, 7)),
    "CBAM adaptive max to 1": of((16, 256, 28, 28), "AdaptiveMaxPool2d", 1),
    "RoI adaptive max 38x50 to 7x7": of((4, 256, 38, 50), "AdaptiveMaxPool2d", 7),
    "PointNet max over 1024 points": of((8, 512, 1024), "MaxPool1d", 1024),
    "ResNet max pool 3/2/1": of((8, 64, 112, 112), "MaxPool2d", 3, 2, 1),
    "YOLO max pool 9/1/4": of((4, 256, 20, 20), "MaxPool2d", 9, 1, 4),
    "C3D max pool 2x2x2": of((2, 64, 16, 28, 28), "MaxPool3d", 2),
    "Inception average 3/1/1": of((8, 192, 35, 35), "AvgPool2d", 3, 1, 1),
    "DenseNet average 2/2": of((8, 128, 56, 56), "AvgPool2d", 2),
    "MelGAN average 4/2/1": of((16, 32, 8192), "AvgPool1d", 4, 2, 1, count_include_pad=False),
    "style transfer reflection 4": of((4, 32, 128, 128), "ReflectionPad2d", 4),
    "vocoder reflection 7": of((8, 64, 4096), "ReflectionPad1d", 7),
    "replication 3d": of((2, 32, 32, 32, 32), "ReplicationPad3d", 1),
    "circular 2": of((8, 64, 64, 64), "CircularPad2d", 2),
    "DeepLab bilinear 33 to 257": resize((2, 21, 33, 33), "bilinear", 257, 257, align_corners=True),
    "DeepLab bilinear 33 to 129": resize((2, 256, 33, 33), "bilinear", 129, 129),
    "U-Net bilinear x2": resize((4, 128, 32, 32), "bilinear", 64, 64),
    "bilinear 224 to 96": resize((8, 16, 224, 224), "bilinear", 96, 96),
    "ViT bicubic 14 to 37": resize((2, 384, 14, 14), "bicubic", 37, 37),
    "3D U-Net trilinear x2": resize((1, 32, 16, 24, 24), "trilinear", 32, 48, 48),
    "vocoder linear x8": resize((8, 80, 400), "linear", 3200),
    "FPN nearest 25x38 to 50x76": resize((2, 256, 25, 38), "nearest", 50, 76),
    "area 150 to 64": resize((8, 16, 150, 150), "area", 64, 64),
}
OTHERS = {
    "ViT unfold 16x16": of((8, 3, 224, 224), "Unfold", 16, stride=16),
    "involution unfold 3x3": of((4, 64, 28, 28), "Unfold", 3, padding=1),
    "VOLO fold 3x3, stride 2": of((8, 1728, 196), "Fold", 28, 3, padding=1, stride=2),
    "ESPCN pixel shuffle": of((4, 256, 48, 48), "PixelShuffle", 2),
    "ResNet batch norm": of((16, 64, 56, 56), "BatchNorm2d", 64),
    "ViT layer norm": of((16, 197, 384), "LayerNorm", 384),
    "diffusion group norm": of((8, 128, 32, 32), "GroupNorm", 32, 128),
    "style transfer instance norm": of((4, 64, 64, 64), "InstanceNorm2d", 64, affine=True),
    "LLaMA RMS norm": of((4, 256, 1024), "RMSNorm", 1024, 1e-6),
    "AlexNet local response": of((8, 96, 27, 27), "LocalResponseNorm", 5),
    "ViT GELU": of((8, 197, 1536), "GELU"),
    "EfficientNet SiLU": of((8, 96, 56, 56), "SiLU"),
    "GPT softmax over 8,192": of((256, 8192), "LogSoftmax", 1),
    "ViT linear": of((8, 197, 384), "Linear", 384, 1536),
    "ViT attention": attention((8, 197, 384), 6),
    "Tacotron LSTM": recurrent((100, 16, 256), "LSTM", 256),
    "WaveRNN GRU": recurrent((100, 16, 256), "GRU", 256),
}
SETTINGS = CONVOLUTIONS | RESAMPLING | OTHERS
FAMILIES = {
    "Convolutions": CONVOLUTIONS,
    "Pooling, padding and resizing": RESAMPLING,
    "Other layers": OTHERS,
}


class _Called(nn.Module):
    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.layer, self.call = setting.build(nn), setting.call

    def forward(self, x: jax.Array) -> jax.Array:
        return self.call(self.layer, x)


def _in_torch(setting: Setting, state: dict[str, Any], *arrays: np.ndarray) -> Callable[[], Any]:
    from .with_torch import DEVICE, torch, wait

    layer = setting.build(torch.nn)
    layer.load_state_dict({key: torch.tensor(np.array(value)) for key, value in state.items()})
    x, grad = (torch.tensor(array, device=DEVICE) for array in arrays)
    moving = [x.requires_grad_(), *dict(sorted(layer.to(DEVICE).named_parameters())).values()]

    def run() -> Any:
        output = setting.call(layer, x)
        results = output.detach(), *torch.autograd.grad(output, moving, grad)
        wait()
        return results

    return run


def measure(section: str, name: str, setting: Setting, contestants: list[str], rounds: int) -> Row:
    jax.clear_caches()
    model, random = _Called(setting), np.random.default_rng(0)
    apply, params, buffers = nn.functionalize(model)

    def forward(x: jax.Array, params: Any) -> jax.Array:
        return apply(params, buffers, x)[0]

    @jax.jit
    def both_ways(x: jax.Array, params: Any, grad: jax.Array) -> list[jax.Array]:
        output, pull_back = jax.vjp(forward, x, params)
        return jax.tree.leaves((output, pull_back(grad)))

    x = random.standard_normal(setting.shape, np.float32)
    grad = random.standard_normal(jax.eval_shape(forward, x, params).shape, np.float32)
    ours = partial(both_ways, *jax.device_put((x, params, grad)))
    calls = {OURS: lambda: jax.block_until_ready(ours())}
    if "torch" in contestants:
        calls["torch"] = _in_torch(setting, model.layer.state_dict(), x, grad)
    results = {
        contestant: [np.asarray(x.cpu() if contestant == "torch" else x) for x in call()]
        for contestant, call in calls.items()
    }
    check_agreement(name, results, 1e-4 if jax.default_backend() == "cpu" else 2e-3)
    return take_turns(section, name, calls, rounds)
