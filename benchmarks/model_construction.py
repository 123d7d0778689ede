"""The time to build and initialise the layers of a ResNet-50, in a new process.

python benchmarks/model_construction.py
"""

import time

import nnfront as nn


def conv_and_norm(inputs: int, outputs: int, kernel_size: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel_size, bias=False), nn.BatchNorm2d(outputs)]


def resnet50_layers() -> nn.ModuleList:
    layers, channels = nn.ModuleList(conv_and_norm(3, 64, 7)), 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        layers += conv_and_norm(channels, 4 * width, 1)
        for _ in range(blocks):
            layers += conv_and_norm(channels, width, 1)
            layers += conv_and_norm(width, width, 3)
            layers += conv_and_norm(width, 4 * width, 1)
            channels = 4 * width
    return layers.append(nn.Linear(channels, 1000))


def main() -> None:
    start = time.perf_counter()
    model = resnet50_layers()
    count = sum(parameter.size for parameter in model.parameters())
    print(f"{count:,} parameters built in {time.perf_counter() - start:.2f} s")
    for layer in model:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    print(f"with torchvision's second initialisation, {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
