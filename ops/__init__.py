"""Pure forward/backward pairs on arrays, and the registry that picks a kernel."""

import sys

# nnfront may have loaded this folder under a private name. There must be only one registry.
if __name__ != "_nnfront_ops" and "_nnfront_ops" in sys.modules:
    for _name, _module in list(sys.modules.items()):
        if _name.partition(".")[0] == "_nnfront_ops":
            sys.modules[_name.replace("_nnfront_ops", "ops")] = _module
else:
    from ._activation import (
        elu,
        glu,
        hardtanh,
        leaky_relu,
        log_sigmoid,
        rrelu,
        rrelu_noise as rrelu_noise,
        sigmoid,
        softplus,
        softshrink,
        tanh,
        threshold,
    )
    from ._attention import attention, attention_with_dropout
    from ._avg_pooling import adaptive_avg_pool, avg_pool
    from ._checks import (
        accumulation_dtype,
        as_sizes,
        check_floating,
        check_same_dtype,
        is_batched,
        nan_where,
        widen as widen,
    )
    from ._class_loss import (
        check_class_targets as check_class_targets,
        multi_margin_loss,
        multilabel_margin_loss,
        nll_loss,
    )
    from ._convolution import convolution, convolution_transpose
    from ._cpu.fences import written_out as written_out
    from ._docstrings import documented as documented, parse_docstring as parse_docstring
    from ._embedding import embedding, embedding_bag
    from ._extremes import largest as largest, smallest as smallest
    from ._grid_sample import grid_sample
    from ._group_norm import normalize_groups as normalize_groups
    from ._host import private_copy as private_copy, with_private_copies as with_private_copies
    from ._im2col import col2im, im2col
    from ._layer_norm import center as center, layer_norm
    from ._linear import bilinear, linear
    from ._local_response import cross_map_lrn
    from ._loss import binary_cross_entropy, l1_loss, mse_loss, smooth_l1_loss, soft_margin_loss
    from ._matmul_precision import (
        torch_precision as torch_precision,
        users_matmul_precision as users_matmul_precision,
    )
    from ._max_pooling import adaptive_max_pool, fractional_max_pool, max_pool
    from ._max_unpooling import max_unpool
    from ._meshes import call_sharded as call_sharded
    from ._normalization import (
        batch_norm,
        batch_norm_inference,
        check_norm_operands as check_norm_operands,
    )
    from ._op import Op
    from ._padding import reflection_pad, replication_pad
    from ._recurrent import fused_gru_cell, fused_lstm_cell
    from ._reduction import check_reduction as check_reduction, reduce_loss as reduce_loss
    from ._registry import define, get, names, register
    from ._resize import resize_antialiased, upsample_cubic, upsample_linear, upsample_nearest
    from ._softmax import softmax
    from ._threefry import hashed_uniform as hashed_uniform
    from ._values import TracedCheck as TracedCheck, check_p as check_p, check_values, detected_by

# The names imported with `as` serve nnfront and legacy_compat, and may change.
__all__ = [
    "Op",
    "accumulation_dtype",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "as_sizes",
    "attention",
    "attention_with_dropout",
    "avg_pool",
    "batch_norm",
    "batch_norm_inference",
    "bilinear",
    "binary_cross_entropy",
    "check_floating",
    "check_same_dtype",
    "check_values",
    "col2im",
    "convolution",
    "convolution_transpose",
    "cross_map_lrn",
    "define",
    "detected_by",
    "elu",
    "embedding",
    "embedding_bag",
    "fractional_max_pool",
    "fused_gru_cell",
    "fused_lstm_cell",
    "get",
    "glu",
    "grid_sample",
    "hardtanh",
    "im2col",
    "is_batched",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "max_pool",
    "max_unpool",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "names",
    "nan_where",
    "nll_loss",
    "reflection_pad",
    "register",
    "replication_pad",
    "resize_antialiased",
    "rrelu",
    "sigmoid",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softplus",
    "softshrink",
    "tanh",
    "threshold",
    "upsample_cubic",
    "upsample_linear",
    "upsample_nearest",
]
