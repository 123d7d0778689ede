"""The layers whose kernels differ between a CPU and a GPU, large enough to reach tensor cores."""

from tests.parity import Case, function, integers, layer, normal, uniform

_BFLOAT16 = {"dtype": "bfloat16"}
# A result is rounded once, by up to 4e-3, and so is the cotangent that it starts from.
_ROUNDED = 1e-2
# In float32, a mean of 1,000 is itself only good to 3e-5. The one-pass formula loses 1e-1.
_FAR_FROM_ZERO = 3e-4
# Where a sample lies is worked out in float32.
_RESAMPLED = 1e-4


def cases(small: bool) -> list[Case]:
    n, c, side, width, steps = (2, 4, 8, 16, 3) if small else (8, 64, 28, 256, 32)
    rows, classes = 4 * n * steps, 4 * width - 3
    image, odd = normal(n, c, side, side), normal(n, c, side + 1, side - 1)
    half_image = normal(n, c, side, side, **_BFLOAT16)
    volume, sequence = normal(n, c // 4, 6, side // 2, side // 2), normal(steps, n, width)
    vectors, scores = normal(rows, width), normal(rows, classes, scale=3)
    targets = integers(rows, high=classes)
    return [
        layer("Linear", width, 2 * width)(vectors),
        layer("Bilinear", c, c, c)(normal(rows, c), normal(rows, c)),
        layer("LSTMCell", width, width)(vectors),
        layer("TransformerEncoderLayer", width, 4, width, 0.0, "gelu")(sequence),
        # Convolutions
        layer("Conv1d", c, c, 5, dilation=2)(normal(n, c, side * side)),
        layer("Conv2d", c, c, 3, padding=1)(image),
        layer("Conv2d", c, 2 * c, 1)(image),
        layer("Conv2d", 3, c, 7, 2, 3)(normal(n, 3, 2 * side, 2 * side)),
        layer("Conv2d", c, 2 * c, 3, 2, 1, groups=2)(odd),
        layer("Conv2d", c, c, 3, padding=1, groups=c)(image),
        layer("Conv2d", c, 2 * c, 5, 2, 2, groups=c)(odd),
        layer("Conv3d", c // 4, c, 3, padding=1)(volume),
        layer("ConvTranspose2d", c, c, 4, 2, 1, groups=2)(odd),
        function("conv2d", half_image, normal(c, c, 3, 3, **_BFLOAT16)).but(tolerance=_ROUNDED),
        # Pooling
        layer("MaxPool2d", 2)(odd),
        layer("MaxPool2d", 3, 2, 1, return_indices=True)(image),
        # Rounding makes ties, of which the first must get the gradient.
        layer("MaxPool2d", 3, 1, 1)(half_image).but(tolerance=_ROUNDED),
        layer("MaxPool3d", 2, ceil_mode=True)(volume),
        layer("AvgPool2d", 3, 2, 1, count_include_pad=False)(odd),
        layer("AdaptiveAvgPool2d", 1)(image),
        layer("AdaptiveAvgPool2d", (5, 3))(odd),
        # Padding and resizing
        layer("ReflectionPad2d", (1, 2, 3, 0))(odd),
        layer("ReplicationPad2d", 2)(odd),
        layer("CircularPad2d", 2)(odd),
        layer("ConstantPad2d", (2, -1, 0, 1), 0.5)(odd),
        layer("Upsample", scale_factor=2)(image),
        layer("Upsample", (2 * side + 3, side - 3), mode="bilinear")(odd).but(tolerance=_RESAMPLED),
        layer("Upsample", scale_factor=2, mode="bicubic")(odd).but(tolerance=_RESAMPLED),
        # Normalization
        layer("BatchNorm2d", c)(image),
        layer("BatchNorm2d", c)(normal(n, c, side, side, offset=1000)).but(
            tolerance=_FAR_FROM_ZERO
        ),
        layer("BatchNorm2d", c)(half_image).but(tolerance=_ROUNDED),
        layer("GroupNorm", 2, c)(image),
        layer("LayerNorm", width)(vectors),
        layer("LayerNorm", width)(normal(rows, width, offset=1000)).but(tolerance=_FAR_FROM_ZERO),
        # Sequences
        layer("LSTM", width, width, 2, bidirectional=True)(sequence),
        layer("GRU", width, width)(sequence),
        layer("Softmax", -1)(scores),
        layer("LogSoftmax", 1)(image),
        # Few words, so that many gradients are added into each row at once.
        layer("Embedding", c, width, padding_idx=0)(integers(n, 4 * steps, high=c)),
        layer("EmbeddingBag", c, width)(integers(rows, 5, high=c)),
        # Losses
        layer("CrossEntropyLoss", uniform(classes), label_smoothing=0.1)(scores, targets),
        layer("CrossEntropyLoss")(normal(rows, classes, **_BFLOAT16), targets).but(
            tolerance=_ROUNDED
        ),
        layer("NLLLoss", ignore_index=1)(image, integers(n, side, side, high=c)),
        layer("BCEWithLogitsLoss")(scores, uniform(rows, classes)),
        layer("SmoothL1Loss")(vectors, vectors),
    ]
