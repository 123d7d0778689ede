"""The modules of THNN's C API: the op behind each, and its methods' arguments after the state."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CModule:
    """``keeps_vector`` losses leave a scalar result with shape ``(1,)``."""

    op: str
    update_output: str
    update_grad_input: str
    acc_grad_parameters: str = ""
    keeps_vector: bool = False


def _axes(prefixes: str, axes: str) -> str:
    """``_axes("k d", "WH")`` is ``"kW kH dW dH"``."""
    return " ".join(prefix + axis for prefix in prefixes.split() for axis in axes)


def _plain(op: str, settings: str) -> CModule:
    return CModule(op, f"input output {settings}", f"input gradOutput gradInput {settings}")


def _criterion(op: str, settings: str = "", keeps_vector: bool = False) -> CModule:
    return CModule(
        op,
        f"input target output {settings or 'reduction'}",
        f"input target gradOutput gradInput {settings or 'reduction'}",
        keeps_vector=keeps_vector,
    )


def _adaptive_max_pool(op: str, axes: str) -> CModule:
    sizes = _axes("osize", axes)
    return CModule(op, f"input output indices {sizes}", "input gradOutput gradInput indices")


def _adaptive_avg_pool(op: str, axes: str) -> CModule:
    return CModule(op, f"input output {_axes('osize', axes)}", "input gradOutput gradInput")


def _upsampling(op: str, axes: str, flag: str = "") -> CModule:
    settings = f"{_axes('osize', axes)} {flag}"
    input_size = _axes("isize", f"BC{axes}")
    return CModule(op, f"input output {settings}", f"gradOutput gradInput {input_size} {settings}")


def _convolution(op: str, scratch: str, sizes: str) -> CModule:
    return CModule(
        op,
        f"input output weight bias {scratch} {sizes}",
        f"input gradOutput gradInput weight {scratch.removesuffix(' ones')} {sizes}",
        f"input gradOutput gradWeight gradBias {scratch} {sizes} scale",
    )


_NLL = "reduction weights total_weight ignore_index"
_RRELU = "noise lower upper train inplace"
_WINDOW_2D = _axes("k d pad", "WH")
_WINDOW_3D = _axes("k d pad", "TWH")
_SHORT_WINDOW_3D = _axes("k d p", "TWH")
_DILATION_2D = _axes("dilation", "WH")
_DILATION_3D = _axes("dilation", "TWH")
_COLUMNS = _axes("k d pad s", "HW")
_PAD_1D = "pad_left pad_right"
_PAD_2D = f"{_PAD_1D} pad_top pad_bottom"

C_MODULES = {
    "AbsCriterion": _criterion("l1_loss"),
    "BCECriterion": _criterion("binary_cross_entropy", "reduction weights"),
    "MSECriterion": _criterion("mse_loss"),
    "SmoothL1Criterion": _criterion("smooth_l1_loss"),
    "SoftMarginCriterion": _criterion("soft_margin_loss"),
    "ClassNLLCriterion": _criterion("nll_loss", _NLL, keeps_vector=True),
    "SpatialClassNLLCriterion": _criterion("nll_loss2d", _NLL, keeps_vector=True),
    "MultiMarginCriterion": _criterion(
        "multi_margin_loss", "reduction p weights margin", keeps_vector=True
    ),
    "MultiLabelMarginCriterion": _criterion(
        "multilabel_margin_loss", "isTarget reduction", keeps_vector=True
    ),
    "ELU": CModule(
        "elu",
        "input output alpha scale input_scale inplace",
        "gradOutput gradInput output alpha scale input_scale",
    ),
    "GatedLinear": _plain("glu", "dim"),
    "HardTanh": _plain("hardtanh", "min_val max_val inplace"),
    "LeakyReLU": _plain("leaky_relu", "negval inplace"),
    "LogSigmoid": _plain("log_sigmoid", "buffer"),
    "RReLU": CModule(
        "rrelu_with_noise",
        f"input output {_RRELU} generator",
        f"input gradOutput gradInput {_RRELU}",
    ),
    "Sigmoid": CModule("sigmoid", "input output", "gradOutput gradInput output"),
    "SoftPlus": CModule(
        "softplus",
        "input output beta threshold",
        "input gradOutput gradInput output beta threshold",
    ),
    "SoftShrink": _plain("softshrink", "lambda"),
    "Tanh": CModule("tanh", "input output", "gradOutput gradInput output"),
    "Threshold": _plain("threshold", "threshold val inplace"),
    "SpatialAveragePooling": _plain("avg_pool2d", f"{_WINDOW_2D} ceil_mode count_include_pad"),
    "VolumetricAveragePooling": _plain("avg_pool3d", f"{_WINDOW_3D} ceil_mode count_include_pad"),
    "SpatialMaxPooling": _plain("max_pool2d_with_indices", f"indices {_WINDOW_2D} ceil_mode"),
    "SpatialDilatedMaxPooling": _plain(
        "max_pool2d_with_indices", f"indices {_WINDOW_2D} {_DILATION_2D} ceil_mode"
    ),
    "VolumetricDilatedMaxPooling": _plain(
        "max_pool3d_with_indices", f"indices {_SHORT_WINDOW_3D} {_DILATION_3D} ceilMode"
    ),
    "SpatialAdaptiveAveragePooling": _adaptive_avg_pool("adaptive_avg_pool2d", "WH"),
    "VolumetricAdaptiveAveragePooling": _adaptive_avg_pool("adaptive_avg_pool3d", "TWH"),
    "SpatialAdaptiveMaxPooling": _adaptive_max_pool("adaptive_max_pool2d", "WH"),
    "VolumetricAdaptiveMaxPooling": _adaptive_max_pool("adaptive_max_pool3d", "TWH"),
    "SpatialFractionalMaxPooling": CModule(
        "fractional_max_pool2d",
        "input output outputW outputH kW kH indices randomSamples",
        "input gradOutput gradInput outputW outputH kW kH indices",
    ),
    "SpatialMaxUnpooling": _plain("max_unpool2d", "indices owidth oheight"),
    "VolumetricMaxUnpooling": _plain("max_unpool3d", f"indices {_axes('o d p', 'TWH')}"),
    "TemporalReflectionPadding": _plain("reflection_pad1d", _PAD_1D),
    "SpatialReflectionPadding": _plain("reflection_pad2d", _PAD_2D),
    "TemporalReplicationPadding": _plain("replication_pad1d", _PAD_1D),
    "SpatialReplicationPadding": _plain("replication_pad2d", _PAD_2D),
    "VolumetricReplicationPadding": _plain("replication_pad3d", f"{_PAD_2D} pad_front pad_back"),
    "TemporalUpSamplingNearest": _upsampling("upsample_nearest1d", "W"),
    "SpatialUpSamplingNearest": _upsampling("upsample_nearest2d", "HW"),
    "VolumetricUpSamplingNearest": _upsampling("upsample_nearest3d", "THW"),
    "TemporalUpSamplingLinear": _upsampling("upsample_linear1d", "W", "align_corners"),
    "SpatialUpSamplingBilinear": _upsampling("upsample_bilinear2d", "HW", "align_corners"),
    "VolumetricUpSamplingTrilinear": _upsampling("upsample_trilinear3d", "THW", "align_corners"),
    "SpatialConvolutionMM": _convolution("conv2d", "finput fgradInput", _WINDOW_2D),
    "VolumetricConvolutionMM": _convolution("conv3d", "finput fgradInput", _SHORT_WINDOW_3D),
    "SpatialDilatedConvolution": _convolution(
        "conv_dilated2d", "columns ones", f"{_WINDOW_2D} {_DILATION_2D}"
    ),
    "VolumetricDilatedConvolution": _convolution(
        "conv_dilated3d", "columns ones", f"{_WINDOW_3D} {_DILATION_3D}"
    ),
    "SpatialFullConvolution": _convolution(
        "conv_transpose2d", "columns ones", f"{_WINDOW_2D} adjW adjH"
    ),
    "SpatialFullDilatedConvolution": _convolution(
        "conv_transpose2d", "columns ones", f"{_WINDOW_2D} {_DILATION_2D} adjW adjH"
    ),
    "VolumetricFullDilatedConvolution": _convolution(
        "conv_transpose3d", "finput fgradInput", f"{_SHORT_WINDOW_3D} {_DILATION_3D} aT aW aH"
    ),
    "Im2Col": CModule(
        "im2col",
        f"input output {_COLUMNS}",
        f"gradOutput gradInput inputHeight inputWidth {_COLUMNS}",
    ),
    "Col2Im": CModule(
        "col2im",
        f"input output outputHeight outputWidth {_COLUMNS}",
        f"gradOutput gradInput {_COLUMNS}",
    ),
}

# For each module that is not provided, its methods and what to use in their place.
SUBSTITUTES = {
    "LSTMFused": (
        "updateOutput updateGradInput",
        "legacy_compat._thnn_fused_lstm_cell and its _backward, or nnfront.LSTMCell",
    ),
    "GRUFused": (
        "updateOutput updateGradInput",
        "legacy_compat._thnn_fused_gru_cell and its _backward, or nnfront.GRUCell",
    ),
    "IndexLinear": (
        "updateOutput accGradParameters accUpdateGradParameters updateParameters",
        "nnfront.functional.embedding_bag with mode='sum' and per_sample_weights",
    ),
    "SparseLinear": (
        "updateOutput accGradParameters zeroGradParameters updateParameters legacyUpdateOutput "
        "legacyAccGradParameters legacyZeroGradParameters legacyUpdateParameters",
        "nnfront.functional.embedding_bag with mode='sum' and per_sample_weights, or "
        "nnfront.functional.linear on dense input",
    ),
    "TemporalRowConvolution": (
        "updateOutput updateGradInput accGradParameters",
        "nnfront.functional.conv1d with as many groups as channels",
    ),
    "FeatureLPPooling": (
        "updateOutput updateGradInput",
        "nnfront.functional.lp_pool1d with the features as the last axis",
    ),
    "unfolded": (
        "copy acc",
        "nnfront.functional.unfold and fold, or Im2Col_updateOutput and Col2Im_updateOutput",
    ),
}
