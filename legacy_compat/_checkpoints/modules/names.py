"""The names under which torch has pickled its layers and functions, and ours for them."""

from typing import Any

import nnfront as nn
import nnfront.functional as F

# By file of torch.nn.modules.
_CLASSES = {
    "activation": """
        CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid
        LogSoftmax Mish MultiheadAttention PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax
        Softmax2d Softmin Softplus Softshrink Softsign Tanh Tanhshrink Threshold
    """,
    "adaptive": "AdaptiveLogSoftmaxWithLoss",
    "batchnorm": "BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm",
    "channelshuffle": "ChannelShuffle",
    "container": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
    "conv": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
    "distance": "CosineSimilarity PairwiseDistance",
    "dropout": "AlphaDropout Dropout Dropout1d Dropout2d Dropout3d FeatureAlphaDropout",
    "flatten": "Flatten Unflatten",
    "fold": "Fold Unfold",
    "instancenorm": "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
    "linear": "Bilinear Identity Linear",
    "loss": """
        BCELoss BCEWithLogitsLoss CTCLoss CosineEmbeddingLoss CrossEntropyLoss GaussianNLLLoss
        HingeEmbeddingLoss HuberLoss KLDivLoss L1Loss LinearCrossEntropyLoss MSELoss
        MarginRankingLoss MultiLabelMarginLoss MultiLabelSoftMarginLoss MultiMarginLoss NLLLoss
        PoissonNLLLoss SmoothL1Loss SoftMarginLoss TripletMarginLoss TripletMarginWithDistanceLoss
    """,
    "module": "Module",
    "normalization": "CrossMapLRN2d GroupNorm LayerNorm LocalResponseNorm RMSNorm",
    "padding": """
        CircularPad1d CircularPad2d CircularPad3d ConstantPad1d ConstantPad2d ConstantPad3d
        ReflectionPad1d ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d
        ReplicationPad3d ZeroPad1d ZeroPad2d ZeroPad3d
    """,
    "pixelshuffle": "PixelShuffle PixelUnshuffle",
    "pooling": """
        AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d
        AdaptiveMaxPool3d AvgPool1d AvgPool2d AvgPool3d FractionalMaxPool2d FractionalMaxPool3d
        LPPool1d LPPool2d LPPool3d MaxPool1d MaxPool2d MaxPool3d MaxUnpool1d MaxUnpool2d
        MaxUnpool3d
    """,
    "rnn": "GRU GRUCell LSTM LSTMCell RNN RNNCell",
    "sparse": "Embedding EmbeddingBag",
    "transformer": """
        Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder
        TransformerEncoderLayer
    """,
    "upsampling": "Upsample UpsamplingBilinear2d UpsamplingNearest2d",
}

LAYER_NAMES = {
    **{
        f"torch.nn.modules.{file}.{name}": name
        for file, names in _CLASSES.items()
        for name in names.split()
    },
    "torch.nn.modules.container.Container": "Module",
    "torch.nn.modules.linear._LinearWithBias": "Linear",
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": "Linear",
    "torch.nn.modules.loss.NLLLoss2d": "NLLLoss",
    "torch.nn.parallel.data_parallel.DataParallel": "DataParallel",
    "torch.nn.parallel.distributed.DistributedDataParallel": "DataParallel",
}

# Those that a model may keep as an attribute, as a Transformer does its activation.
_FUNCTIONS = """
    celu cosine_similarity elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_softmax mish
    pairwise_distance relu relu6 selu sigmoid silu softmax softplus softsign tanh
"""
_TOP_LEVEL = "cosine_similarity pairwise_distance relu sigmoid tanh"

FUNCTION_NAMES = {
    **{f"torch.nn.functional.{name}": name for name in _FUNCTIONS.split()},
    **{f"torch._C._VariableFunctionsClass.{name}": name for name in _TOP_LEVEL.split()},
    "torch._C._nn.gelu": "gelu",
    "torch._C._nn.softplus": "softplus",
    "torch._C._nn.log_sigmoid": "logsigmoid",
}


def layer_class(name: str) -> type[nn.Module] | None:
    return getattr(nn, LAYER_NAMES[name]) if name in LAYER_NAMES else None


def function(name: str) -> Any:
    return getattr(F, FUNCTION_NAMES[name]) if name in FUNCTION_NAMES else None
