"""``torch.nn.utils``: clipping, reparametrised and pruned weights, fusion and packed sequences."""

# Floor 5: it uses floors 1 to 4.

from . import (
    parametrizations as parametrizations,
    parametrize as parametrize,
    prune as prune,
    rnn as rnn,
)
from ._parameters import (
    clip_grad_norm as clip_grad_norm,
    clip_grad_norm_ as clip_grad_norm_,
    clip_grad_value_ as clip_grad_value_,
    clip_grads_with_norm_ as clip_grads_with_norm_,
    get_total_norm as get_total_norm,
    parameters_to_vector as parameters_to_vector,
    vector_to_parameters as vector_to_parameters,
)
from ._skip_init import skip_init as skip_init
from ._spectral_norm import (
    remove_spectral_norm as remove_spectral_norm,
    spectral_norm as spectral_norm,
)
from ._weight_norm import remove_weight_norm as remove_weight_norm, weight_norm as weight_norm
from .fusion import (
    fuse_conv_bn_eval as fuse_conv_bn_eval,
    fuse_conv_bn_weights as fuse_conv_bn_weights,
    fuse_linear_bn_eval as fuse_linear_bn_eval,
    fuse_linear_bn_weights as fuse_linear_bn_weights,
)

# `fusion` can be imported, as in torch, but all that it has is listed here.
__all__ = sorted(name for name in globals() if not name.startswith("_") and name != "fusion")
