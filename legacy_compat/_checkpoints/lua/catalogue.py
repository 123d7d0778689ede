"""For each Lua layer that nnfront can run: our class, and its settings from the saved fields."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nnfront as nn

from ..tensors import Tensor
from . import graph, layers, tables
from .fields import Fields, Unsupported, from_zero

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
BUFFERS = (*_STATISTICS, "connTable")
TENSORS = ("weight", "bias", *BUFFERS)


class _Layer(NamedTuple):
    cls: type[nn.Module]
    settings: dict[str, Any]
    tensors: dict[str, Tensor | None]


def _layer(cls: type[nn.Module], **values: Any) -> _Layer:
    tensors = {name: values.pop(name) for name in TENSORS if name in values}
    return _Layer(cls, values, tensors)


def _linear(f: Fields) -> _Layer:
    weight = f.tensor("weight")
    out_features, in_features = weight.shape
    return _layer(
        nn.Linear,
        in_features=in_features,
        out_features=out_features,
        weight=weight,
        bias=f.optional_tensor("bias"),
    )


def _convolution(cls: type[nn.Module], axes: str, f: Fields, transposed: bool = False) -> _Layer:
    inputs, outputs, groups = f["nInputPlane"], f["nOutputPlane"], f.get("groups", 1)
    kernel_size = f.each("k", axes)
    planes = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    return _layer(
        cls,
        in_channels=inputs,
        out_channels=outputs,
        kernel_size=kernel_size,
        stride=f.each("d", axes),
        padding=f.each("pad", axes, f.get("padding", 0)),  # At first there was one for all sides.
        dilation=f.each("dilation", axes, 1),
        output_padding=f.each("adj", axes, 0),
        groups=groups,
        transposed=transposed,
        weight=f.tensor("weight").reshaped((*planes, *kernel_size)),
        bias=f.optional_tensor("bias"),
    )


def _convolution_map(f: Fields) -> _Layer:
    weight, bias, saved = f.tensor("weight"), f.tensor("bias"), f.tensor("connTable")
    f.reading.bytes.spend(8 * saved.nbytes, "its network")
    planes, table = (f["nInputPlane"], bias.size), saved.read()
    fits = len(weight.shape) == 3 and table.shape == (weight.shape[0], 2)
    if not fits or not np.all((table >= 1) & (table <= planes)):
        raise Unsupported("its table of connections does not fit its weights")
    return _layer(
        layers.ConvolutionMap,
        in_channels=planes[0],
        stride=f.each("d", "HW"),
        weight=weight,
        bias=bias,
        connTable=Tensor.holding(table.astype(np.int32)),
    )


def _subsampling(f: Fields) -> _Layer:
    tensors = {name: f.tensor(name) for name in ("weight", "bias")}
    window = {"kernel_size": f.each("k", "HW"), "stride": f.each("d", "HW")}
    return _layer(layers.SubSampling, **window, **tensors)


def _lookup_table(f: Fields) -> _Layer:
    padding = f.get("paddingValue", 0)
    return _layer(
        layers.LookupTable,
        padding_idx=padding - 1 if padding > 0 else None,
        max_norm=f.get("maxNorm"),
        norm_type=f.get("normType", 2),
        scale_grad_by_freq=f.get("shouldScaleGradByFreq", False),
        weight=f.tensor("weight"),
    )


def _square_root(f: Fields) -> _Layer:
    # Only the CUDA kernel adds eps.
    is_cuda = type(kind := f.all.get("_type")) is str and "Cuda" in kind
    return _layer(layers.Sqrt, eps=f.get("eps", 0) if is_cuda else 0)


def _graph(f: Fields) -> _Layer:
    steps = tuple(map(tuple, graph.steps_of(f)))
    return _layer(tables.Graph, steps=steps, nInputs=f.get("nInputs"))


def _window(axes: str, f: Fields) -> dict[str, Any]:
    return {
        "kernel_size": f.each("k", axes),
        "stride": f.each("d", axes),
        "padding": f.each("pad", axes, 0),
        "ceil_mode": f.get("ceil_mode", False),
    }


def _max_pool(cls: type[nn.Module], axes: str, f: Fields) -> _Layer:
    return _layer(cls, **_window(axes, f), dilation=f.each("dilation", axes, 1))


def _average_pool(f: Fields) -> _Layer:
    # Before it had the field `divide`, this layer summed.
    divides = f.get("divide", f.is_cudnn)
    return _layer(
        nn.AvgPool2d,
        **_window("HW", f),
        count_include_pad=f.get("count_include_pad", True),
        divisor_override=None if divides else 1,
    )


def _batch_norm(cls: type[nn.Module], f: Fields) -> _Layer:
    mean = f.tensor("running_mean")
    if "running_var" in f:
        variance = f.tensor("running_var")
    else:  # The first version kept 1 / sqrt(variance + eps).
        f.reading.bytes.spend(f.tensor("running_std").nbytes, "its network")
        with np.errstate(all="ignore"):
            variance = Tensor.holding(f.tensor("running_std").read() ** -2 - f["eps"])
    return _layer(
        cls,
        num_features=mean.size,
        eps=f["eps"],
        momentum=f["momentum"],
        affine="weight" in f,
        weight=f.optional_tensor("weight"),
        bias=f.optional_tensor("bias"),
        running_mean=mean,
        running_var=variance,
        num_batches_tracked=Tensor.holding(np.array(0, np.int64)),
    )


def _instance_norm(f: Fields) -> _Layer:
    return _layer(
        nn.InstanceNorm2d,
        num_features=f["nOutput"],
        eps=f["eps"],
        affine="weight" in f,
        weight=f.optional_tensor("weight"),
        bias=f.optional_tensor("bias"),
        **dict.fromkeys(_STATISTICS),
    )


def _local_response(f: Fields) -> _Layer:
    if f["size"] % 2 == 0:
        raise Unsupported("its size is even")
    # Not CrossMapLRN2d: in torch's port of this layer the first channel never leaves the window.
    k = f["k"] if "k" in f else f["K"]
    return _layer(layers.LocalResponseNorm, size=f["size"], alpha=f["alpha"], beta=f["beta"], k=k)


def _dropout(f: Fields, channels: bool = False) -> _Layer:
    if f.get("stochasticInference") or f.get("stochastic_inference"):
        raise Unsupported("it drops values in evaluation too")
    if f.get("v2"):
        return _layer(nn.Dropout, p=f["p"])
    return _layer(layers.UnscaledDropout, p=f["p"], channels=channels)


def _pad(cls: type[nn.Module], f: Fields) -> _Layer:
    return _layer(cls, padding=f.each("pad_", "lrtb"))


def _padding(f: Fields) -> _Layer:
    if f.get("index", 1) != 1:
        raise Unsupported("it pads in the middle")
    settings = {"input_dims": f.get("nInputDim"), "value": f.get("value", 0)}
    return _layer(layers.Padding, dim=f.index("dim"), pad=f["pad"], **settings)


def _bilinear(f: Fields) -> _Layer:
    scale = f.get("scale_factor")
    size = None if scale else (f["oheight"], f["owidth"])
    return _layer(
        layers.Upsample, size=size, scale_factor=scale, mode="bilinear", align_corners=True
    )


def _prelu(f: Fields) -> _Layer:
    return _layer(layers.PReLU, num_parameters=f.tensor("weight").size, weight=f.tensor("weight"))


def _softmax(f: Fields, log: bool = False) -> _Layer:
    return _layer(layers.SampleSoftMax if f.is_cudnn else layers.SoftMax, log=log)


def _along(cls: type[nn.Module], f: Fields, **settings: Any) -> _Layer:
    return _layer(cls, dim=f.index("dimension"), input_dims=f.get("nInputDims"), **settings)


def _sum(f: Fields, average: bool = False) -> _Layer:
    average = f.get("sizeAverage", average)
    return _along(layers.Sum, f, average=average, squeeze=f.get("squeeze", True))


def _narrow(f: Fields) -> _Layer:
    if f["index"] < 1:
        raise Unsupported("it counts its start from the end")
    return _layer(layers.Narrow, dim=f.index("dimension"), start=f["index"] - 1, length=f["length"])


def _transpose(f: Fields) -> _Layer:
    if "numInputDims" in f:
        raise Unsupported("it sets numInputDims")
    swaps = tuple((from_zero(a), from_zero(b)) for a, b in f.table("permutations"))
    return _layer(layers.Transpose, swaps=swaps)


def _plain(cls: type[nn.Module], **settings: Any) -> Callable[[Fields], _Layer]:
    return lambda f: _layer(cls, **settings)


def _renaming(cls: type[nn.Module], **fields: str) -> Callable[[Fields], _Layer]:
    return lambda f: _layer(cls, **{name: f[field] for name, field in fields.items()})


LAYERS: dict[str, Callable[[Fields], _Layer]] = {
    # Containers and tables
    "Sequential": _plain(nn.Sequential),
    "DataParallelTable": _plain(nn.Sequential),
    "gModule": _graph,
    "ConcatTable": _plain(tables.ConcatTable),
    "ParallelTable": _plain(tables.ParallelTable),
    "Concat": lambda f: _layer(tables.Concat, dim=f.index("dimension")),
    "DepthConcat": lambda f: _layer(tables.DepthConcat, dim=f.index("dimension")),
    "JoinTable": partial(_along, tables.JoinTable),
    "SplitTable": partial(_along, tables.SplitTable),
    "SelectTable": lambda f: _layer(tables.SelectTable, index=f.index("index")),
    "FlattenTable": _plain(tables.FlattenTable),
    **{
        f"C{operation.title()}Table": _plain(tables.CombineTable, operation=operation)
        for operation in ("add", "sub", "mul", "div", "max", "min")
    },
    # Weights
    "Linear": _linear,
    "SpatialConvolution": partial(_convolution, nn.Conv2d, "HW"),
    "SpatialConvolutionMM": partial(_convolution, nn.Conv2d, "HW"),
    "SpatialShareConvolution": partial(_convolution, nn.Conv2d, "HW"),
    "SpatialDilatedConvolution": partial(_convolution, nn.Conv2d, "HW"),
    "SpatialFullConvolution": partial(_convolution, nn.ConvTranspose2d, "HW", transposed=True),
    "VolumetricConvolution": partial(_convolution, nn.Conv3d, "THW"),
    "SpatialConvolutionMap": _convolution_map,
    "SpatialSubSampling": _subsampling,
    "LookupTable": _lookup_table,
    # Normalization
    "BatchNormalization": partial(_batch_norm, nn.BatchNorm1d),
    "SpatialBatchNormalization": partial(_batch_norm, nn.BatchNorm2d),
    "VolumetricBatchNormalization": partial(_batch_norm, nn.BatchNorm3d),
    "InstanceNormalization": _instance_norm,
    "SpatialCrossMapLRN": _local_response,
    "Normalize": _renaming(layers.Normalize, p="p", eps="eps"),
    "Dropout": _dropout,
    "SpatialDropout": partial(_dropout, channels=True),
    # Pooling, padding and resizing
    "SpatialMaxPooling": partial(_max_pool, nn.MaxPool2d, "HW"),
    "SpatialDilatedMaxPooling": partial(_max_pool, nn.MaxPool2d, "HW"),
    "VolumetricMaxPooling": partial(_max_pool, nn.MaxPool3d, "THW"),
    "SpatialAveragePooling": _average_pool,
    "SpatialLPPooling": _plain(nn.Sequential),
    "SpatialAdaptiveMaxPooling": lambda f: _layer(
        nn.AdaptiveMaxPool2d, output_size=f.each("", "HW")
    ),
    "SpatialAdaptiveAveragePooling": lambda f: _layer(
        nn.AdaptiveAvgPool2d, output_size=f.each("", "HW")
    ),
    "SpatialZeroPadding": partial(_pad, nn.ZeroPad2d),
    "SpatialReflectionPadding": partial(_pad, nn.ReflectionPad2d),
    "SpatialReplicationPadding": partial(_pad, nn.ReplicationPad2d),
    "ShaveImage": lambda f: _layer(nn.ZeroPad2d, padding=(-f["size"],) * 4),
    "Padding": _padding,
    "SpatialUpSamplingNearest": _renaming(layers.Upsample, scale_factor="scale_factor"),
    "SpatialUpSamplingBilinear": _bilinear,
    "PixelShuffle": _renaming(nn.PixelShuffle, upscale_factor="upscaleFactor"),
    # Activations
    "ReLU": _plain(nn.ReLU),
    "ReLU6": _plain(nn.ReLU6),
    "ClippedReLU": lambda f: _layer(nn.Hardtanh, min_val=0, max_val=f["ceiling"]),
    "Tanh": _plain(nn.Tanh),
    "Sigmoid": _plain(nn.Sigmoid),
    "LogSigmoid": _plain(nn.LogSigmoid),
    "SoftSign": _plain(nn.Softsign),
    "PReLU": _prelu,
    "LeakyReLU": _renaming(nn.LeakyReLU, negative_slope="negval"),
    "ELU": _renaming(nn.ELU, alpha="alpha"),
    "Threshold": _renaming(nn.Threshold, threshold="threshold", value="val"),
    "SoftPlus": lambda f: _layer(nn.Softplus, beta=f.get("beta", 1)),
    "HardTanh": lambda f: _layer(
        nn.Hardtanh, min_val=f.get("min_val", -1), max_val=f.get("max_val", 1)
    ),
    "Clamp": _renaming(nn.Hardtanh, min_val="min_val", max_val="max_val"),
    "SoftMax": _softmax,
    "SpatialSoftMax": _plain(layers.SoftMax),
    "LogSoftMax": partial(_softmax, log=True),
    "SpatialLogSoftMax": _plain(layers.SoftMax, log=True),
    # Shapes and arithmetic
    "Identity": _plain(nn.Identity),
    "Copy": _plain(nn.Identity),
    "Contiguous": _plain(nn.Identity),
    "View": lambda f: _layer(layers.View, size=f.shape("size"), input_dims=f.get("numInputDims")),
    "Reshape": lambda f: _layer(
        layers.Reshape, size=f.shape("size"), batch_mode=f.get("batchMode")
    ),
    "Transpose": _transpose,
    "Narrow": _narrow,
    "Select": lambda f: _layer(layers.Select, dim=f.index("dimension"), index=f.index("index")),
    "Abs": _plain(layers.Abs),
    "Square": _plain(layers.Square),
    "Sqrt": _square_root,
    "Sum": _sum,
    "Mean": partial(_sum, average=True),
    "MulConstant": _renaming(layers.ScaleShift, scale="constant_scalar"),
    "AddConstant": _renaming(layers.ScaleShift, shift="constant_scalar"),
    "TotalVariation": _renaming(layers.TotalVariation, strength="strength"),
}
